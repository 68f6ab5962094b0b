// Where a product's tiles lie, and what every kernel on the tensor cores declares.
#pragma once

#include "codegen/fragment.h"
#include "passes/schedule/tensor_core.h"

typedef struct {
  tx_emitter *emitter;
  const tx_product_form *form;
  const tx_tile_params *tile;
  int sizes[TX_MAX_DOMAIN];      // of a tile along each axis
  tx_expr counts[TX_MAX_DOMAIN]; // of tiles along each axis
  int skipped_columns;           // in the middle of a tile
  tx_expr row_tiles, batches;    // along all M axes together; and along the output's axes that are not tiled
} tx_tiling;

// Tiles have these sizes along N and K. The kernel gets their shared memory.
tx_tiling tx_tile_product(tx_emitter *emitter, const tx_product_form *form, const tx_tile_params *tile,
                          int columns, int depth);

// Moves a point on by `distance` rows of a tile, whose rows run through these axes, the innermost first.
void tx_move_along(const tx_tiling *tiling, const int *axes, int count, tx_expr distance, tx_expr *point);

// An expression over the axes, such as a coordinate, at a point of them. Its reads become loads.
tx_expr tx_at_point(const tx_tiling *tiling, tx_expr expr, const tx_expr *point);

// What a block computes at one go.
typedef struct {
  tx_expr origin[TX_MAX_DOMAIN]; // the first element along each axis
  tx_expr number, split;         // among the tiles that are split; and which part of the sum
  tx_expr row_end, depth_end;    // where its group of rows ends, and its ragged sum; or NULL
  int columns;                   // that it has, if it ends within a subtile; or 0
  tx_expr is_whole;              // whether it is among those that are not split, if only some are; or NULL
  tx_expr is_needed;             // whether a mask leaves any of its sums; or NULL
} tx_work_tile;

// The tiles of a grouped product are of positions. This moves a point from its position to the row that is
// there, or else to the last of the group, and gives whether there is one.
tx_expr tx_move_to_grouped_row(const tx_tiling *tiling, const tx_work_tile *work, tx_expr *point);

// What a condition over the axes is throughout a tile of the output. NULL always holds.
tx_verdict tx_judge_tile(const tx_tiling *tiling, const tx_work_tile *at, tx_expr condition);

// The same from an attention's verdicts on the granules that the tile meets (ir/attention.h).
tx_verdict tx_look_up_verdict(const tx_tiling *tiling, const tx_work_tile *at, tx_expr verdicts);

// Declares a number that is known to be below `end`, which tells the intervals what they cannot see.
tx_expr tx_define_below(tx_emitter *emitter, const char *name, tx_expr value, tx_expr end);
// Declares the last digit of `rest`, and leaves the others there.
tx_expr tx_take_digit(tx_emitter *emitter, const char *name, tx_expr *rest, tx_expr base);
// Takes the batch from the last digits of `rest`, and sets the rest of the origin to zero.
void tx_take_batch(const tx_tiling *tiling, const char *name, tx_expr *rest, tx_work_tile *work);

// A main loop gets its constants in a struct, whose enumerators are written between these two. Gives its
// name.
void tx_open_config(tx_emitter *emitter);
const char *tx_close_config(tx_emitter *emitter);
// A main loop calls back into the kernel through lambdas.
void tx_open_lambda(tx_emitter *emitter, const char *name, const char *parameters);
void tx_close_lambda(tx_emitter *emitter);

// Reserves the memory in which so many groups of warps merge their splits, with so many words from each
// thread. Gives the last arguments of the device function that does it.
const char *tx_merging_arguments(const tx_tiling *tiling, tx_expr group, int64_t groups, tx_expr split,
                                 int words);

static inline const char *tx_operand_name(tx_dtype type) {
  return type == TX_F32 ? "tf32" : tx_type_name(type);
}
static inline const char *tx_accumulator_type(tx_dtype operand) {
  return operand == TX_F64 ? "double" : tx_is_float(operand) ? "float" : "int";
}
