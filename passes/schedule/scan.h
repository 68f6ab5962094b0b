// Some threads take a row tile by tile, carrying the total along. Where rows are few, each tile is a block of
// its own, which looks back at the totals of those before it.
#pragma once

#include "passes/schedule/schedule.h"

bool tx_has_update(const tx_kernel *kernel);
// Of the tree of notes, whose nodes have 32 children.
static inline int tx_look_back_levels(int64_t tiles) {
  return tiles > 32 ? 1 + tx_look_back_levels((tiles + 31) / 32) : 1;
}
// Adds a tile's candidates, with and without look-back. A thread should load about `best_elements`.
void tx_list_scan_tile(const tx_access_analysis *analysis, tx_candidates *candidates, tx_thread_params params,
                       double best_elements, double cost);

double tx_estimate_scan(const tx_access_analysis *analysis);
void tx_lower_scan(const tx_access_analysis *analysis, tx_kernel *kernel);
void tx_list_scan(const tx_access_analysis *analysis, tx_candidates *candidates);
