// Interval arithmetic on integers. Whatever might wrap may be anything that its type holds.
#include "ir/domain.h"
#include "ir/loop/loop.h"

static const tx_interval ANYTHING = {INT64_MIN, INT64_MAX};

tx_interval tx_type_interval(tx_dtype type) {
  if (tx_is_float(type) || type == TX_U64)
    return ANYTHING;
  return (tx_interval){tx_type_lowest(type).integer, tx_type_highest(type).integer};
}

static bool overflows(tx_op op, int64_t a, int64_t b, int64_t *result) {
  switch (op) {
  case TX_OP_ADD: return __builtin_add_overflow(a, b, result);
  case TX_OP_SUBTRACT: return __builtin_sub_overflow(a, b, result);
  case TX_OP_MULTIPLY: return __builtin_mul_overflow(a, b, result);
  case TX_OP_SHIFT_LEFT: return b < 0 || b > 62 || __builtin_mul_overflow(a, (int64_t)1 << b, result);
  case TX_OP_SHIFT_RIGHT: *result = tx_shift_right(TX_I64, a, b); return b < 0;
  case TX_OP_FLOOR_DIVIDE: *result = tx_floor_divide(TX_I64, a, b); return a == INT64_MIN;
  case TX_OP_MIN: *result = TX_MIN(a, b); return false;
  case TX_OP_MAX: *result = TX_MAX(a, b); return false;
  default: return true;
  }
}

// For an operation that is monotonic in each operand, the extremes are at the corners. One that `overflows`
// does not list may give anything.
static tx_interval corners(tx_op op, tx_interval a, tx_interval b) {
  tx_interval result = {INT64_MAX, INT64_MIN};
  for (int corner = 0; corner < 4; corner++) {
    int64_t value = 0;
    if (overflows(op, corner & 1 ? a.high : a.low, corner & 2 ? b.high : b.low, &value))
      return ANYTHING;
    result = tx_hull(result, (tx_interval){value, value});
  }
  return result;
}

static tx_interval quotient(tx_interval a, tx_interval b) {
  tx_interval result = b.low <= 0 && b.high >= 0 ? (tx_interval){0, 0} : (tx_interval){INT64_MAX, INT64_MIN};
  if (b.high > 0)
    result = tx_hull(result, corners(TX_OP_FLOOR_DIVIDE, a, (tx_interval){TX_MAX(b.low, 1), b.high}));
  if (b.low < 0)
    result = tx_hull(result, corners(TX_OP_FLOOR_DIVIDE, a, (tx_interval){b.low, TX_MIN(b.high, -1)}));
  return result;
}

static tx_interval rest(tx_interval a, tx_interval b) {
  if (b.low == b.high && b.low > 0 &&
      tx_floor_divide(TX_I64, a.low, b.low) == tx_floor_divide(TX_I64, a.high, b.low))
    return (tx_interval){tx_modulo(TX_I64, a.low, b.low), tx_modulo(TX_I64, a.high, b.low)};
  tx_interval result = {b.low < 0 ? b.low + 1 : 0, b.high > 0 ? b.high - 1 : 0};
  if (a.low >= 0)
    result.high = TX_MIN(result.high, a.high);
  return result;
}

static tx_interval power(tx_interval a, tx_interval b) {
  double most = pow(fmax(fmax(-(double)a.low, (double)a.high), 1), fmax((double)b.high, 0));
  if (!(most < 0x1p62))
    return ANYTHING;
  int64_t high =
      tx_integer_power(TX_I64, TX_MAX(TX_MAX(a.low == INT64_MIN ? 1 : -a.low, a.high), 1), TX_MAX(b.high, 0));
  return (tx_interval){a.low >= 0 || (b.low == b.high && b.low % 2 == 0) ? 0 : -high, high};
}

static tx_interval bitwise(tx_op op, tx_dtype type, tx_interval a, tx_interval b) {
  if (type == TX_BOOL && op != TX_OP_XOR)
    return corners(op == TX_OP_AND ? TX_OP_MIN : TX_OP_MAX, a, b);
  if (op == TX_OP_AND && (a.low >= 0 || b.low >= 0))
    return (tx_interval){0, TX_MIN(a.low >= 0 ? a.high : INT64_MAX, b.low >= 0 ? b.high : INT64_MAX)};
  if (a.low < 0 || b.low < 0)
    return ANYTHING;
  return (tx_interval){0, (int64_t)(UINT64_MAX >> __builtin_clzll((uint64_t)(a.high | b.high | 1)))};
}

