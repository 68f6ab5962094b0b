// A deferred tile waits as 16-bit values. That adds no rounding if all that the kernel stores depends on each
// sum through one value that is rounded anyway, its handoff, and that is cheap enough to compute at once.
#pragma once

#include "ir/plan/plan.h"

// Sets the `handoff` of each reduction of a kernel that is over its product's axes, or returns false.
bool tx_find_handoffs(tx_graph *graph, tx_kernel *kernel);

// Rounds the first `roundable` value after each sum, which may give it a handoff. Returns false, and changes
// nothing, if a result would show that.
bool tx_round_early(tx_graph *graph, tx_kernel *kernel);
