// Every load is shared by many rows, so arithmetic is the limit. A thread takes enough rows to make its reads
// of shared memory rare, and the column is split until every multiprocessor has the same amount to do.
#pragma once

#include "passes/schedule/pairing.h"
#include "passes/schedule/schedule.h"

typedef struct {
  int threads;                     // in a block
  int thread_rows, thread_columns; // the rectangle of pairs that a thread has
  int unroll;                      // columns that it takes at once
  int threads_per_row;             // that share a rectangle
  int tile_rows, tile_columns;     // the rectangle of a block
  int depth;                       // columns that are in shared memory at a time
  bool is_direct;                  // no registers are left in which the next of those could be on their way
  int split, blocks_per_sm;
} tx_pairs_params;

static inline int tx_pairs_lanes(const tx_pairs_params *params) {
  return params->thread_rows * params->thread_columns;
}

// A slice holds the operands of one column for a block. An odd number of 16 bytes keeps neighbouring slices
// in different banks.
static inline int tx_slice_elements(const tx_pair_operand *operand, const tx_pairs_params *params) {
  return operand->kind == TX_OPERAND_DOWN     ? params->tile_rows
         : operand->kind == TX_OPERAND_ACROSS ? params->tile_columns
                                              : operand->kind == TX_OPERAND_COMMON;
}
static inline int tx_slice_bytes(const tx_pairing *pairing, const tx_pairs_params *params) {
  int bytes = 0;
  TX_EACH (operand, pairing->operands)
    bytes += tx_slice_elements(operand, params) * tx_type_bytes(operand->value->type);
  return ((bytes + 15) / 16 | 1) * 16;
}

// After the slices comes a slot for each thread's results, if several threads share them.
static inline int tx_pairs_merge_bytes(const tx_pairs_params *params, int partial_bytes) {
  return params->threads_per_row > 1 ? params->threads * tx_pairs_lanes(params) * partial_bytes : 0;
}

double tx_estimate_pairs(const tx_access_analysis *analysis);
void tx_lower_pairs(const tx_access_analysis *analysis, tx_kernel *kernel);
void tx_list_pairs(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_pairs(tx_writer *text, const tx_kernel *kernel, const void *params);
