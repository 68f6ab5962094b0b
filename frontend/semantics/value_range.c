#include "frontend/semantics/value_range.h"
#include "ir/loop/loop.h"

static const tx_interval ANYTHING = {INT64_MIN, INT64_MAX};

// `range`, unless that may have wrapped or says no more than `whole`.
static tx_interval within(tx_interval range, tx_interval whole) {
  return range.low >= whole.low && range.high <= whole.high ? range : whole;
}

static tx_interval known_range(const tx_lowering *l, const void *key, tx_interval otherwise) {
  const tx_interval *known = tx_map_get(&l->ranges, key);
  return known ? *known : otherwise;
}

static void note_range(tx_lowering *l, const void *key, tx_interval range) {
  tx_map_put(l->context, &l->ranges, key, tx_duplicate(l->context, &range, 1, sizeof range));
}

static tx_interval node_range(const tx_lowering *l, tx_expr node) {
  if (node->op == TX_OP_READ) // which gives 0 outside its tensor
    return within(tx_hull(known_range(l, node->stage, ANYTHING), (tx_interval){0, 0}), node->range);
  tx_interval operands[TX_MAX_RANK];
  for (int k = 0; k < node->count; k++)
    operands[k] = known_range(l, node->operands[k], node->operands[k]->range);
  return tx_interval_of(node, operands);
}

static tx_interval expression_range(tx_lowering *l, tx_expr root) {
  tx_exprs nodes = tx_map_get(&l->ranges, root) ? (tx_exprs){0} : tx_nodes(l->graph, &root, 1);
  l->steps += nodes.count / 2;
  TX_EACH (node, nodes)
    if (!tx_is_float((*node)->type) && (*node)->contents & TX_HAS_DATA && !tx_map_get(&l->ranges, *node))
      note_range(l, *node, node_range(l, *node));
  return known_range(l, root, root->range);
}

static tx_interval stage_range(tx_lowering *l, const tx_stage *stage) {
  if (stage->loop)
    return tx_mark_interval(stage);
  if (!stage->body)
    return stage->table ? tx_elements_interval(stage, TX_I64, stage->table) : ANYTHING;
  return tx_stage_interval(stage, expression_range(l, stage->body),
                           stage->base ? known_range(l, stage->base, ANYTHING) : (tx_interval){0, 0});
}

tx_interval tx_integer_range(tx_lowering *l, tx_expr integer) {
  for (; l->ranged_stages < l->graph->stages.count; l->ranged_stages++) {
    const tx_stage *stage = l->graph->stages.items[l->ranged_stages];
    if (!tx_is_float(stage->type))
      note_range(l, stage, stage_range(l, stage));
  }
  return expression_range(l, integer);
}

static bool is_held(tx_interval range, tx_expr integer, tx_dtype type) {
  int64_t most = (int64_t)1 << (type == TX_F64 ? 53 : 24);
  return range.low >= (integer->type == TX_U64 ? 0 : -most) && range.high <= most;
}

bool tx_float_holds(tx_lowering *l, tx_dtype type, tx_value integer) {
  tx_expr expr = integer.expr;
  return !integer.bigint &&
         (is_held(expr->range, expr, type) || is_held(tx_integer_range(l, expr), expr, type));
}
