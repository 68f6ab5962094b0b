// The memory that a kernel touches, for reports and for timing it. The planner's own estimate is in
// passes/schedule/access.c.
#pragma once

#include "ir/plan/plan.h"

// Each element that it can read, and each that it can write, counts once. With no `sizes`, the bounded ones
// are at their largest.
double tx_count_traffic(tx_context *context, tx_graph *graph, const tx_kernel *kernel, const int64_t *sizes);
