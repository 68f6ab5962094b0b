// Comparisons. An integer is compared by its value, whatever it meets.
#include "frontend/semantics/lowering.h"

static tx_expr as_type(tx_lowering *l, tx_value value, tx_dtype type) {
  return tx_convert(l->graph, value.expr, type);
}

// What a comparison gives if its first operand is below, at or above its second: `order` is -1, 0 or 1.
static tx_expr outcome(tx_graph *graph, tx_op op, int order) {
  return tx_binary(graph, op, tx_integer(graph, order), tx_integer(graph, 0));
}

// An index is compared in 64 bits whatever it meets, where the passes can reason about it.
static bool compares_as(tx_value value, tx_dtype type) {
  return tx_fits(value, type) && (!value.weak || tx_is_constant(value.expr) || tx_type_bytes(type) == 8);
}

static tx_expr compare_integers(tx_lowering *l, tx_span span, tx_op op, tx_value a, tx_value b) {
  tx_graph *graph = l->graph;
  if (tx_is_huge(a) || tx_is_huge(b))
    tx_promote(l, span, TX_RULE_CHOICE, (tx_value[]){a, b}, 2, NULL);
  const tx_dtype types[] = {a.weak ? b.type : a.type, b.weak ? a.type : b.type, TX_I32, TX_I64};
  for (int k = 0; k < TX_COUNT(types); k++)
    if (compares_as(a, types[k]) && compares_as(b, types[k]))
      return tx_binary(graph, op, as_type(l, a, types[k]), as_type(l, b, types[k]));

  // One is u64, and is the greater if the other is negative.
  bool first_signed = a.type != TX_U64;
  tx_expr negative = tx_below(graph, as_type(l, first_signed ? a : b, TX_I64), tx_integer(graph, 0));
  return tx_select(graph, negative, outcome(graph, op, first_signed ? -1 : 1),
                   tx_binary(graph, op, as_type(l, a, TX_U64), as_type(l, b, TX_U64)));
}

// n < 2.5 is n < 3, so an integer that meets a number needs no float. False if no integer can stand for it.
static bool make_integer(tx_lowering *l, tx_op op, tx_value *operands, int side) {
  tx_value *number = &operands[side];
  if (!tx_is_constant(number->expr) || !tx_holds_floats(*number) || tx_is_float(operands[1 - side].type) ||
      tx_is_huge(operands[1 - side]))
    return false;
  double value = number->expr->value.real, whole = (op == TX_OP_LESS) == side ? ceil(value) : floor(value);
  if (!(fabs(value) < 0x1p63))
    return false;
  *number = tx_number(tx_integer(l->graph, (int64_t)whole));
  if (whole != value && (op == TX_OP_EQUAL || op == TX_OP_NOT_EQUAL)) // no integer equals it
    operands[1 - side] = tx_number(tx_plus(l->graph, number->expr, 1));
  return true;
}

// The comparison of an integer, on that side, with the float that it rounds to.
static tx_expr compare_with_nearest(tx_lowering *l, tx_op op, tx_value integer, int side, tx_expr nearest) {
  tx_graph *graph = l->graph;
  int sign = side ? -1 : 1;
  if (tx_is_constant(integer.expr))
    return outcome(graph, op, sign * tx_compare_with_nearest(integer, nearest->value.real));
  if (integer.oversize)
    return outcome(graph, op, 0);
  tx_dtype type = integer.type == TX_U64 ? TX_U64 : TX_I64;
  tx_expr own = as_type(l, integer, type), other = tx_convert(graph, nearest, type);
  tx_expr exact = tx_binary(graph, op, side ? other : own, side ? own : other);
  if (tx_type_bytes(integer.type) < 8)
    return exact;
  tx_expr end = tx_real(graph, nearest->type, type == TX_U64 ? 0x1p64 : 0x1p63);
  return tx_select(graph, tx_below(graph, nearest, end), exact, outcome(graph, op, -sign));
}

// Rounding keeps the order, so the floats decide unless they are equal.
static tx_expr compare_floats(tx_lowering *l, tx_span span, tx_op op, tx_value a, tx_value b) {
  tx_value floats[] = {a, b};
  tx_promote(l, span, TX_RULE_CHOICE, floats, 2, NULL);
  int side = tx_holds_floats(a);
  tx_value integer = side ? b : a;
  tx_expr nearest = floats[side].expr, plain = tx_binary(l->graph, op, floats[0].expr, floats[1].expr);
  if (tx_holds_floats(integer) || tx_float_holds(l, nearest->type, integer))
    return plain;
  tx_expr on_a_tie = compare_with_nearest(l, op, integer, side, nearest);
  if (on_a_tie == outcome(l->graph, op, 0))
    return plain;
  return tx_select(l->graph, tx_binary(l->graph, TX_OP_EQUAL, floats[0].expr, floats[1].expr), on_a_tie,
                   plain);
}

tx_value tx_compare(tx_lowering *l, tx_span span, tx_op op, tx_value a, tx_value b) {
  tx_value result = {.weak = a.weak && b.weak}, operands[] = {tx_holds_floats(b) ? tx_unwrapped(l, a) : a,
                                                              tx_holds_floats(a) ? tx_unwrapped(l, b) : b};
  tx_depend_on(&result, a);
  tx_depend_on(&result, b);
  bool of_integers = (!tx_holds_floats(a) && !tx_holds_floats(b)) || make_integer(l, op, operands, 0) ||
                     make_integer(l, op, operands, 1);
  result.expr = (of_integers ? compare_integers : compare_floats)(l, span, op, operands[0], operands[1]);
  return result;
}
