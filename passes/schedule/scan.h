// Some threads take a row tile by tile, carrying the total along. Where rows are few, each tile is a block of
// its own, which looks back at the totals of those before it.
#pragma once

#include "passes/schedule/schedule.h"

typedef struct {
  int threads;         // in a block
  int vector;          // neighbouring elements that a thread takes at once
  int unroll;          // vectors that a thread has in flight
  int threads_per_row; // within a block
  int split;           // 1, or the tiles of a row
} tx_scan_params;

double tx_estimate_scan(const tx_access_analysis *analysis);
void tx_list_scan(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_scan(tx_writer *text, const tx_kernel *kernel, const void *params);
