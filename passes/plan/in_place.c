#include "passes/plan/in_place.h"
#include "passes/cost.h"
#include "passes/plan/kernel.h"
#include "passes/plan/liveness.h"
#include "passes/plan/placement.h"
#include "passes/schedule/schedule.h"
#include <limits.h>
#include <string.h>

typedef struct {
  tx_plan *plan;
  tx_stage **owners;           // by stage id, with room for the copies
  const tx_liveness *liveness; // of each stage; once the updates are placed, of each owner
  const tx_usage *usage;
  const tx_stage *
      *becomes; // by stage id, the state or carried value whose new value it is, or is updated into
} planner;

enum { MOST_COPIES = 16 }; // in one kernel

// They have one shape, and run in the basic block of `neighbour`.
static void add_copies(planner *planner, tx_stages copies, const tx_stage *neighbour, const char *reason) {
  tx_graph *graph = planner->plan->graph;
  TX_EACH (copy, copies) {
    (*copy)->runs_in = neighbour ? neighbour->runs_in : NULL;
    (*copy)->block = neighbour ? neighbour->block : INT_MAX;
  }
  const char *refusal = NULL;
  tx_kernel *kernel = tx_build_kernel(graph, copies, NULL, &refusal);
  tx_choose_template(planner->plan, kernel);
  kernel->reason = reason;
  TX_PUSH(graph->context, planner->plan->kernels, kernel);
}

static void add_copy(planner *planner, tx_stage *copy, const tx_stage *neighbour, const char *reason) {
  tx_stages alone = {0};
  TX_PUSH(planner->plan->graph->context, alone, copy);
  add_copies(planner, alone, neighbour, reason);
  planner->owners[copy->id] = copy;
}

// No pass reads the elements again.
static bool is_stored_last(const tx_kernel *kernel, const tx_kernel_store *store) {
  return !store->per_row && !store->is_summed && store->pass.plain == kernel->passes.plain - 1 &&
         store->pass.online == kernel->passes.online - 1;
}

static bool is_loaded_only_by_its_writer(tx_graph *graph, const tx_kernel *kernel,
                                         const tx_kernel_store *written, tx_expr load) {
  if (kernel->template->overwrites_rows && is_stored_last(kernel, written) &&
      tx_mentions(graph, load, kernel->column))
    return true;
  TX_EACH (reduction, kernel->reductions)
    if (kernel->stores_in_passes || tx_mentions(graph, reduction->term, load))
      return false;
  return kernel->template->works_in_place;
}

static bool is_read_by_another(const planner *planner, const tx_kernel *batch, const tx_kernel *member,
                               const tx_stage *state) {
  TX_EACH (use, planner->usage[state->id].uses)
    if (tx_find_stage(batch->stages, use->reader) >= 0 && tx_find_stage(member->stages, use->reader) < 0)
      return true;
  return false;
}

static bool never_meet(tx_graph *graph, tx_expr a, tx_expr b) {
  enum { LARGEST_STRIDE = 4 };
  tx_expr gap = tx_subtract(graph, a, b);
  bool is_uniform = !((a->contents | b->contents) & TX_HAS_INDEX);
  bool apart = (is_uniform && (gap->range.low > 0 || gap->range.high < 0)) || a->range.high < b->range.low ||
               b->range.high < a->range.low;
  for (int stride = 2; stride <= LARGEST_STRIDE; stride++) {
    tx_expr first = tx_remainder(graph, a, stride), second = tx_remainder(graph, b, stride);
    apart |= tx_is_constant(first) && tx_is_constant(second) && first != second;
  }
  return apart;
}

// Whether some dimension shows that no thread writes an element which any reads, as in `u[0, j] := u[1, j]`.
static bool is_apart(tx_graph *graph, const tx_stage *update, const tx_expr *subscripts) {
  for (int k = 0; k < update->rank; k++) {
    tx_expr written = update->target[k];
    if (never_meet(graph, tx_may_be_dropped(written) ? written->operands[1] : written, subscripts[k]))
      return true;
  }
  return false;
}

// Each element that an update reads of its base is one that it leaves, or the one that the same thread
// writes.
static bool reads_beside_its_writes(const planner *planner, const tx_kernel *kernel, const tx_stage *update) {
  tx_graph *graph = planner->plan->graph;
  tx_exprs reads = tx_stage_reads(graph, update);
  TX_EACH (read, reads)
    if (planner->owners[(*read)->stage->id] == planner->owners[update->base->id] &&
        !is_apart(graph, update, (*read)->operands) &&
        !(tx_are_same((*read)->operands, update->target, update->rank) && kernel->template->works_in_place &&
          tx_writes_once(graph, update)))
      return false;
  return true;
}

