// The reference for a sort: a routine stores the keys where the result will be, and these are then sorted.
#pragma once

#include "ir/evaluate/routine.h"

// The type in which a sort's storage holds its keys at first.
tx_dtype tx_unsorted_type(const tx_stage *sort, const tx_host_tensor *storage);

void tx_sort_in_place(tx_context *context, const tx_stage *sort, const tx_host_tensor *storage, int workers);
