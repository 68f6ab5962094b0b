#include "passes/schedule/column.h"
#include "ir/affine.h"
#include "passes/cost.h"

enum { SHORTEST = 32, MOST_THREADS_PER_ROW = 64 };
// By the count below, what ptxas still fits into 64.
enum { FEW_REGISTERS = 72 };

// The launches that a round of merging takes as long as; roughly, on an H200.
static const double MERGING_LAUNCHES = 0.5;

static int widest_vector(const tx_access_analysis *analysis) {
  tx_expr row = analysis->kernel->row;
  return tx_aligned_width(tx_extent(row), tx_natural_vector(analysis, row));
}

// With neither vectors nor several threads per row, this would only be the generic template.
double tx_estimate_column(const tx_access_analysis *analysis) {
  if (!analysis->reduces || (analysis->columns < SHORTEST && widest_vector(analysis) == 1))
    return INFINITY;
  int passes = analysis->kernel->passes.online;
  // Several passes cannot be split over blocks, each of which takes more rows of a narrow type.
  double per_row = (double)analysis->columns / 4,
         most = MOST_THREADS_PER_ROW / TX_MAX(widest_vector(analysis) / 4.0, 1);
  return tx_estimate(analysis, analysis->kernel->row,
                     (double)analysis->rows * (passes > 1 ? TX_MIN(per_row, most) : per_row), passes);
}

// At most: a position, or a count, may go with a value.
static int partial_bytes(const tx_kernel *kernel) {
  int bytes = 0;
  TX_EACH (reduction, kernel->reductions) {
    int value = TX_MAX(tx_type_bytes(reduction->term->type), 4);
    bool is_plain =
        reduction->term->type == reduction->result->type && reduction->stage->combine < TX_COMBINE_ARGMAX;
    bytes += !is_plain ? 16 : reduction->stage->online == TX_ONLINE_VARIANCE ? 2 * value : value;
  }
  return bytes;
}

// The bytes that a thread holds for each of its rows: partial results, and what the terms load for that row
// alone.
static int count_row_bytes(const tx_access_analysis *analysis) {
  const tx_kernel *kernel = analysis->kernel;
  tx_exprs roots = {0};
  int bytes = partial_bytes(kernel);
  TX_EACH (reduction, kernel->reductions)
    TX_PUSH(analysis->graph->context, roots, reduction->term);
  TX_EACH (store, kernel->stores)
    if (!store->per_row)
      TX_PUSH(analysis->graph->context, roots, store->value);
  tx_exprs nodes = tx_nodes(analysis->graph, roots.items, roots.count);
  TX_EACH (access, analysis->accesses)
    if (access->load && access->uses_row && !access->uses_column && tx_is_among(nodes, access->load))
      bytes += TX_MAX(tx_type_bytes(access->stage->type), 4);
  return bytes;
}

static double count_registers(const tx_access_analysis *analysis, const tx_thread_params *params,
                              int row_bytes) {
  double bytes = row_bytes;
  TX_EACH (access, analysis->accesses)
    bytes += access->load && tx_is_major(analysis, access)
                 ? params->unroll * tx_type_bytes(access->stage->type)
                 : 0;
  return TX_OVERHEAD_REGISTERS + params->vector * bytes / 4;
}

// What the last block adds by merging the parts, of which each round waits for the L2 cache. A tenth of the
// kernel's time counts as 1.
static double cost_of_merging(const tx_access_analysis *analysis, const tx_thread_params *params) {
  int lanes = tx_column_exchanges(params) ? params->vector : 1,
      bytes = partial_bytes(analysis->kernel) * params->vector / lanes;
  int64_t parts = tx_divide_up(params->split, params->threads_per_row / lanes);
  double rounds = (double)tx_divide_up(parts, tx_parts_at_once(parts, bytes)),
         time = 2 * tx_launch_time(analysis->graph) +
                tx_memory_time(analysis->read_bytes + analysis->written_bytes);
  return 10 * (rounds - 1) * MERGING_LAUNCHES * tx_launch_time(analysis->graph) / time;
}

// A tight schedule spills beyond a few registers. Half as wide a vector has as much in flight only with twice
// the threads, and a quarter never.
static double cost_of_crowding(const tx_access_analysis *analysis, const tx_thread_params *params,
                               bool is_tight, double registers) {
  double narrowing = tx_distance(params->vector, widest_vector(analysis)),
         excess = log2(TX_MAX(registers / FEW_REGISTERS, 1));
  return is_tight ? 12 * excess + 2 * TX_MAX(narrowing - 1, 0) : 3 * excess + narrowing;
}