// A thread may overwrite what only it reads.
static bool reads_only_own_elements(planner *planner, const tx_kernel *kernel, const tx_stage *written,
                                    const tx_stage *owner) {
  tx_graph *graph = planner->plan->graph;
  TX_EACH (member, kernel->members)
    if (tx_find_stage(member->kernel->stages, written) >= 0)
      return !is_read_by_another(planner, kernel, member->kernel, owner) &&
             reads_only_own_elements(planner, member->kernel, written, owner);
  bool may_read = !written->target || tx_writes_once(graph, written);
  const tx_kernel_store *own = NULL;
  TX_EACH (store, kernel->stores)
    own = store->stage == written ? store : own;
  tx_exprs nodes = tx_kernel_nodes(graph, kernel);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_LOAD && planner->owners[(*node)->stage->id] == owner &&
        !(may_read && own && (*node)->operands[0] == own->offset &&
          is_loaded_only_by_its_writer(graph, kernel, own, *node)))
      return false;
  return true;
}

static bool can_overwrite_base(planner *planner, const tx_kernel *kernel, const tx_stage *update) {
  const tx_stage *base = update->base, *owner = planner->owners[base->id];
  TX_EACH (store, kernel->stores) // after a scan, several updates may have one base
    if (store->stage != update && !update->is_part && planner->owners[store->stage->id] == owner)
      return false;
  if (kernel->loop)
    return true;
  if (base->prepacked != update->prepacked || planner->usage[base->id].is_result ||
      tx_outlasts(base, update->runs_in) ||
      planner->liveness[base->id].last_read > planner->liveness[update->id].first_store ||
      (!owner->body && !tx_is_exit(owner) && planner->becomes[update->id] != owner))
    return false;
  return reads_only_own_elements(planner, kernel, update, owner) ||
         (kernel->stages.count == 1 && !update->length && reads_beside_its_writes(planner, kernel, update));
}

static void place_update(planner *planner, const tx_kernel *kernel, tx_stage *update) {
  if (update->base->is_blank) {
    planner->owners[update->base->id] = update;
    return;
  }
  if (!can_overwrite_base(planner, kernel, update)) {
    update->base = tx_copy_stage(planner->plan->graph, update->base, update->type);
    update->base->prepacked = update->prepacked;
    add_copy(planner, update->base, update, "copies what the next update may not overwrite");
  }
  planner->owners[update->id] = planner->owners[update->base->id];
}

static bool can_overwrite_operand(planner *planner, const tx_kernel *kernel, const tx_stage *map,
                                  const tx_stage *operand) {
  const tx_stage *owner = planner->owners[operand->id];
  TX_EACH (store, kernel->stores)
    if (planner->owners[store->stage->id] == owner)
      return false;
  return owner->body && !planner->usage[operand->id].is_result && owner->type == map->type &&
         owner->pitch == map->pitch && owner->prepacked == map->prepacked &&
         tx_stage_elements(owner) == tx_stage_elements(map) &&
         planner->liveness[operand->id].last_read == planner->liveness[map->id].first_store &&
         reads_only_own_elements(planner, kernel, map, owner);
}

// A huge map takes the place of an operand that is not needed again, as the gradient of logits can. So does a
// running total.
static void place_map(planner *planner, const tx_kernel *kernel, const tx_stage *map) {
  tx_graph *graph = planner->plan->graph;
  if (planner->usage[map->id].is_result || map->runs_in ||
      !(map->is_running_total || tx_is_worth_overwriting(graph, tx_stage_size(map))))
    return;
  tx_stages inputs = tx_stage_inputs(graph, map);
  TX_EACH (input, inputs)
    if (can_overwrite_operand(planner, kernel, map, *input)) {
      planner->owners[map->id] = planner->owners[(*input)->id];
      return;
    }
}

static void trace_results(planner *planner) {
  tx_graph *graph = planner->plan->graph;
  TX_EACH (result, graph->results)
    for (tx_stage *stage = result->stage; result->state >= 0 && stage && !stage->loop; stage = stage->base) {
      if (stage != result->stage && planner->usage[stage->id].is_result)
        break;
      planner->becomes[stage->id] = graph->parameters.items[result->state].stage;
    }
  TX_EACH (loop, graph->loops)
    TX_EACH (exit, (*loop)->exits)
      for (tx_stage *stage = (*exit)->base; stage && stage->runs_in == *loop && !stage->loop;
           stage = stage->base)
        planner->becomes[stage->id] = (*exit)->twin;
}

// Whether what owns a new value can be stored where the old one is.
static bool can_replace(planner *planner, const tx_stage *first, const tx_stage *old) {
  int written = planner->liveness[first->id].first_store;
  return first->body && planner->liveness[old->id].last_read <= written &&
         reads_only_own_elements(planner, planner->plan->kernels.items[written], first, old);
}

static void place_state(planner *planner, tx_result *result, tx_stages *copies) {
  tx_graph *graph = planner->plan->graph;
  tx_stage *state = graph->parameters.items[result->state].stage, *first = planner->owners[result->stage->id];
  if (first == state || tx_stage_elements(state) == 0)
    return;
  if (!can_replace(planner, first, state)) {
    first = result->stage = tx_copy_stage(graph, result->stage, state->type);
    TX_PUSH(graph->context, *copies, first);
  }
  planner->owners[first->id] = state;
}

