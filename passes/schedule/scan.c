#include "passes/schedule/scan.h"
#include "ir/affine.h"

double tx_estimate_scan(const tx_access_analysis *analysis) {
  if (!analysis->scans)
    return INFINITY;
  return tx_estimate(analysis, analysis->kernel->column,
                     (double)analysis->rows * TX_MAX((double)analysis->columns / 4, 1), 1);
}

static void list_tile(const tx_access_analysis *analysis, tx_candidates *candidates,
                      tx_thread_params params) {
  int64_t vectors = tx_divide_up(analysis->columns, params.vector),
          tile = (int64_t)params.threads_per_row * params.unroll;
  int64_t tiles = tx_divide_up(vectors, tile);
  double elements = (double)params.unroll * params.vector * tx_count_major_loads(analysis);
  double cost =
      0.6 * tx_distance(elements, params.vector > 1 ? 16 : 8) +
      0.4 * tx_distance(params.threads, TX_MAX(TX_MIN((double)vectors / 8, 512), 128)) +
      0.7 * tx_distance(params.threads_per_row, TX_MIN((double)vectors / params.unroll, params.threads)) +
      2 * log2(tx_padding(vectors, tile));
  TX_ADD_CANDIDATE(candidates, params,
                   cost + 1.5 * tx_shortfall(analysis, (double)analysis->rows * params.threads_per_row));
  if (params.threads_per_row < params.threads || tiles < 2 || tiles > INT32_MAX / analysis->rows)
    return;
  params.split = (int)tiles;
  TX_ADD_CANDIDATE(
      candidates, params,
      cost + 1.5 * tx_shortfall(analysis, (double)(analysis->rows * tiles) * params.threads_per_row) +
          (tiles < 8 ? 5 : 0.9));
}

void tx_list_scan(const tx_access_analysis *analysis, tx_candidates *candidates) {
  tx_expr column = analysis->kernel->column;
  int vector = tx_aligned_width(tx_extent(column), tx_natural_vector(analysis, column));
  for (int threads = 128; threads <= 1024; threads *= 2)
    for (int per_row = threads > 256 ? threads : 1; per_row <= threads; per_row *= 2)
      for (int unroll = 1; unroll <= 8 && unroll * vector <= 32; unroll *= 2)
        list_tile(analysis, candidates, (tx_thread_params){threads, vector, unroll, per_row, .split = 1});
}
