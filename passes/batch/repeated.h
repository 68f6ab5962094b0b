// Fusion comes before batches, and must not spoil them. A scalar that joins many like stages, as a gradient's
// norm joins a model's tensors, would draw together those few that happen to have one length. That saves no
// traffic, and leaves kernels that are unlike the rest.
#pragma once

#include "passes/edit.h"

// By stage id, whether it is one of many that do the same, each to its own tensor, and need none of the
// others. This is an estimate, on which only speed depends.
const bool *tx_find_repeated(tx_graph *graph, const tx_usage *usage);
