// Demand flows backwards, from the results through the arms of selects. What a skipped kernel would have
// stored is left as anything. That is harmless, since expressions are total and a select discards it, as long
// as it reaches no check.
#include "passes/plan/demand.h"
#include "passes/plan/kernel.h"
#include "passes/plan/liveness.h"

enum { LARGEST_CONDITION = 24 };

static bool is_uniform(tx_expr condition) {
  return (condition->contents & ~(unsigned)TX_HAS_SIZE) == TX_HAS_DATA;
}

static bool includes(tx_demand demand, tx_expr condition) {
  return tx_is_among((tx_exprs){demand.items, demand.count, TX_MOST_CONDITIONS}, condition);
}

tx_demand tx_either_demand(tx_demand a, tx_demand b) {
  tx_demand common = {0};
  TX_EACH (condition, a)
    if (includes(b, *condition))
      common.items[common.count++] = *condition;
  return common;
}

static tx_demand add_parts(tx_graph *graph, tx_demand demand, tx_expr condition, int depth) {
  if (condition->op == TX_OP_AND && depth < TX_MOST_CONDITIONS)
    return add_parts(graph, add_parts(graph, demand, condition->operands[0], depth + 1),
                     condition->operands[1], depth + 1);
  if (demand.count < TX_MOST_CONDITIONS && is_uniform(condition) && !includes(demand, condition) &&
      tx_nodes(graph, &condition, 1).count <= LARGEST_CONDITION)
    demand.items[demand.count++] = condition;
  return demand;
}

static tx_demand only_if(tx_graph *graph, tx_demand demand, tx_expr condition) {
  return add_parts(graph, demand, condition, 0);
}

static tx_demand only_unless(tx_graph *graph, tx_demand demand, tx_expr condition) {
  return is_uniform(condition) ? only_if(graph, demand, tx_unary(graph, TX_OP_NOT, condition)) : demand;
}

static tx_demand demand_of_operand(tx_graph *graph, tx_expr node, int operand, tx_demand own) {
  if (operand == 0)
    return own;
  tx_expr first = node->operands[0];
  if (node->op == TX_OP_CHECK) // it is made wherever its kernel runs, and has a guard of its own
    return operand == 1 ? (tx_demand){0} : only_if(graph, (tx_demand){0}, node->operands[1]);
  if (node->op == TX_OP_SELECT)
    return operand == 1 ? only_if(graph, own, first) : only_unless(graph, own, first);
  if (node->type == TX_BOOL && (node->op == TX_OP_AND || node->op == TX_OP_OR))
    return node->op == TX_OP_AND ? only_if(graph, own, first) : only_unless(graph, own, first);
  return own;
}

// `demands` is by node or by stage.
static void add_demand(tx_context *context, tx_map *demands, const void *key, tx_demand demand) {
  tx_demand *known = tx_map_get(demands, key);
  if (known)
    *known = tx_either_demand(*known, demand);
  else
    tx_map_put(context, demands, key, tx_duplicate(context, &demand, 1, sizeof demand));
}

static void pass_to_inputs(tx_graph *graph, tx_map *of_stages, const tx_stage *stage, tx_demand own) {
  tx_map of_nodes = {0};
  add_demand(graph->context, &of_nodes, stage->body, own);
  for (int k = 0; stage->target && k < stage->rank; k++) // the first says whether anything is written
    add_demand(graph->context, &of_nodes, stage->target[k], k ? own : (tx_demand){0});
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  for (int at = nodes.count - 1; at >= 0; at--) {
    tx_expr node = nodes.items[at];
    tx_demand demand = *(const tx_demand *)tx_map_get(&of_nodes, node);
    if (node->op == TX_OP_READ)
      add_demand(graph->context, of_stages, node->stage, demand);
    // A composite's kernel may make a select a factor of zero, which does not discard a NaN.
    for (int k = 0; k < node->count; k++)
      add_demand(graph->context, &of_nodes, node->operands[k],
                 stage->owner && node->op != TX_OP_CHECK ? demand
                                                         : demand_of_operand(graph, node, k, demand));
  }
}

// A condition that is computed later cannot be tested in time.
static tx_demand known_before(tx_graph *graph, tx_demand demand, const tx_stage *stage) {
  tx_demand known = {0};
  TX_EACH (condition, demand) {
    bool in_time = true;
    tx_exprs nodes = tx_nodes(graph, condition, 1);
    TX_EACH (node, nodes)
      in_time &= (*node)->op != TX_OP_READ || !(*node)->stage->body || (*node)->stage->id < stage->id;
    if (in_time)
      known.items[known.count++] = *condition;
  }
  return known;
}

// Skipping a stage must not hide an error that counts.
static tx_demand spare_checks(tx_graph *graph, tx_demand demand, const tx_stage *stage) {
  tx_exprs nodes = demand.count > 0 ? tx_stage_nodes(graph, stage) : (tx_exprs){0};
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_CHECK)
      demand = tx_either_demand(demand, only_if(graph, (tx_demand){0}, (*node)->operands[1]));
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

const tx_demand *tx_find_demands(tx_graph *graph) {
  tx_demand *demands = TX_NEW_ARRAY(graph->context, tx_demand, graph->stages.count);
  if (!has_choices(graph))
    return demands;
  const tx_usage *usage = tx_find_uses(graph);
  tx_map of_stages = {0};
  for (int id = graph->stages.count - 1; id >= 0; id--) {
    const tx_stage *stage = graph->stages.items[id];
    const tx_demand *wanted = tx_map_get(&of_stages, stage);
    if (!stage->body)
      continue;
    if (wanted && !usage[id].is_result && !stage->prepacked)
      demands[id] = known_before(graph, *wanted, stage);
    if (stage->base)
      add_demand(graph->context, &of_stages, stage->base, demands[id]);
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

tx_expr tx_with_loads(tx_graph *graph, tx_expr condition) {
  tx_rewrite(graph, &condition, 1, tx_read_as_load, graph);
  return condition;
}
