#include "passes/schedule/gemv.h"
#include "ir/analysis/exponential.h"
#include "ir/analysis/factors.h"
#include "passes/cost.h"

enum {
  VECTOR_BITS = 8 * TX_VECTOR_BYTES,
  MOST_THREADS_PER_ROW = 512,
  USUAL_ROWS = 4,
  EASY_REGISTERS = 64, // for a tile's data; they leave room for enough warps
  MOST_REGISTERS = 170,
  CYCLES_A_WORD = 7, // for memory to bring one to each thread of a warp
  ALONG = 100,       // numbers the indices of a run, clear of the kernel's
};

typedef struct {
  const tx_access_analysis *analysis;
  tx_candidates *candidates;
  const tx_few_rows *product;
  int natural;
} gemv_shape;

double tx_estimate_gemv(const tx_access_analysis *analysis) {
  tx_few_rows product;
  if (!tx_find_few_rows(analysis, &product))
    return INFINITY;
  double outputs = (double)product.outputs->range.high,
         per_row = (double)analysis->columns * product.inputs / 4;
  double threads =
      outputs * product.matrices * (product.column_major ? per_row : TX_MIN(per_row, MOST_THREADS_PER_ROW));
  // Only the multiply-adds are repeated for each input, and a tile shares most of the rest.
  double instructions =
      analysis->instructions / USUAL_ROWS + product.inputs * analysis->kernel->reductions.count;
  return tx_launch_time(analysis->graph) +
         (tx_memory_time(analysis->read_bytes + analysis->written_bytes) +
          tx_compute_time(outputs * (double)analysis->columns * instructions)) /
             TX_MIN(threads / tx_threads_to_fill(analysis), 1);
}

static bool is_input(const gemv_shape *shape, const tx_access *access) {
  return access->uses_column &&
         tx_stage_elements(access->stage) <= shape->product->inputs * shape->analysis->columns;
}

// Numbers may be packed in the other direction too, and then several steps share a vector.
static double tile_words(const gemv_shape *shape, const tx_gemv_params *params) {
  double numbers = (double)shape->product->outputs->range.high * (double)shape->analysis->columns;
  double bits =
      TX_MAX(shape->product->bits,
             params->unroll * TX_MIN(shape->product->bits, 8 * shape->product->matrix->bytes / numbers));
  return params->vector * bits / 32 * shape->product->matrices;
}

static double tile_registers(const gemv_shape *shape, const tx_gemv_params *params) {
  return tile_words(shape, params) + params->rows * shape->analysis->kernel->reductions.count +
         params->columns * shape->product->inputs;
}

// A thread's run of an input may take several vectors. Neighbours' are then far apart, and the L1 cache
// serves fewer of them at once. This is its time for a tile, as a share of the time that the matrix takes to
// arrive.
static double input_burden(const gemv_shape *shape, const tx_gemv_params *params) {
  double cycles = 0;
  TX_EACH (access, shape->analysis->accesses) {
    double vectors = 8.0 * params->vector * tx_type_bytes(access->stage->type) / VECTOR_BITS;
    if (is_input(shape, access))
      cycles += 4 * vectors * TX_MAX(vectors, 1) * (access->uses_row ? shape->product->inputs : 1);
  }
  return cycles / (CYCLES_A_WORD * tile_words(shape, params));
}

static double tile_cost(const gemv_shape *shape, const tx_gemv_params *params) {
  return 1.2 * tx_distance(params->vector, shape->natural) +
         0.6 * tx_distance(tile_words(shape, params), shape->product->column_major ? 32 : 16) +
         1.5 * tx_distance(TX_MAX(tile_registers(shape, params), EASY_REGISTERS), EASY_REGISTERS) +
         2.0 * shape->product->inputs / (params->rows + shape->product->inputs);
}

// Beside its matrices and its inputs, a tile holds scales for each row, and a norm's gains.
static double other_registers(const gemv_shape *shape, const tx_gemv_params *params) {
  int inputs = 0, per_row = -shape->product->matrices;
  TX_EACH (access, shape->analysis->accesses) {
    inputs += is_input(shape, access);
    per_row += access->uses_row && access->uses_column && !is_input(shape, access);
  }
  return TX_MAX(per_row, 0) * params->unroll + TX_MAX(inputs - 1, 0) * params->columns / 2.0;
}

