// A thread takes a tile of the matrix: `vector` numbers in its contiguous direction, by `unroll` in the
// other. More rows in a tile share more of the work on the inputs; more columns share more of that on the
// scales.
#pragma once

#include "passes/schedule/few_rows.h"

typedef struct {
  tx_few_rows product;
  int matrices;
} tx_lowered_gemv;

typedef struct {
  int threads;         // in a block
  int vector, unroll;  // the sides of a thread's tile
  int threads_per_row; // within a block
  int split, blocks_per_sm;
  bool fenced; // no load of a tile may be put off until the arithmetic has begun
} tx_gemv_params;

double tx_estimate_gemv(const tx_access_analysis *analysis);
void tx_lower_gemv(const tx_access_analysis *analysis, tx_kernel *kernel);
void tx_list_gemv(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_gemv(tx_writer *text, const tx_kernel *kernel, const void *params);
