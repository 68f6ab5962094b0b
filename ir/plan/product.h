// A sum of products of two reads, as the tensor cores see it: indices sorted into batch, M, N and K, and each
// operand as a strided view of at most five dimensions, from which a tile is a box.
#pragma once

#include "ir/plan/operand.h"
#include "ir/plan/tensor_core.h"

enum { TX_MOST_ROW_AXES = 3 };

typedef struct {
  tx_expr coordinate; // in terms of the product's axes; it may read data
  tx_expr extent;     // outside which it reads zeros
  int64_t stride;     // in elements
  int axis;           // the one that a tile extends along here, or -1
  int step;           // what that axis is multiplied by in `coordinate`
  int unit, span;     // 0, or it has only a digit of that axis: `axis / unit % span` (ir/plan/join.h)
} tx_dimension;

// The first dimension is contiguous, and all strides are multiples of 16 bytes.
typedef struct {
  tx_stage *
      parts[TX_PRECISION_PARTS]; // of one shape; more than one with split precision (passes/gemm/precision.h)
  int rank;
  tx_dimension dimensions[TX_TMA_RANK];
  // The dimension whose coordinate is worked out for each row of a tile, so that threads must copy it; or 0.
  // Any data in the others is the same for a whole tile.
  int gathered;
  bool transposed; // it is contiguous along M or N rather than K
  int page;        // 0, or a box may span only so many keys, from a multiple of that on (ir/attention.h)
  tx_conversion conversion; // over the axes
} tx_view;

// The places along a dimension of a tile that has this size along its axis.
static inline int tx_places_along(const tx_dimension *dimension, int size) {
  return dimension->span ? TX_MIN(TX_MAX(size / dimension->unit, 1), dimension->span) : size;
}

// What the tensor cores take.
typedef struct {
  tx_dtype type;
  int parts;
} tx_operand_format;

// A grouped product has a B for each group of its rows (TX_OP_GROUPED). Its tiles take the rows group by
// group. Weights that are decoded must be A, so then it is the columns that have groups.
typedef struct {
  tx_expr index;    // that stands for a tile's group in the views; NULL if there are no groups
  tx_expr row;      // that is taken at each position along the grouped axis
  tx_stage *starts; // the first position of each group, and the end of the last
} tx_row_groups;

// Neighbouring indices that run through both operands as one are one axis. Axes that are not tiled are looped
// over: the output's as a batch, the others as steps of the sum.
typedef struct {
  int count, outputs; // the output's axes come first
  tx_expr axes[TX_MAX_DOMAIN];
  int rows[TX_MOST_ROW_AXES], row_count; // the M axes of a tile, innermost first
  int column, depth;                     // its N and K axes
  int box_axes; // 0, or K is one whole tile, joined of so many axes. Beyond its end there are then no zeros.
  tx_view a, b;
  tx_row_groups groups;
  tx_expr length;              // of a ragged K axis, for each batch; otherwise NULL
  tx_expr guard;               // of the sum (see tx_guard_of), over axes that are not tiled; or NULL
  tx_operand_format converted; // it has no parts if the views are already that
  tx_block_scales scales;      // over the axes
} tx_product_form;

// Finds the form of a stage that the passes have prepared, with whichever side gives fuller tiles as the
// columns.
bool tx_form_of_product(tx_graph *graph, const tx_stage *product, tx_product_form *form);

// The view of a read, or of joined parts, in terms of the form's axes, whose first dimensions are these of
// them.
bool tx_find_view(tx_graph *graph, const tx_product_form *form, tx_expr read, const int *axes, int count,
                  tx_view *view);
// The length of the runs that a subscript chooses among, as N in `w[e[m] * N + n]`; or 1. What chooses is the
// index `group`, or data if that is NULL.
int64_t tx_chosen_run(tx_graph *graph, tx_expr subscript, tx_expr extent, tx_expr group);

// Of a stage that is stored along the form's columns: those, and any gap after them.
tx_expr tx_writable_columns(tx_graph *graph, const tx_product_form *form, const tx_stage *stage);

