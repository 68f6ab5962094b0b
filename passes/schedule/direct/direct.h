// A direct convolution. Each thread keeps a tile of outputs in its registers, and takes several terms of each
// in a round, so that one load serves many multiply-adds: a pixel those of all filters and of neighbouring
// windows, and a weight those of all pixels. What neighbouring threads share comes from the L1 cache.
#pragma once

#include "passes/schedule/schedule.h"

typedef struct {
  // Along each of the sum's indices: a tile's outputs, or a round's terms, which divide the extent.
  int sizes[TX_MAX_DOMAIN];
  int threads, blocks_per_sm;
} tx_direct_params;

// The lowered kernel's stores are over its output indices.
static inline const tx_stage *tx_direct_sum(const tx_kernel *kernel) {
  return kernel->reductions.items[0].stage;
}

static inline int tx_direct_points(const tx_direct_params *params, int first, int end) {
  int points = 1;
  for (int k = first; k < end; k++)
    points *= params->sizes[k];
  return points;
}

// The output indices in the order in which threads run through them, fastest first.
void tx_order_direct_tiles(const tx_stage *sum, int *order);

double tx_estimate_direct(const tx_access_analysis *analysis);
void tx_lower_direct(const tx_access_analysis *analysis, tx_kernel *kernel);
void tx_list_direct(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_direct(tx_writer *text, const tx_kernel *kernel, const void *params);
