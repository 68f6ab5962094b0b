#include "passes/schedule/gemv.h"
#include "passes/cost.h"

enum {
  VECTOR_BITS = 128,
  MOST_LANES = 32,
  LARGEST_TEAM = 512,
  USUAL_ROWS = 4,
  EASY_REGISTERS = 64, // for a tile's data; they leave room for enough warps
  MOST_REGISTERS = 170,
  SPARE_REGISTERS = 16,
  REGISTERS = 1 << 16,
  CYCLES_A_WORD = 7,     // for memory to bring one to each thread of a warp
  MOST_EXCHANGED = 8192, // words that a block's threads hand each other at once
};

typedef struct {
  const tx_access_analysis *analysis;
  tx_candidates *candidates;
  tx_few_rows product;
  int natural, sums, matrices;
} shape;

static int count_matrices(const tx_access_analysis *analysis) {
  int count = 0;
  TX_EACH (access, analysis->accesses)
    count += access->uses_row && access->uses_column && 2 * access->bytes > analysis->largest;
  return TX_MIN(count, analysis->kernel->reductions.count);
}

double tx_estimate_gemv(const tx_access_analysis *analysis) {
  tx_few_rows product;
  if (!tx_find_few_rows(analysis, &product))
    return INFINITY;
  double outputs = (double)product.outputs->range.high, team = (double)analysis->columns * product.inputs / 4;
  double threads = outputs * count_matrices(analysis) * (product.across ? team : TX_MIN(team, LARGEST_TEAM));
  // Only the multiply-adds are repeated for each input, and a tile shares most of the rest.
  double instructions =
      analysis->instructions / USUAL_ROWS + product.inputs * analysis->kernel->reductions.count;
  return tx_launch_time(analysis->graph) +
         (tx_memory_time(analysis->read_bytes + analysis->written_bytes) +
          tx_compute_time(outputs * (double)analysis->columns * instructions)) /
             TX_MIN(threads / tx_threads_to_fill(analysis), 1);
}

static bool is_input(const shape *shape, const tx_access *access) {
  return access->uses_column &&
         tx_stage_elements(access->stage) <= shape->product.inputs * shape->analysis->columns;
}

static int tile_rows(const shape *shape, const tx_gemv_params *params) {
  return shape->product.across ? params->vector : params->unroll;
}

// Numbers may be packed in the other direction too, and then several steps share a vector.
static double tile_words(const shape *shape, const tx_gemv_params *params) {
  const tx_few_rows *product = &shape->product;
  double numbers = (double)product->outputs->range.high * (double)shape->analysis->columns;
  double bits =
      TX_MAX(product->bits, params->unroll * TX_MIN(product->bits, 8 * product->matrix->bytes / numbers));
  return params->vector * bits / 32 * shape->matrices;
}

static double tile_registers(const shape *shape, const tx_gemv_params *params) {
  int rows = tile_rows(shape, params), columns = params->vector * params->unroll / rows;
  return tile_words(shape, params) + rows * shape->sums + columns * shape->product.inputs;
}

// A thread's run of an input may take several vectors. Neighbours' are then far apart, and the L1 cache
// serves fewer of them at once. This is its time for a tile, as a share of the time that the matrix takes to
// arrive.
static double input_burden(const shape *shape, const tx_gemv_params *params) {
  double cycles = 0;
  TX_EACH (access, shape->analysis->accesses) {
    double vectors = 8.0 * params->vector * tx_type_bytes(access->stage->type) / VECTOR_BITS;
    if (is_input(shape, access))
      cycles += 4 * vectors * TX_MAX(vectors, 1) * (access->uses_row ? shape->product.inputs : 1);
  }
  return cycles / (CYCLES_A_WORD * tile_words(shape, params));
}

static double tile_cost(const shape *shape, const tx_gemv_params *params) {
  const tx_few_rows *product = &shape->product;
  return 1.2 * tx_distance(params->vector, shape->natural) +
         0.6 * tx_distance(tile_words(shape, params), product->across ? 32 : 16) +
         1.5 * tx_distance(TX_MAX(tile_registers(shape, params), EASY_REGISTERS), EASY_REGISTERS) +
         2.0 * product->inputs / (tile_rows(shape, params) + product->inputs);
}

// Beside its matrices and its inputs, a tile holds scales for each row, and a norm's gains.
static double other_registers(const shape *shape, const tx_gemv_params *params) {
  int rows = tile_rows(shape, params), inputs = 0, per_row = -shape->matrices;
  TX_EACH (access, shape->analysis->accesses) {
    inputs += is_input(shape, access);
    per_row += access->uses_row && access->uses_column && !is_input(shape, access);
  }
  return TX_MAX(per_row, 0) * params->unroll +
         TX_MAX(inputs - 1, 0) * params->vector * params->unroll / (2.0 * rows);
}

static int resident_blocks(const shape *shape, const tx_gemv_params *params) {
  double registers = TX_MAX(tile_registers(shape, params) + other_registers(shape, params) + SPARE_REGISTERS,
                            EASY_REGISTERS);
  return (int)(REGISTERS / registers) / params->threads;
}

