// Lines stages up: says, for each, which of its elements belongs to a kernel's row and column.
#pragma once

#include "ir/plan/plan.h"
#include "passes/edit.h"

typedef struct {
  tx_stage *stage;
  tx_exprs inner_reads; // of the kernel's other stages
  bool placed, per_row;
  bool is_summed; // down a split of the kernel's rows
  bool is_last;   // after a scan, it has an element for each row, which is made at the last column
  bool inner;     // this element of a multi-output row is only for the kernel's own use
  tx_expr point[TX_MAX_DOMAIN]; // its indices, in the kernel's
  tx_expr offset;               // of that element
} tx_placement;

typedef TX_VECTOR(tx_placement) tx_placements; // in the order of their stages

// Whether it has a value for each point of its domain, and a place of its own to store that.
static inline bool tx_is_element_wise(const tx_stage *stage) {
  return stage->kind == TX_STAGE_MAP || stage->is_part;
}

// Sets the kernel's row and column, and returns placements such that its stages read each other only at those
// elements: one for each stage, unless it is multi-output. Returns none, and says why in `refusal`, if that
// fails.
tx_placements tx_place_stages(tx_graph *graph, tx_kernel *kernel, const tx_usage *usage,
                              const char **refusal);

// That with several elements of a stage to a row (passes/plan/multi_output.c), given `stages` that are not
// placed.
tx_placements tx_place_multi_output(tx_graph *graph, tx_kernel *kernel, const tx_usage *usage,
                                    const tx_placement *stages);

// Whether an update can be a product's store. It works in its base's memory, where nothing else of the kernel
// may be.
bool tx_may_follow_product(const tx_kernel *kernel, const tx_usage *usage, const tx_stage *update);
// A stage's outer indices in the order in which they run through what it reads, as a cache's do not.
void tx_order_as_read(tx_graph *graph, const tx_placement *reader, tx_expr *order);

// An expression over a stage's indices, in the kernel's.
static inline tx_expr tx_at_placement(tx_graph *graph, const tx_placement *placement, tx_expr expr) {
  return tx_substitute(graph, expr, placement->stage->domain, placement->point, placement->stage->depth);
}

// Whether a read takes only the reader's own element or its partner (passes/plan/partners.c); and what it
// gives, where the writer's own element has this value.
bool tx_reads_within_pair(tx_graph *graph, const tx_kernel *kernel, const tx_placement *reader, tx_expr read,
                          const tx_placement *writer);
tx_expr tx_read_within_pair(tx_graph *graph, const tx_kernel *kernel, const tx_placement *reader,
                            tx_expr read, const tx_placement *writer, tx_expr value);

// That for a kernel with a composite (passes/plan/composite.c). Returns the refusal.
const char *tx_place_around_composite(tx_graph *graph, tx_kernel *kernel, tx_placement *placements);

// The condition that subscripts are within a stage. That shows best `before` they are put in terms of the
// kernel's row and column, but sometimes only `after`.
tx_expr tx_is_inside(tx_graph *graph, const tx_stage *stage, const tx_expr *before, const tx_expr *after);

// Whether anything but the kernel's own stages reads it.
bool tx_is_read_outside(const tx_kernel *kernel, const tx_usage *usage);
