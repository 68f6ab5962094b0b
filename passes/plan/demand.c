// Demand flows backwards, from the results through the arms of selects. What a skipped kernel would have
// stored is left as anything. That is harmless, since expressions are total and a select discards it, as long
// as it reaches no check.
#include "passes/plan/demand.h"
#include "ir/analysis/logic.h"
#include "passes/edit.h"
#include "passes/passes.h"
#include "passes/plan/liveness.h"

enum { MOST_CONDITIONS = 4, LARGEST_CONDITION = 24 };

static bool is_uniform(tx_expr condition) {
  return (condition->contents & ~(unsigned)TX_HAS_SIZE) == TX_HAS_DATA;
}

static bool mostly_holds(tx_expr condition) {
  return condition->op == TX_OP_READ && condition->stage->mostly_holds;
}

static tx_expr only_if(tx_graph *graph, tx_expr demand, tx_expr condition) {
  tx_exprs parts = tx_conjuncts(graph, condition);
  TX_EACH (part, parts)
    if (is_uniform(*part) && !mostly_holds(*part) && tx_conjuncts(graph, demand).count < MOST_CONDITIONS &&
        tx_nodes(graph, part, 1).count <= LARGEST_CONDITION)
      demand = tx_all_conjuncts(graph, demand, *part);
  return demand;
}

static tx_expr demand_of_operand(tx_graph *graph, tx_expr node, int operand, tx_expr own) {
  if (operand == 0)
    return own;
  tx_expr first = node->operands[0], always = tx_boolean(graph, true);
  if (node->op == TX_OP_CHECK) // it is made wherever its kernel runs, and has a guard of its own
    return operand == 1 ? always : only_if(graph, always, node->operands[1]);
  if (node->op != TX_OP_SELECT && !(node->type == TX_BOOL && (node->op == TX_OP_AND || node->op == TX_OP_OR)))
    return own;
  bool if_false = node->op == TX_OP_OR || operand == 2;
  return only_if(graph, own, if_false ? tx_unary(graph, TX_OP_NOT, first) : first);
}

// `demands` is by node or by stage.
static void add_demand(tx_graph *graph, tx_map *demands, const void *key, tx_expr demand) {
  tx_expr known = tx_map_get(demands, key);
  tx_map_put(graph->context, demands, key, known ? tx_common_conjuncts(graph, known, demand) : demand);
}

static void pass_to_inputs(tx_graph *graph, tx_map *of_stages, const tx_stage *stage, tx_expr own) {
  tx_map of_nodes = {0};
  add_demand(graph, &of_nodes, stage->body, own);
  if (stage->nth)
    add_demand(graph, &of_nodes, stage->nth, own);
  if (stage->length)
    add_demand(graph, &of_nodes, stage->length, own);
  for (int k = 0; stage->target && k < stage->rank; k++) // the first says whether anything is written
    add_demand(graph, &of_nodes, stage->target[k], k ? own : tx_boolean(graph, true));
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  for (int at = nodes.count - 1; at >= 0; at--) {
    tx_expr node = nodes.items[at], demand = tx_map_get(&of_nodes, node);
    if (node->op == TX_OP_READ)
      add_demand(graph, of_stages, node->stage, demand);
    // A composite's kernel may make a select a factor of zero, which does not discard a NaN.
    for (int k = 0; k < node->count; k++)
      add_demand(graph, &of_nodes, node->operands[k],
                 stage->owner && node->op != TX_OP_CHECK ? demand
                                                         : demand_of_operand(graph, node, k, demand));
  }
}

static bool is_known_to(const tx_graph *graph, tx_expr node, const tx_stage *stage) {
  if (node->op == TX_OP_COUNTER)
    return tx_is_within(stage->runs_in, graph->loops.items[node->number]);
  return node->op != TX_OP_READ || !(node->stage->body || node->stage->loop) || node->stage->id < stage->id;
}

// A condition that is computed later, or in each round of a later loop, cannot be tested in time.
static tx_expr known_before(tx_graph *graph, tx_expr demand, const tx_stage *stage) {
  tx_exprs conditions = tx_conjuncts(graph, demand);
  TX_EACH (condition, conditions) {
    tx_exprs nodes = tx_nodes(graph, condition, 1);
    TX_EACH (node, nodes)
      if (!is_known_to(graph, *node, stage))
        demand = tx_other_conjuncts(graph, demand, *condition);
  }
  return demand;
}

