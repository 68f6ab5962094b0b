#include "passes/schedule/map.h"
#include "ir/affine.h"
#include "ir/domain.h"
#include "passes/cost.h"
#include <stdlib.h>

enum {
  MOST_INSTRUCTIONS = 1500, // for a thread; more only make the kernel slow to compile
  SHARING_LOADS = 8,        // this many are likely a window, whose lanes read the same elements
  MANY_COMMON_LOADS = 16,
  FEW_ELEMENTS = 4096, // for each multiprocessor
  SMALLEST_TILED = 1 << 14,
  MOST_TRANSPOSED_BYTES = 32, // for one element
};

double tx_estimate_map(const tx_access_analysis *analysis) {
  return analysis->kernel->reductions.count ? INFINITY
                                            : tx_estimate(analysis, NULL, (double)analysis->columns, 1);
}

static bool has_neighbour_in_other_row(const tx_access_analysis *analysis, const tx_access *access,
                                       int64_t width) {
  TX_EACH (other, analysis->accesses) {
    tx_expr gap =
        other->stage == access->stage ? tx_subtract(analysis->graph, other->offset, access->offset) : NULL;
    if (gap && !(gap->contents & TX_HAS_INDEX) && gap->range.high > width)
      return true;
  }
  return false;
}

// The dimension that a tile should run down, or -1 for none.
static int find_tile_axis(const tx_access_analysis *analysis, const tx_stage *stage) {
  tx_graph *graph = analysis->graph;
  int found = -1, last = stage->rank - 1;
  if (stage->target || last < 1 || !tx_is_at_least(graph, (double)analysis->columns, SMALLEST_TILED))
    return found;
  tx_expr flat = tx_flatten(graph, stage->domain, stage->shape, stage->rank);
  TX_EACH (access, analysis->accesses) {
    if (!tx_is_major(analysis, access))
      continue;
    tx_expr offset = tx_substitute(graph, access->offset, &analysis->kernel->column, &flat, 1);
    bool scattered = llabs(tx_stride_along(graph, offset, stage->domain[last])) > 2;
    for (int axis = 0; scattered && axis < last; axis++)
      if (llabs(tx_stride_along(graph, offset, stage->domain[axis])) == 1)
        return axis;
    if (stage->shape[last]->range.high >= 64 && tx_is_multiple(stage->shape[last], 4) &&
        has_neighbour_in_other_row(analysis, access, stage->shape[last]->range.high))
      found = last - 1;
  }
  return stage->pitch ? last - 1 : found;
}

// The last dimension becomes the column, and all others the row, with `axis` running fastest.
static void give_rows(tx_graph *graph, tx_kernel *kernel, const tx_stage *stage, int axis) {
  int last = stage->rank - 1;
  tx_expr picked[TX_MAX_RANK], point[TX_MAX_RANK], whole = kernel->column;
  tx_pick_indices(stage, (1U << last) - 1 - (1U << axis), picked);
  picked[last - 1] = stage->domain[axis];
  kernel->row = tx_fresh_index(graph, tx_count_points(graph, picked, last));
  kernel->column = point[last] = tx_fresh_index(graph, stage->shape[last]);
  tx_spread(graph, picked, last, kernel->row, point);
  tx_expr flat = tx_flatten(graph, point, stage->shape, stage->rank);
  tx_kernel_substitute(graph, kernel, &whole, &flat, 1);
}

static tx_exprs find_transposed(const tx_access_analysis *flat) {
  tx_access_analysis analysis = tx_analyze_accesses(flat->graph, flat->variant, flat->kernel);
  tx_exprs loads = {0};
  int bytes = 0;
  TX_EACH (access, analysis.accesses)
    if (access->load && access->row_stride == 1 && access->column_stride > 2 &&
        !(access->offset->contents & TX_HAS_DATA) && bytes < MOST_TRANSPOSED_BYTES) {
      TX_PUSH(analysis.graph->context, loads, access->load);
      bytes += tx_type_bytes(access->load->type);
    }
  return loads;
}

// Offsets with a pitch show their vectors only once the kernel has rows.
static int padded_vector(const tx_access_analysis *flat) {
  tx_access_analysis analysis = tx_analyze_accesses(flat->graph, flat->variant, flat->kernel);
  return tx_natural_vector(&analysis, analysis.kernel->column);
}

void tx_lower_map(const tx_access_analysis *analysis, tx_kernel *kernel) {
  const tx_stage *stage = kernel->stores.count ? kernel->stores.items[0].stage : kernel->stages.items[0];
  tx_lowered_map *map = TX_NEW(analysis->graph->context, tx_lowered_map);
  kernel->lowered = map;
  map->vector = tx_natural_vector(analysis, kernel->column);
  int axis = find_tile_axis(analysis, stage);
  map->is_tiled = axis >= 0;
  if (map->is_tiled) {
    give_rows(analysis->graph, kernel, stage, axis);
    map->transposed = find_transposed(analysis);
    map->peels_tail = stage->pitch && map->transposed.count == 0;
    map->vector = map->peels_tail ? padded_vector(analysis) : map->vector;
  }
}

static double excess(const tx_access_analysis *analysis, int elements) {
  double instructions = elements * analysis->instructions;
  return instructions > MOST_INSTRUCTIONS ? 3 * tx_distance(instructions, MOST_INSTRUCTIONS) : 0;
}

