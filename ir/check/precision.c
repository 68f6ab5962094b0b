#include "ir/check/precision.h"

double tx_tolerance(tx_dtype narrowest) {
  switch (narrowest) {
  case TX_F64: return 1e-10;
  case TX_F32: return 1e-4;
  case TX_F16: return 1e-2;
  case TX_BF16: return 5e-2;
  case TX_F8E4M3: return 0x1p-3; // one step
  case TX_F8E5M2: return 0x1p-2;
  default: return 0;
  }
}

static tx_precision join(tx_precision a, tx_precision b) {
  return (tx_precision){tx_tolerance(a.narrowest) < tx_tolerance(b.narrowest) ? b.narrowest : a.narrowest,
                        a.exact && b.exact};
}

static tx_precision of_type(tx_dtype type, bool tf32) {
  return (tx_precision){tf32 && type == TX_F32 ? TX_F16 : type, true};
}

static bool keeps_digits(tx_expr node) {
  return !tx_is_table_op(node->op) || node->op == TX_OP_NEGATE || node->op == TX_OP_ABS ||
         node->op == TX_OP_MIN || node->op == TX_OP_MAX;
}

static tx_precision of_node(const tx_precisions *known, tx_expr node, bool tf32) {
  tx_precision result = of_type(node->op == TX_OP_CONVERT ? node->target : node->type, tf32);
  if (node->op == TX_OP_READ)
    result = join(result, known->of_stage[node->stage->id]);
  for (int k = 0; k < node->count; k++)
    result = join(result, known->of_node[node->operands[k]->id]);
  result.exact = !tx_is_float(node->type) || tx_is_step(node->op) || (result.exact && keeps_digits(node));
  return result;
}

static tx_precision of_stage(tx_graph *graph, const tx_precisions *known, const tx_stage *stage, bool tf32) {
  tx_precision result = of_type(stage->type, tf32);
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  TX_EACH (node, nodes)
    known->of_node[(*node)->id] = of_node(known, *node, tf32);
  if (stage->base && !stage->body)
    result = join(result, known->of_stage[stage->base->id]);
  if (stage->twin)
    result = join(result, known->of_stage[stage->twin->id]);
  if (!stage->body)
    return result;
  result = join(result, known->of_node[stage->body->id]);
  if (stage->length)
    result = join(result, known->of_node[stage->length->id]);
  if (stage->base) {
    result = join(result, known->of_stage[stage->base->id]);
    for (int k = 0; k < stage->rank; k++)
      result = join(result, known->of_node[stage->target[k]->id]);
  }
  bool accumulates = stage->kind != TX_STAGE_MAP &&
                     (stage->combine == TX_COMBINE_SUM || stage->combine == TX_COMBINE_PRODUCT);
  result.exact = !tx_is_float(stage->type) || (result.exact && !accumulates);
  return result;
}

static bool is_same(tx_precision a, tx_precision b) {
  return a.narrowest == b.narrowest && a.exact == b.exact;
}

// Returns whether that told anything new of what a loop leaves for its next round.
static bool follow_stages(tx_graph *graph, const tx_precisions *known, bool tf32) {
  bool changed = false;
  TX_EACH (stage, graph->stages) {
    tx_precision *own = &known->of_stage[(*stage)->id], old = *own;
    if ((*stage)->kind != TX_STAGE_PARAMETER)
      *own = of_stage(graph, known, *stage, tf32);
    changed |= (*stage)->kind == TX_STAGE_FINAL && !is_same(old, *own);
  }
  return changed;
}

// Likewise, for the next run.
static bool carry_states(const tx_graph *graph, const tx_precisions *known) {
  bool changed = false;
  TX_EACH (result, graph->results) {
    if (result->state < 0)
      continue;
    tx_precision *old = &known->of_stage[graph->parameters.items[result->state].stage->id];
    tx_precision joined = join(*old, known->of_stage[result->stage->id]);
    changed |= !is_same(joined, *old);
    *old = joined;
  }
  return changed;
}

tx_precisions tx_find_precisions(tx_graph *graph, bool tf32, bool carried) {
  tx_precisions known = {TX_NEW_ARRAY(graph->context, tx_precision, graph->stages.count),
                         TX_NEW_ARRAY(graph->context, tx_precision, graph->node_count)};
  TX_EACH (stage, graph->stages)
    known.of_stage[(*stage)->id] = of_type((*stage)->type, tf32);
  while (follow_stages(graph, &known, tf32) || (carried && carry_states(graph, &known)))
    continue;
  return known;
}
