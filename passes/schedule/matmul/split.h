// The schedules that split a tile's K over blocks.
#pragma once

#include "passes/schedule/matmul/matmul.h"

// So many tiles may each be split from `fewest` to `most` ways.
typedef struct {
  double tiles;
  int fewest, most;
} tx_split_range;

void tx_list_splits(const tx_access_analysis *analysis, tx_candidates *candidates, tx_matmul_params params,
                    tx_split_range range, tx_matmul_model *model);
// Of the tiles that a mask leaves.
void tx_list_skipping(const tx_access_analysis *analysis, tx_candidates *candidates, tx_matmul_params params,
                      tx_split_range range, tx_matmul_model *model);

// Those of so many blocks, each of so many warps, that run at once and need share no tensor core.
int tx_count_resident_clusters(const tx_target *target, int size, int warps);

// After the main loop of a split whose sums take so many bytes.
double tx_count_merging_cycles(const tx_matmul *matmul, const tx_matmul_params *params, double bytes);