// The view of an offset, in terms of the form's axes, that is contiguous along the columns and has one M
// axis.
bool tx_find_output_view(tx_graph *graph, const tx_product_form *form, tx_stage *stage, tx_expr offset,
                         tx_view *view);

// Splits a tile's rows among the M axes so that fewest are wasted. Returns how many tiles that makes.
int64_t tx_shape_box(const tx_product_form *form, int rows, int *box);

// The share of the tensor cores' work that is of use, with the smallest tiles.
double tx_product_fill(const tx_product_form *form);

// On the way into the tensor cores. The hardware does that for 16 bits, and lanes load each f64 on its own.
static inline bool tx_can_transpose(tx_dtype type) { return tx_type_bytes(type) == 2 || type == TX_F64; }

// Whether the rows of its boxes start within lines of the cache, so that each takes two.
static inline bool tx_straddles_lines(const tx_view *view) {
  int64_t bytes = view->rank > 1 ? view->dimensions[1].stride * tx_type_bytes(view->parts[0]->type) : 0;
  return bytes > TX_SWIZZLE_BYTES && bytes % TX_SWIZZLE_BYTES != 0;
}

static inline int64_t tx_axis_size(const tx_product_form *form, int axis) {
  return tx_extent(form->axes[axis])->range.high;
}
static inline bool tx_gathers(const tx_product_form *form) { return form->a.gathered || form->b.gathered; }
static inline bool tx_converts(const tx_product_form *form) { return form->a.conversion.value; }
static inline bool tx_converts_b(const tx_product_form *form) { return form->b.conversion.value; }
static inline bool tx_decodes(const tx_product_form *form) { return form->a.conversion.decoded; }
static inline bool tx_groups_columns(const tx_product_form *form) {
  return form->groups.index && tx_decodes(form);
}
static inline int tx_grouped_axis(const tx_product_form *form) {
  return tx_decodes(form) ? form->column : form->rows[0];
}
static inline tx_dtype tx_operand_type(const tx_product_form *form) {
  return form->converted.parts ? form->converted.type : form->a.parts[0]->type;
}
static inline int tx_count_parts(const tx_view *view) { return view->parts[2] ? 3 : view->parts[1] ? 2 : 1; }
static inline int tx_precision_parts(const tx_product_form *form) {
  return form->converted.parts ? form->converted.parts : tx_count_parts(&form->a);
}
// Products of parts that split precision takes: those of as many orders as the longer operand has parts.
static inline int tx_count_products_of_parts(int a, int b) { return a == b ? a * (a + 1) / 2 : a * b; }
static inline int tx_count_partial_products(const tx_product_form *form) {
  return tx_count_products_of_parts(tx_precision_parts(form),
                                    tx_converts_b(form) ? form->converted.parts : tx_count_parts(&form->b));
}
// Levels are so small that with few columns a tile must be deep, to be worth its barriers.
int tx_decoded_depth(const tx_product_form *form);
// Whether it has so few columns that scaling each group's sums takes less than scaling its levels.
bool tx_scales_sums(const tx_product_form *form);
// The elements of K in one tile. Where B is split in shared memory, there is room for only half a row of each
// part.
static inline int tx_tile_depth(const tx_product_form *form) {
  if (tx_decodes(form))
    return tx_decoded_depth(form);
  int bytes = tx_converts_b(form) && form->converted.parts > 1 ? TX_SWIZZLE_BYTES / 2 : TX_SWIZZLE_BYTES;
  return bytes / tx_type_bytes(tx_operand_type(form));
}

// Whether the tensor cores' own accumulation is too coarse, so that each tile of K must join the total by an
// ordinary addition.
static inline bool tx_accumulates_in_two_levels(const tx_product_form *form) {
  return tx_precision_parts(form) > 1 || tx_operand_type(form) == TX_F8E4M3 ||
         tx_operand_type(form) == TX_F8E5M2;
}

bool tx_is_tiled(const tx_product_form *form, int axis);
