// Segmented reductions, whose lengths are data. A thread takes a vector of neighbouring rows that have the
// same lengths, and goes through their terms in order.
#pragma once

#include "passes/schedule/schedule.h"

typedef struct {
  int threads, vector;
  int unroll; // terms that a thread has in flight
  int rounds; // vectors that it takes, one after another
} tx_segment_params;

double tx_estimate_segment(const tx_access_analysis *analysis);
void tx_lower_segment(const tx_access_analysis *analysis, tx_kernel *kernel);
void tx_list_segment(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_segment(tx_writer *text, const tx_kernel *kernel, const void *params);
