#include "ir/analysis/exponential.h"

enum { DEEPEST = 8 /* operations and maps */, MAXIMUM_REACH = 3 /* maps */, HIGHEST_TAME_POWER = 8 };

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

static bool is_unstabilised(tx_graph *graph, tx_expr node, int room);

static bool has_raw_operand(tx_graph *graph, tx_expr node, int room) {
  for (int k = 0; k < node->count; k++)
    if (is_unstabilised(graph, node->operands[k], room - 1))
      return true;
  return false;
}

static bool holds_raw(tx_graph *graph, const tx_stage *stage, int room) {
  if (stage->operand) // to pass between ranks is no operation
    return !tx_is_sum(stage->collective) && holds_raw(graph, stage->operand, room + 1);
  for (; stage->target && room > 0; stage = stage->base, room--)
    if (is_unstabilised(graph, stage->body, room))
      return true;
  return stage->kind == TX_STAGE_MAP && is_unstabilised(graph, stage->body, room);
}

static bool is_unstabilised(tx_graph *graph, tx_expr node, int room) {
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
  case TX_OP_POWER:
    return !tx_is_constant(operands[1]) || fabs(operands[1]->value.real) > HIGHEST_TAME_POWER ||
           has_raw_operand(graph, node, room);
  case TX_OP_READ:
  case TX_OP_LOAD: return holds_raw(graph, node->stage, room - 1);
  case TX_OP_DIVIDE:
  case TX_OP_FAST_DIVIDE:
    return is_unstabilised(graph, operands[0], room - 1) ||
           (operands[1]->op == TX_OP_EXP && is_unstabilised(graph, operands[1], room));
  case TX_OP_ADD:
  case TX_OP_SUBTRACT:
  case TX_OP_MULTIPLY:
  case TX_OP_FMA:
  case TX_OP_MIN:
  case TX_OP_MAX:
  case TX_OP_ABS:
  case TX_OP_SELECT:
  case TX_OP_ELEMENT:
  case TX_OP_NEGATE:
  case TX_OP_CONVERT:
  case TX_OP_CHECK: return has_raw_operand(graph, node, room);
  default: return false;
  }
}

bool tx_has_unstabilised_exp(tx_graph *graph, tx_expr product) {
  return is_unstabilised(graph, product, DEEPEST);
}

tx_offset_exponential tx_match_offset_exponential(tx_expr sum, tx_op exponential) {
  for (int side = 0; sum->op == TX_OP_ADD && side < 2; side++) {
    tx_expr offset = sum->operands[side], other = sum->operands[1 - side];
    if (tx_is_constant(offset) && offset->value.real > 0 && other->op == exponential)
      return (tx_offset_exponential){offset, other};
  }
  return (tx_offset_exponential){0};
}
