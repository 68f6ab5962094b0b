// The reference evaluator: the judge of the kernels, and what runs where there is no GPU. Floats are computed
// in f64 and rounded only by conversions and into results.
#pragma once

#include "ir/graph.h"

typedef struct {
  const int64_t *sizes;          // one for each bounded size
  const void *const *parameters; // one for each: row-major, of its type
  void *const *results;          // likewise; that of a state may be its parameter's memory
} tx_evaluation;

// Fails through `context`, which need not be the graph's, with a range error or if the program is too large.
// Then no result has been written. The graph is not changed.
void tx_evaluate(tx_context *context, const tx_graph *graph, const tx_evaluation *evaluation);
