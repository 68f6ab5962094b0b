#include "passes/schedule/chain.h"
#include "ir/affine.h"
#include "passes/cost.h"

enum { WARP = 32, WIDEST_VECTOR = 8, MOST_UNROLLED = 16, HELD_VALUES = 64, UNROLLED_INSTRUCTIONS = 2048 };

static bool is_held_by_its_thread(const tx_access_analysis *analysis, const tx_stage *final) {
  const tx_kernel_store *store = tx_carried_store(analysis->kernel, final);
  if (tx_stage_elements(final) == 0 || (store ? !tx_equals(store->wanted, 1) : !final->base->is_part))
    return false;
  TX_EACH (access, analysis->accesses)
    if (access->load && access->stage == final->twin &&
        !(store && access->offset == store->offset && tx_equals(access->wanted, 1)))
      return false;
  return true;
}

// The fewest neighbouring chains for each thread with which a row fits a warp; 0 if none does.
static int narrowest_vector(const tx_access_analysis *analysis) {
  for (int vector = 1; vector <= WIDEST_VECTOR && analysis->columns % vector == 0; vector *= 2)
    if (analysis->columns <= (int64_t)vector * WARP)
      return vector;
  return 0;
}

static bool reduces_within_warps(const tx_access_analysis *analysis) {
  TX_EACH (reduction, analysis->kernel->reductions)
    if (reduction->stage->precision_parts)
      return false;
  return tx_is_constant(tx_extent(analysis->kernel->column)) && narrowest_vector(analysis);
}

double tx_estimate_chain(const tx_access_analysis *analysis) {
  const tx_loop *loop = analysis->kernel->loop;
  if (analysis->scans || (analysis->reduces && !reduces_within_warps(analysis)) ||
      (loop->condition && (analysis->reduces || analysis->rows * analysis->columns > 1)))
    return INFINITY;
  TX_EACH (exit, loop->exits)
    if (!is_held_by_its_thread(analysis, *exit))
      return INFINITY;
  double rounds = tx_repetitions(loop) / tx_repetitions(loop->parent),
         chains =
             TX_MAX((double)analysis->rows * (double)analysis->columns, tx_threads_to_fill(analysis) / 8);
  return tx_launch_time(analysis->graph) + rounds * tx_compute_time(chains * analysis->instructions);
}

// Of the accesses that move from round to round.
typedef struct {
  int loads, along_rounds, along_chains, widest;
} moving_accesses;

static moving_accesses find_moving(const tx_access_analysis *analysis) {
  tx_graph *graph = analysis->graph;
  const tx_loop *loop = analysis->kernel->loop;
  tx_expr round = tx_counter(graph, loop->number, loop->bound);
  moving_accesses moving = {.widest = 1};
  TX_EACH (access, analysis->accesses) {
    if (!tx_mentions(graph, access->offset, round))
      continue;
    tx_expr step = tx_first_step(graph, access->offset, round, 1);
    moving.loads += access->load != NULL;
    moving.along_rounds += (access->uses_row || access->uses_column || analysis->columns == 1) &&
                           (tx_equals(step, 1) || tx_equals(step, -1));
    moving.along_chains += access->uses_column && access->column_stride == 1;
    moving.widest = TX_MAX(moving.widest, tx_type_bytes(access->stage->type));
  }
  return moving;
}

// A chain waits for each of its own results, so it takes many threads or many loads ahead to hide memory.
static void list_unrolls(const tx_access_analysis *analysis, tx_candidates *candidates,
                         tx_chain_params params, int loads, double cost) {
  double threads =
      (double)analysis->rows * (double)analysis->columns / (params.along_rounds ? 1 : params.vector);
  int warps = threads < 64.0 * analysis->variant->target.multiprocessors ? 1 : 4;
  double wanted = loads ? TX_MIN(TX_MAX(8 * tx_threads_to_fill(analysis) / threads, 4), MOST_UNROLLED) : 4;
  for (params.unroll = 1; params.unroll <= MOST_UNROLLED; params.unroll *= 2) {
    int elements = params.unroll * params.vector;
    if (params.unroll > 1 &&
        (elements * loads > HELD_VALUES || elements * analysis->instructions > UNROLLED_INSTRUCTIONS ||
         params.unroll > analysis->kernel->loop->bound->range.high))
      return;
    params.threads = warps * WARP;
    TX_ADD_CANDIDATE(candidates, params, cost + tx_distance(params.unroll, wanted) / 2);
  }
}

void tx_list_chain(const tx_access_analysis *analysis, tx_candidates *candidates) {
  const tx_kernel *kernel = analysis->kernel;
  moving_accesses moving = find_moving(analysis);
  int widest = analysis->variant->unaligned ? 1 : TX_MIN(TX_VECTOR_BYTES / moving.widest, WIDEST_VECTOR),
      narrowest = TX_MAX(analysis->reduces ? narrowest_vector(analysis) : 1, 1);
  for (int vector = narrowest;
       vector <= TX_MAX(widest, narrowest) && tx_is_multiple(tx_extent(kernel->column), vector);
       vector *= 2) {
    tx_chain_params params = {.vector = vector, .threads_per_row = analysis->reduces};
    while (analysis->reduces && (int64_t)params.threads_per_row * vector < analysis->columns)
      params.threads_per_row *= 2;
    // Each doubling of a thread's chains saves a shuffle, or half the loads, and halves the threads.
    double threads = (double)analysis->rows * (double)analysis->columns / vector,
           saving =
               analysis->reduces || moving.along_chains ? tx_distance(vector, 1) : -tx_distance(vector, 1);
    list_unrolls(analysis, candidates, params, moving.loads,
                 (analysis->reduces ? 0.75 : 1.5) * tx_shortfall(analysis, threads) - saving);
  }
  if (!analysis->reduces && tx_is_counted(kernel->loop) && moving.along_rounds > moving.along_chains &&
      widest > 1 && tx_is_multiple(kernel->loop->bound, widest))
    list_unrolls(analysis, candidates, (tx_chain_params){.vector = widest, .along_rounds = true},
                 moving.loads, -WIDEST_VECTOR);
  if (!tx_is_counted(kernel->loop)) // on the tuner's data it might never end
    candidates->count = 1;
}

tx_schedule tx_describe_chain(tx_writer *text, const tx_kernel *kernel, const void *params) {
  const tx_chain_params *own = params;
  tx_write(text, "threads %d, vector %d, unroll %d", own->threads, own->vector, own->unroll);
  if (own->threads_per_row > 0)
    tx_write(text, ", threads per row %d", own->threads_per_row);
  if (own->along_rounds)
    tx_write(text, ", along rounds");
  return tx_describe_launch(text, kernel, (tx_schedule){.threads = own->threads, .split = 1});
}
