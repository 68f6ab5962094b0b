#include "passes/schedule/chain.h"
#include "ir/affine.h"
#include "passes/cost.h"

enum { WARP = 32, WIDEST_VECTOR = 8, MOST_UNROLLED = 32, HELD_WORDS = 160, UNROLLED_INSTRUCTIONS = 2048 };

// Of an SM's four schedulers, each has this many registers for a lane, and room for this many warps.
enum { SCHEDULERS = 4, LANE_REGISTERS = 512, MOST_WARPS = 16 };
enum { LOAD_CYCLES = 1000, CYCLES_PER_MICROSECOND = 1750, SECTOR_BYTES = 32 };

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

static tx_expr round_of(const tx_access_analysis *analysis) {
  return tx_counter(analysis->graph, analysis->kernel->loop->number, analysis->kernel->loop->bound);
}

bool tx_runs_along_rounds(const tx_access_analysis *analysis, const tx_access *access) {
  tx_expr step = tx_first_step(analysis->graph, access->offset, round_of(analysis), 1);
  return tx_equals(step, 1) || tx_equals(step, -1);
}

bool tx_only_stacks_rounds(const tx_kernel *kernel) {
  TX_EACH (exit, kernel->loop->exits)
    if (!tx_carried_store(kernel, *exit) && !(*exit)->twin->is_filled)
      return false;
  return true;
}

// An element on its own costs a whole sector. A chain that runs along its own takes them by halves.
double tx_loop_traffic(const tx_access_analysis *analysis, bool along_rounds) {
  double bytes = 0;
  TX_EACH (access, analysis->accesses) {
    if (!tx_mentions(analysis->graph, access->offset, round_of(analysis)))
      continue;
    bool is_along = tx_runs_along_rounds(analysis, access), is_across = access->column_stride <= 1;
    bytes += access->bytes * ((along_rounds ? is_along : is_across) ? 1
                              : is_along                            ? 2
                                         : (double)SECTOR_BYTES / tx_type_bytes(access->stage->type));
  }
  return bytes * tx_repetitions(analysis->kernel->loop) / tx_repetitions(analysis->kernel->loop->parent);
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
         chains = (double)analysis->rows * (double)analysis->columns,
         cycles = (double)LOAD_CYCLES / MOST_UNROLLED + analysis->instructions;
  return tx_launch_time(analysis->graph) +
         TX_MAX(tx_memory_time(tx_loop_traffic(analysis, false)),
                rounds * TX_MAX(tx_compute_time(chains * analysis->instructions),
                                cycles / CYCLES_PER_MICROSECOND));
}

// Of the accesses that move from round to round.
typedef struct {
  int along_rounds, along_chains, widest;
} moving_accesses;

static moving_accesses find_moving(const tx_access_analysis *analysis) {
  tx_graph *graph = analysis->graph;
  tx_expr round = round_of(analysis);
  moving_accesses moving = {.widest = 1};
  TX_EACH (access, analysis->accesses) {
    if (!tx_mentions(graph, access->offset, round))
      continue;
    moving.along_rounds += (access->uses_row || access->uses_column || analysis->columns == 1) &&
                           tx_runs_along_rounds(analysis, access);
    moving.along_chains += access->uses_column && access->column_stride == 1;
    moving.widest = TX_MAX(moving.widest, tx_type_bytes(access->stage->type));
  }
  return moving;
}

// Whether the results of a row's reductions are only stored.
static bool may_deal_rounds(const tx_access_analysis *analysis) {
  const tx_kernel *kernel = analysis->kernel;
  TX_EACH (carried, kernel->carried)
    if (tx_carried_store(kernel, carried->final)->per_row)
      return false;
  return kernel->passes.plain == 1 && tx_only_stacks_rounds(kernel);
}

// What a thread does in one step.
typedef struct {
  double words, instructions;
} step_work;

