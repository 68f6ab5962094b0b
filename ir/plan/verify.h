#pragma once

#include "ir/plan/plan.h"

// Fails with TX_ERROR_INTERNAL unless every kernel is launched once, finds in memory the values that it
// reads, and leaves the results where the caller expects them.
void tx_verify_plan(const tx_plan *plan);
