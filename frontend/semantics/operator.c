#include "frontend/semantics/operator.h"
#include "frontend/semantics/hint.h"
#include "frontend/semantics/value_range.h"
#include <string.h>

typedef enum {
  KIND_PLAIN,
  KIND_LOGIC, // on bools only
  KIND_BITS,  // on bools and integers
  KIND_SHIFT, // likewise, and a weak count need not fit
  KIND_COMPARISON,
  KIND_REVERSED, // a comparison with its operands swapped
} operator_kind;

typedef struct {
  const char *name;
  tx_op op;
  tx_promotion rule;
  operator_kind kind;
} operator_info;

#define OPERATOR(name, op, rule, kind) \
  { name, TX_OP_##op, TX_RULE_##rule, KIND_##kind }
#define FUNCTION(name, op) OPERATOR(name, op, FLOAT, PLAIN)

static const operator_info operators[] = {
    OPERATOR("+", ADD, ARITHMETIC, PLAIN), OPERATOR("-", SUBTRACT, ARITHMETIC, PLAIN),
    OPERATOR("*", MULTIPLY, ARITHMETIC, PLAIN), OPERATOR("/", DIVIDE, FLOAT, PLAIN),
    OPERATOR("-", NEGATE, ARITHMETIC, PLAIN), OPERATOR("//", FLOOR_DIVIDE, ARITHMETIC, PLAIN),
    OPERATOR("%", MODULO, ARITHMETIC, PLAIN), OPERATOR("**", POWER, ARITHMETIC, PLAIN),
    OPERATOR("<", LESS, SELECT, COMPARISON), OPERATOR("<=", LESS_EQUAL, SELECT, COMPARISON),
    OPERATOR(">", LESS, SELECT, REVERSED), OPERATOR(">=", LESS_EQUAL, SELECT, REVERSED),
    OPERATOR("==", EQUAL, SELECT, COMPARISON), OPERATOR("!=", NOT_EQUAL, SELECT, COMPARISON),
    OPERATOR("and", AND, SELECT, LOGIC), OPERATOR("or", OR, SELECT, LOGIC),
    OPERATOR("not", NOT, SELECT, LOGIC), OPERATOR("&", AND, SELECT, BITS), OPERATOR("|", OR, SELECT, BITS),
    OPERATOR("^", XOR, SELECT, BITS), OPERATOR("~", NOT, SELECT, BITS),
    OPERATOR("<<", SHIFT_LEFT, ARITHMETIC, SHIFT), OPERATOR(">>", SHIFT_RIGHT, KEEP, SHIFT),
    OPERATOR("min", MIN, SELECT, PLAIN), OPERATOR("max", MAX, SELECT, PLAIN),
    OPERATOR("abs", ABS, KEEP, PLAIN), OPERATOR("sign", SIGN, KEEP, PLAIN),
    OPERATOR("round", ROUND, KEEP, PLAIN),
    // clang-format off
    FUNCTION("floor", FLOOR), FUNCTION("ceil", CEIL), FUNCTION("trunc", TRUNC),
    FUNCTION("sqrt", SQRT), FUNCTION("rsqrt", RSQRT),
    FUNCTION("exp", EXP), FUNCTION("exp2", EXP2), FUNCTION("expm1", EXPM1),
    FUNCTION("log", LOG), FUNCTION("log2", LOG2), FUNCTION("log10", LOG10), FUNCTION("log1p", LOG1P),
    FUNCTION("sin", SIN), FUNCTION("cos", COS), FUNCTION("tan", TAN),
    FUNCTION("asin", ASIN), FUNCTION("acos", ACOS), FUNCTION("atan", ATAN), FUNCTION("atan2", ATAN2),
    FUNCTION("sinh", SINH), FUNCTION("cosh", COSH), FUNCTION("tanh", TANH),
    FUNCTION("asinh", ASINH), FUNCTION("acosh", ACOSH), FUNCTION("atanh", ATANH),
    FUNCTION("hypot", HYPOT), FUNCTION("erf", ERF), FUNCTION("erfc", ERFC), FUNCTION("lgamma", LGAMMA),
    FUNCTION("isnan", IS_NAN), FUNCTION("isinf", IS_INF),
    FUNCTION("_box_muller", BOX_MULLER),
    // clang-format on
};

static const operator_info *operator_named(const char *name, int arity) {
  for (int k = 0; k < TX_COUNT(operators); k++)
    if (tx_ops[operators[k].op].arity == arity && strcmp(operators[k].name, name) == 0)
      return &operators[k];
  return NULL;
}

int tx_operator_arity(const char *name) {
  return operator_named(name, 2) ? 2 : operator_named(name, 1) ? 1 : 0;
}

void tx_offer_operators(tx_speller *speller) {
  for (int k = 0; k < TX_COUNT(operators); k++)
    if (operators[k].kind == KIND_PLAIN && strlen(operators[k].name) > 2 && operators[k].name[0] != '_')
      tx_speller_offer(speller, operators[k].name);
}

// ---- Comparisons. An integer is compared by its value, whatever it meets.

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
  if (tx_exceeds_i64(a) || tx_exceeds_i64(b))
    tx_promote(l, span, TX_RULE_SELECT, (tx_value[]){a, b}, 2, NULL);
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
      tx_exceeds_i64(operands[1 - side]))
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
  if (integer.bigint)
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
  tx_promote(l, span, TX_RULE_SELECT, floats, 2, NULL);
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

