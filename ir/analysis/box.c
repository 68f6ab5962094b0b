#include "ir/analysis/box.h"
#include "ir/graph.h"

typedef struct {
  tx_graph *graph;
  tx_expr sound; // no stretch of values wraps around its type in the middle
} judge;

// A float that varies has no ends.
static tx_ends anything(tx_graph *graph, tx_expr node) {
  if (tx_is_float(node->type))
    return (tx_ends){NULL, NULL, INFINITY};
  bool is_huge = node->type == TX_U64 && node->range.low < 0;
  return (tx_ends){tx_constant(graph, node->type, (tx_scalar){.integer = is_huge ? 0 : node->range.low}),
                   tx_constant(graph, node->type, (tx_scalar){.integer = is_huge ? -1 : node->range.high}),
                   (double)node->range.high - (double)node->range.low};
}

static bool may_wrap(tx_expr node) {
  return node->range.low <= tx_type_lowest(node->type).integer &&
         (node->type == TX_U64 || node->range.high >= tx_type_highest(node->type).integer);
}

// The ends are computed as the node is, and so wrap as it does. If they are close and still in order, all
// between them has wrapped alike.
static tx_ends unless_wrapped(judge *judge, tx_expr node, tx_ends ends) {
  if (!may_wrap(node))
    return ends;
  if (ends.width >= ldexp(1, 8 * tx_type_bytes(node->type) - 1))
    return anything(judge->graph, node);
  judge->sound =
      tx_and(judge->graph, judge->sound, tx_binary(judge->graph, TX_OP_LESS_EQUAL, ends.low, ends.high));
  return ends;
}

static tx_ends reversed(tx_ends ends) { return (tx_ends){ends.high, ends.low, ends.width}; }

// For a node that rises with each operand, once those that it falls with are reversed.
static tx_ends corners(tx_graph *graph, tx_expr node, tx_ends a, tx_ends b, double width) {
  return (tx_ends){tx_rebuild(graph, node, (tx_expr[]){a.low, b.low}),
                   tx_rebuild(graph, node, (tx_expr[]){a.high, b.high}), width};
}

static tx_ends of_equality(tx_graph *graph, tx_expr node, tx_ends a, tx_ends b) {
  tx_expr must = tx_and(graph, tx_binary(graph, TX_OP_LESS_EQUAL, a.high, b.low),
                        tx_binary(graph, TX_OP_LESS_EQUAL, b.high, a.low)),
          may = tx_and(graph, tx_binary(graph, TX_OP_LESS_EQUAL, a.low, b.high),
                       tx_binary(graph, TX_OP_LESS_EQUAL, b.low, a.high));
  return node->op == TX_OP_EQUAL
             ? (tx_ends){must, may, 1}
             : (tx_ends){tx_unary(graph, TX_OP_NOT, may), tx_unary(graph, TX_OP_NOT, must), 1};
}

// The lowest number of a type is its own magnitude.
static tx_ends of_magnitude(tx_graph *graph, tx_expr node, tx_ends a) {
  tx_ends all = anything(graph, node);
  if (!tx_is_signed(node->type))
    return all;
  tx_expr is_safe = node->range.low >= 0 ? tx_boolean(graph, true) : tx_below(graph, all.low, a.low);
  tx_expr nearest = tx_binary(graph, TX_OP_MAX, a.low, tx_unary(graph, TX_OP_NEGATE, a.high));
  tx_expr low = tx_binary(graph, TX_OP_MAX, nearest, tx_zero(graph, node->type)),
          high = tx_binary(graph, TX_OP_MAX, a.high, tx_unary(graph, TX_OP_NEGATE, a.low));
  return (tx_ends){tx_select(graph, is_safe, low, all.low), tx_select(graph, is_safe, high, all.high),
                   node->range.low >= 0 ? a.width : all.width};
}

static tx_ends of_multiple(judge *judge, tx_expr node, tx_ends a, tx_ends b) {
  tx_expr factor = node->operands[1];
  if (!tx_is_constant(factor) || node->type == TX_U64 ||
      (node->op == TX_OP_FLOOR_DIVIDE && factor->value.integer <= 0))
    return anything(judge->graph, node);
  if (node->op == TX_OP_FLOOR_DIVIDE)
    return corners(judge->graph, node, a, b, ceil(a.width / (double)factor->value.integer));
  return unless_wrapped(judge, node,
                        corners(judge->graph, node, factor->value.integer < 0 ? reversed(a) : a, b,
                                a.width * fabs((double)factor->value.integer)));
}

