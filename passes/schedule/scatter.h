// An update in which many writes may meet. A block takes a stretch of them, joins them in bins of its own in
// shared memory, and then adds each bin to the tensor with one atomic.
#pragma once

#include "passes/schedule/schedule.h"

typedef struct {
  int threads, vector, unroll; // as in tx_thread_params
  int rounds;                  // how often a block takes that many writes
  int slots, copies;           // of its bins, and of each
  tx_dtype total;              // what they hold
  bool is_tagged;              // there are fewer slots than elements
  bool merges;                 // neighbours with one target are joined first
} tx_scatter_params;

static inline tx_dtype tx_scatter_offset_type(const tx_stage *update) {
  return tx_stage_elements(update) <= INT32_MAX ? TX_U32 : TX_U64;
}
static inline int tx_scatter_total_bytes(const tx_scatter_params *params) {
  return params->slots * params->copies * tx_type_bytes(params->total);
}
static inline int tx_scatter_tag_bytes(const tx_scatter_params *params, const tx_stage *update) {
  return params->is_tagged ? params->slots * tx_type_bytes(tx_scatter_offset_type(update)) : 0;
}

double tx_estimate_scatter(const tx_access_analysis *analysis);
void tx_list_scatter(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_scatter(tx_writer *text, const tx_kernel *kernel, const void *params);