static step_work count_work(const tx_access_analysis *analysis, tx_chain_params params) {
  tx_expr round = round_of(analysis);
  int team = TX_MAX(params.threads_per_row, 1);
  step_work work = {0,
                    params.vector * analysis->instructions + 2 * log2(team) / (params.deals_rounds ? 2 : 1)};
  TX_EACH (access, analysis->accesses) {
    if (!tx_mentions(analysis->graph, access->offset, round))
      continue;
    int elements = params.along_rounds || access->uses_column ? params.vector : 1;
    bool is_vector = params.along_rounds || access->column_stride == 1;
    double words = ceil(tx_type_bytes(access->stage->type) * (is_vector ? elements : 1) / 4.0);
    work.instructions += 2 * (is_vector ? 1 : elements);
    work.words += access->load ? words * (is_vector ? 1 : elements) : 0;
  }
  return work;
}

// For a round. A chain waits for each of its own results, so it takes many threads or many loads in flight to
// hide memory.
static double count_cycles(const tx_access_analysis *analysis, tx_chain_params params, double warps) {
  const tx_loop *loop = analysis->kernel->loop;
  step_work work = count_work(analysis, params);
  double registers = 2 * TX_OVERHEAD_REGISTERS + work.words * params.unroll * (1 + params.loads_ahead),
         waves = TX_MAX(warps / TX_MIN(floor(LANE_REGISTERS / registers), MOST_WARPS), 1),
         issuing = work.instructions + (params.loads_ahead ? work.words / 2 : 0) + 8.0 / params.unroll,
         waiting = work.words > 0 ? (double)LOAD_CYCLES / params.unroll : 0,
         alone = params.loads_ahead ? TX_MAX(issuing, waiting) : issuing + waiting,
         moving = CYCLES_PER_MICROSECOND * tx_memory_time(analysis->kernel->bytes) /
                  (double)TX_MAX(loop->bound->range.high, 1);
  return hypot(hypot(warps * issuing, waves * alone) / (params.along_rounds ? params.vector : 1), moving);
}

// Long code takes time to compile and to fetch, which few rounds do not win back.
static double weigh_code(const tx_loop *loop) {
  enum { FEW_ROUNDS = 128 };
  return TX_MAX(FEW_ROUNDS / (double)TX_MAX(loop->bound->range.high, 1), 1) / 8;
}

static void list_unrolls(const tx_access_analysis *analysis, tx_candidates *candidates,
                         tx_chain_params params, double cost) {
  const tx_loop *loop = analysis->kernel->loop;
  double threads =
             (double)analysis->rows *
             (params.threads_per_row ? params.threads_per_row
                                     : (double)analysis->columns / (params.along_rounds ? 1 : params.vector)),
         warps = ceil(threads / (WARP * SCHEDULERS * analysis->variant->target.multiprocessors));
  params.threads = threads < 64.0 * analysis->variant->target.multiprocessors ? WARP : SCHEDULERS * WARP;
  for (params.unroll = 1; params.unroll <= (loop->condition ? 1 : MOST_UNROLLED); params.unroll *= 2) {
    params.deals_rounds = params.unroll > 1 && params.threads_per_row > 1 && may_deal_rounds(analysis);
    step_work work = count_work(analysis, params);
    double words = work.words * params.unroll,
           size = work.instructions * params.unroll / UNROLLED_INSTRUCTIONS;
    int64_t rounds = (int64_t)params.unroll * (params.along_rounds ? params.vector : 1);
    if (params.unroll > 1 && (words > HELD_WORDS || size > 1 || rounds > loop->bound->range.high))
      return;
    bool may_load_ahead =
        params.unroll > 1 && words > 0 && 2 * words <= HELD_WORDS && 2 * rounds <= loop->bound->range.high;
    for (int ahead = 0; ahead <= may_load_ahead; ahead++) {
      params.loads_ahead = ahead;
      TX_ADD_CANDIDATE(candidates, params,
                       cost + log2(count_cycles(analysis, params, warps)) + size * weigh_code(loop));
    }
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
    list_unrolls(analysis, candidates, params, 0);
  }
  if (!analysis->reduces && tx_is_counted(kernel->loop) && moving.along_rounds > moving.along_chains &&
      widest > 1 && tx_is_multiple(kernel->loop->bound, widest))
    list_unrolls(analysis, candidates, (tx_chain_params){.vector = widest, .along_rounds = true},
                 -WIDEST_VECTOR);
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
  if (own->loads_ahead)
    tx_write(text, ", loads ahead");
  if (own->deals_rounds)
    tx_write(text, ", rounds dealt");
  return tx_describe_launch(text, kernel, (tx_schedule){.threads = own->threads, .split = 1});
}
