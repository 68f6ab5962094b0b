// Collectives in the plan. Each is a launch that has no code, on a stream of its own, so kernels run beside
// it until one needs its memory.
#pragma once

#include "ir/plan/plan.h"

// By stage id. An optimiser needs nothing but sums over the ranks, so it can wait at no cost while the
// backward pass goes on beside them. Such a stage's wave is the number of collectives that it follows in its
// basic block; any other's is 0. No stage has a later wave than one that reads it there.
const int *tx_find_waves(tx_graph *graph);

// For collective stages of one kind and axis, which travel together.
tx_kernel *tx_collective_kernel(tx_graph *graph, tx_stages stages);
// Once the kernels are ordered: small collectives wait for one another, and share a launch.
void tx_bucket_collectives(tx_plan *plan);
// The last kernel that a collective's operands are kept for, so that those up to there can run beside it.
int tx_end_of_overlap(const tx_plan *plan, int collective);
// Once the kernels are numbered and have their memory: adds the steps that await collectives.
// None is left under way at the start or end of a round, or at the end of the run.
void tx_place_waits(tx_plan *plan);
