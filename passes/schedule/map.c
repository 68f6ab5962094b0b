#include "passes/schedule/map.h"
#include "ir/affine.h"
#include "passes/cost.h"
#include <stdlib.h>

enum {
  MOST_INSTRUCTIONS = 1500, // for a thread; more only make the kernel slow to compile
  SHARING_LOADS = 8,        // this many are likely a window, whose lanes read the same elements
  SMALLEST_TILED = 1 << 14,
  MOST_TRANSPOSED_BYTES = 32, // for one element
  MOST_SHARED_BYTES = 48 << 10
};

double tx_estimate_map(const tx_access_analysis *analysis) {
  return analysis->kernel->reductions.count ? INFINITY
                                            : tx_estimate(analysis, NULL, (double)analysis->columns, 1);
}

static int64_t stride_or_far(tx_graph *graph, tx_expr offset, tx_expr index) {
  int64_t stride = 0;
  return tx_stride_along(graph, offset, index, &stride) ? llabs(stride) : INT64_MAX;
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
  int found = -1;
  int last = stage->rank - 1;
  if (stage->target || last < 1 ||
      !tx_is_at_least(analysis->graph, (double)analysis->columns, SMALLEST_TILED))
    return found;
  tx_expr flat = tx_flatten(graph, stage->domain, stage->shape, stage->rank);
  TX_EACH (access, analysis->accesses) {
    if (!tx_is_major(analysis, access))
      continue;
    tx_expr offset = tx_substitute(graph, access->offset, &analysis->kernel->column, &flat, 1);
    bool scattered = stride_or_far(graph, offset, stage->domain[last]) > 2;
    for (int axis = 0; scattered && axis < last; axis++)
      if (stride_or_far(graph, offset, stage->domain[axis]) == 1)
        return axis;
    if (stage->shape[last]->range.high >= 64 && tx_known_divisor(stage->shape[last]) % 4 == 0 &&
        has_neighbour_in_other_row(analysis, access, stage->shape[last]->range.high))
      found = last - 1;
  }
  return found;
}

typedef struct {
  tx_expr column, flat;
} reshaping;

static tx_expr reshape_node(void *state, tx_expr original, tx_expr node) {
  const reshaping *reshaping = state;
  return original == reshaping->column ? reshaping->flat : node;
}

// The last dimension becomes the column, and all others the row, with `axis` running fastest.
static void give_rows(tx_graph *graph, tx_kernel *kernel, const tx_stage *stage, int axis) {
  int last = stage->rank - 1;
  tx_expr extents[TX_MAX_RANK], digits[TX_MAX_RANK], point[TX_MAX_RANK];
  for (int k = 0; k < last; k++)
    extents[k == axis ? last - 1 : k - (k > axis)] = stage->shape[k];
  reshaping reshaping = {.column = kernel->column};
  kernel->row = tx_fresh_index(graph, tx_product(graph, extents, last));
  kernel->column = point[last] = tx_fresh_index(graph, stage->shape[last]);
  tx_unflatten(graph, kernel->row, extents, last, digits);
  for (int k = 0; k < last; k++)
    point[k] = digits[k == axis ? last - 1 : k - (k > axis)];
  reshaping.flat = tx_flatten(graph, point, stage->shape, stage->rank);
  tx_kernel_rewrite(graph, kernel, reshape_node, &reshaping);
}

static int bytes_of(tx_exprs values) {
  int bytes = 0;
  TX_EACH (value, values)
    bytes += tx_type_bytes((*value)->type);
  return bytes;
}

static tx_exprs find_transposed(const tx_access_analysis *flat) {
  tx_access_analysis analysis = tx_analyze_accesses(flat->graph, flat->variant, flat->kernel);
  tx_exprs loads = {0};
  TX_EACH (access, analysis.accesses)
    if (access->load && access->row_stride == 1 && access->column_stride > 2 &&
        !(access->offset->contents & TX_HAS_DATA) && bytes_of(loads) < MOST_TRANSPOSED_BYTES)
      TX_PUSH(analysis.graph->context, loads, access->load);
  return loads;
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
  }
}

