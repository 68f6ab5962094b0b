// When a stage's value matters. If all its readers choose it by a condition that is the same for every
// element, as those of a branch do, its kernel tests that first and may end at once.
#pragma once

#include "ir/plan/plan.h"

// By stage id, a conjunction of such conditions, without which it does not matter. With fewer of them, it is
// only computed more often, so what two demands have in common serves both.
const tx_expr *tx_find_demands(tx_graph *graph);

// Once memory is planned, keeps those of each kernel's `conditions` that it can test.
void tx_skip_kernels(tx_plan *plan);
