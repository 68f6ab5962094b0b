// From a set of stages to one kernel over rows and columns.
#pragma once

#include "ir/plan/plan.h"
#include "passes/edit.h"

// `stages` are in the graph's order. A stage is stored if `usage` shows a use of it outside them; with no
// `usage`, all are. Returns NULL, and says why in `refusal`, if they cannot share a kernel.
tx_kernel *tx_build_kernel(tx_graph *graph, tx_stages stages, const tx_usage *usage, const char **refusal);

// Makes the kernel of a loop's body run its rounds. It computes the first values that are blank.
void tx_take_rounds(tx_graph *graph, tx_kernel *kernel, const tx_loop *loop, const tx_usage *usage);

// A rule whose state is the graph.
tx_rule tx_read_as_load;
