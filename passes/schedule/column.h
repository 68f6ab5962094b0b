// The kernel's rows lie side by side in memory, so neighbouring threads take neighbouring rows, and those
// that share a row are a block's width apart.
#pragma once

#include "passes/schedule/schedule.h"

// In shared memory, a slot for each thread's partial results.
static inline int tx_column_merge_bytes(const tx_thread_params *params, int partial_bytes) {
  return params->threads * params->vector * partial_bytes;
}

double tx_estimate_column(const tx_access_analysis *analysis);
void tx_list_column(const tx_access_analysis *analysis, tx_candidates *candidates);

// The generic template is the case in which one thread takes a whole row. It accepts every reduction and
// scan, so that a missed fast path costs time and never an answer.
double tx_estimate_generic(const tx_access_analysis *analysis);
void tx_list_generic(const tx_access_analysis *analysis, tx_candidates *candidates);