// Skipping a stage must not hide an error that counts.
static tx_expr spare_checks(tx_graph *graph, tx_expr demand, const tx_stage *stage) {
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_CHECK)
      demand = tx_common_conjuncts(graph, demand, (*node)->operands[1]);
  return demand;
}

static bool has_choices(tx_graph *graph) {
  TX_EACH (stage, graph->stages) {
    tx_exprs nodes = tx_stage_nodes(graph, *stage);
    TX_EACH (node, nodes)
      if ((*node)->op == TX_OP_SELECT && (*node)->operands[0]->contents & TX_HAS_DATA &&
          !((*node)->operands[0]->contents & TX_HAS_INDEX))
        return true;
  }
  return false;
}

const tx_expr *tx_find_demands(tx_graph *graph) {
  tx_expr *demands = TX_NEW_ARRAY(graph->context, tx_expr, graph->stages.count);
  const tx_usage *usage = has_choices(graph) ? tx_find_uses(graph) : NULL;
  tx_map of_stages = {0};
  for (int id = graph->stages.count - 1; id >= 0; id--) {
    const tx_stage *stage = graph->stages.items[id];
    tx_expr wanted = tx_map_get(&of_stages, stage);
    demands[id] = tx_boolean(graph, true);
    if (usage && stage->loop && stage->base)
      add_demand(graph, &of_stages, stage->base, demands[id]);
    if (usage && stage->operand) // the other ranks may need it
      add_demand(graph, &of_stages, stage->operand, demands[id]);
    if (!usage || !stage->body)
      continue;
    if (wanted && !usage[id].is_result && !stage->prepacked)
      demands[id] = known_before(graph, wanted, stage);
    if (stage->base)
      add_demand(graph, &of_stages, stage->base, demands[id]);
    if (stage->base && stage->rank > 0 && tx_may_be_dropped(stage->target[0]))
      demands[id] = only_if(graph, demands[id], stage->target[0]->operands[0]);
    demands[id] = spare_checks(graph, demands[id], stage);
    pass_to_inputs(graph, &of_stages, stage, demands[id]);
  }
  return demands;
}

// ---- Kernels

// Memory was planned without these reads, so they must fall within a live range that the tensor has anyway.
static bool can_test(const tx_plan *plan, const tx_liveness *liveness, int position, tx_expr condition) {
  tx_exprs reads = tx_find_nodes(plan->graph, condition, TX_OP_READ);
  TX_EACH (read, reads) {
    int id = (*read)->stage->id;
    if (liveness[id].first_store >= position || liveness[id].last_read < position)
      return false;
    TX_EACH (store, plan->kernels.items[position]->stores)
      if (plan->buffers[store->stage->id] == plan->buffers[id])
        return false;
  }
  return true;
}

// The last stride may go beyond the bound, so this counter is not said to stay below it.
static void add_guards(tx_graph *graph, tx_kernel *kernel, const tx_loop *loop) {
  tx_expr round = tx_counter(graph, loop->number, tx_integer(graph, INT64_MAX));
  if (loop->condition)
    TX_PUSH(graph->context, kernel->conditions, tx_read(graph, loop->condition, NULL));
  else if (!tx_is_fixed(loop))
    TX_PUSH(graph->context, kernel->conditions,
            tx_below(graph, round,
                     loop->counter->base ? tx_read(graph, loop->counter->base, NULL) : loop->bound));
}

// Launches are recorded before it is known when a loop ends, so those of a round that is not to be end at
// once.
void tx_guard_rounds(tx_plan *plan) {
  TX_EACH (at, plan->kernels) {
    tx_kernel *kernel = *at;
    for (const tx_loop *loop = tx_loop_around(kernel); loop; loop = loop->parent)
      if (loop != kernel->loop)
        add_guards(plan->graph, kernel, loop);
  }
}

void tx_skip_kernels(tx_plan *plan) {
  const tx_liveness *liveness = tx_trace_liveness(plan, NULL);
  for (int position = 0; position < plan->kernels.count; position++) {
    tx_kernel *kernel = plan->kernels.items[position];
    int kept = 0;
    TX_EACH (condition, kernel->conditions)
      if (can_test(plan, liveness, position, *condition))
        kernel->conditions.items[kept++] = *condition;
    kernel->conditions.count = kept;
  }
}
