#include "passes/schedule/row.h"
#include "ir/affine.h"

enum {
  MOST_HELD = 64,  // elements in one thread's registers
  IDEAL_HELD = 32, // leaves room for enough warps to overlap one's loads with another's arithmetic

  MOST_REGISTERS = 255,
  SUMMING_REGISTERS = 32,      // beside a row and its sums
  ENOUGH_IN_FLIGHT = 64 << 10, // bytes, of one multiprocessor
  LONGEST_VIA_SHARED = 256,

  IDEAL_ROUNDS = 4, // of a block in a batch
  FEWEST_WAVES = 2, // of those blocks, since they are not equally long
};

typedef struct {
  const tx_access_analysis *analysis;
  tx_candidates *candidates;
  int vector, loads;
  int64_t vectors; // in a row
  double cost;     // of this choice of vector
  int element_bytes;
  bool peels_last_vector;
} row_shape;

static row_shape shape_for(const tx_access_analysis *analysis, tx_candidates *candidates, int vector,
                           int natural) {
  int loads = tx_count_major_loads(analysis), bytes = natural > 1 ? TX_VECTOR_BYTES / natural : 4;
  return (row_shape){analysis, candidates, vector, loads, analysis->columns / vector, .element_bytes = bytes};
}

static int largest_cluster(const tx_access_analysis *analysis) {
  return tx_target_can(&analysis->variant->target, TX_CAN_CLUSTERS) ? TX_PORTABLE_CLUSTER : 1;
}

// A few threads per row share only part of a line, and idle threads take room from busy ones.
static double sharing_cost(const row_shape *shape, const tx_row_params *params) {
  const tx_access_analysis *analysis = shape->analysis;
  int64_t step = (int64_t)params->threads_per_row * params->split * params->unroll;

  double narrow = params->via_shared || params->threads_per_row >= 8
                      ? 0
                      : tx_distance(params->threads_per_row, TX_MIN((double)shape->vectors, 8));
  return shape->cost + 2 * log2(tx_padding(shape->vectors, step)) + 1.5 * narrow +
         1.2 * tx_shortfall(analysis, (double)analysis->rows * params->threads_per_row * params->split);
}

// Left alone, the CUDA compiler may take a few registers more than the row needs, and lose a whole block by
// it.
static void list_capped(const row_shape *shape, tx_row_params params, double cost) {
  int words = params.unroll * shape->vector * shape->loads * shape->element_bytes / 4;
  int blocks = TX_REGISTERS_PER_SM / (params.threads * (words + TX_OVERHEAD_REGISTERS));
  bool may_cap = words > IDEAL_HELD && blocks > 1 && blocks * params.threads <= 1024 &&
                 shape->analysis->instructions < 50;
  TX_ADD_CANDIDATE(shape->candidates, params, cost + (may_cap ? 0.2 : 0));
  params.blocks_per_sm = blocks;
  if (may_cap)
    TX_ADD_CANDIDATE(shape->candidates, params, cost);
}

// Many threads per row have a longer wait to make up for; a row in shared memory is not in flight at all.
static double ideal_held(const row_shape *shape, const tx_row_params *params) {
  if (params->cluster)
    return TX_MIN(4.0 * IDEAL_HELD / shape->element_bytes, MOST_HELD);
  return IDEAL_HELD * (params->via_shared ? 0.5 : params->threads_per_row > 256 ? 1.5 : 0.75);
}

// A cluster is worth its exchange only where one block cannot hold the row, or there are too few rows.
static void list_held(const row_shape *shape, tx_row_params params) {
  int64_t unroll = tx_divide_up(shape->vectors, (int64_t)params.threads_per_row * params.split);
  int64_t held = unroll * shape->vector * shape->loads;
  if (held > (params.threads > 512 ? MOST_HELD / 2 : MOST_HELD) && (unroll > 1 || params.threads > 512))
    return;
  params.unroll = (int)unroll;
  params.peels_last_vector = shape->peels_last_vector;
  params.cluster = params.split > 1;
  double cost = sharing_cost(shape, &params) + 0.25 * tx_distance(params.threads, 128) +
                0.6 * tx_distance((double)held, ideal_held(shape, &params));
  if (!params.cluster) {
    list_capped(shape, params, cost);
    return;
  }
  cost += 1.2 + 0.1 * log2(params.split);
  // An online sum saves an exchange and costs instructions, of which narrow elements have fewer to spare.
  bool has_online = shape->analysis->kernel->passes.online < shape->analysis->kernel->passes.plain;
  for (int online = 0; online <= has_online; online++) {
    params.online = online;
    list_capped(shape, params, cost + (online == (shape->element_bytes >= 4) ? 0 : 0.3));
  }
}

