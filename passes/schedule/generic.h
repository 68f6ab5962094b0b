// One thread takes a whole row. This accepts every reduction and scan, so that a missed fast path costs time
// and never an answer.
#pragma once

#include "passes/schedule/schedule.h"

typedef struct {
  int threads; // in a block
  int unroll;  // elements that a thread has in flight
} tx_generic_params;

double tx_estimate_generic(const tx_access_analysis *analysis);
void tx_list_generic(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_generic(tx_writer *text, const tx_kernel *kernel, const void *params);
