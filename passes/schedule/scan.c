#include "passes/schedule/scan.h"
#include "ir/affine.h"

// An update is taken to write to neighbouring places, as a compaction does. If not, it would be as slow
// alone.
double tx_estimate_scan(const tx_access_analysis *analysis) {
  if (!analysis->scans)
    return INFINITY;
  tx_access_analysis in_order = *analysis;
  TX_UNSHARE(analysis->graph->context, in_order.accesses);
  TX_EACH (access, in_order.accesses)
    access->column_stride = !access->load && access->stage->target ? 1 : access->column_stride;
  return tx_estimate(&in_order, analysis->kernel->column,
                     (double)analysis->rows * TX_MAX((double)analysis->columns / 4, 1), 1);
}

// A count that fits 32 bits takes half the shuffles and registers.
void tx_lower_scan(const tx_access_analysis *analysis, tx_kernel *kernel) {
  tx_graph *graph = analysis->graph;
  for (int k = 0; k < kernel->reductions.count; k++) {
    tx_reduction scan = kernel->reductions.items[k];
    tx_interval range = tx_stage_interval(scan.stage, scan.term->range, (tx_interval){0, 0});
    if (scan.stage->combine != TX_COMBINE_SUM || scan.term->type != TX_I64 || range.low < INT32_MIN ||
        range.high > INT32_MAX)
      continue;
    tx_expr result = tx_variable(graph, TX_I32);
    tx_kernel_substitute(graph, kernel, &scan.result, (tx_expr[]){tx_convert(graph, result, TX_I64)}, 1);
    kernel->reductions.items[k].term = tx_convert(graph, scan.term, TX_I32);
    kernel->reductions.items[k].result = result;
  }
}

bool tx_has_update(const tx_kernel *kernel) {
  TX_EACH (store, kernel->stores)
    if (store->stage->target)
      return true;
  return false;
}

// Each tile pays for its look-back, so on an H200 those of 64 KiB are the fastest, if several blocks fit an
// SM.
static void list_look_back(const tx_access_analysis *analysis, tx_candidates *candidates,
                           tx_thread_params params, double cost) {
  enum { BEST_TILE_BYTES = 64 << 10 };
  double blocks = (double)analysis->rows * params.split, bytes = tx_streamed_bytes(analysis);
  bool is_large = bytes > 4.0 * TX_PREFETCHED_BYTES;
  if (is_large)
    cost += tx_distance(TX_MIN(bytes / blocks, BEST_TILE_BYTES), BEST_TILE_BYTES) + (params.threads > 512);
  TX_ADD_CANDIDATE(candidates, params, cost + (is_large ? 0.5 : 0));
  params.prefetch = bytes > 0 ? (int)(blocks * TX_MIN(TX_PREFETCHED_BYTES / bytes, 0.25)) : 0;
  TX_ADD_CANDIDATE(candidates, params, cost + (is_large ? 0 : 2));
}

void tx_list_scan_tile(const tx_access_analysis *analysis, tx_candidates *candidates, tx_thread_params params,
                       double best_elements, double cost) {
  int64_t vectors = tx_divide_up(analysis->columns, params.vector),
          tile = (int64_t)params.threads_per_row * params.unroll;
  int64_t tiles = tx_divide_up(vectors, tile);
  double elements = (double)params.unroll * params.vector * tx_count_major_loads(analysis);
  cost += 0.6 * tx_distance(elements, best_elements) +
          0.4 * tx_distance(params.threads, TX_MAX(TX_MIN((double)vectors / 8, 512), 128)) +
          0.7 * tx_distance(params.threads_per_row, TX_MIN((double)vectors / params.unroll, params.threads)) +
          2 * log2(tx_padding(vectors, tile));
  TX_ADD_CANDIDATE(candidates, params,
                   cost + 1.5 * tx_shortfall(analysis, (double)analysis->rows * params.threads_per_row));
  if (params.threads_per_row < params.threads || tiles < 2 || tiles > INT32_MAX / 2 / analysis->rows ||
      tx_look_back_levels(tiles) > TX_MIN(params.threads / 32, 5))
    return;
  params.split = (int)tiles;
  list_look_back(analysis, candidates, params,
                 cost +
                     1.5 * tx_shortfall(analysis, (double)(analysis->rows * tiles) * params.threads_per_row) +
                     (tiles < 8 ? 5 : 0.9));
}

void tx_list_scan(const tx_access_analysis *analysis, tx_candidates *candidates) {
  tx_expr column = analysis->kernel->column;
  int vector = tx_aligned_width(tx_extent(column), tx_natural_vector(analysis, column));
  bool writes = tx_has_update(analysis->kernel); // which pass through shared memory
  vector = writes ? TX_MIN(vector, 4) : vector;
  // A tile that also waits for its look-back and its writes needs more loads in flight.
  double elements = (vector > 1 ? 16 : 8) * (writes ? 2 : 1);
  for (int threads = 128; threads <= (writes ? 512 : 1024); threads *= 2)
    for (int per_row = threads > 256 ? threads : 1; per_row <= threads; per_row *= 2)
      for (int unroll = 1; unroll <= 8 && unroll * vector <= 32; unroll *= 2)
        tx_list_scan_tile(analysis, candidates,
                          (tx_thread_params){threads, vector, unroll, per_row, .split = 1}, elements, 0);
}
