// Some threads share a row. If the kernel makes several passes over the row, they should hold it in
// their registers, as a cluster if need be. If it makes only one, the row may stream, and be split over any
// number of blocks.
#pragma once

#include "passes/schedule/schedule.h"

typedef struct {
  int threads;         // in a block
  int vector;          // neighbouring elements that a thread takes at once
  int unroll;          // vectors that a thread has in flight
  int threads_per_row; // within a block
  int split, blocks_per_sm;
  int rounds;   // in a batch, that a block makes of its member's one row, whose length then decides the split
  bool cluster; // the blocks that split a row form a cluster; otherwise they meet in global memory
  bool online;
  bool peels_last_vector; // so that a load may reach past its own vector
  bool via_shared;        // a block's rows pass through shared memory together
} tx_row_params;

static inline int tx_rows_per_block(const tx_row_params *params) {
  return params->threads / params->threads_per_row;
}
static inline int64_t tx_dealt_columns(const tx_row_params *params) {
  return (int64_t)params->rounds * params->threads_per_row * params->unroll * params->vector;
}
// In shared memory, the rows that a block has at once: of a tensor that passes through, or of sums down the
// columns, which a single row keeps in registers.
static inline int64_t tx_shared_rows_bytes(const tx_row_params *params, int64_t columns, int element_bytes) {
  bool is_needed = params->via_shared || tx_rows_per_block(params) > 1;
  return is_needed ? tx_rows_per_block(params) * columns * element_bytes : 0;
}

double tx_estimate_row(const tx_access_analysis *analysis);
// The lowered data is an expression: the offset of a row in the tensor that vectors are aligned to.
void tx_lower_row(const tx_access_analysis *analysis, tx_kernel *kernel);
void tx_list_row(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_row(tx_writer *text, const tx_kernel *kernel, const void *params);