static void list_streamed(const row_shape *shape, tx_row_params params) {
  bool rereads = shape->analysis->kernel->passes.online > 1;
  int ideal = TX_MAX((shape->vector > 1 ? 4 : 8) / ((shape->loads + 1) / 2), 1);
  params.online = true;
  params.cluster = rereads && params.split > 1;
  params.peels_last_vector = shape->peels_last_vector;
  for (params.unroll = 1; params.unroll <= 4 * ideal && params.unroll * shape->vector <= MOST_HELD;
       params.unroll *= 2) {
    int64_t rounds =
        tx_divide_up(shape->vectors, (int64_t)params.threads_per_row * params.split * params.unroll);
    if (rounds == 1 && (params.split == 1 || rereads))
      return;
    double cost = sharing_cost(shape, &params) + 0.3 * tx_distance(params.unroll, ideal) +
                  0.7 * tx_distance(params.threads_per_row, 512) + 0.1 * tx_distance(params.threads, 256);
    TX_ADD_CANDIDATE(shape->candidates, params, cost + (rereads ? 3 : 0) + (params.split > 1 ? 0.5 : 0));
  }
}

static void list_splits(const row_shape *shape, int threads) {
  const tx_access_analysis *analysis = shape->analysis;
  for (int waves = 1; waves <= 2; waves++) {
    int64_t split = (int64_t)(waves * tx_threads_to_fill(analysis)) / threads / analysis->rows;
    split = TX_MIN(split, shape->vectors / (4 * threads));
    if (split > 1)
      list_streamed(shape,
                    (tx_row_params){threads, shape->vector, .threads_per_row = threads, .split = (int)split});
  }
}

// The members of a batch differ in length, so each gets blocks in proportion. A block should have enough to
// load that its merges do not count.
static void list_dealt(const row_shape *shape) {
  int ideal = TX_MAX((shape->vector > 1 ? 4 : 8) / ((shape->loads + 1) / 2), 1);
  for (int threads = 128; threads <= 512; threads *= 2)
    for (int unroll = TX_MAX(ideal / 2, 1); unroll <= 2 * ideal && unroll * shape->vector <= MOST_HELD;
         unroll *= 2)
      for (int rounds = 1; rounds <= 16; rounds *= 2) {
        tx_row_params params = {threads,
                                shape->vector,
                                unroll,
                                threads,
                                .rounds = rounds,
                                .online = true,
                                .peels_last_vector = shape->peels_last_vector};
        params.split = (int)tx_divide_up(shape->analysis->columns, tx_dealt_columns(&params));
        double cost =
            shape->cost + 0.5 * tx_distance(unroll, ideal) + 0.4 * tx_distance(threads, 256) +
            0.3 * tx_distance(rounds, IDEAL_ROUNDS) +
            1.2 * tx_shortfall(shape->analysis, (double)shape->vectors / (unroll * rounds) / FEWEST_WAVES);
        TX_ADD_CANDIDATE(shape->candidates, params, cost);
      }
}

static bool is_dealt(const tx_access_analysis *analysis) {
  const tx_kernel *kernel = analysis->kernel;
  return kernel->pattern && analysis->rows == 1 && kernel->passes.online == 1 &&
         !tx_is_constant(tx_extent(kernel->column));
}