static tx_interval compare(tx_op op, tx_interval a, tx_interval b) {
  bool may_equal = a.low <= b.high && b.low <= a.high, must_equal = a.low == b.high && b.low == a.high;
  switch (op) {
  case TX_OP_LESS: return (tx_interval){a.high < b.low, a.low < b.high};
  case TX_OP_LESS_EQUAL: return (tx_interval){a.high <= b.low, a.low <= b.high};
  case TX_OP_EQUAL: return (tx_interval){must_equal, may_equal};
  case TX_OP_NOT_EQUAL: return (tx_interval){!may_equal, !must_equal};
  default: return ANYTHING;
  }
}

static tx_interval of_table_op(tx_op op, tx_dtype type, tx_interval a, tx_interval b) {
  if (tx_is_float(type) || tx_ops[op].arity > 2)
    return ANYTHING;
  if (a.low == a.high && b.low == b.high) {
    tx_scalar operands[] = {{.integer = a.low}, {.integer = b.low}};
    int64_t value = tx_op_evaluate(op, type, operands).integer;
    return (tx_interval){value, value};
  }
  if (type == TX_U64 && op == TX_OP_SHIFT_RIGHT && a.low < 0 && b.low > 0 && b.low < 64)
    return (tx_interval){0, (int64_t)(UINT64_MAX >> b.low)};
  if (type == TX_U64 && (a.low < 0 || b.low < 0))
    return ANYTHING;
  if (tx_is_predicate(op))
    return compare(op, a, b);
  tx_interval negated = corners(TX_OP_SUBTRACT, (tx_interval){0, 0}, a);
  switch (op) {
  case TX_OP_NEGATE: return negated;
  case TX_OP_ABS:
    return a.low == INT64_MIN
               ? ANYTHING
               : (tx_interval){TX_MAX(0, TX_MAX(a.low, negated.low)), TX_MAX(a.high, negated.high)};
  case TX_OP_SIGN: return (tx_interval){(a.low > 0) - (a.low < 0), (a.high > 0) - (a.high < 0)};
  case TX_OP_FLOOR_DIVIDE: return quotient(a, b);
  case TX_OP_MODULO: return rest(a, b);
  case TX_OP_POWER: return power(a, b);
  case TX_OP_AND:
  case TX_OP_OR:
  case TX_OP_XOR: return bitwise(op, type, a, b);
  default: return corners(op, a, b);
  }
}

static tx_interval of_conversion(tx_dtype from, tx_dtype to, tx_interval a) {
  if (tx_is_float(from) || (from == TX_U64 && a.low < 0))
    return ANYTHING;
  return to == TX_BOOL ? compare(TX_OP_NOT_EQUAL, a, (tx_interval){0, 0}) : a;
}

static tx_interval unwrapped(tx_expr node, const tx_interval *operands) {
  switch (node->op) {
  case TX_OP_CONSTANT: return (tx_interval){node->value.integer, node->value.integer};
  case TX_OP_SLICE:
  case TX_OP_COUNTER:
  case TX_OP_INDEX: return (tx_interval){0, TX_MAX(operands[0].high, 1) - 1};
  case TX_OP_SIZE: return node->range;
  case TX_OP_SELECT:
    return operands[0].low ? operands[1] : operands[0].high ? tx_hull(operands[1], operands[2]) : operands[2];
  case TX_OP_CONVERT: return of_conversion(node->operands[0]->type, node->type, operands[0]);
  case TX_OP_GROUPED:
  case TX_OP_CHECK: return operands[0];
  default:
    if (!tx_is_table_op(node->op))
      return ANYTHING;
    return of_table_op(node->op, node->operands[0]->type, operands[0], operands[node->count - 1]);
  }
}

