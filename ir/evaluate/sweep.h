// Sweeps a routine's strip over its whole domain, on several threads, and makes the stage of its lanes.
#pragma once

#include "ir/evaluate/strip.h"

// How many threads a sweep would use, out of those `available`.
int tx_sweep_workers(const tx_routine *routine, int available);

// The working memory that tx_sweep needs.
size_t tx_sweep_bytes(const tx_routine *routine, int workers);

// Fills the stage's storage, where an update finds its base. No bit of it depends on the number of workers.
tx_check_failure tx_sweep(const tx_routine *routine, int workers, void *memory);
