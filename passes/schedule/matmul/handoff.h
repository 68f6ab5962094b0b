// An overlapped epilogue stashes a tile as 16-bit values. That adds no rounding if all that the kernel stores
// depends on each sum through one value that is rounded anyway, its handoff, and that is cheap enough to
// compute at once.
#pragma once

#include "ir/plan/plan.h"

// For each reduction of a kernel that is over its product's axes; or NULL.
const tx_expr *tx_find_handoffs(tx_graph *graph, const tx_kernel *kernel, const tx_product_form *form);

// Rounds the first of the `inner_values` after each sum, which may give it a handoff. Returns false, and
// changes nothing, if a result would show that.
bool tx_round_early(tx_graph *graph, tx_kernel *kernel);
