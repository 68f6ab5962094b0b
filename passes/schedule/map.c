// A map is one flat run of elements, unless it reads across the rows of its result: a transposed operand, or
// the neighbours of a stencil. Then its blocks are tiles, and a thread takes the same columns of several
// rows.
#include "ir/affine.h"
#include "passes/cost.h"
#include "passes/schedule/schedule.h"
#include <stdlib.h>

enum {
  MOST_INSTRUCTIONS = 1500, // for a thread; more only make the kernel slow to compile
  SHARING_LOADS = 8,        // this many are likely a window, whose lanes read the same elements
  SMALLEST_TILED = 1 << 14,
  MOST_TRANSPOSED_BYTES = 32, // for one element
  MOST_SHARED_BYTES = 48 << 10
};

static double estimate(const tx_access_analysis *analysis) {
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
        tx_add_candidate(analysis, candidates,
                         (tx_schedule){.threads = threads, .vector = vector, .unroll = unroll}, cost);
      }
}

// Gives the bytes that they take in shared memory for each element.
static int find_transposed(const tx_access_analysis *flat) {
  tx_access_analysis analysis = tx_analyze_accesses(flat->graph, flat->variant, flat->kernel);
  int bytes = 0;
  TX_EACH (access, analysis.accesses)
    if (access->load && access->row_stride == 1 && access->column_stride > 2 &&
        !(access->offset->contents & TX_HAS_DATA) && bytes < MOST_TRANSPOSED_BYTES) {
      TX_PUSH(analysis.graph->context, analysis.kernel->transposed, access->load);
      bytes += tx_type_bytes(access->load->type);
    }
  return bytes;
}

// A transposing tile is best square, with 256 bytes a side; for a stencil, a few rows are enough to share.
static void list_tiles(const tx_access_analysis *analysis, tx_candidates *candidates, int vector) {
  int64_t rows = tx_extent(analysis->kernel->row)->range.high,
          columns = tx_extent(analysis->kernel->column)->range.high;
  int shared = find_transposed(analysis);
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
        tx_add_candidate(
            analysis, candidates,
            (tx_schedule){.threads = threads, .vector = vector, .unroll = unroll, .threads_per_row = team},
            shape + 4 * log2(padding) + excess(analysis, vector * unroll));
      }
}

static void list_schedules(const tx_access_analysis *analysis, tx_candidates *candidates) {
  tx_kernel *kernel = analysis->kernel;
  const tx_stage *stage = kernel->stores.count ? kernel->stores.items[0].stage : kernel->stages.items[0];
  int vector = tx_natural_vector(analysis, kernel->column), axis = find_tile_axis(analysis, stage);
  if (axis < 0) {
    list_flat(analysis, candidates, vector);
    return;
  }
  give_rows(analysis->graph, kernel, stage, axis);
  list_tiles(analysis, candidates, vector);
}

const tx_template_rules tx_map_rules = {"each element is computed on its own", estimate, list_schedules};