static double excess(const tx_access_analysis *analysis, int elements) {
  double instructions = elements * analysis->instructions;
  return instructions > MOST_INSTRUCTIONS ? 3 * tx_distance(instructions, MOST_INSTRUCTIONS) : 0;
}

static void list_flat(const tx_access_analysis *analysis, tx_candidates *candidates, int natural) {
  // Where arithmetic is the limit, vectors gain nothing and more threads do, unless lanes can share their
  // loads.
  bool computes = tx_count_major_loads(analysis) < SHARING_LOADS &&
                  tx_compute_time(analysis->instructions * (double)analysis->columns) >
                      1.2 * tx_memory_time(analysis->read_bytes + analysis->written_bytes);
  int elements = computes ? 1 : TX_MAX(natural, 4) * (tx_count_major_loads(analysis) > 1 ? 1 : 2);
  for (int vector = natural > 1 ? TX_MIN(2 * natural, 16) : 1; vector >= 1; vector /= 2)
    for (int unroll = 1; unroll <= 8; unroll *= 2)
      for (int threads = 128; threads <= 512; threads *= 2) {
        double working = (double)analysis->columns / (vector * unroll);
        double cost = (computes ? 0.5 : 1.5) * tx_distance(vector, natural) +
                      0.6 * tx_distance(vector * unroll, elements) + 0.4 * tx_distance(threads, 256) +
                      tx_shortfall(analysis, working) + excess(analysis, vector * unroll);
        TX_ADD_CANDIDATE(candidates, ((tx_map_params){threads, vector, unroll, 0}), cost);
      }
}

// A transposing tile is best square, with 256 bytes a side; for a stencil, a few rows are enough to share.
static void list_tiles(const tx_access_analysis *analysis, tx_candidates *candidates,
                       const tx_lowered_map *map) {
  int64_t rows = tx_extent(analysis->kernel->row)->range.high,
          columns = tx_extent(analysis->kernel->column)->range.high;
  int shared = bytes_of(map->transposed), vector = map->vector;
  while (tx_known_divisor(tx_extent(analysis->kernel->column)) % vector != 0)
    vector /= 2;
  for (int team = 1; team <= 128; team *= 2)
    for (int unroll = 1; unroll <= 16 && unroll * vector <= 32; unroll *= 2)
      for (int threads = 128; threads <= 1024; threads *= 2) {
        int64_t tall = threads / team * unroll, wide = team * vector;
        if ((tall + 4) * wide * shared > MOST_SHARED_BYTES)
          continue;
        double padding = (double)(tx_divide_up(rows, tall) * tall) / (double)rows *
                         (double)(tx_divide_up(columns, wide) * wide) / (double)columns;
        double shape = shared ? 0.6 * tx_distance((double)wide, 64) + 0.6 * tx_distance((double)tall, 64) +
                                    0.3 * tx_distance(threads, 512)
                              : 0.5 * tx_distance(team, 32) + 0.8 * tx_distance(unroll * vector, 4) +
                                    0.4 * tx_distance(threads, 256);
        TX_ADD_CANDIDATE(candidates, ((tx_map_params){threads, vector, unroll, team}),
                         shape + 4 * log2(padding) + excess(analysis, vector * unroll));
      }
}

void tx_list_map(const tx_access_analysis *analysis, tx_candidates *candidates) {
  const tx_lowered_map *map = analysis->kernel->lowered;
  if (map->is_tiled)
    list_tiles(analysis, candidates, map);
  else
    list_flat(analysis, candidates, map->vector);
}

tx_schedule tx_describe_map(tx_writer *text, const tx_kernel *kernel, const void *params) {
  const tx_map_params *map = params;
  tx_write(text, "threads %d, vector %d, unroll %d", map->threads, map->vector, map->unroll);
  if (map->threads_per_row > 0)
    tx_write(text, ", team %d", map->threads_per_row);
  return tx_describe_launch(text, kernel, (tx_schedule){.threads = map->threads});
}
