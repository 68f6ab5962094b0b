// The kernel's rows lie side by side in memory, so neighbouring threads take neighbouring rows, and those
// that share a row are a block's width apart.
#pragma once

#include "passes/schedule/schedule.h"

typedef struct {
  int threads;         // in a block
  int vector;          // neighbouring rows that a thread takes at once
  int unroll;          // vectors that a thread has in flight
  int threads_per_row; // within a block
  int split, blocks_per_sm;
} tx_column_params;

double tx_estimate_column(const tx_access_analysis *analysis);
void tx_list_column(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_column(tx_writer *text, const tx_kernel *kernel, const void *params);