static int blocks_per_sm(const gemv_shape *shape, const tx_gemv_params *params) {
  double registers = TX_MAX(
      tile_registers(shape, params) + other_registers(shape, params) + TX_OVERHEAD_REGISTERS, EASY_REGISTERS);
  return (int)(TX_REGISTERS_PER_SM / registers) / params->threads;
}

// Left alone, the CUDA compiler saves registers by putting off some of a tile's loads, and then waits for
// memory twice.
static void list_orders(const gemv_shape *shape, tx_gemv_params params, int64_t blocks, double cost) {
  params.blocks_per_sm = (int)TX_MIN(blocks_per_sm(shape, &params),
                                     tx_divide_up(blocks, shape->analysis->variant->target.multiprocessors));
  for (int first = 0; first <= 1 && params.blocks_per_sm > 0; first++) {
    params.loads_first = first;
    TX_ADD_CANDIDATE(shape->candidates, params, cost + (first ? 0 : 0.5));
  }
}

// Neighbouring threads share their rows, and merging their sums costs about as much as one more round.
static void list_row_major(const gemv_shape *shape, tx_gemv_params params, double cost) {
  const tx_access_analysis *analysis = shape->analysis;
  int64_t vectors = analysis->columns / params.vector;
  cost += 2 * input_burden(shape, &params);
  int64_t groups = tx_divide_up(shape->product->outputs->range.high, params.unroll);
  for (int per_row = 2; per_row <= MOST_THREADS_PER_ROW && per_row < 2 * vectors; per_row *= 2) {
    params.threads_per_row = per_row;
    params.threads = TX_MAX(per_row, 128);
    list_orders(shape, params, tx_divide_up(groups * per_row, params.threads),
                cost + 2 * log2(tx_padding(vectors, per_row)) + 1.0 / (double)tx_divide_up(vectors, per_row) +
                    0.9 * tx_shortfall(analysis, (double)(groups * per_row)) +
                    (per_row < 32 ? 0.5 : 0.15) * tx_distance(per_row, 64));
  }
}

// There are few tiles of rows, so blocks split the sum. A last wave of only a few of them would be slow.
static void list_splits(const gemv_shape *shape, tx_gemv_params params, double cost) {
  const tx_access_analysis *analysis = shape->analysis;
  int64_t width = (int64_t)params.threads / params.threads_per_row * params.vector,
          outputs = shape->product->outputs->range.high;
  int64_t tiles = tx_divide_up(outputs, width), runs = tx_divide_up(analysis->columns, params.unroll);
  int64_t wave =
      (int64_t)TX_MAX(blocks_per_sm(shape, &params), 1) * analysis->variant->target.multiprocessors;
  for (int waves = 0; waves <= 2; waves++) {
    params.split = (int)TX_MAX(TX_MIN(waves * wave / tiles, runs / params.threads_per_row / 2), 1);
    int64_t members = (int64_t)params.threads_per_row * params.split, rounds = tx_divide_up(runs, members);
    int64_t blocks = tiles * params.split;
    double idle = (double)(tiles * width) / (double)outputs * (double)(rounds * members) / (double)runs *
                  (double)(tx_divide_up(blocks, wave) * wave) / (double)blocks;
    list_orders(shape, params, blocks,
                cost + 1.5 * log2(idle) + 1.0 / (double)rounds + (params.split > 1 ? 0.3 : 0));
  }
}

// Neighbours take neighbouring rows, and should share a whole line of the cache.
static void list_column_major(const gemv_shape *shape, tx_gemv_params params, double cost) {
  for (params.threads = 128; params.threads <= 512; params.threads *= 2)
    for (int across = 4; across <= 32 && across * params.vector <= params.threads; across *= 2) {
      params.threads_per_row = params.threads / across;
      if (tx_gemv_exchange_bytes(&params) <= TX_MOST_BUFFER_BYTES)
        list_splits(shape, params,
                    cost + 0.3 * tx_distance(params.threads, 256) +
                        (across < 8 ? 0.6 : 0.2) * tx_distance(across, 8));
    }
}

