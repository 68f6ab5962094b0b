// Decides whether a condition can be true for some values of its indices and bounded sizes.
#pragma once

#include "ir/expression.h"

typedef enum {
  TX_WITNESS_NEVER,   // whatever the data and the bounded sizes are
  TX_WITNESS_FOUND,   // of a condition on indices, numbers and tables alone
  TX_WITNESS_UNKNOWN, // it depends on what only a run knows, or the search gave up
} tx_witness_verdict;

typedef struct {
  tx_witness_verdict verdict;
  int steps; // the work done, in evaluations of one node

  // If found: the indices of the condition and the probe, oldest first, and their values and the probe's.
  tx_exprs indices;
  const int64_t *values;
  int64_t probed;
} tx_witness;

// `probe` is an integer expression whose value at the witness is wanted. No extent may be zero.
tx_witness tx_find_witness(tx_graph *graph, tx_expr condition, tx_expr probe);
