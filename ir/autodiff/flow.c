// The chain rule within one expression.
#include "ir/autodiff/flow.h"
#include "ir/analysis/exponential.h"
#include <float.h>

// A product's first factor stays the one that flowed in.
tx_flow tx_scale_flow(tx_graph *graph, tx_flow flow, tx_op op, tx_expr by) {
  if (tx_equals_real(by, 1))
    return flow;
  flow.value =
      op == TX_OP_MULTIPLY && tx_equals_real(flow.value, 1) ? by : tx_binary(graph, op, flow.value, by);
  if (!tx_is_constant(by) || !isnormal(by->value.real)) {
    flow.mask = tx_and(graph, flow.mask, flow.live);
    flow.live = tx_boolean(graph, true);
  }
  return flow;
}

tx_flow tx_restrict_flow(tx_graph *graph, tx_flow flow, tx_expr condition) {
  flow.mask = tx_and(graph, flow.mask, condition);
  return flow;
}

tx_flow tx_flow_at(tx_graph *graph, tx_flow flow, const tx_expr *indices, const tx_expr *point, int count) {
  flow.value = tx_substitute(graph, flow.value, indices, point, count);
  flow.mask = tx_substitute(graph, flow.mask, indices, point, count);
  flow.live = tx_substitute(graph, flow.live, indices, point, count);
  return flow;
}

static tx_expr either(tx_graph *graph, tx_expr a, tx_expr b) {
  bool always = tx_equals(a, 1) || tx_equals(b, 1) || tx_unary(graph, TX_OP_NOT, a) == b;
  return always ? tx_boolean(graph, true) : tx_binary(graph, TX_OP_OR, a, b);
}

tx_flow tx_join_flows(tx_graph *graph, tx_flow a, tx_flow b) {
  if (!a.value || !b.value)
    return a.value ? a : b;
  bool divides = a.divides || b.divides;
  if (a.mask == b.mask)
    return (tx_flow){tx_add(graph, a.value, b.value), a.mask, either(graph, a.live, b.live), divides};
  return (tx_flow){tx_add(graph, tx_masked(graph, a.mask, a.value), tx_masked(graph, b.mask, b.value)),
                   tx_boolean(graph, true),
                   either(graph, tx_and(graph, a.mask, a.live), tx_and(graph, b.mask, b.live)), divides};
}

// One node's part in that. `a` and `b` are its operands, and `y` is its value.
typedef struct {
  tx_graph *graph;
  tx_map *flows; // by node
  tx_expr node, a, b, y;
  tx_flow flow;
} chain_step;

static void pass_to_node(const chain_step *step, tx_expr node, tx_flow flow) {
  if (!tx_is_float(node->type) || !(node->contents & TX_HAS_DATA))
    return;
  tx_flow *known = tx_map_get(step->flows, node);
  if (!known)
    tx_map_put(step->graph->context, step->flows, node, known = TX_NEW(step->graph->context, tx_flow));
  *known = tx_join_flows(step->graph, *known, flow);
}

static void pass_to(const chain_step *step, int operand, tx_flow flow) {
  pass_to_node(step, step->node->operands[operand], flow);
}

static tx_expr number(const chain_step *step, double value) {
  return tx_real(step->graph, step->node->type, value);
}
static tx_expr of(const chain_step *step, tx_op op, tx_expr value) {
  return tx_unary(step->graph, op, value);
}
static tx_expr square(const chain_step *step, tx_expr value) {
  return tx_multiply(step->graph, value, value);
}
static tx_expr one_plus(const chain_step *step, tx_expr value) {
  return tx_add(step->graph, number(step, 1), value);
}
static tx_expr one_less(const chain_step *step, tx_expr value) {
  return tx_subtract(step->graph, number(step, 1), value);
}
static tx_expr ratio(const chain_step *step, tx_expr a, tx_expr b) {
  return tx_binary(step->graph, TX_OP_DIVIDE, a, b);
}
static tx_expr is_zero(const chain_step *step, tx_expr value) {
  return tx_binary(step->graph, TX_OP_EQUAL, value, number(step, 0));
}

static tx_flow times(const chain_step *step, tx_flow flow, tx_expr factor) {
  return tx_scale_flow(step->graph, flow, TX_OP_MULTIPLY, factor);
}
static tx_flow over(const chain_step *step, tx_flow flow, tx_expr divisor) {
  return tx_scale_flow(step->graph, flow, TX_OP_DIVIDE, divisor);
}
static tx_flow negated(const chain_step *step, tx_flow flow) {
  flow.value = of(step, TX_OP_NEGATE, flow.value);
  return flow;
}

