// What the templates on the tensor cores have in common: tiles, shared memory and the epilogue. Their
// schedules are ranked by models in clock cycles. The constants were set by hand as the kernels were
// developed on an H100, and no measurements of them are kept.
#pragma once

#include "ir/analysis/box.h"
#include "passes/schedule/schedule.h"

enum {
  // A warp's results leave through a staging buffer of its own, which has room for two subtiles.
  TX_STAGING_BYTES = 2 * TX_ACCUMULATOR_ROWS * TX_SWIZZLE_BYTES,
  TX_STAGE_BARRIER_BYTES = 16, // one for its being full, and one for its being empty
  TX_MERGE_CYCLES = 3000,      // the least that joining the parts of a split sum takes
  TX_DRAM_SLOWDOWN = 3         // of one SM's loads, where they miss the L2 cache
};

typedef struct {
  const tx_tensor_core *family;
  int rows, columns, stages;
  int splits; // blocks that share a tile, each with a part of its sum
  int warps;  // that hold accumulators
  int blocks_per_sm;
  bool reads_once;     // whole rows of its operands, each by one block
  bool rolls_epilogue; // the loop over subtiles is not unrolled
  bool lacks_staging;  // its epilogue has no use for the buffers
  int staging, barriers,
      shared_bytes;         // in shared memory, which starts with the operands: two offsets, and its end
  int loads, load_barriers; // where the warps stage the tiles that the epilogue loads; 0 if they do not
} tx_tile_params;

// The fastest that has a main loop for the kernel. Only mma.sync has one for attention in split precision, or
// with short pages or a cache of bytes.
const tx_tensor_core *tx_family_for(const tx_access_analysis *analysis);

bool tx_has_shared_memory(const tx_target *target, const tx_tile_params *tile);
// Lays out what follows the operands in shared memory. Returns whether it all fits.
bool tx_fit_shared_memory(const tx_target *target, tx_tile_params *tile, int operand_bytes,
                          int barrier_bytes);

// For `describe`. The template's own `words` follow the tile's shape.
tx_schedule tx_describe_tile(tx_writer *text, const tx_tile_params *tile, const char *words, int cluster);

// The size of a tile along each axis.
void tx_size_tile(const tx_product_form *form, int rows, int columns, int depth, int *sizes);
// What a condition over the axes is throughout such a tile of the output.
tx_verdict tx_judge_in_tile(tx_graph *graph, const tx_product_form *form, const int *sizes,
                            const tx_expr *origin, tx_expr condition);

// Of the output, along the axes that no tile extends along.
double tx_count_batches(const tx_product_form *form);

// Where arithmetic and memory traffic overlap, though not perfectly.
static inline double tx_overlapped_cycles(double arithmetic, double memory) {
  const double exposed_share = 0.1;
  return TX_MAX(arithmetic, memory) + exposed_share * TX_MIN(arithmetic, memory);
}

// A variable, and what it stands for.
typedef struct {
  tx_expr variable, value;
} tx_pair_variable;

// The first condition under the roots that takes much work for each element of a product, but needs no
// variable; or NULL.
tx_expr tx_find_costly_condition(tx_graph *graph, const tx_product_form *form, const tx_expr *roots,
                                 int count);

// It is an update of the program's, whose places may be chosen by data, or be out of range.
static inline bool tx_is_scattered(const tx_kernel_store *store) {
  return store->stage->target && !store->stage->is_part;
}

// How a store leaves the staging buffer.
typedef struct {
  tx_view view;  // for TMA
  int vector;    // otherwise, the elements that a thread copies at once,
  bool downward; // and whether those, and neighbouring threads, run down a column
} tx_store_path;

// The element-wise work on a product's accumulators, and the stores of its results.
typedef struct {
  tx_kernel kernel; // over the product's axes, with a reduction for each product that the accumulators hold
  tx_store_path *paths; // for each of its stores but the sums down columns
  bool by_tma;
  int nodes;           // in the stores' values
  tx_exprs tile_loads; // those among them that take a whole tile of a tensor, and may be prefetched
  tx_view *load_views; // for each of those, if TMA can bring them all into shared memory; else NULL
  int load_bytes;      // that a subtile of them all takes there
} tx_epilogue;

tx_epilogue tx_plan_epilogue(const tx_access_analysis *analysis, const tx_product_form *form,
                             tx_kernel kernel);

// Rolling is worth the quicker compilation where the work is hidden under another tile's products, or is long
// anyway. It is not possible where partners lie in different subtiles.
bool tx_should_roll(const tx_epilogue *epilogue, bool is_hidden);
