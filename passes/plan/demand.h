// When a stage's value matters. If all its readers choose it by a condition that is the same for every
// element, as those of a branch do, its kernel tests that first and may end at once.
#pragma once

#include "ir/plan/plan.h"

// The conditions that must all be true for it to matter. With fewer of them, it is only computed more often.
enum { TX_MOST_CONDITIONS = 4 };
typedef struct {
  tx_expr items[TX_MOST_CONDITIONS];
  int count;
} tx_demand;

// By stage id.
const tx_demand *tx_find_demands(tx_graph *graph);
// What holds wherever either does.
tx_demand tx_either_demand(tx_demand a, tx_demand b);

// Once memory is planned, keeps those of each kernel's `conditions` that it can test.
void tx_skip_kernels(tx_plan *plan);
// A condition as a kernel computes it.
tx_expr tx_with_loads(tx_graph *graph, tx_expr condition);