static tx_expr capped(const chain_step *step, tx_expr value) {
  return tx_binary(step->graph, TX_OP_MIN, value,
                   number(step, step->node->type == TX_F64 ? DBL_MAX : FLT_MAX));
}

// In a divisor, an exponential that overflows meets a flow that is zero because of it.
static tx_expr exponential(const chain_step *step, tx_expr value) {
  return step->flow.divides ? capped(step, value) : value;
}

// ---- Sigmoids and softplus, however they are named. The chain rule would take them through an exponential
// that overflows in one tail. These rules go round it, and give only sigmoids, so they hold to any order.

// a / (offset + exp(u)). Where the exponential overflows, its share comes out as 0 and not 1, but all that it
// multiplies has been divided by infinity.
static void through_sigmoid(const chain_step *step, tx_offset_exponential divisor) {
  tx_expr u = divisor.exponential->operands[0], finite = capped(step, divisor.exponential),
          share = ratio(step, finite, step->b);
  if (step->a == divisor.exponential || step->a == finite) {
    pass_to_node(step, u, times(step, over(step, times(step, step->flow, divisor.offset), step->b), share));
    return;
  }
  tx_flow flow = over(step, step->flow, step->b);
  pass_to(step, 0, flow);
  pass_to_node(step, u, negated(step, times(step, times(step, flow, step->a), share)));
}

static tx_expr sigmoid(const chain_step *step, tx_expr u) {
  return ratio(step, number(step, 1), one_plus(step, of(step, TX_OP_EXP, of(step, TX_OP_NEGATE, u))));
}

// log(1 + exp(-|x|)) is softplus(x) less max(x, 0). Its kink is the maximum's, and must not hide the
// curvature at 0, as the derivative of `abs` would.
static void through_folded_softplus(const chain_step *step, tx_expr x) {
  tx_graph *graph = step->graph;
  tx_expr is_positive = tx_below(graph, number(step, 0), x),
          small = sigmoid(step, tx_select(graph, is_positive, of(step, TX_OP_NEGATE, x), x));
  tx_expr slope = tx_select(graph, is_positive, of(step, TX_OP_NEGATE, small),
                            tx_subtract(graph, small, tx_masked(graph, is_zero(step, x), number(step, 0.5))));
  pass_to_node(step, x, times(step, step->flow, slope));
}

// The u of log(1 + exp(u)), or NULL.
static tx_expr softplus_operand(tx_expr logarithm) {
  tx_expr a = logarithm->operands[0];
  if (logarithm->op == TX_OP_LOG1P)
    return a->op == TX_OP_EXP ? a->operands[0] : NULL;
  tx_offset_exponential sum = tx_match_offset_exponential(a, TX_OP_EXP);
  return sum.offset && tx_equals_real(sum.offset, 1) ? sum.exponential->operands[0] : NULL;
}

static void through_logarithm(const chain_step *step) {
  tx_expr u = softplus_operand(step->node);
  if (!u)
    pass_to(step, 0, over(step, step->flow, step->node->op == TX_OP_LOG ? step->a : one_plus(step, step->a)));
  else if (u->op == TX_OP_NEGATE && u->operands[0]->op == TX_OP_ABS)
    through_folded_softplus(step, u->operands[0]->operands[0]);
  else
    pass_to_node(step, u, times(step, step->flow, sigmoid(step, u)));
}

// ---- The other operations