// Whether most of what a thread loads is the same in all its steps, as a batch norm's numbers for each
// channel are.
static bool has_many_coefficients(const tx_access_analysis *analysis) {
  enum { STEP = 2048 };
  int shared = 0, own = 0;
  TX_EACH (access, analysis->accesses)
    if (access->load && access->uses_column) {
      bool repeats =
          access->offset->op == TX_OP_MODULO &&
          tx_equals(tx_first_step(analysis->graph, access->offset, analysis->kernel->column, STEP), 0);
      *(repeats ? &shared : &own) += tx_type_bytes(access->stage->type);
    }
  return shared > 3 * own;
}

static void list_flat(const tx_access_analysis *analysis, tx_candidates *candidates, int natural) {
  // Where arithmetic is the limit, vectors gain nothing and more threads do, unless lanes can share their
  // loads.
  bool computes = tx_count_major_loads(analysis) < SHARING_LOADS &&
                  tx_compute_time(analysis->instructions * (double)analysis->columns) >
                      1.2 * tx_memory_time(analysis->read_bytes + analysis->written_bytes);
  int elements = computes
                     ? 1
                     : TX_MAX(natural, 4) *
                           (tx_count_major_loads(analysis) > 1 && !has_many_coefficients(analysis) ? 1 : 2);
  for (int vector = natural > 1 ? TX_MIN(2 * natural, 16) : 1; vector >= 1; vector /= 2)
    for (int unroll = 1; unroll <= 8; unroll *= 2)
      for (int threads = 128; threads <= 512; threads *= 2) {
        double working = (double)analysis->columns / (vector * unroll);
        double cost = (computes ? 0.5 : 1.5) * tx_distance(vector, natural) +
                      0.6 * tx_distance(vector * unroll, elements) + 0.4 * tx_distance(threads, 256) +
                      tx_shortfall(analysis, working) + excess(analysis, vector * unroll);
        TX_ADD_CANDIDATE(candidates, ((tx_thread_params){threads, vector, .unroll = unroll}), cost);
      }
}

// A transposing tile is best square, with 256 bytes a side; for a stencil, a few rows are enough to share.
static void list_tile(const tx_access_analysis *analysis, tx_candidates *candidates,
                      tx_thread_params params) {
  const tx_kernel *kernel = analysis->kernel;
  const tx_lowered_map *map = kernel->lowered;
  int height = tx_map_tile_rows(&params), width = params.threads_per_row * params.vector, shared = 0;
  TX_EACH (load, map->transposed) // with room for the widest padding
    shared += tx_transposed_bytes(&params, (*load)->type, tx_transposed_padding(TX_U8));
  int64_t rows = tx_extent(kernel->row)->range.high, columns = tx_extent(kernel->column)->range.high;
  double padding =
      tx_padding(rows, height) * (double)(tx_divide_up(columns, width) * width) / (double)columns;
  int elements = params.unroll * params.vector;
  double shape = shared ? 0.6 * tx_distance(width, 64) + 0.6 * tx_distance(height, 64) +
                              0.3 * tx_distance(params.threads, 512)
                        : 0.5 * tx_distance(params.threads_per_row, 32) + 0.8 * tx_distance(elements, 4) +
                              0.4 * tx_distance(params.threads, 256);
  if (shared <= TX_PLAIN_SHARED_BYTES)
    TX_ADD_CANDIDATE(candidates, params, shape + 4 * log2(padding) + excess(analysis, elements));
}

// All its blocks are resident at once, so its time is that of one thread, and much of that is the same for
// every row.
static bool is_bound_by_common_work(const tx_access_analysis *flat) {
  if (flat->columns > (int64_t)FEW_ELEMENTS * flat->variant->target.multiprocessors)
    return false;
  tx_access_analysis analysis = tx_analyze_accesses(flat->graph, flat->variant, flat->kernel);
  int common = 0;
  TX_EACH (access, analysis.accesses)
    common += access->load && !access->uses_row;
  return common >= MANY_COMMON_LOADS;
}

// Two rows share that work. With the registers of a whole SM to choose from, the CUDA compiler issues all
// loads first. A launch alone shows too little of either gain, so the tuner is given no other choice.
static void list_sharing_tiles(const tx_access_analysis *analysis, tx_candidates *candidates, int vector) {
  for (int per_row = 1; per_row <= 128; per_row *= 2) {
    tx_thread_params params = {128, vector, .unroll = 2, .threads_per_row = per_row, .blocks_per_sm = 1};
    list_tile(analysis, candidates, params);
  }
}

void tx_list_map(const tx_access_analysis *analysis, tx_candidates *candidates) {
  const tx_lowered_map *map = analysis->kernel->lowered;
  if (!map->is_tiled) {
    list_flat(analysis, candidates, map->vector);
    return;
  }
  int vector =
      map->peels_tail ? map->vector : tx_aligned_width(tx_extent(analysis->kernel->column), map->vector);
  if (!map->peels_tail && map->transposed.count == 0 && is_bound_by_common_work(analysis)) {
    list_sharing_tiles(analysis, candidates, vector);
    return;
  }
  for (int per_row = map->peels_tail ? vector : 1; per_row <= 128; per_row *= 2)
    for (int unroll = 1; unroll <= 16 && unroll * vector <= 32; unroll *= 2)
      for (int threads = 128; threads <= 1024; threads *= 2)
        list_tile(analysis, candidates,
                  (tx_thread_params){threads, vector, unroll, .threads_per_row = per_row});
}
