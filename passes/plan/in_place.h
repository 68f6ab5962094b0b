// Which stages share their memory.
#pragma once

#include "ir/plan/plan.h"

// An update always works in its base's memory, and a state's new value ends up in the old one's. Adds kernels
// that copy wherever a reader could tell. Returns, by stage id, the first stage in the same memory.
tx_stage **tx_work_in_place(tx_plan *plan);