static void list_splits(const tx_access_analysis *analysis, tx_candidates *candidates,
                        tx_thread_params params, double cost, double registers) {
  int64_t width = params.threads / params.threads_per_row * params.vector,
          round = params.threads_per_row * params.unroll;
  int64_t tiles = tx_divide_up(analysis->rows, width), rounds = tx_divide_up(analysis->columns, round);
  cost += 3 * log2(tx_padding(analysis->rows, width)) + 3 * log2(tx_padding(analysis->columns, round));
  cost += analysis->columns % round ? 0.3 : 0;
  bool may_split = analysis->kernel->passes.online <= 1;
  for (int halves = 0; halves <= (may_split ? 2 : 0); halves++) {
    int64_t split = (int64_t)(halves * tx_threads_to_fill(analysis) / 2) / params.threads / tiles;
    params.split = (int)TX_MAX(TX_MIN(split, rounds / 2), 1);
    double shortfall = tx_shortfall(analysis, 2.0 * (double)tiles * params.threads * params.split);
    // All blocks should be resident at once. The most that fill the GPU leave 64 registers a thread.
    bool is_tight = halves == 2 && params.split == split && split > 1 && params.threads >= 128;
    bool is_full = params.split > 1 && params.threads >= 128 && registers > FEW_REGISTERS;
    params.blocks_per_sm = (is_tight ? 1024 : is_full ? 512 : 0) / params.threads;
    double crowding = may_split ? cost_of_crowding(analysis, &params, is_tight, registers) : 0;
    if (tx_column_merge_bytes(&params, partial_bytes(analysis->kernel)) <= TX_MOST_BUFFER_BYTES)
      TX_ADD_CANDIDATE(
          candidates, params,
          cost + 1.5 * shortfall + crowding +
              (params.split > 1 ? (is_tight ? 0.5 : 0.7) + cost_of_merging(analysis, &params) : 0));
  }
}

// A block that holds its rows asks nothing of memory while it merges them. 0 if there is little to read.
static int prefetch_distance(const tx_access_analysis *analysis, const tx_thread_params *params) {
  int64_t width = (int64_t)(params->threads / params->threads_per_row) * params->vector;
  double bytes = tx_streamed_bytes(analysis);
  return bytes > 4.0 * TX_PREFETCHED_BYTES
             ? (int)((double)tx_divide_up(analysis->rows, width) * TX_PREFETCHED_BYTES / bytes)
             : 0;
}

void tx_list_column(const tx_access_analysis *analysis, tx_candidates *candidates) {
  int natural = tx_natural_vector(analysis, analysis->kernel->row);
  int ideal_unroll = TX_MAX(8 / tx_count_major_loads(analysis), 1), row_bytes = count_row_bytes(analysis);
  // Several passes read a row once if a round takes it whole.
  bool rereads = analysis->kernel->passes.online > 1;
  for (int vector = widest_vector(analysis); vector >= 1; vector /= 2)
    for (int threads = 32; threads <= 512; threads *= 2)
      for (int across = 1; across <= TX_MIN(threads, 256); across *= 2)
        for (int unroll = TX_MAX(ideal_unroll / 4, 1); unroll <= ideal_unroll << rereads; unroll *= 2) {
          tx_thread_params params = {threads, vector, unroll, .threads_per_row = threads / across};
          bool is_held = analysis->columns <= (int64_t)params.threads_per_row * unroll;
          double cost = 1.5 * tx_distance(vector, natural) + 0.5 * tx_distance(threads, 256) +
                        0.5 * tx_distance(unroll, ideal_unroll) +
                        (across < 8 ? 1.5 : 0.4) * tx_distance(across, vector > 1 ? 16 : 32) +
                        (rereads && !is_held);
          int registers = count_registers(analysis, &params, row_bytes);
          list_splits(analysis, candidates, params, cost, registers);
          if (rereads && is_held && (params.prefetch = prefetch_distance(analysis, &params)))
            list_splits(analysis, candidates, params, cost - 0.3, registers);
        }
}

double tx_estimate_generic(const tx_access_analysis *analysis) {
  if (analysis->kernel->reductions.count == 0)
    return INFINITY;
  return tx_estimate(analysis, analysis->kernel->row, (double)analysis->rows,
                     analysis->kernel->passes.online);
}

void tx_list_generic(const tx_access_analysis *analysis, tx_candidates *candidates) {
  for (int threads = 64; threads <= 256; threads *= 2)
    for (int unroll = 1; unroll <= 16; unroll *= 4)
      TX_ADD_CANDIDATE(candidates, ((tx_thread_params){threads, 1, unroll, .threads_per_row = 1, .split = 1}),
                       0.5 * tx_distance(threads, 128) +
                           tx_distance(unroll, TX_MIN((double)analysis->columns, 4)));
}
