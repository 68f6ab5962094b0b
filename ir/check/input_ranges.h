#pragma once

#include "ir/graph.h"

// For each parameter that is `random` and not a float, a range of values that keeps within their dimensions
// the subscripts that depend on it. `values` has the host data of the others, or NULL where that is not to
// hand.
const tx_interval *tx_random_ranges(tx_context *context, const tx_graph *graph, const int64_t *sizes,
                                    const bool *random, const void *const *values);

// Such a parameter should ascend. In no order, each of its segments would cover much of the data.
bool tx_bounds_a_range(tx_context *context, const tx_graph *program, const tx_stage *parameter);