tx_interval tx_interval_of(tx_expr node, const tx_interval *operands) {
  if (tx_is_float(node->type))
    return ANYTHING;
  if (tx_is_round(node))
    return tx_mark_interval(node->stage);
  tx_interval range = unwrapped(node, operands), whole = tx_type_interval(node->type);
  bool fits = range.low >= whole.low && range.high <= whole.high && (node->type != TX_U64 || range.low >= 0);
  return fits ? range : whole;
}

tx_interval tx_elements_interval(const tx_stage *stage, tx_dtype type, const void *data) {
  tx_interval range = {0, 0};
  for (int64_t at = 0, count = tx_stage_elements(stage); at < count; at++) {
    int64_t value = tx_load_scalar(type, data, (size_t)at).integer;
    range = at ? tx_hull(range, (tx_interval){value, value}) : (tx_interval){value, value};
  }
  return range;
}

// Of `start` plus any of `count` terms.
static tx_interval of_sum(tx_dtype type, tx_interval start, tx_interval term, double count) {
  double low = (double)start.low + count * (double)TX_MIN(term.low, 0),
         high = (double)start.high + count * (double)TX_MAX(term.high, 0);
  return fmax(-low, high) < 0x1p53 ? (tx_interval){(int64_t)low, (int64_t)high} : tx_type_interval(type);
}

static bool may_be_empty(const tx_stage *reduction) {
  for (int k = reduction->rank; k < reduction->depth; k++)
    if (tx_extent(reduction->domain[k])->range.low <= 0)
      return true;
  return reduction->length != NULL;
}

tx_interval tx_interval_given(tx_graph *graph, tx_expr expr, const tx_interval *of_stages) {
  tx_map known = {0};
  tx_interval range = ANYTHING;
  tx_exprs nodes = tx_nodes(graph, &expr, 1);
  TX_EACH (at, nodes) {
    tx_expr node = *at;
    tx_interval operands[TX_MAX_RANK] = {{0}};
    for (int k = 0; k < node->count; k++)
      operands[k] = *(const tx_interval *)tx_map_get(&known, node->operands[k]);
    range = node->op == TX_OP_READ ? tx_hull(of_stages[node->stage->id], (tx_interval){0, 0})
                                   : tx_interval_of(node, operands);
    tx_map_put(graph->context, &known, node, tx_duplicate(graph->context, &range, 1, sizeof range));
  }
  return range;
}

const tx_interval *tx_stage_intervals(tx_graph *graph) {
  tx_interval *ranges = TX_NEW_ARRAY(graph->context, tx_interval, graph->stages.count);
  TX_EACH (at, graph->stages) {
    const tx_stage *stage = *at;
    tx_interval whole = tx_type_interval(stage->type), range = stage->loop ? tx_mark_interval(stage) : whole;
    if (stage->body && !tx_is_float(stage->type))
      range = tx_stage_interval(stage, tx_interval_given(graph, stage->body, ranges),
                                stage->base ? ranges[stage->base->id] : (tx_interval){0, 0});
    bool fits =
        range.low >= whole.low && range.high <= whole.high && (stage->type != TX_U64 || range.low >= 0);
    ranges[stage->id] = fits ? range : whole;
  }
  return ranges;
}

tx_interval tx_stage_interval(const tx_stage *stage, tx_interval term, tx_interval base) {
  if (stage->kind == TX_STAGE_MAP)
    return term;
  double count = tx_most_points(stage, tx_has_lines(stage) ? 1U << stage->axis
                                       : stage->base       ? tx_all_indices(stage)
                                                           : tx_reduced_indices(stage));
  tx_interval whole = tx_type_interval(stage->type);
  switch (stage->combine) {
  case TX_COMBINE_SUM: return of_sum(stage->type, base, term, count);
  case TX_COMBINE_PRODUCT:
    return term.low >= -1 && term.high <= 1 ? tx_hull(term, (tx_interval){1, 1}) : whole;
  case TX_COMBINE_ARGMAX:
  case TX_COMBINE_ARGMIN: return of_sum(stage->type, base, (tx_interval){0, 1}, fmax(count - 1, 0));
  case TX_COMBINE_REPLACE: return tx_hull(base, term);
  default: return stage->base ? tx_hull(base, term) : may_be_empty(stage) ? whole : term;
  }
}
