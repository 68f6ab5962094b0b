// Decides whether a condition, such as a subscript being out of range, can be true for some values of its
// indices and bounded sizes.
#pragma once

#include "ir/expression.h"

typedef enum {
  TX_COUNTEREXAMPLE_NONE,    // whatever the data and the bounded sizes are
  TX_COUNTEREXAMPLE_FOUND,   // of a condition on indices, numbers and tables alone
  TX_COUNTEREXAMPLE_UNKNOWN, // it depends on what only a run knows, or the search gave up
} tx_search_outcome;

typedef struct {
  tx_search_outcome verdict;
  int steps; // the work done, in evaluations of one node

  // If found: the indices of the condition and the probe, oldest first, and their values and the probe's.
  tx_exprs indices;
  const int64_t *values;
  int64_t probed;
} tx_counterexample;

// `probe` is an integer expression whose value at the counterexample is wanted. No extent may be zero.
tx_counterexample tx_find_counterexample(tx_graph *graph, tx_expr condition, tx_expr probe);
