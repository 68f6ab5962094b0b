// The kernel's rows lie side by side in memory, so neighbouring threads take neighbouring rows, and those
// that share a row are a block's width apart.
#pragma once

#include "passes/schedule/schedule.h"

// Under a split, the last block's merging is what all the GPU waits for. So each thread then takes one row.
static inline bool tx_column_exchanges(const tx_thread_params *params) {
  return params->split > 1 && params->vector > 1 && params->vector <= params->threads_per_row;
}

// In shared memory, a slot for each thread's partial results.
static inline int tx_column_merge_bytes(const tx_thread_params *params, int partial_bytes) {
  return params->threads * (tx_column_exchanges(params) ? TX_MAX(partial_bytes, 4 * params->vector)
                                                        : params->vector * partial_bytes);
}

// Of the parts of a split that a thread merges, how many it has in flight.
static inline int tx_parts_at_once(int64_t parts, int bytes) {
  enum { MOST_BYTES = 128 };
  return (int)TX_MAX(TX_MIN(parts, TX_MIN(MOST_BYTES / TX_MAX(bytes, 1), 8)), 1);
}

double tx_estimate_column(const tx_access_analysis *analysis);
void tx_list_column(const tx_access_analysis *analysis, tx_candidates *candidates);

// The generic template is the case in which one thread takes a whole row. It accepts every reduction and
// scan, so that a missed fast path costs time and never an answer.
double tx_estimate_generic(const tx_access_analysis *analysis);
void tx_list_generic(const tx_access_analysis *analysis, tx_candidates *candidates);