// Less than a period has its remainders in order, unless it starts another.
static tx_ends of_remainder(tx_graph *graph, tx_expr node, tx_ends a, tx_ends b) {
  tx_expr period = node->operands[1];
  tx_ends all = anything(graph, node);
  if (!tx_is_constant(period) || a.width >= (double)period->value.integer)
    return all;
  tx_ends ends = corners(graph, node, a, b, all.width);
  tx_expr is_in_order = tx_binary(graph, TX_OP_LESS_EQUAL, ends.low, ends.high);
  return (tx_ends){tx_select(graph, is_in_order, ends.low, all.low),
                   tx_select(graph, is_in_order, ends.high, all.high), all.width};
}

static tx_ends of_varying(judge *judge, tx_expr node, tx_ends a, tx_ends b) {
  tx_graph *graph = judge->graph;
  double width = a.width + (node->count > 1 ? b.width : 0);
  bool is_logic = node->type == TX_BOOL;
  switch (node->op) {
  case TX_OP_CHECK: return a;
  case TX_OP_ADD: return unless_wrapped(judge, node, corners(graph, node, a, b, width));
  case TX_OP_SUBTRACT:
  case TX_OP_NEGATE:
    return unless_wrapped(judge, node,
                          corners(graph, node, node->count > 1 ? a : reversed(a), reversed(b), width));
  case TX_OP_MULTIPLY:
  case TX_OP_FLOOR_DIVIDE: return of_multiple(judge, node, a, b);
  case TX_OP_MODULO: return of_remainder(graph, node, a, b);
  case TX_OP_MIN:
  case TX_OP_MAX: return corners(graph, node, a, b, width);
  case TX_OP_ABS: return of_magnitude(graph, node, a);
  case TX_OP_CONVERT:
    return is_logic ? anything(graph, node) : unless_wrapped(judge, node, corners(graph, node, a, a, width));
  case TX_OP_AND:
  case TX_OP_OR: return is_logic ? corners(graph, node, a, b, 1) : anything(graph, node);
  case TX_OP_NOT: return is_logic ? corners(graph, node, reversed(a), a, 1) : anything(graph, node);
  case TX_OP_LESS:
  case TX_OP_LESS_EQUAL: return corners(graph, node, reversed(a), b, 1);
  case TX_OP_EQUAL:
  case TX_OP_NOT_EQUAL: return of_equality(graph, node, a, b);
  default: return anything(graph, node);
  }
}

static tx_ends of_node(judge *judge, tx_expr node, const tx_map *known) {
  tx_ends operands[TX_MAX_RANK] = {0};
  tx_expr values[TX_MAX_RANK];
  bool varies = false, is_real = tx_is_float(node->type);
  for (int k = 0; k < node->count; k++) {
    operands[k] = *(const tx_ends *)tx_map_get(known, node->operands[k]);
    values[k] = operands[k].low;
    varies |= !values[k] || values[k] != operands[k].high;
    is_real |= tx_is_float(node->operands[k]->type);
  }
  if (varies)
    return is_real ? anything(judge->graph, node)
                   : of_varying(judge, node, operands[0], operands[node->count - 1]);
  tx_expr value = tx_rebuild(judge->graph, node, values);
  return (tx_ends){value, value, 0};
}

tx_verdict tx_judge_box(tx_graph *graph, tx_expr condition, const tx_expr *indices, const tx_ends *box,
                        int count) {
  judge judge = {graph, tx_boolean(graph, true)};
  tx_map known = {0};
  for (int k = 0; k < count; k++)
    tx_map_put(graph->context, &known, indices[k], &box[k]);
  tx_exprs nodes = tx_nodes(graph, &condition, 1);
  TX_EACH (node, nodes)
    if (!tx_map_get(&known, *node)) {
      tx_ends ends = of_node(&judge, *node, &known);
      tx_map_put(graph->context, &known, *node, tx_duplicate(graph->context, &ends, 1, sizeof ends));
    }
  const tx_ends *ends = tx_map_get(&known, condition);
  return (tx_verdict){tx_and(graph, judge.sound, ends->low),
                      tx_binary(graph, TX_OP_OR, tx_unary(graph, TX_OP_NOT, judge.sound), ends->high)};
}

