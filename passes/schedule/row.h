// A team of threads takes a row. If the kernel makes several passes over the row, they should hold it in
// their registers, as a cluster if need be. If it makes only one, the row may stream, and be split over any
// number of blocks.
#pragma once

#include "passes/schedule/schedule.h"

typedef struct {
  tx_expr start; // the offset of a row in the tensor that vectors are aligned to
} tx_lowered_row;

typedef struct {
  int threads;         // in a block
  int vector;          // neighbouring elements that a thread takes at once
  int unroll;          // vectors that a thread has in flight
  int threads_per_row; // within a block
  int split, blocks_per_sm;
  bool cluster; // the blocks that split a row form a cluster; otherwise they meet in global memory
  bool online;
  bool spare;  // a row's last whole vector is taken element by element, so that loads may reach into it
  bool staged; // a block's rows pass through shared memory as one slab
} tx_row_params;

double tx_estimate_row(const tx_access_analysis *analysis);
void tx_lower_row(const tx_access_analysis *analysis, tx_kernel *kernel);
void tx_list_row(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_row(tx_writer *text, const tx_kernel *kernel, const void *params);
