// A direct convolution. Each thread keeps a tile of outputs in its registers, and takes several terms of each
// in a round, so that one load serves many multiply-adds: a pixel those of all filters and of neighbouring
// windows, and a weight those of all pixels. What neighbouring threads share comes from the L1 cache.
//
// Where the operands' type allows it, a warp multiplies on the tensor cores instead. Its threads' tiles are
// then 8 along the image's indices by 4 along the filter's, and each thread loads only a quarter of the
// terms.
#pragma once

#include "passes/schedule/direct/pool.h"

typedef struct {
  // Along each of the sum's indices: a tile's outputs, or a round's terms, which divide the extent.
  int sizes[TX_MAX_DOMAIN];
  int depth; // by warps, the summed index along which the lanes of a quad take different rounds
  int threads, blocks_per_sm;
} tx_direct_params;

enum { TX_ROW_LANES = 8, TX_COLUMN_LANES = 4, TX_DEPTH_LANES = 4 };

typedef struct {
  tx_dtype type;          // that the operands are rounded to, of which f32 stands for TF32
  tx_expr operands[2];    // of the rows, and of the columns
  unsigned rows, columns; // the output indices that only the one or the other has, as bits
} tx_warp_product;

// A kernel's `lowered`. Its stores are over the pool's indices.
typedef struct {
  const tx_warp_product *product; // NULL unless it multiplies by warps
  tx_pool pool;
} tx_direct;

// False if the sum's term is no such product.
bool tx_find_warp_product(const tx_stage *sum, tx_warp_product *product);

// The terms that a lane gives to one mma.
static inline int tx_lane_depth(const tx_warp_product *product) { return 8 / tx_type_bytes(product->type); }

// Two lanes each load half of a tile's columns, which is cut along this index; -1 if no side is even.
static inline int tx_halved_index(const tx_warp_product *product, const tx_direct_params *params) {
  int halved = -1;
  for (int k = 0; k < TX_MAX_RANK; k++)
    if (product->columns >> k & 1 && params->sizes[k] % 2 == 0 &&
        (halved < 0 || params->sizes[k] > params->sizes[halved]))
      halved = k;
  return halved;
}

static inline const tx_stage *tx_direct_sum(const tx_kernel *kernel) {
  return kernel->reductions.items[0].stage;
}

// Of one of the sum's indices. Outputs that are in no window are not computed.
static inline tx_expr tx_direct_extent(tx_graph *graph, const tx_kernel *kernel, int index) {
  const tx_pool *pool = &((const tx_direct *)kernel->lowered)->pool;
  const tx_stage *sum = tx_direct_sum(kernel);
  return index < sum->rank ? tx_times(graph, tx_extent(pool->indices[index]), pool->window[index])
                           : tx_extent(sum->domain[index]);
}

static inline int tx_direct_points(const tx_direct_params *params, unsigned indices) {
  int points = 1;
  for (; indices; indices &= indices - 1)
    points *= params->sizes[__builtin_ctz(indices)];
  return points;
}

// The output indices in the order in which threads run through them, fastest first.
void tx_order_direct_tiles(const tx_stage *sum, int *order);

double tx_estimate_direct(const tx_access_analysis *analysis);
void tx_lower_direct(const tx_access_analysis *analysis, tx_kernel *kernel);
void tx_list_direct(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_direct(tx_writer *text, const tx_kernel *kernel, const void *params);