bool tx_follows_intervals(tx_expr node) {
  if (node->count == 0 || tx_is_float(node->type) || tx_is_float(node->operands[0]->type))
    return false;
  switch (node->op) {
  case TX_OP_ADD:
  case TX_OP_SUBTRACT:
  case TX_OP_NEGATE:
  case TX_OP_MIN:
  case TX_OP_MAX:
  case TX_OP_ABS:
  case TX_OP_LESS:
  case TX_OP_LESS_EQUAL:
  case TX_OP_EQUAL:
  case TX_OP_NOT_EQUAL: return true;
  case TX_OP_MULTIPLY:
  case TX_OP_FLOOR_DIVIDE:
  case TX_OP_MODULO: return tx_is_constant(node->operands[1]);
  case TX_OP_CONVERT: return node->type != TX_BOOL;
  case TX_OP_AND:
  case TX_OP_OR:
  case TX_OP_NOT: return node->type == TX_BOOL;
  default: return false;
  }
}

// ---- Gaps

// As bits, how a node moves along the index. A condition that both rises and falls holds in one stretch, and
// one that is SCATTERED in several.
enum { RISES = 1, FALLS = 2, BOTH = RISES | FALLS, SCATTERED = 4 };

static unsigned reversed_trend(unsigned trend) {
  return (trend & SCATTERED) | (trend & RISES ? FALLS : 0) | (trend & FALLS ? RISES : 0);
}

static unsigned trend_of_either(unsigned a, unsigned b) {
  return a && b && (a | b) == BOTH ? SCATTERED : a | b;
}

// No box is shorter than this, so a remainder with a shorter period rules none out.
enum { SHORTEST_PERIOD = 64 };

static bool has_long_period(tx_expr remainder) {
  return remainder->operands[1]->value.integer > SHORTEST_PERIOD ||
         remainder->operands[0]->op == TX_OP_FLOOR_DIVIDE;
}

// A condition is looked at where it `holds`, or where it fails.
static unsigned trend_of(tx_expr node, bool holds, unsigned a, unsigned b) {
  switch (node->op) {
  case TX_OP_SUBTRACT: return a | reversed_trend(b);
  case TX_OP_NEGATE: return reversed_trend(a);
  case TX_OP_MULTIPLY: return node->operands[1]->value.integer < 0 ? reversed_trend(a) : a;
  case TX_OP_MODULO: return a && has_long_period(node) ? SCATTERED : 0;
  case TX_OP_ABS:
  case TX_OP_EQUAL: return a | b ? a | b | BOTH : 0;
  case TX_OP_NOT_EQUAL: return (a | b) & SCATTERED;
  case TX_OP_LESS:
  case TX_OP_LESS_EQUAL: return reversed_trend(a) | b;
  case TX_OP_NOT: return reversed_trend(a);
  case TX_OP_AND:
  case TX_OP_OR: return (node->op == TX_OP_OR) == holds ? trend_of_either(a, b) : a | b;
  default: return a | b;
  }
}

bool tx_leaves_gaps(tx_graph *graph, tx_expr condition, tx_expr index) {
  tx_map known = {0};
  tx_exprs nodes = tx_nodes(graph, &condition, 1);
  TX_EACH (each, nodes) {
    tx_expr node = *each;
    unsigned *trends = TX_NEW_ARRAY(graph->context, unsigned, 2);
    trends[false] = trends[true] = node == index ? RISES : 0;
    for (int holds = 0; holds < 2 && tx_follows_intervals(node); holds++) {
      const unsigned *a = tx_map_get(&known, node->operands[0]),
                     *b = tx_map_get(&known, node->operands[node->count - 1]);
      trends[holds] = trend_of(node, holds, a[holds != (node->op == TX_OP_NOT)], b[holds]);
    }
    tx_map_put(graph->context, &known, node, trends);
  }
  return ((const unsigned *)tx_map_get(&known, condition))[true] & SCATTERED;
}
