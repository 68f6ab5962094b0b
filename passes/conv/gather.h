// A transposed convolution that is spelled as its definition is, by a scatter of products, can be a gather:
//
//   y[2 * h + r] += x[h] * k[r]  =>  y[t] += sum[r](where((t - r) % 2 == 0, x[(t - r) // 2] ?? 0, 0) * k[r])
#pragma once

#include "passes/edit.h"

// Appends the sum of what an update adds to its `element`, for each value of the `indices`; or gives NULL.
// A sum that the update reads joins it if that is in the set `read_once`.
tx_stage *tx_gather_windows(tx_graph *graph, const tx_stage *update, const tx_map *read_once,
                            const tx_expr *indices, const tx_expr *element);