static tx_flow through_function(const chain_step *s) {
  tx_expr a = s->a, y = s->y;
  tx_flow flow = s->flow;
  switch (s->node->op) {
  case TX_OP_NEGATE: return negated(s, flow);
  case TX_OP_ABS: return times(s, flow, of(s, TX_OP_SIGN, a));
  case TX_OP_SQRT: return over(s, times(s, flow, number(s, 0.5)), y);
  case TX_OP_RSQRT: return times(s, times(s, times(s, flow, number(s, -0.5)), y), square(s, y));
  case TX_OP_EXP: return times(s, flow, exponential(s, y));
  case TX_OP_EXP2: return times(s, times(s, flow, number(s, M_LN2)), exponential(s, y));
  case TX_OP_EXPM1: return times(s, flow, exponential(s, of(s, TX_OP_EXP, a)));
  case TX_OP_LOG2: return over(s, times(s, flow, number(s, M_LOG2E)), a);
  case TX_OP_LOG10: return over(s, times(s, flow, number(s, M_LOG10E)), a);
  case TX_OP_SIN: return times(s, flow, of(s, TX_OP_COS, a));
  case TX_OP_COS: return negated(s, times(s, flow, of(s, TX_OP_SIN, a)));
  case TX_OP_TAN: return times(s, flow, one_plus(s, square(s, y)));
  case TX_OP_ASIN: return times(s, flow, of(s, TX_OP_RSQRT, one_less(s, square(s, a))));
  case TX_OP_ACOS: return negated(s, times(s, flow, of(s, TX_OP_RSQRT, one_less(s, square(s, a)))));
  case TX_OP_ATAN: return over(s, flow, one_plus(s, square(s, a)));
  case TX_OP_SINH: return times(s, flow, of(s, TX_OP_COSH, a));
  case TX_OP_COSH: return times(s, flow, of(s, TX_OP_SINH, a));
  case TX_OP_TANH: return times(s, flow, one_less(s, square(s, y)));
  case TX_OP_ASINH: return over(s, flow, tx_binary(s->graph, TX_OP_HYPOT, a, number(s, 1)));
  case TX_OP_ACOSH: // two roots, since the square of `a` could overflow, and cancels near 1
    return times(s, times(s, flow, of(s, TX_OP_RSQRT, tx_subtract(s->graph, a, number(s, 1)))),
                 of(s, TX_OP_RSQRT, one_plus(s, a)));
  case TX_OP_ATANH: return over(s, flow, tx_multiply(s->graph, one_less(s, a), one_plus(s, a)));
  case TX_OP_ERF:
  case TX_OP_ERFC:
    return times(s, times(s, flow, number(s, s->node->op == TX_OP_ERF ? M_2_SQRTPI : -M_2_SQRTPI)),
                 of(s, TX_OP_EXP, of(s, TX_OP_NEGATE, square(s, a))));
  case TX_OP_LGAMMA: return times(s, flow, tx_binary(s->graph, TX_OP_POLYGAMMA, number(s, 0), a));
  default: TX_BUG(s->graph->context, "%s has no derivative", tx_ops[s->node->op].name);
  }
}

static void through_product(const chain_step *step) {
  if (step->a == step->b) {
    pass_to(step, 0, times(step, times(step, step->flow, number(step, 2)), step->a));
    return;
  }
  pass_to(step, 0, times(step, step->flow, step->b));
  pass_to(step, 1, times(step, step->flow, step->a));
}

// The quotient is written out, so that a sum of this flow can leave the divisor outside.
static void through_quotient(const chain_step *step) {
  tx_offset_exponential divisor = tx_match_offset_exponential(step->b, TX_OP_EXP);
  if (divisor.offset) {
    through_sigmoid(step, divisor);
    return;
  }
  tx_flow flow = over(step, step->flow, step->b);
  pass_to(step, 0, flow);
  flow.divides = true;
  pass_to(step, 1, negated(step, times(step, flow, step->node)));
}

// a ** 0 is flat in a, and 0 ** b in a positive b, although the formulas there are 0 * inf. So they are where
// a later derivative of a whole power overflows beside 0.
static void through_power(const chain_step *step) {
  tx_graph *graph = step->graph;
  tx_expr a = step->a, b = step->b, zero = number(step, 0), lower = tx_subtract(graph, b, number(step, 1));
  tx_expr lowered = tx_equals_real(lower, 1) ? a : tx_binary(graph, TX_OP_POWER, a, lower),
          vanishes = is_zero(step, b);
  tx_flow flow = times(step, step->flow, b);
  if (!tx_is_constant(b))
    vanishes = tx_select(graph, is_zero(step, a), vanishes,
                         tx_and(graph, is_zero(step, flow.value), of(step, TX_OP_IS_INF, lowered)));
  pass_to(step, 0, times(step, tx_restrict_flow(graph, flow, of(step, TX_OP_NOT, vanishes)), lowered));
  tx_expr is_flat = tx_and(graph, is_zero(step, a), tx_binary(graph, TX_OP_LESS_EQUAL, zero, b));
  flow = tx_restrict_flow(graph, step->flow, of(step, TX_OP_NOT, is_flat));
  pass_to(step, 1, times(step, times(step, flow, exponential(step, step->y)), of(step, TX_OP_LOG, a)));
}

static void through_extreme(const chain_step *step) {
  tx_graph *graph = step->graph;
  tx_expr share =
      tx_select(graph, tx_binary(graph, TX_OP_EQUAL, step->a, step->b), number(step, 0.5), number(step, 1));
  for (int side = 0; side < 2; side++) {
    int low = step->node->op == TX_OP_MAX ? side : 1 - side;
    tx_expr loses = tx_below(graph, step->node->operands[low], step->node->operands[1 - low]);
    pass_to(step, side, times(step, tx_restrict_flow(graph, step->flow, of(step, TX_OP_NOT, loses)), share));
  }
}