// A model may have a hundred small states, of a few shapes.
static void write_back(planner *planner, tx_stages copies) {
  TX_EACH (first, copies) {
    tx_stages alike = {0};
    const tx_stage *model = *first;
    for (tx_stage **copy = first; model && copy < copies.items + copies.count && alike.count < MOST_COPIES;
         copy++)
      if (*copy && (*copy)->rank == model->rank && tx_are_same((*copy)->shape, model->shape, model->rank)) {
        TX_PUSH(planner->plan->graph->context, alike, *copy);
        *copy = NULL;
      }
    if (model)
      add_copies(planner, alike, NULL, "writes back a state whose old value was needed until now");
  }
}

// ---- Loops

static void copy_back(planner *planner, tx_stage *final) {
  tx_plan *plan = planner->plan;
  int place = (int)tx_kernels_in(plan, final->loop).high + 1;
  final->base = tx_copy_stage(plan->graph, final->base, final->type);
  add_copy(planner, final->base, final, "hands on a value whose old one was needed until now");
  tx_kernel **kernels = plan->kernels.items, *copy = kernels[plan->kernels.count - 1];
  memmove(kernels + place + 1, kernels + place, (size_t)(plan->kernels.count - 1 - place) * sizeof *kernels);
  kernels[place] = copy;
  planner->owners[final->base->id] = final->twin;
}

// A kernel that runs its own rounds holds them in registers. All others test the condition, which so changes
// last.
static void place_carried(planner *planner, const tx_loop *loop) {
  tx_plan *plan = planner->plan;
  bool is_launched = tx_has_host_rounds(plan, loop);
  tx_stages copied = {0};
  planner->liveness = tx_trace_liveness(plan, planner->owners);
  TX_EACH (exit, loop->exits) {
    tx_stage *carried = (*exit)->twin, *first = planner->owners[(*exit)->base->id];
    if (first == carried || (is_launched && carried == loop->condition))
      continue;
    if (is_launched && tx_stage_elements(carried) > 0 && !can_replace(planner, first, carried))
      TX_PUSH(plan->graph->context, copied, *exit);
    else
      planner->owners[first->id] = carried;
  }
  TX_EACH (final, copied)
    copy_back(planner, *final);
  if (is_launched && loop->condition)
    copy_back(planner, loop->condition->twin);
}

// A carried value has one place from its first value to its last.
static void join_carried(const planner *planner) {
  TX_EACH (loop, planner->plan->graph->loops)
    TX_EACH (exit, (*loop)->exits)
      planner->owners[(*exit)->id] = planner->owners[(*exit)->twin->id] = (*exit)->twin->base;
}

// ---- All together

tx_stage **tx_work_in_place(tx_plan *plan) {
  tx_graph *graph = plan->graph;
  int room = 2 * graph->stages.count + graph->results.count, count = plan->kernels.count;
  planner planner = {plan, TX_NEW_ARRAY(graph->context, tx_stage *, room), tx_trace_liveness(plan, NULL),
                     tx_find_uses(graph),
                     TX_NEW_ARRAY(graph->context, const tx_stage *, graph->stages.count)};
  TX_EACH (stage, graph->stages)
    planner.owners[(*stage)->id] = *stage;
  trace_results(&planner);

  tx_kernel **kernels = tx_duplicate(graph->context, plan->kernels.items, (size_t)count, sizeof *kernels);
  plan->kernels.count = 0;
  for (int k = 0; k < count; k++) {
    TX_EACH (stage, kernels[k]->stages)
      if ((*stage)->kind == TX_STAGE_UPDATE)
        place_update(&planner, kernels[k], *stage);
    TX_EACH (store, kernels[k]->stores)
      if (store->stage->kind == TX_STAGE_MAP && !kernels[k]->is_multi_output &&
          kernels[k]->members.count == 0)
        place_map(&planner, kernels[k], store->stage);
    TX_PUSH(graph->context, plan->kernels, kernels[k]);
  }

  for (int k = graph->loops.count - 1; k >= 0; k--)
    place_carried(&planner, graph->loops.items[k]);
  planner.liveness = tx_trace_liveness(plan, planner.owners); // the copies have moved the kernels
  tx_stages copies = {0};
  TX_EACH (result, graph->results)
    if (result->state >= 0)
      place_state(&planner, result, &copies);
  write_back(&planner, copies);
  join_carried(&planner);
  TX_EACH (stage, graph->stages) // updates follow their owner into its state
    for (tx_stage **owner = &planner.owners[(*stage)->id]; planner.owners[(*owner)->id] != *owner;)
      *owner = planner.owners[(*owner)->id];
  return planner.owners;
}
