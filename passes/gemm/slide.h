#pragma once

#include "ir/graph.h"

// Finds the image behind a convolution's operand, such as `relu(x[h + r - 1] ?? 0)` or the zero-stuffed input
// of a transposed convolution: if `value` sees an output's index and a summed one only through one
// combination of them, it is a sliding read of a far smaller tensor. Appends a map for that and returns the
// read, or returns NULL. A convolution's filter gets such a map too, with a dimension for each of its
// indices.
tx_expr tx_as_sliding_read(tx_graph *graph, const tx_stage *sum, tx_expr value, bool is_filter);
