// A thread takes a tile of the matrix: `vector` numbers in its contiguous direction, by `unroll` in the
// other. More rows in a tile share more of the work on the inputs; more columns share more of that on the
// scales.
#pragma once

#include "passes/schedule/few_rows.h"

// A sum over a run of a tile's columns, with the factors that stay the same along the run taken out.
typedef struct {
  tx_expr term;       // what is left
  tx_expr scaled_sum; // the reduction's result, which stands for the run's sum, times those factors
} tx_scaled_term;

typedef struct {
  int threads;         // in a block
  int vector, unroll;  // the sides of a thread's tile
  int rows, columns;   // the same two, as they lie in the kernel
  int threads_per_row; // within a block
  int split, blocks_per_sm;
  bool loads_first;                   // no load of a tile may be put off until the arithmetic has begun
  const tx_scaled_term *scaled_terms; // for each reduction; NULL if runs need no sums of their own
} tx_gemv_params;

// Over a column-major matrix, a block's threads exchange a word for each lane in shared memory.
static inline int tx_gemv_exchange_bytes(const tx_gemv_params *params) {
  return 4 * params->threads * params->vector;
}

double tx_estimate_gemv(const tx_access_analysis *analysis);
void tx_lower_gemv(const tx_access_analysis *analysis, tx_kernel *kernel); // leaves a tx_few_rows
void tx_list_gemv(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_gemv(tx_writer *text, const tx_kernel *kernel, const void *params);