void tx_lower_gemv(const tx_access_analysis *analysis, tx_kernel *kernel) {
  tx_few_rows *product = TX_NEW(analysis->graph->context, tx_few_rows);
  tx_find_few_rows(analysis, product);
  tx_fold_inputs(analysis->graph, kernel, product);
  kernel->lowered = product;
}

// A run of a tile's columns: `column` is in terms of `along`, the position within the run.
typedef struct {
  tx_graph *graph;
  tx_expr index, column, along;
} column_run;

static bool is_steady(void *state, tx_factor *factor) {
  const column_run *run = state;
  tx_expr in_run = tx_substitute(run->graph, factor->value, &run->index, &run->column, 1);
  return factor->op == TX_OP_MULTIPLY && !tx_mentions(run->graph, in_run, run->along);
}

// Takes out of each term what stays the same along a run, such as a group's scale. Runs also have sums of
// their own where a term is the same for all of a tile's rows, as a norm's is, since then the CUDA compiler
// sums it once.
static const tx_scaled_term *take_scales(tx_graph *graph, const tx_kernel *kernel, int rows, int columns) {
  column_run run = {graph, kernel->column, .along = tx_index(graph, ALONG, tx_integer(graph, columns))};
  tx_expr number = tx_index(graph, ALONG + 1, tx_integer(graph, INT32_MAX));
  run.column = tx_add(graph, tx_times(graph, number, columns), run.along);
  tx_scaled_term *terms = TX_NEW_ARRAY(graph->context, tx_scaled_term, kernel->reductions.count);
  bool any = false;
  for (int k = 0; k < kernel->reductions.count && columns > 1; k++) {
    const tx_reduction *sum = &kernel->reductions.items[k];
    tx_factors scales = {0};
    tx_expr changing = tx_take_factors(graph, sum->term, is_steady, &run, &scales),
            steady = tx_apply_factors(graph, NULL, scales);
    bool is_scaled = changing && steady && !tx_has_unstabilised_exp(graph, changing);
    terms[k] = is_scaled ? (tx_scaled_term){changing, tx_multiply(graph, sum->result, steady)}
                         : (tx_scaled_term){sum->term, sum->result};
    any |= is_scaled || (rows > 1 && !tx_mentions(graph, terms[k].term, kernel->row));
  }
  return any ? terms : NULL;
}

void tx_list_gemv(const tx_access_analysis *analysis, tx_candidates *candidates) {
  const tx_few_rows *product = analysis->kernel->lowered;
  gemv_shape shape = {analysis, candidates, product, .natural = 1};
  while (!analysis->variant->unaligned && shape.natural < TX_MOST_LANES &&
         2 * shape.natural * product->bits <= VECTOR_BITS)
    shape.natural *= 2;
  for (int vector = shape.natural; vector >= 1; vector /= 2)
    for (int unroll = 1; unroll <= (product->column_major ? TX_MOST_LANES : 2 * USUAL_ROWS); unroll *= 2) {
      int rows = product->column_major ? vector : unroll, columns = vector * unroll / rows;
      tx_gemv_params params = {.vector = vector, unroll, rows, columns, .split = 1};
      if (tile_registers(&shape, &params) > MOST_REGISTERS)
        continue;
      params.scaled_terms = take_scales(analysis->graph, analysis->kernel, rows, columns);
      (product->column_major ? list_column_major : list_row_major)(&shape, params,
                                                                   tile_cost(&shape, &params));
    }
}

tx_schedule tx_describe_gemv(tx_writer *text, const tx_kernel *kernel, const void *params) {
  const tx_gemv_params *gemv = params;
  tx_write(text, "threads %d, vector %d, unroll %d, threads per row %d%s", gemv->threads, gemv->vector,
           gemv->unroll, gemv->threads_per_row, gemv->loads_first ? ", loads first" : "");
  return tx_describe_launch(
      text, kernel,
      (tx_schedule){.threads = gemv->threads, .split = gemv->split, .blocks_per_sm = gemv->blocks_per_sm});
}
