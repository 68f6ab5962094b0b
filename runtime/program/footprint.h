// All the GPU memory that a plan takes, which only its emitted code tells in full.
#pragma once

#include "ir/plan/plan.h"

// The workspace and the counters that the kernels share, under their first schedules.
size_t tx_workspace_bytes(const tx_plan *plan);

// Puts the first schedule in the place of each that needs more workspace than the limit leaves.
void tx_keep_schedules_within(const tx_plan *plan, size_t limit, int *schedules);

// Such as "3.1 GB: 1.49 GB of states, 1.61 GB of scratch".
const char *tx_footprint_text(tx_context *context, const tx_plan *plan, size_t workspace);
