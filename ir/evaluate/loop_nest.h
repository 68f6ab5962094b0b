// Runs a routine's strip over its whole domain, on several threads, and makes the stage of its lanes.
#pragma once

#include "ir/evaluate/strip.h"

// How many threads a routine would use, out of those `available`.
int tx_routine_workers(const tx_routine *routine, int available);

// The working memory that tx_run_routine needs.
size_t tx_routine_bytes(const tx_routine *routine, int workers);

// Fills the stage's storage, where an update finds its base. No bit of it depends on the number of workers.
tx_check_failure tx_run_routine(const tx_routine *routine, int workers, void *memory);
