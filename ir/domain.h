// A stage's domain: sets of its indices, as the bits of a node's `indices`, and several indices as one.
#pragma once

#include "ir/graph.h"

static inline unsigned tx_all_indices(const tx_stage *stage) { return (1U << stage->depth) - 1; }
static inline unsigned tx_output_indices(const tx_stage *stage) { return (1U << stage->rank) - 1; }
static inline unsigned tx_reduced_indices(const tx_stage *stage) {
  return tx_all_indices(stage) & ~tx_output_indices(stage);
}
static inline bool tx_varies_by_term(const tx_stage *reduction, tx_expr value) {
  return value->indices & tx_reduced_indices(reduction);
}

// Lists a set of indices in order, and returns how many there are.
int tx_pick_indices(const tx_stage *stage, unsigned indices, tx_expr *picked);

// The indices that a map of the stage's shape has.
const tx_expr *tx_indices_of_shape(tx_graph *graph, const tx_stage *stage);
// The stage that a map reads element for element, and does nothing else with; or NULL.
tx_stage *tx_copied_stage(const tx_stage *stage);

// Whether a read is at just these indices, of which one that has a single value may be spelled as 0.
bool tx_is_at(tx_expr read, const tx_expr *indices, int count);

// How many values the indices have together.
tx_expr tx_count_points(tx_graph *graph, const tx_expr *indices, int count);
tx_expr tx_count_among(tx_graph *graph, const tx_stage *stage, unsigned indices);
static inline tx_expr tx_count_terms(tx_graph *graph, const tx_stage *reduction) {
  return tx_count_points(graph, reduction->domain + reduction->rank, reduction->depth - reduction->rank);
}

// The row-major position among those values; and back, with each digit at its index's number in `point`.
tx_expr tx_position(tx_graph *graph, const tx_expr *indices, int count);
void tx_spread(tx_graph *graph, const tx_expr *indices, int count, tx_expr position, tx_expr *point);

// One element of a reduction of values, with its terms written out. Their number must be a constant.
tx_expr tx_unrolled(tx_graph *graph, const tx_stage *reduction, const tx_expr *subscripts);

// The first quotient or remainder in an expression that cuts the index into whole groups, as `h // 4` does;
// or NULL.
tx_expr tx_find_grouping(tx_graph *graph, tx_expr expr, tx_expr index);
bool tx_is_grouping(tx_expr node);