static void list_blocks(const row_shape *shape) {
  const tx_access_analysis *analysis = shape->analysis;
  bool rereads = analysis->kernel->passes.online > 1;
  for (int threads = 128; threads <= 1024; threads *= 2) {
    for (int per_row = threads > 256 ? threads : 1; per_row <= threads && per_row < 2 * shape->vectors;
         per_row *= 2)
      for (int split = 1; split <= (per_row == threads && rereads ? largest_cluster(analysis) : 1);
           split *= 2) {
        tx_row_params params = {threads, shape->vector, .threads_per_row = per_row, .split = split};
        list_held(shape, params);
        list_streamed(shape, params);
      }
    if (!rereads)
      list_splits(shape, threads);
  }
}

// Short rows that start anywhere have no whole vectors to speak of, but a block's rows together do.
static void list_via_shared(const tx_access_analysis *analysis, tx_candidates *candidates) {
  int bytes = 0; // for each element
  TX_EACH (access, analysis->accesses)
    if (tx_is_dense(analysis->graph, analysis->kernel, access->offset, access->wanted))
      bytes += tx_type_bytes(access->stage->type);
  row_shape shape = shape_for(analysis, candidates, 1, 1);
  for (int threads = 64; threads <= 256; threads *= 2)
    for (int per_row = 1; threads / per_row >= 16; per_row *= 2) {
      tx_row_params params = {threads, 1, .threads_per_row = per_row, .split = 1, .via_shared = true};
      if (bytes > 0 && tx_shared_rows_bytes(&params, analysis->columns, bytes) <= TX_MOST_BUFFER_BYTES)
        list_held(&shape, params);
    }
}

static tx_expr find_row_start(const tx_access_analysis *analysis) {
  tx_graph *graph = analysis->graph;
  tx_expr start = tx_integer(graph, 0);
  double most = 0;
  TX_EACH (access, analysis->accesses) {
    double weight = access->bytes * (access->load ? 1 : 1.5); // a load can be realigned, a store cannot
    if (weight > most && !(access->offset->contents & TX_HAS_DATA) &&
        tx_stride_along(graph, access->offset, analysis->kernel->column) == 1) {
      most = weight;
      start = tx_subtract(graph, access->offset, analysis->kernel->column);
    }
  }
  return start;
}

// A thread keeps the same columns from row to row, and their sums. The splits come in whole waves.
static void list_summing(const row_shape *shape, tx_row_params params, int sums) {
  params.unroll = (int)tx_divide_up(shape->vectors, params.threads_per_row);
  int64_t held = (int64_t)params.unroll * shape->vector;
  double registers = (double)held * (sums + shape->loads * shape->element_bytes / 4.0) + SUMMING_REGISTERS;
  for (params.blocks_per_sm = TX_ROW_SPLITS_PER_SM; params.blocks_per_sm >= 1; params.blocks_per_sm /= 2) {
    int threads = params.blocks_per_sm * params.threads;
    if (registers > TX_MIN(TX_REGISTERS_PER_SM / threads, MOST_REGISTERS) ||
        threads > shape->analysis->variant->target.threads_per_multiprocessor)
      continue;
    double bytes = (double)(threads * held * shape->loads * shape->element_bytes);
    TX_ADD_CANDIDATE(shape->candidates, params,
                     sharing_cost(shape, &params) +
                         tx_distance(TX_MIN(bytes, ENOUGH_IN_FLIGHT), ENOUGH_IN_FLIGHT) +
                         0.3 * tx_distance(params.blocks_per_sm, TX_ROW_SPLITS_PER_SM) +
                         0.1 * tx_distance(params.threads_per_row, 32));
  }
}

static void list_column_sums(const tx_access_analysis *analysis, tx_candidates *candidates) {
  int natural = tx_natural_vector(analysis, analysis->kernel->column), sums = 0;
  int widest = tx_aligned_width(find_row_start(analysis), (int)tx_common_divisor(analysis->columns, natural));
  TX_EACH (store, analysis->kernel->stores)
    sums += store->is_summed * tx_type_bytes(store->value->type) / 4;
  for (int vector = widest; vector >= TX_MAX(widest / 2, 1); vector /= 2) {
    row_shape shape = shape_for(analysis, candidates, vector, natural);
    shape.cost = 1.5 * tx_distance(vector, widest);
    for (int threads = 128; threads <= 1024; threads *= 2)
      for (int per_row = 1; per_row <= threads && per_row < 2 * shape.vectors; per_row *= 2) {
        tx_row_params params = {threads, vector, .threads_per_row = per_row, .split = 1};
        if (tx_shared_rows_bytes(&params, analysis->columns, sizeof(double)) <= TX_MOST_BUFFER_BYTES)
          list_summing(&shape, params, sums);
      }
  }
}

