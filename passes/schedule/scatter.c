#include "passes/schedule/scatter.h"
#include "passes/cost.h"
#include "passes/schedule/map.h"

enum {
  THREADS = 512,
  BANKS = 32,
  MOST_COPIES = 128,
  TAGGED_SLOTS = 1024,
  TAGGED_BYTES = 16 << 10, // of those slots' totals
  USUAL_BYTES = 48 << 10,  // of a block's totals, which leaves room for more blocks and for the cache
  CROWDED = 8,             // the writes for each element at which joining them pays, whatever the data
  SKEW_ALLOWANCE = 4,      // how much slower than its traffic the worst data may make a plain update
  MOST_MERGES = 16,        // in a round, since the code of each is long
};

// Microseconds, on an H200: a histogram of 10^8 writes, a tenth of them to one sector, took 22 ms.
static const double ATOMIC_IN_TURN = 2.2e-3;

// Those that can have one target: all, but for the indices that subscripts take as they are.
static double most_writes_that_meet(const tx_stage *update) {
  unsigned apart = 0;
  for (int k = 0; k < update->rank; k++) {
    tx_expr subscript = update->target[k];
    while (tx_may_be_dropped(subscript))
      subscript = subscript->operands[1];
    apart |= subscript->contents & TX_HAS_DATA ? 0 : subscript->indices;
  }
  return tx_most_points(update, ~apart);
}

// It is as fast as a map whose writes never meet, and comes before that among the templates.
double tx_estimate_scatter(const tx_access_analysis *analysis) {
  const tx_kernel *kernel = analysis->kernel;
  if (kernel->reductions.count > 0 || kernel->stores.count != 1 ||
      !tx_merges_writes(kernel->stores.items->stage))
    return INFINITY;
  const tx_stage *update = kernel->stores.items->stage;
  double writes = tx_stage_points(update), elements = (double)tx_stage_elements(update);
  double time = tx_estimate(analysis, NULL, writes, 1),
         in_turn = ATOMIC_IN_TURN * most_writes_that_meet(update);
  bool is_crowded = writes >= CROWDED * elements && ATOMIC_IN_TURN * writes > SKEW_ALLOWANCE * time;
  return elements > 0 && (is_crowded || in_turn > SKEW_ALLOWANCE * time) ? tx_estimate_map(analysis)
                                                                         : INFINITY;
}

// Shared memory adds 32-bit integers itself, and all else by compare-and-swap.
static tx_dtype total_type(const tx_kernel_store *store, double writes) {
  tx_dtype type = store->stage->type;
  double largest = fmax(-(double)store->value->range.low, (double)store->value->range.high);
  return type == TX_I64 && store->stage->combine == TX_COMBINE_SUM && writes * largest <= INT32_MAX ? TX_I32
                                                                                                    : type;
}

static int copies_within(int bytes, const tx_scatter_params *params) {
  int copies = 1;
  while (copies < MOST_COPIES && 2 * copies * params->slots * tx_type_bytes(params->total) <= bytes)
    copies *= 2;
  return copies;
}

// Gives false if a slot for each element would not fit.
static bool lay_out_bins(const tx_access_analysis *analysis, tx_scatter_params *params) {
  const tx_stage *update = analysis->kernel->stores.items->stage;
  if (!params->is_tagged && (double)tx_stage_elements(update) * tx_type_bytes(params->total) >
                                analysis->variant->target.shared_bytes)
    return false;
  params->slots = params->is_tagged ? TAGGED_SLOTS : (int)tx_stage_elements(update);
  params->copies = copies_within(params->is_tagged ? TAGGED_BYTES : USUAL_BYTES, params);
  // With a copy for each bank, the hardware's additions never wait for one another.
  params->merges = params->copies < BANKS || update->combine != TX_COMBINE_SUM ||
                   tx_is_float(params->total) || tx_type_bytes(params->total) > 4;
  params->copies = params->merges ? params->copies : BANKS;
  return true;
}

// Whether the tuner's data is even or not, every candidate must be fast on both.
static void list_shape(const tx_access_analysis *analysis, tx_candidates *candidates,
                       tx_scatter_params params, int waves, double cost) {
  const tx_kernel_store *store = analysis->kernel->stores.items;
  int64_t tile = (int64_t)params.threads * params.vector * params.unroll;
  double blocks = waves * tx_threads_to_fill(analysis) / params.threads;
  params.rounds = (int)ceil((double)tx_divide_up(analysis->columns, tile) / blocks);
  double writes = (double)TX_MIN(params.rounds * tile, analysis->columns); // of a block
  params.total = total_type(store, writes + params.vector); // the first also takes what makes no vector
  if (!lay_out_bins(analysis, &params))
    return;
  bool needs_tags = (double)tx_stage_elements(store->stage) > TAGGED_SLOTS;
  if (params.is_tagged && !needs_tags)
    return;
  // The atomics for each write, those on the tensor being the dearer, and the clearing and summing of the
  // bins.
  double on_tensor = params.is_tagged ? 1 : fmin(params.slots / writes, 1);
  cost += 4 * on_tensor + 2.0 * params.slots * params.copies / writes;
  cost += params.merges && params.vector * params.unroll > MOST_MERGES ? 4 : 0;
  // A block that has a multiprocessor to itself needs all the threads.
  cost += 2 * tx_scatter_total_bytes(&params) > analysis->variant->target.shared_bytes
              ? tx_distance(params.threads, 1024)
              : 0.3 * tx_distance(params.threads, THREADS);
  TX_ADD_CANDIDATE(candidates, params, cost);
}

// Where neighbouring writes go to neighbouring elements, vectors would spread a warp's atomics over more
// sectors.
static int choose_vector(const tx_access_analysis *analysis) {
  const tx_stage *update = analysis->kernel->stores.items->stage;
  bool writes_rows = update->rank > 0 && update->depth > 0 &&
                     update->target[update->rank - 1] == update->domain[update->depth - 1];
  return writes_rows ? 1 : tx_natural_vector(analysis, analysis->kernel->column);
}

void tx_list_scatter(const tx_access_analysis *analysis, tx_candidates *candidates) {
  tx_scatter_params params = {.vector = choose_vector(analysis)};
  int usual_unroll = params.vector == 1 ? 8 : 4 / TX_MIN(tx_count_major_loads(analysis), 2);
  for (params.threads = THREADS; params.threads <= 1024; params.threads *= 2)
    for (params.unroll = 1; params.unroll <= 8; params.unroll *= 2)
      for (int waves = 1; waves <= 16; waves *= 4) {
        double cost = 0.4 * tx_distance(params.unroll, usual_unroll) + 0.15 * tx_distance(waves, 4);
        for (int tagged = 0; tagged < 2; tagged++) {
          params.is_tagged = tagged;
          list_shape(analysis, candidates, params, waves, cost);
        }
      }
}

tx_schedule tx_describe_scatter(tx_writer *text, const tx_kernel *kernel, const void *params) {
  const tx_scatter_params *own = params;
  tx_write(text, "threads %d, vector %d, unroll %d, rounds %d, bins %d x %d%s%s", own->threads, own->vector,
           own->unroll, own->rounds, own->slots, own->copies, own->is_tagged ? ", tagged" : "",
           own->merges ? ", merged" : "");
  return tx_describe_launch(text, kernel,
                            (tx_schedule){.threads = own->threads, .blocks_per_sm = 1024 / own->threads});
}
