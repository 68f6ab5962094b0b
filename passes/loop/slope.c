#include "passes/loop/slope.h"
#include "passes/edit.h"

// Bit k of `moving` says that operand k depends on a state.
static bool is_affine_node(tx_expr node, unsigned moving) {
  switch (node->op) {
  case TX_OP_ADD:
  case TX_OP_SUBTRACT:
  case TX_OP_NEGATE: return true;
  case TX_OP_MULTIPLY:
  case TX_OP_FMA: return (moving & 3) != 3;
  case TX_OP_DIVIDE:
  case TX_OP_CHECK: return moving == 1;
  case TX_OP_SELECT: return !(moving & 1);
  case TX_OP_CONVERT: return node->target == TX_F32 || node->target == TX_F64;
  default: return false;
  }
}

bool tx_is_affine_in(tx_graph *graph, tx_expr step, tx_exprs states) {
  tx_map moves = {0};
  tx_exprs nodes = tx_nodes(graph, &step, 1);
  TX_EACH (node, nodes) {
    unsigned moving = 0;
    for (int k = 0; k < (*node)->count; k++)
      moving |= tx_bits_at(&moves, (*node)->operands[k]) << k;
    if (moving && !is_affine_node(*node, moving))
      return false;
    tx_set_bits(graph->context, &moves, *node, moving || tx_is_among(states, *node));
  }
  return true;
}

static tx_slope scaled(tx_graph *graph, tx_slope slope, tx_op op, tx_expr by) {
  if (slope.factor)
    slope.factor = tx_binary(graph, op, slope.factor, tx_convert(graph, by, TX_F64));
  return slope;
}

static tx_slope negated(tx_graph *graph, tx_slope slope) {
  return scaled(graph, slope, TX_OP_MULTIPLY, tx_real(graph, TX_F64, -1));
}

static tx_slope added(tx_graph *graph, tx_slope a, tx_slope b) {
  if (!a.factor || !b.factor)
    return a.factor ? a : b;
  return (tx_slope){tx_add(graph, a.factor, b.factor), tx_binary(graph, TX_OP_OR, a.counts, b.counts)};
}

static tx_slope chosen(tx_graph *graph, tx_expr condition, tx_slope a, tx_slope b) {
  tx_slope none = {tx_zero(graph, TX_F64), tx_boolean(graph, false)};
  a = a.factor ? a : none;
  b = b.factor ? b : none;
  return (tx_slope){tx_select(graph, condition, a.factor, b.factor),
                    tx_select(graph, condition, a.counts, b.counts)};
}

static tx_slope slope_of_node(tx_graph *graph, tx_expr node, const tx_slope *of) {
  switch (node->op) {
  case TX_OP_ADD: return added(graph, of[0], of[1]);
  case TX_OP_SUBTRACT: return added(graph, of[0], negated(graph, of[1]));
  case TX_OP_NEGATE: return negated(graph, of[0]);
  case TX_OP_MULTIPLY:
  case TX_OP_FMA:
    return added(graph, scaled(graph, of[!of[0].factor], TX_OP_MULTIPLY, node->operands[!!of[0].factor]),
                 of[2]);
  case TX_OP_DIVIDE: return scaled(graph, of[0], TX_OP_DIVIDE, node->operands[1]);
  case TX_OP_SELECT: return chosen(graph, node->operands[0], of[1], of[2]);
  default: return of[0];
  }
}

tx_slope tx_slope_by(tx_graph *graph, tx_expr step, tx_expr state) {
  tx_map slopes = {0};
  tx_exprs nodes = tx_nodes(graph, &step, 1);
  TX_EACH (node, nodes) {
    tx_slope operands[TX_MAX_RANK] = {0};
    bool moves = false;
    for (int k = 0; k < (*node)->count; k++) {
      const tx_slope *known = tx_map_get(&slopes, (*node)->operands[k]);
      operands[k] = known ? *known : operands[k];
      moves |= known != NULL;
    }
    if (!moves && *node != state)
      continue;
    tx_slope slope = moves ? slope_of_node(graph, *node, operands)
                           : (tx_slope){tx_real(graph, TX_F64, 1), tx_boolean(graph, true)};
    tx_map_put(graph->context, &slopes, *node, tx_duplicate(graph->context, &slope, 1, sizeof slope));
  }
  const tx_slope *slope = tx_map_get(&slopes, step);
  return slope ? *slope : (tx_slope){0};
}
