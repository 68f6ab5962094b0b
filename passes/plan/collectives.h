// Collectives in the plan. Each is a launch that has no code, on a stream of its own, so kernels run beside
// it until one needs its memory.
#pragma once

#include "ir/plan/plan.h"

// For collective stages of one kind and axis, which travel together.
tx_kernel *tx_collective_kernel(tx_graph *graph, tx_stages stages);
// Once the kernels are ordered: small collectives wait for one another, and share a launch.
void tx_bucket_collectives(tx_plan *plan);
// The last kernel that a collective's operands are kept for, so that those up to there can run beside it.
int tx_end_of_overlap(const tx_plan *plan, int collective);
// Once the kernels are numbered and have their memory: sets what each `awaits`.
void tx_place_waits(tx_plan *plan);
