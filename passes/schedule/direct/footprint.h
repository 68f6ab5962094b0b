// What a thread's box of indices touches in a tensor, and what that costs a warp.
#pragma once

#include "passes/schedule/direct/direct.h"

// A read or a store of a direct convolution. Bounded sizes count at their largest.
typedef struct {
  int bytes;                        // of an element
  int64_t first;                    // the offset where all indices are 0
  int64_t strides[TX_MAX_DOMAIN];   // in elements, along each of the sum's indices
  unsigned descending;              // the indices along which it falls, as bits
  int count, moving[TX_MAX_DOMAIN]; // the indices that have any, by rising stride
} tx_strided_access;

tx_strided_access tx_find_strides(tx_graph *graph, const tx_stage *sum, const tx_stage *tensor,
                                  tx_expr offset);

typedef struct {
  double elements, instructions;
  double lines; // of the L1 cache that a warp's instructions touch, of which it serves one in a cycle
} tx_box_traffic;

// How the boxes of a warp's lanes lie: so many along each of these indices.
typedef struct {
  int count, indices[TX_MAX_DOMAIN];
  double boxes[TX_MAX_DOMAIN];
} tx_lane_layout;

// Adds so many lanes, which run through the indices of `order`. `tiles` has the number of boxes along each.
void tx_spread_lanes(tx_lane_layout *layout, int lanes, const int *order, int count, const int64_t *tiles);

tx_box_traffic tx_count_box_traffic(const tx_strided_access *access, const int *sizes, const int64_t *tiles,
                                    const tx_lane_layout *lanes);