// What follows a product that is prepared for the tensor cores stays with them.
static bool can_sum_columns(const tx_access_analysis *analysis) {
  tx_candidates candidates = {.context = analysis->graph->context};
  if (!analysis->kernel->reductions.items[0].stage->precision_parts)
    list_column_sums(analysis, &candidates);
  return candidates.count > 0;
}

double tx_estimate_row(const tx_access_analysis *analysis) {
  if (!analysis->reduces || (analysis->kernel->split_rows && !can_sum_columns(analysis)))
    return INFINITY;
  int passes = analysis->kernel->passes.online;
  double per_row = TX_MAX((double)analysis->columns / 4, 1),
         most_per_row = 1024.0 * largest_cluster(analysis);
  bool held = (double)analysis->columns * tx_count_major_loads(analysis) <= most_per_row * IDEAL_HELD;
  return tx_estimate(analysis, analysis->kernel->column,
                     (double)analysis->rows * (passes > 1 ? TX_MIN(per_row, most_per_row) : per_row),
                     held ? 1 : passes);
}

// Such as a norm's weights, beside rows that start anywhere.
static bool has_shifted_load(const tx_access_analysis *analysis, tx_expr row_start, int vector) {
  tx_graph *graph = analysis->graph;
  const tx_kernel *kernel = analysis->kernel;
  TX_EACH (access, analysis->accesses) {
    tx_expr gap = tx_subtract(graph, access->offset, tx_add(graph, row_start, kernel->column));
    if (access->load && access->uses_column && !tx_mentions(graph, gap, kernel->column) &&
        !tx_is_multiple(gap, vector))
      return true;
  }
  return false;
}

void tx_lower_row(const tx_access_analysis *analysis, tx_kernel *kernel) {
  kernel->lowered = find_row_start(analysis);
}

void tx_list_row(const tx_access_analysis *analysis, tx_candidates *candidates) {
  const tx_kernel *kernel = analysis->kernel;
  tx_expr row_start = kernel->lowered;
  if (kernel->split_rows) {
    list_column_sums(analysis, candidates);
    return;
  }
  int natural = tx_natural_vector(analysis, kernel->column);
  bool short_rows = analysis->columns <= LONGEST_VIA_SHARED;
  for (int vector = natural; vector >= 1; vector /= 2) {
    bool ragged = !tx_is_multiple(row_start, vector) || !tx_is_multiple(tx_extent(kernel->column), vector);
    if (vector == natural && ragged && short_rows && tx_is_constant(tx_extent(kernel->column)))
      list_via_shared(analysis, candidates);
    row_shape shape = shape_for(analysis, candidates, vector, natural);
    // Beyond a row's whole vectors, each of its few other elements costs as much as a vector.
    shape.cost =
        1.5 * tx_distance(vector, natural) + (ragged ? 64.0 * vector / (double)analysis->columns : 0);
    shape.peels_last_vector = vector >= 4 && !short_rows && has_shifted_load(analysis, row_start, vector);
    if (vector <= analysis->columns)
      (is_dealt(analysis) ? list_dealt : list_blocks)(&shape);
  }
}

tx_schedule tx_describe_row(tx_writer *text, const tx_kernel *kernel, const void *params) {
  const tx_row_params *row = params;
  tx_write(text, "threads %d, vector %d, unroll %d, threads per row %d%s", row->threads, row->vector,
           row->unroll, row->threads_per_row, row->via_shared ? ", via shared memory" : "");
  if (row->rounds)
    tx_write(text, ", rounds %d", row->rounds);
  return tx_describe_launch(text, kernel,
                            (tx_schedule){.threads = row->threads,
                                          .split = row->split,
                                          .blocks_per_sm = row->blocks_per_sm,
                                          .cluster = row->cluster ? row->split : 0,
                                          .online = row->online});
}
