// --check: a run's results against the reference evaluator's.
#pragma once

#include "passes/roundings.h"
#include "runtime/check/tensor.h"

typedef struct {
  tx_dtype narrowest; // the float that sets the tolerance
  double tolerance;   // 0 for integers
  double error;       // the largest, near ties aside; for integers a plain difference
  size_t wrong, near_ties;
  size_t worst;       // the element with that error
  tx_scalar expected; // its value in the reference

  // The first rounding that the program allows and that, with those before it, would put the result beyond
  // its tolerance; or NULL. Another size may make a rounding that this one skips.
  const tx_rounding *spoiler;
  double spoilt_error;
} tx_comparison;

// `tolerance` is for floats. `ties` has each element's tie tolerance, or is NULL.
tx_comparison tx_compare(const tx_tensor *actual, const tx_tensor *expected, double tolerance,
                         const double *ties);

typedef struct {
  const tx_graph *graph;
  const int64_t *sizes;
  const void *const *parameters; // as they were before the first step; NULL for a state of zeros
  int64_t steps;
  bool tf32;
  bool finds_spoilers;
} tx_reference;

// One comparison for each of the graph's results.
const tx_comparison *tx_check_results(tx_context *context, const tx_reference *reference,
                                      const tx_tensor *results);
