// A map is one flat run of elements, unless it reads across the rows of its result: a transposed operand, or
// the neighbours of a stencil. Then its blocks are tiles, and a thread takes the same columns of several
// rows.
#pragma once

#include "passes/schedule/schedule.h"

typedef struct {
  int vector; // the elements along the columns that make 16 bytes
  bool is_tiled;
  tx_exprs transposed; // a tile's loads that are contiguous from row to row
} tx_lowered_map;

typedef struct {
  int threads;         // in a block
  int vector;          // neighbouring elements that a thread takes at once
  int unroll;          // vectors that a thread has in flight
  int threads_per_row; // of a tile; 0 in a flat run
} tx_map_params;

static inline int tx_map_tile_rows(const tx_map_params *params) {
  return params->threads / params->threads_per_row * params->unroll;
}
// Each transposed load has a tile in shared memory. A column of it is padded by a word, so that a row of it
// lies in different banks.
static inline int tx_transposed_pitch(int rows, tx_dtype type) {
  return rows + TX_MAX(4 / tx_type_bytes(type), 1);
}

double tx_estimate_map(const tx_access_analysis *analysis);
void tx_lower_map(const tx_access_analysis *analysis, tx_kernel *kernel);
void tx_list_map(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_map(tx_writer *text, const tx_kernel *kernel, const void *params);
