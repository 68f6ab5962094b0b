#include "passes/cost.h"

enum { ELEMENTS_PER_THREAD = 8 };

double tx_node_cost(tx_expr node) {
  if (node->count == 0 || node->op == TX_OP_INDEX)
    return 0;
  if (!tx_is_table_op(node->op))
    return 1;
  // Index arithmetic is shared by a vector's lanes, and mostly ends up in addresses.
  if (node->operands[0]->type == TX_I64 && !(node->contents & TX_HAS_DATA))
    return (double)tx_ops[node->op].cost / ELEMENTS_PER_THREAD;
  return tx_ops[node->op].cost * (node->type == TX_F64 ? TX_DOUBLE_SLOWDOWN : 1);
}

double tx_nodes_cost(tx_exprs nodes) {
  double cost = 0;
  TX_EACH (node, nodes)
    cost += tx_node_cost(*node);
  return cost;
}

double tx_evaluations(const tx_stage *stage, unsigned indices) {
  if (stage->depth == 0 || indices >> (stage->depth - 1))
    return tx_stage_points(stage);
  double last = (double)tx_extent(stage->domain[stage->depth - 1])->range.high;
  return tx_stage_points(stage) / TX_MAX(TX_MIN(last, ELEMENTS_PER_THREAD), 1);
}