static tx_value compare(tx_lowering *l, tx_span span, tx_op op, tx_value a, tx_value b) {
  tx_value result = {.weak = a.weak && b.weak},
           operands[] = {tx_holds_floats(b) ? tx_without_overflow(l, a) : a,
                         tx_holds_floats(a) ? tx_without_overflow(l, b) : b};
  tx_depend_on(&result, a);
  tx_depend_on(&result, b);
  bool of_integers = (!tx_holds_floats(a) && !tx_holds_floats(b)) || make_integer(l, op, operands, 0) ||
                     make_integer(l, op, operands, 1);
  result.expr = (of_integers ? compare_integers : compare_floats)(l, span, op, operands[0], operands[1]);
  return result;
}

// ---- Applying an operator

void tx_require_bool(const tx_lowering *l, tx_span span, tx_value value, const char *role) {
  if (value.type != TX_BOOL)
    tx_reject(l, span, "compare it, as in `x != 0`", "%s must be bool, not %s", role, tx_type_text(value));
}

static void check_operand(const tx_lowering *l, tx_span span, const operator_info *operation,
                          tx_value operand) {
  if (operation->kind == KIND_LOGIC)
    tx_require_bool(l, span, operand, tx_format(l->context, "an operand of `%s`", operation->name));
  if ((operation->kind == KIND_BITS || operation->kind == KIND_SHIFT) && tx_holds_floats(operand))
    tx_reject(l, span, operation->op == TX_OP_XOR ? "`^` is not a power; write `**`" : NULL,
              "`%s` works on integers and bools, not on %s", operation->name, tx_type_text(operand));
}

// Every count outside 0 to 63 shifts all the bits out, as 64 does, and 64 fits in every type.
static void clamp_shift_count(tx_lowering *l, tx_value *count) {
  if (!count->weak || count->bigint)
    return;
  tx_expr limit = tx_integer(l->graph, 64), wide = tx_convert(l->graph, count->expr, TX_I64);
  count->expr = tx_select(l->graph, tx_within(l->graph, wide, limit), wide, limit);
  count->type = TX_I64;
}

static bool is_negative_number(tx_value value) {
  if (value.bigint)
    return tx_is_constant(value.expr) && value.expr->value.real < 0;
  return tx_is_number(value) && tx_is_signed(value.type) && value.expr->range.high < 0;
}

// Numbers are exact, and what a rolled loop computes from its counter alone is not. Its floats differ only in
// their last bits, which is not worth unrolling a long loop for.
static void check_exactness(tx_lowering *l, tx_span span, tx_value result) {
  if (result.depends != TX_FROM_ROUNDS)
    return;
  if (tx_is_float(result.type) ? !l->rolling || l->rolling->is_short
                               : result.weak && tx_integer_range(l, result.expr).high == INT64_MAX)
    tx_prefer_unrolled(l, span);
}

static void check_exponent(tx_lowering *l, tx_span span, tx_value base, tx_value exponent) {
  if (exponent.depends == TX_FROM_ROUNDS && !tx_holds_floats(base) && tx_is_signed(exponent.type) &&
      tx_integer_range(l, exponent.expr).low < 0)
    tx_reject(l, span, "make the base a float, as in `2.0 ** -t`",
              "this power is a float where its exponent is negative, so its loop must be unrolled");
}

static tx_promotion rule_for(const operator_info *operation, tx_value a, tx_value b) {
  if (operation->op == TX_OP_POWER && is_negative_number(b))
    return TX_RULE_FLOAT;
  if (operation->op == TX_OP_SHIFT_RIGHT && a.type == TX_BOOL)
    return TX_RULE_ARITHMETIC;
  return operation->rule;
}

