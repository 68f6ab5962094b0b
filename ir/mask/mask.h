// A key that a mask excludes for every query has no effect. That is a part of what a program means, so it is
// written into the graph before any device sees it:
//
//   sum[j](weight[i, j] * v[j, e])  =>  sum[j](weight[i, j] * where(any[i](kept[i, j]), v[j, e], 0))
//
// where the weight vanishes unless kept[i, j] holds. Range checks that only excluded keys need are guarded
// likewise. Nothing changes but what would have been NaN or an error.
#pragma once

#include "ir/graph.h"

// For a whole program. It leaves stages to be pruned.
// Returns, for each of the graph's sites, whether a mask now guards its check.
const bool *tx_apply_masks(tx_graph *graph);
