// When each tensor is in use, as positions among the plan's kernels.
#pragma once

#include "ir/plan/plan.h"

typedef struct {
  int first_store, last_read; // -1 for none. An update reads its base.
} tx_liveness;

// By stage id. With `owners` (see in_place.h), all the stages in one memory count as its owner.
const tx_liveness *tx_trace_liveness(const tx_plan *plan, tx_stage *const *owners);
