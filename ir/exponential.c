#include "ir/exponential.h"

enum { DEEPEST = 8 /* products and maps */, MAXIMUM_REACH = 3 /* maps */ };

static bool reads_maximum(tx_graph *graph, tx_expr expr, int reach) {
  tx_exprs nodes = tx_nodes(graph, &expr, 1);
  TX_EACH (node, nodes) {
    const tx_stage *stage = (*node)->op == TX_OP_READ || (*node)->op == TX_OP_LOAD ? (*node)->stage : NULL;
    if (stage && stage->kind == TX_STAGE_REDUCE && stage->combine == TX_COMBINE_MAX &&
        tx_is_float(stage->type))
      return true;
    if (stage && stage->kind == TX_STAGE_MAP && reach > 0 && reads_maximum(graph, stage->body, reach - 1))
      return true;
  }
  return false;
}

static bool is_raw(tx_graph *graph, tx_expr node, int room) {
  const tx_expr *operands = node->operands;
  if (room == 0 || !tx_is_float(node->type))
    return false;
  switch (node->op) {
  case TX_OP_EXP:
  case TX_OP_EXP2:
  case TX_OP_FAST_EXP:
  case TX_OP_EXPM1:
  case TX_OP_SINH:
  case TX_OP_COSH: return !reads_maximum(graph, operands[0], MAXIMUM_REACH);
  case TX_OP_POWER: return tx_is_constant(operands[0]);
  case TX_OP_READ:
  case TX_OP_LOAD: return node->stage->kind == TX_STAGE_MAP && is_raw(graph, node->stage->body, room - 1);
  case TX_OP_MULTIPLY: return is_raw(graph, operands[0], room - 1) || is_raw(graph, operands[1], room - 1);
  case TX_OP_SELECT: return is_raw(graph, operands[1], room - 1) || is_raw(graph, operands[2], room - 1);
  case TX_OP_DIVIDE:
  case TX_OP_FAST_DIVIDE:
  case TX_OP_ELEMENT:
  case TX_OP_NEGATE:
  case TX_OP_CONVERT:
  case TX_OP_CHECK: return is_raw(graph, operands[0], room - 1);
  default: return false;
  }
}

bool tx_has_raw_exponential(tx_graph *graph, tx_expr product) { return is_raw(graph, product, DEEPEST); }
