// Compiling candidates is most of a cold start, and NVRTC parses only one at a time. So a quick search has a
// budget of them, which goes to the kernels on which a run spends most.
#pragma once

#include "ir/plan/plan.h"

// Kernels with equal text and candidates, which are tuned as one.
typedef struct {
  int number;          // of the first in the plan
  double microseconds; // of them all, by the model
  int candidates;      // how many of its first schedules race
} tx_entrant;

typedef TX_VECTOR(tx_entrant) tx_entrants;

// `firsts` has, for each of a run's kernels, the first that equals it. The longest come first, and each has
// all its schedules for candidates.
tx_entrants tx_list_entrants(tx_context *context, const tx_plan *plan, const int *firsts);
// Cuts the candidates down to what so many threads compile in a few seconds.
void tx_ration_candidates(const tx_plan *plan, tx_entrants entrants, int threads);