// The smaller operand is divided by the larger, since their squares could overflow or vanish. The origin is
// flat, as in PyTorch.
static void through_angle(const chain_step *step) {
  tx_graph *graph = step->graph;
  tx_expr a = step->a, b = step->b, one = number(step, 1);
  tx_expr is_steep = tx_below(graph, of(step, TX_OP_ABS, b), of(step, TX_OP_ABS, a)),
          larger = tx_select(graph, is_steep, a, b),
          slope = ratio(step, tx_select(graph, is_steep, b, a), larger);
  tx_expr is_origin = tx_and(graph, is_zero(step, a), is_zero(step, b));
  tx_flow flow = tx_restrict_flow(graph, step->flow, of(step, TX_OP_NOT, is_origin));
  flow = over(step, over(step, flow, one_plus(step, square(step, slope))), larger);
  pass_to(step, 0, times(step, flow, tx_select(graph, is_steep, slope, one)));
  pass_to(step, 1, negated(step, times(step, flow, tx_select(graph, is_steep, one, slope))));
}

// The origin is flat, as it is for `abs`.
static void through_length(const chain_step *step) {
  tx_flow flow = tx_restrict_flow(step->graph, step->flow, of(step, TX_OP_NOT, is_zero(step, step->y)));
  pass_to(step, 0, times(step, flow, ratio(step, step->a, step->y)));
  pass_to(step, 1, times(step, flow, ratio(step, step->b, step->y)));
}

static void through_node(const chain_step *step) {
  tx_graph *graph = step->graph;
  const tx_expr *operands = step->node->operands;
  tx_flow flow = step->flow;
  switch (step->node->op) {
  case TX_OP_ADD:
  case TX_OP_SUBTRACT:
    pass_to(step, 0, flow);
    pass_to(step, 1, step->node->op == TX_OP_ADD ? flow : negated(step, flow));
    break;
  case TX_OP_MULTIPLY: through_product(step); break;
  case TX_OP_DIVIDE: through_quotient(step); break;
  case TX_OP_MODULO:
    pass_to(step, 0, flow);
    pass_to(step, 1,
            negated(step, times(step, flow, tx_binary(graph, TX_OP_FLOOR_DIVIDE, step->a, step->b))));
    break;
  case TX_OP_POWER: through_power(step); break;
  case TX_OP_LOG:
  case TX_OP_LOG1P: through_logarithm(step); break;
  case TX_OP_MIN:
  case TX_OP_MAX: through_extreme(step); break;
  case TX_OP_ATAN2: through_angle(step); break;
  case TX_OP_HYPOT: through_length(step); break;
  case TX_OP_POLYGAMMA:
    pass_to(step, 1, times(step, flow, tx_binary(graph, TX_OP_POLYGAMMA, one_plus(step, step->a), step->b)));
    break;
  case TX_OP_REINTERPRET:
  case TX_OP_BOX_MULLER: break; // their operands are bits
  case TX_OP_SELECT:
    pass_to(step, 1, tx_restrict_flow(graph, flow, operands[0]));
    pass_to(step, 2, tx_restrict_flow(graph, flow, of(step, TX_OP_NOT, operands[0])));
    break;
  case TX_OP_CONVERT:
    flow.value =
        step->a->type == flow.value->type ? flow.value : tx_convert(graph, flow.value, step->a->type);
    pass_to(step, 0, flow);
    break;
  case TX_OP_CHECK: // a bad subscript is an error even if only a gradient needs it
    flow.mask = tx_check(graph, (int)step->node->number, flow.mask, operands[1], operands[2], operands[3]);
    pass_to(step, 0, flow);
    break;
  default:
    if (!tx_is_step(step->node->op))
      pass_to(step, 0, through_function(step));
  }
}

tx_outflows tx_flow_through(tx_graph *graph, tx_stage *stage, tx_flow seed) {
  tx_outflows outflows = {0};
  tx_map flows = {0};
  tx_expr body = tx_differentiated_body(stage);
  tx_map_put(graph->context, &flows, body, &seed);
  tx_exprs nodes = tx_nodes(graph, &body, 1);
  for (int at = nodes.count - 1; at >= 0; at--) {
    tx_expr node = nodes.items[at];
    const tx_flow *flow = tx_map_get(&flows, node);
    if (!flow || tx_equals(flow->mask, 0) || (node->count == 0 && node->op != TX_OP_READ))
      continue;
    if (node->op == TX_OP_READ) {
      TX_PUSH(graph->context, outflows, (tx_outflow){node, *flow});
      continue;
    }
    // Whether a map's own value is kept or computed again is then for the passes to say.
    tx_expr value = node == body && stage->kind == TX_STAGE_MAP ? tx_read(graph, stage, stage->domain) : node;
    through_node(
        &(chain_step){graph, &flows, node, node->operands[0], node->operands[node->count > 1], value, *flow});
  }
  return outflows;
}
