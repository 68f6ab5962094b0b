// A kernel that reads computed integers, such as a sort's order or a table of tiles, relies on their fitting
// one another and the tensors that they describe. No made-up values would, so the kernels that lead up to it
// are rehearsed first.
#pragma once

#include "ir/plan/plan.h"

typedef TX_VECTOR(int) tx_kernel_numbers;

// The kernels to launch, in order, before the run's kernel `number`. What they leave unwritten may hold any
// values, as long as all of them see the same.
tx_kernel_numbers tx_find_rehearsal(tx_context *context, const tx_plan *plan, int number);