static tx_expr apply(tx_lowering *l, tx_op op, tx_expr a, tx_expr b) {
  bool changes_nothing = (op == TX_OP_ROUND && !tx_is_float(a->type)) ||
                         ((op == TX_OP_ABS || op == TX_OP_SIGN) && a->type == TX_BOOL);
  if (changes_nothing || (op == TX_OP_MULTIPLY && tx_equals_real(a, 1)))
    return b;
  return tx_binary(l->graph, op, a, b);
}

static bool widens(tx_value wide, tx_value narrow) {
  return wide.type == TX_F32 && !wide.weak && tx_is_narrow_float(narrow.type) &&
         (narrow.rank || narrow.outermost);
}

static tx_value compute(tx_lowering *l, tx_span span, const operator_info *operation, tx_value *operands) {
  int arity = tx_ops[operation->op].arity;
  bool swaps = operation->kind == KIND_REVERSED;
  tx_value a = operands[swaps], b = operands[swaps ? 0 : arity - 1], result;
  tx_promotion rule = rule_for(operation, a, b);
  if (rule != TX_RULE_FLOAT && tx_fold_bigint(l, span, operation->op, a, b, &result))
    return result;
  if (operation->kind == KIND_COMPARISON || swaps)
    return compare(l, span, operation->op, a, b);
  if (operation->kind == KIND_SHIFT)
    clamp_shift_count(l, &operands[1]);
  if (operation->op == TX_OP_POWER)
    check_exponent(l, span, a, b);
  result = tx_promote(l, span, rule, operands, arity, NULL);
  result.expr = apply(l, operation->op, operands[0].expr, operands[arity - 1].expr);
  check_exactness(l, span, result);
  result.widened = operation->op == TX_OP_MULTIPLY && result.type == TX_F32 && (widens(a, b) || widens(b, a));
  return result;
}

static tx_value broadcast_to(tx_lowering *l, tx_span span, tx_value value, tx_value shaped) {
  if (value.rank == 0 || tx_same_shape(value, shaped))
    return value;
  tx_expr subscripts[TX_MAX_RANK];
  for (int k = 0; k < value.rank; k++)
    subscripts[k] = tx_broadcast_index(l, value.shape[k], tx_axis(l, shaped, shaped.rank - value.rank + k));
  value.expr = tx_element_at(l, tx_materialize(l, span, value), subscripts);
  return value;
}

// Rewrites the operands' expressions over the dimensions of one shape, and returns a value with that shape.
static tx_value broadcast(tx_lowering *l, tx_span span, tx_value *operands, int count) {
  tx_expr shape[TX_MAX_RANK] = {0};
  int rank = 0;
  for (int k = 0; k < count; k++)
    if (!tx_join_shape(shape, &rank, operands[k].shape, operands[k].rank))
      tx_reject(l, span,
                tx_shape_hint(l, "shapes are matched from the right, and only a dimension of 1 stretches",
                              operands, k + 1),
                "the shapes %s and %s do not broadcast", tx_shape_text(l, shape, rank),
                tx_shape_text(l, operands[k].shape, operands[k].rank));
  tx_value shaped = {0};
  tx_set_shape(l, span, &shaped, shape, rank);
  for (int k = 0; k < count; k++)
    operands[k] = broadcast_to(l, span, operands[k], shaped);
  return shaped;
}

tx_value tx_apply_operator(tx_lowering *l, tx_span span, const char *name, tx_value *operands, int arity) {
  const operator_info *operation = operator_named(name, arity);
  for (int k = 0; k < arity; k++)
    check_operand(l, span, operation, operands[k]);
  tx_value shaped = broadcast(l, span, operands, arity), result = compute(l, span, operation, operands);
  if (tx_is_predicate(operation->op)) {
    result.weak &= result.depends != TX_FROM_DATA;
    result.type = TX_BOOL;
    result.origin = 0;
  }
  result.rank = shaped.rank;
  result.shape = shaped.shape;
  return result;
}

tx_value tx_select_value(tx_lowering *l, tx_span span, tx_value condition, tx_value if_true,
                         tx_value if_false) {
  tx_value operands[] = {condition, if_true, if_false};
  tx_value shaped = broadcast(l, span, operands, 3);
  tx_value result = tx_promote(l, span, TX_RULE_SELECT, operands + 1, 2, &operands[0]);
  result.expr = tx_select(l->graph, operands[0].expr, operands[1].expr, operands[2].expr);
  check_exactness(l, span, result);
  result.rank = shaped.rank;
  result.shape = shaped.shape;
  return result;
}
