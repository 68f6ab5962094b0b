// A pool in a direct convolution's epilogue. Its windows do not overlap, so a thread whose tile is made of
// whole windows has all that their results need.
#pragma once

#include "passes/schedule/schedule.h"

// Without a pool, each window is one output.
typedef struct {
  int window[TX_MAX_RANK];      // along each of the sum's output indices
  tx_expr indices[TX_MAX_RANK]; // that count the windows
  int (*places)[TX_MAX_RANK];   // of each of the kernel's reductions, within a window
} tx_pool;

// False unless each of the kernel's rows is one window of one sum's outputs, in their order.
bool tx_find_pool(tx_graph *graph, const tx_kernel *kernel, tx_pool *pool);

static inline int tx_window_points(const tx_pool *pool, unsigned indices) {
  int points = 1;
  for (; indices; indices &= indices - 1)
    points *= pool->window[__builtin_ctz(indices)];
  return points;
}
