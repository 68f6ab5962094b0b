// A map is one flat run of elements, unless it reads across the rows of its result: a transposed operand, or
// the neighbours of a stencil; or its rows are padded. Then its blocks are tiles, and a thread takes the same
// columns of several rows.
#pragma once

#include "passes/schedule/schedule.h"

typedef struct {
  int vector; // the elements along the columns that make 16 bytes
  bool is_tiled;
  bool peels_tail; // the rows of a tile are padded in memory, so they start with a vector but end within one
  tx_exprs transposed; // a tile's loads that are contiguous from row to row
} tx_lowered_map;

static inline int tx_map_tile_rows(const tx_thread_params *params) {
  return params->threads / params->threads_per_row * params->unroll;
}
// Each transposed load has a tile in shared memory. A column of it is padded by a word, so that a row of it
// lies in different banks.
static inline int tx_transposed_padding(tx_dtype type) { return TX_MAX(4 / tx_type_bytes(type), 1); }
static inline int tx_transposed_bytes(const tx_thread_params *params, tx_dtype type, int padding) {
  return params->threads_per_row * params->vector * (tx_map_tile_rows(params) + padding) *
         tx_type_bytes(type);
}

double tx_estimate_map(const tx_access_analysis *analysis);
void tx_lower_map(const tx_access_analysis *analysis, tx_kernel *kernel);
void tx_list_map(const tx_access_analysis *analysis, tx_candidates *candidates);
