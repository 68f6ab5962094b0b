#include "passes/schedule/recurrence.h"
#include "ir/affine.h"
#include "passes/cost.h"
#include "passes/loop/slope.h"
#include "passes/schedule/chain.h"
#include "passes/schedule/scan.h"

enum { WIDEST_VECTOR = 16, TILE_ELEMENTS = 32 /* of a thread */, SM_REGISTERS = 1 << 16, SPARE_BYTES = 2048 };

// The loads of the values that the kernel carries.
static tx_exprs find_states(const tx_access_analysis *analysis) {
  tx_exprs states = {0};
  TX_EACH (access, analysis->accesses)
    if (access->load && access->stage->loop == analysis->kernel->loop)
      TX_PUSH(analysis->graph->context, states, access->load);
  return states;
}

static tx_expr next_of(const tx_kernel *kernel, tx_expr state) {
  return tx_carried_store(kernel, state->stage->twin)->value;
}

static bool is_affine(const tx_access_analysis *analysis, tx_exprs states) {
  TX_EACH (state, states)
    if (((*state)->stage->type != TX_F32 && (*state)->stage->type != TX_F64) ||
        !tx_is_affine_in(analysis->graph, next_of(analysis->kernel, *state), states))
      return false;
  return states.count > 0 && states.count <= TX_MOST_STATES;
}

// Each round runs twice, and a map takes a product of matrices.
double tx_estimate_recurrence(const tx_access_analysis *analysis) {
  const tx_loop *loop = analysis->kernel->loop;
  if (analysis->reduces || isinf(tx_estimate_chain(analysis)) || !tx_is_counted(loop) ||
      loop->bound->range.low < 1 || !tx_only_stacks_rounds(analysis->kernel))
    return INFINITY;
  tx_exprs states = find_states(analysis);
  if (!is_affine(analysis, states))
    return INFINITY;
  double points = (double)analysis->columns * (double)loop->bound->range.high,
         instructions = 2 * analysis->instructions + 4 * (pow(states.count, 3) + states.count);
  return 2 * tx_launch_time(analysis->graph) +
         TX_MAX(tx_memory_time(tx_loop_traffic(analysis, true)), tx_compute_time(points * instructions));
}

typedef struct {
  tx_graph *graph;
  const tx_kernel *kernel;
  tx_exprs loads; // of the states
  const tx_recurrence *recurrence;
  tx_expr chain, round;
} turner;

static tx_expr turn_node(void *state, tx_expr original, tx_expr node) {
  const turner *turner = state;
  TX_EACH (load, turner->loads)
    if (original == *load)
      return turner->recurrence->states[load - turner->loads.items].variable;
  if (original->op == TX_OP_COUNTER && original->number == turner->kernel->loop->number)
    return turner->round;
  return original == turner->kernel->column ? turner->chain : node;
}

// A first value may be loaded from where the state is, and must stay that load.
static tx_expr first_of(const turner *turner, const tx_stage *carried) {
  const tx_carried_value *value = turner->kernel->carried.items;
  while (value->final != carried->twin)
    value++;
  return tx_substitute(turner->graph, value->first, &turner->kernel->column, &turner->chain, 1);
}

// Only the last round stores a carried value, and only one that is needed.
static void store_last_round(tx_graph *graph, tx_kernel *kernel) {
  tx_expr is_last = tx_binary(graph, TX_OP_EQUAL, kernel->column, tx_plus(graph, kernel->loop->bound, -1));
  int kept = 0;
  TX_EACH (store, kernel->stores) {
    bool is_needed = true;
    TX_EACH (carried, kernel->carried)
      if (store->stage == carried->final->base) {
        store->wanted = is_last;
        is_needed = carried->is_needed_after;
      }
    if (is_needed)
      kernel->stores.items[kept++] = *store;
  }
  kernel->stores.count = kept;
  kernel->carried.count = 0;
}

void tx_lower_recurrence(const tx_access_analysis *analysis, tx_kernel *kernel) {
  tx_graph *graph = analysis->graph;
  tx_recurrence *recurrence = TX_NEW(graph->context, tx_recurrence);
  turner turner = {graph,
                   kernel,
                   find_states(analysis),
                   recurrence,
                   tx_fresh_index(graph, tx_extent(kernel->column)),
                   tx_fresh_index(graph, kernel->loop->bound)};
  kernel->inner_values.count = 0;
  TX_UNSHARE(graph->context, kernel->inner_values);
  TX_EACH (load, turner.loads) {
    recurrence->states[recurrence->count++] = (tx_chain_state){.variable = tx_variable(graph, (*load)->type),
                                                               .first = first_of(&turner, (*load)->stage)};
    TX_PUSH(graph->context, kernel->inner_values, (tx_inner_value){(*load)->stage, next_of(kernel, *load)});
  }
  tx_kernel_rewrite(graph, kernel, turn_node, &turner);
  for (int k = 0; k < recurrence->count; k++)
    recurrence->states[k].next = kernel->inner_values.items[k].value;
  kernel->row = turner.chain;
  kernel->column = turner.round;
  kernel->lowered = recurrence;
  store_last_round(graph, kernel);
}

// A block spends much of its life waiting for others, so as many should fit as the tile's own registers
// allow.
static void list_tile(const tx_access_analysis *analysis, tx_candidates *candidates, tx_thread_params params,
                      double cost) {
  const tx_recurrence *recurrence = analysis->kernel->lowered;
  int fitting = analysis->variant->target.shared_bytes / (tx_span_bytes(recurrence, &params) + SPARE_BYTES);
  double registers = 2 * TX_OVERHEAD_REGISTERS * recurrence->count;
  TX_EACH (access, analysis->accesses)
    if (access->load && access->uses_column)
      registers += params.unroll * ceil(params.vector * tx_type_bytes(access->stage->type) / 4.0);
  if (fitting < 2)
    return;
  tx_list_scan_tile(analysis, candidates, params, TILE_ELEMENTS * recurrence->count, cost + 0.7);
  params.blocks_per_sm =
      TX_MIN(fitting, (int)(SM_REGISTERS / TX_MAX(ceil(registers / 8) * 8, 64) / params.threads));
  if (params.blocks_per_sm > 1)
    tx_list_scan_tile(analysis, candidates, params, TILE_ELEMENTS * recurrence->count, cost);
}

// The more states there are, the more rounds should share the cost of scanning their map.
static void list_vector(const tx_access_analysis *analysis, tx_candidates *candidates, int vector,
                        int natural) {
  const tx_recurrence *recurrence = analysis->kernel->lowered;
  double cost = 0.5 * tx_distance(vector, natural * recurrence->count) + (vector < natural);
  for (int threads = 128; threads <= 512; threads *= 2)
    for (int per_row = threads > 128 ? threads : 1; per_row <= threads; per_row *= 2)
      for (int unroll = 1; unroll <= 16 && unroll * vector <= 2 * TILE_ELEMENTS; unroll *= 2)
        list_tile(analysis, candidates, (tx_thread_params){threads, vector, unroll, per_row, .split = 1},
                  cost + (threads > 256));
}

void tx_list_recurrence(const tx_access_analysis *analysis, tx_candidates *candidates) {
  const tx_kernel *kernel = analysis->kernel;
  tx_access_analysis turned = tx_analyze_accesses(analysis->graph, analysis->variant, kernel);
  int natural = tx_natural_vector(&turned, kernel->column);
  for (int vector = 1; vector <= WIDEST_VECTOR && tx_is_multiple(kernel->loop->bound, vector); vector *= 2)
    list_vector(&turned, candidates, vector, natural > 1 ? natural : 4);
}