// Left alone, the CUDA compiler saves registers by putting off some of a tile's loads, and then waits for
// memory twice.
static void list_fences(const shape *shape, tx_gemv_params params, int64_t blocks, double cost) {
  params.blocks_per_sm = (int)TX_MIN(resident_blocks(shape, &params),
                                     tx_divide_up(blocks, shape->analysis->variant->target.multiprocessors));
  for (int fenced = 0; fenced <= 1 && params.blocks_per_sm > 0; fenced++) {
    params.fenced = fenced;
    TX_ADD_CANDIDATE(shape->candidates, params, cost + (fenced ? 0 : 0.5));
  }
}

// A team of neighbours shares its rows, and merging their sums costs about as much as one more round.
static void list_along(const shape *shape, tx_gemv_params params, double cost) {
  const tx_access_analysis *analysis = shape->analysis;
  int64_t vectors = analysis->columns / params.vector;
  cost += 2 * input_burden(shape, &params);
  int64_t groups = tx_divide_up(shape->product.outputs->range.high, params.unroll);
  for (params.threads_per_row = 2;
       params.threads_per_row <= LARGEST_TEAM && params.threads_per_row < 2 * vectors;
       params.threads_per_row *= 2) {
    int64_t rounds = tx_divide_up(vectors, params.threads_per_row);
    params.threads = TX_MAX(params.threads_per_row, 128);
    list_fences(shape, params, tx_divide_up(groups * params.threads_per_row, params.threads),
                cost + 2 * log2((double)(rounds * params.threads_per_row) / (double)vectors) +
                    1.0 / (double)rounds +
                    0.9 * tx_shortfall(analysis, (double)(groups * params.threads_per_row)) +
                    (params.threads_per_row < 32 ? 0.5 : 0.15) * tx_distance(params.threads_per_row, 64));
  }
}

// There are few tiles of rows, so blocks split the sum. A last wave of only a few of them would be slow.
static void list_splits(const shape *shape, tx_gemv_params params, double cost) {
  const tx_access_analysis *analysis = shape->analysis;
  int64_t width = (int64_t)params.threads / params.threads_per_row * params.vector,
          outputs = shape->product.outputs->range.high;
  int64_t tiles = tx_divide_up(outputs, width), runs = tx_divide_up(analysis->columns, params.unroll);
  int64_t wave =
      (int64_t)TX_MAX(resident_blocks(shape, &params), 1) * analysis->variant->target.multiprocessors;
  for (int waves = 0; waves <= 2; waves++) {
    params.split = (int)TX_MAX(TX_MIN(waves * wave / tiles, runs / params.threads_per_row / 2), 1);
    int64_t members = (int64_t)params.threads_per_row * params.split, rounds = tx_divide_up(runs, members);
    int64_t blocks = tiles * params.split;
    double idle = (double)(tiles * width) / (double)outputs * (double)(rounds * members) / (double)runs *
                  (double)(tx_divide_up(blocks, wave) * wave) / (double)blocks;
    list_fences(shape, params, blocks,
                cost + 1.5 * log2(idle) + 1.0 / (double)rounds + (params.split > 1 ? 0.3 : 0));
  }
}

// Neighbours take neighbouring rows, and should share a whole line of the cache.
static void list_across(const shape *shape, tx_gemv_params params, double cost) {
  for (int threads = 128; threads <= 512 && threads * params.vector <= MOST_EXCHANGED; threads *= 2)
    for (int across = 4; across <= 32 && across * params.vector <= threads; across *= 2) {
      params.threads = threads;
      params.threads_per_row = threads / across;
      list_splits(shape, params,
                  cost + 0.3 * tx_distance(threads, 256) + (across < 8 ? 0.6 : 0.2) * tx_distance(across, 8));
    }
}

void tx_lower_gemv(const tx_access_analysis *analysis, tx_kernel *kernel) {
  tx_lowered_gemv *gemv = TX_NEW(analysis->graph->context, tx_lowered_gemv);
  tx_find_few_rows(analysis, &gemv->product);
  gemv->matrices = count_matrices(analysis);
  tx_fold_inputs(analysis->graph, kernel, &gemv->product);
  kernel->lowered = gemv;
}

void tx_list_gemv(const tx_access_analysis *analysis, tx_candidates *candidates) {
  const tx_lowered_gemv *gemv = analysis->kernel->lowered;
  shape shape = {analysis, candidates, gemv->product, 1, analysis->kernel->reductions.count, gemv->matrices};
  while (!analysis->variant->unaligned && shape.natural < MOST_LANES &&
         2 * shape.natural * shape.product.bits <= VECTOR_BITS)
    shape.natural *= 2;
  for (int vector = shape.natural; vector >= 1; vector /= 2)
    for (int unroll = 1; unroll <= (shape.product.across ? MOST_LANES : 2 * USUAL_ROWS); unroll *= 2) {
      tx_gemv_params params = {.vector = vector, .unroll = unroll, .split = 1};
      if (tile_registers(&shape, &params) <= MOST_REGISTERS)
        (shape.product.across ? list_across : list_along)(&shape, params, tile_cost(&shape, &params));
    }
}

tx_schedule tx_describe_gemv(tx_writer *text, const tx_kernel *kernel, const void *params) {
  const tx_gemv_params *gemv = params;
  tx_write(text, "threads %d, vector %d, unroll %d, team %d%s", gemv->threads, gemv->vector, gemv->unroll,
           gemv->threads_per_row, gemv->fenced ? ", fenced" : "");
  return tx_describe_launch(
      text, kernel,
      (tx_schedule){.threads = gemv->threads, .split = gemv->split, .blocks_per_sm = gemv->blocks_per_sm});
}
