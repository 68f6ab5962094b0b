// Runs a routine's strip over its whole domain, on several threads, and makes the stage of its lanes.
#pragma once

#include "ir/evaluate/strip.h"

// How many threads a routine would use, out of those `available`.
int tx_routine_workers(const tx_routine *routine, int available);

// Fills the stage's storage, where an update finds its base, or fails at a check's site. No bit of the result
// depends on the number of workers.
void tx_run_routine(tx_context *context, const tx_routine *routine, int workers, const tx_site *sites);
