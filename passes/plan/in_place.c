#include "passes/plan/in_place.h"
#include "passes/plan/kernel.h"
#include "passes/schedule/schedule.h"

typedef struct {
  bool is_result;
  const tx_stage *becomes; // the state whose new value it is, or is updated into
  int written, last_read;  // positions of kernels
  tx_stages owned;         // those whose owner it is, once the updates are placed
} liveness;

typedef struct {
  tx_plan *plan;
  liveness *liveness; // by stage id, with room for the copies
  tx_stage **owners;  // likewise
} planner;

static void add_copy(planner *planner, tx_stage *copy, const char *reason) {
  tx_graph *graph = planner->plan->graph;
  const char *refusal = NULL;
  tx_stages alone = {tx_duplicate(graph->context, &copy, 1, sizeof copy), 1, 1};
  tx_kernel *kernel = tx_build_kernel(graph, alone, NULL, &refusal);
  tx_choose_template(planner->plan, kernel);
  kernel->reason = reason;
  planner->owners[copy->id] = copy;
  TX_PUSH(graph->context, planner->plan->kernels, kernel);
}

static bool is_loaded_only_by_its_writer(tx_graph *graph, const tx_kernel *kernel, tx_expr load) {
  if (!kernel->template->works_in_place || kernel->reductions.count == 0)
    return kernel->template->works_in_place;
  TX_EACH (store, kernel->stores)
    if (!store->per_row)
      return false;
  TX_EACH (reduction, kernel->reductions)
    if (tx_mentions(graph, reduction->term, load))
      return false;
  return true;
}

// A thread may overwrite what only it reads.
static bool reads_only_own_elements(planner *planner, const tx_kernel *kernel, const tx_stage *written,
                                    const tx_stage *owner) {
  tx_graph *graph = planner->plan->graph;
  bool may_read = !written->target || tx_writes_once(graph, written);
  tx_expr offset = NULL;
  TX_EACH (store, kernel->stores)
    offset = store->stage == written ? store->offset : offset;
  tx_exprs nodes = tx_kernel_nodes(graph, kernel);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_LOAD && planner->owners[(*node)->stage->id] == owner &&
        !(may_read && (*node)->operands[0] == offset && is_loaded_only_by_its_writer(graph, kernel, *node)))
      return false;
  return true;
}

static bool can_overwrite_base(planner *planner, const tx_kernel *kernel, const tx_stage *update) {
  const tx_stage *owner = planner->owners[update->base->id];
  const liveness *base = &planner->liveness[update->base->id], *own = &planner->liveness[update->id];
  if (update->base->prepacked != update->prepacked || base->is_result || base->last_read > own->written ||
      (!owner->body && own->becomes != owner))
    return false;
  return reads_only_own_elements(planner, kernel, update, owner);
}

static void place_update(planner *planner, const tx_kernel *kernel, tx_stage *update) {
  if (!can_overwrite_base(planner, kernel, update)) {
    update->base = tx_copy_stage(planner->plan->graph, update->base, update->type);
    update->base->prepacked = update->prepacked;
    add_copy(planner, update->base, "copies what the next update may not overwrite");
  }
  planner->owners[update->id] = planner->owners[update->base->id];
}

static void trace_liveness(planner *planner) {
  tx_graph *graph = planner->plan->graph;
  TX_EACH (stage, graph->stages)
    planner->liveness[(*stage)->id].last_read = -1;
  for (int k = 0; k < planner->plan->kernels.count; k++)
    TX_EACH (stage, planner->plan->kernels.items[k]->stages) {
      planner->liveness[(*stage)->id].written = k;
      tx_stages inputs = tx_stage_inputs(graph, *stage);
      TX_EACH (input, inputs)
        planner->liveness[(*input)->id].last_read = k;
    }
}

static void trace_results(planner *planner) {
  tx_graph *graph = planner->plan->graph;
  TX_EACH (result, graph->results)
    planner->liveness[result->stage->id].is_result = true;
  TX_EACH (result, graph->results)
    for (tx_stage *stage = result->stage; result->state >= 0 && stage; stage = stage->base) {
      if (stage != result->stage && planner->liveness[stage->id].is_result)
        break;
      planner->liveness[stage->id].becomes = graph->parameters.items[result->state].stage;
    }
}

static bool can_overwrite_state(planner *planner, const tx_stage *first, const tx_stage *state) {
  int written = planner->liveness[first->id].written;
  TX_EACH (stage, planner->liveness[state->id].owned)
    if (planner->liveness[(*stage)->id].last_read > written)
      return false;
  return reads_only_own_elements(planner, planner->plan->kernels.items[written], first, state);
}

static void set_owner(planner *planner, tx_stage *stage, tx_stage *owner) {
  planner->owners[stage->id] = owner;
  TX_PUSH(planner->plan->graph->context, planner->liveness[owner->id].owned, stage);
}

static void place_state(planner *planner, tx_result *result) {
  tx_graph *graph = planner->plan->graph;
  tx_stage *state = graph->parameters.items[result->state].stage, *first = planner->owners[result->stage->id];
  if (first == state || tx_stage_elements(state) == 0)
    return;
  if (!can_overwrite_state(planner, first, state)) {
    first = result->stage = tx_copy_stage(graph, result->stage, state->type);
    add_copy(planner, first, "writes back a state whose old value was needed until now");
    set_owner(planner, first, first);
  }
  TX_EACH (stage, planner->liveness[first->id].owned)
    set_owner(planner, *stage, state);
  planner->liveness[first->id].owned.count = 0;
}

tx_stage **tx_work_in_place(tx_plan *plan) {
  tx_graph *graph = plan->graph;
  int room = 2 * graph->stages.count + graph->results.count, count = plan->kernels.count;
  planner planner = {plan, TX_NEW_ARRAY(graph->context, liveness, room),
                     TX_NEW_ARRAY(graph->context, tx_stage *, room)};
  TX_EACH (stage, graph->stages)
    planner.owners[(*stage)->id] = *stage;
  trace_liveness(&planner);
  trace_results(&planner);

  tx_kernel **kernels = tx_duplicate(graph->context, plan->kernels.items, (size_t)count, sizeof *kernels);
  plan->kernels.count = 0;
  for (int k = 0; k < count; k++) {
    TX_EACH (stage, kernels[k]->stages)
      if ((*stage)->kind == TX_STAGE_UPDATE)
        place_update(&planner, kernels[k], *stage);
    TX_PUSH(graph->context, plan->kernels, kernels[k]);
  }

  trace_liveness(&planner); // the copies have moved the kernels
  TX_EACH (stage, graph->stages)
    set_owner(&planner, *stage, planner.owners[(*stage)->id]);
  TX_EACH (result, graph->results)
    if (result->state >= 0)
      place_state(&planner, result);
  return planner.owners;
}
