// The three templates that rank words. A row of their kernels is one sort, and its columns are the ranks that
// are wanted.
//
//   network  a bitonic network over the registers of one thread, part of a warp or a block
//   select   radix selection of single ranks, by a block or several for each row
//   radix    a radix sort, all passes in one launch
#pragma once

#include "passes/schedule/schedule.h"

enum {
  TX_DIGIT_BITS = 8, // as in codegen/device/sort.cuh
  TX_DIGITS = 1 << TX_DIGIT_BITS,
  TX_LARGEST_CACHED_ROW = 100 << 10, // bytes; two such blocks share a large multiprocessor
};

// For a row of so many words, of which one rank is wanted, or else all from the first on.
tx_sort_method tx_ranking_method(const tx_graph *graph, int64_t length, tx_dtype word, bool is_single);

typedef struct {
  int threads;         // in a block
  int items;           // words that a thread has at once
  int vector;          // of those, how many are neighbours in the row
  int threads_per_row; // of a network
  int split;           // blocks that share a row
  int blocks_per_sm;
  bool caches; // a selection keeps its row in shared memory
} tx_sort_params;

static inline const tx_ranking *tx_ranking_of(const tx_kernel *kernel) {
  return &kernel->reductions.items[0].stage->ranking;
}
static inline tx_dtype tx_word_of(const tx_kernel *kernel) { return kernel->reductions.items[0].term->type; }

static inline int tx_selection_bytes(const tx_kernel *kernel) {
  return kernel->reductions.count * (4 * TX_DIGITS + 16) + 16;
}
static inline int64_t tx_cached_row_bytes(const tx_kernel *kernel, const tx_sort_params *params) {
  int64_t tile = (int64_t)params->threads * params->items;
  return tx_divide_up(tx_most_values(kernel->position), tile) * tile * tx_type_bytes(tx_word_of(kernel));
}
// A tile, a place for each digit of each warp, and the block's bins and sums.
static inline int tx_radix_bytes(const tx_kernel *kernel, const tx_sort_params *params) {
  return params->threads * params->items * tx_type_bytes(tx_word_of(kernel)) +
         params->threads / 32 * 2 * TX_DIGITS + 4 * TX_DIGITS + 64;
}

// Sets `lowered` to a kernel that only computes the words, with their position for its column.
void tx_lower_ranking(const tx_access_analysis *analysis, tx_kernel *kernel);
tx_schedule tx_describe_ranking(tx_writer *text, const tx_kernel *kernel, const void *params);

double tx_estimate_network(const tx_access_analysis *analysis);
double tx_estimate_select(const tx_access_analysis *analysis);
double tx_estimate_radix(const tx_access_analysis *analysis);
void tx_list_network(const tx_access_analysis *analysis, tx_candidates *candidates);
void tx_list_select(const tx_access_analysis *analysis, tx_candidates *candidates);
void tx_list_radix(const tx_access_analysis *analysis, tx_candidates *candidates);
