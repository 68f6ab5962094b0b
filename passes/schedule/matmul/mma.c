// Tiles for mma.sync. An SM has eight warps, in one block or two, so that each may have all 255 registers.
#include "passes/schedule/matmul/split.h"

enum {
  WARPS = 8,
  MOST_ACCUMULATORS = 128 /* words */,
  ENDS_CYCLES = 1500 /* of a tile, outside its main loop */
};
enum { STORED_PER_CYCLE = 16 }; // accumulators

// Factors on the cycles; tensor_core.h has their source.
static const double EXPOSED_SHARING = 0.2; // of the traffic in shared memory, which nothing hides
static const double FEW_STAGES_FACTOR = 1.15, FEW_WARPS_FACTOR = 1.2;

// In shared memory, a stage's rows are written once, and read by each warp that needs them.
static double count_step(const tx_matmul *matmul, const tx_matmul_params *params) {
  const tx_tile_params *tile = &params->tile;
  double partial_products = tx_count_partial_products(matmul->forms), bytes = params->stage_bytes;
  double computing = partial_products * tile->rows * tile->columns * matmul->siblings /
                     tile->family->outputs_per_cycle,
         loading = bytes / tile->family->load_bytes_per_cycle;
  double sharing =
      partial_products * tile->warps * (params->warp_rows + params->warp_columns * matmul->siblings) +
      bytes / TX_SWIZZLE_BYTES;
  return (TX_MAX(TX_MAX(computing, loading), sharing) + EXPOSED_SHARING * sharing) *
         (tile->stages < 3 ? FEW_STAGES_FACTOR : 1);
}

static double count_cycles(const tx_access_analysis *analysis, const tx_matmul_params *params,
                           double work_tiles) {
  const tx_matmul *matmul = analysis->kernel->lowered;
  const tx_tile_params *tile = &params->tile;
  double waves = ceil(work_tiles / analysis->variant->target.multiprocessors);
  double together = TX_MIN(params->whole_waves + waves, tile->blocks_per_sm),
         elements = tile->rows * tile->columns * matmul->siblings;
  double warps = together * tile->warps;
  double step = count_step(matmul, params) * (warps < WARPS ? FEW_WARPS_FACTOR : 1) *
                TX_MAX(TX_SM_TENSOR_CORES / warps, 1);
  double ends = (ENDS_CYCLES + elements / STORED_PER_CYCLE) / together;
  double merging =
      tx_count_merging_cycles(matmul, params, tx_accumulator_words(matmul, params) * tile->warps * 32 * 4);
  return params->whole_waves * (matmul->k_tiles * step + ends) +
         waves * (ceil(matmul->k_tiles / tile->splits) * step + ends) + ceil(waves / together) * merging;
}

// In f64 there is work enough in a tile of two warps, and a small product needs those to fill the GPU.
static void list_small_tile(const tx_access_analysis *analysis, tx_candidates *candidates) {
  tx_matmul_params params = {
      {&tx_dmma, 2 * TX_ACCUMULATOR_ROWS, TX_SUBTILE_COLUMNS, .warps = 2, .blocks_per_sm = WARPS / 2},
      .cluster = 1,
      .warp_rows = TX_ACCUMULATOR_ROWS,
      .warp_columns = TX_SUBTILE_COLUMNS};
  if (analysis->rows <=
          (int64_t)params.tile.rows * params.tile.columns * analysis->variant->target.multiprocessors &&
      tx_accumulator_words(analysis->kernel->lowered, &params) <= MOST_ACCUMULATORS)
    tx_list_matmul_tile(analysis, candidates, params, true, count_cycles);
}

void tx_list_mma_tiles(const tx_access_analysis *analysis, tx_candidates *candidates) {
  const tx_matmul *matmul = analysis->kernel->lowered;
  int levels = tx_accumulates_in_two_levels(matmul->forms) ? 2 : 1;
  tx_matmul_params params = {.tile.family = tx_family_for(analysis),
                             .cluster = 1,
                             .warp_columns =
                                 TX_MAX(TX_SUBTILE_COLUMNS, 2 * analysis->kernel->partner_distance)};
  tx_tile_params *tile = &params.tile;
  // A warp that has more than a subtile has all the columns.
  int most_columns = params.warp_columns > TX_SUBTILE_COLUMNS ? params.warp_columns : 256;
  for (tile->rows = 64; tile->rows <= 256; tile->rows *= 2)
    for (tile->columns = params.warp_columns; tile->columns <= most_columns; tile->columns *= 2)
      for (params.warp_rows = 16; params.warp_rows <= 64; params.warp_rows *= 2) {
        tile->warps = tile->rows / params.warp_rows * tile->columns / params.warp_columns;
        if (tile->warps < WARPS / 2 || levels * tx_accumulator_words(matmul, &params) > MOST_ACCUMULATORS)
          continue;
        for (tile->blocks_per_sm = 1; tile->blocks_per_sm * tile->warps <= WARPS; tile->blocks_per_sm++)
          tx_list_matmul_tile(analysis, candidates, params, true, count_cycles);
      }
  if (tile->family == &tx_dmma)
    list_small_tile(analysis, candidates);
}
