#pragma once

#include "passes/plan/liveness.h"

// For when each stage has its buffer, and before the scratch is laid out. `liveness` is that of the buffers'
// owners.
void tx_join_phases(tx_plan *plan, const tx_liveness *liveness, tx_stage *const *owners);
