// The element-wise operators and functions. One code serves elements and wholes alike.
#include "frontend/semantics/lowering.h"
#include <string.h>

typedef enum {
  KIND_PLAIN,
  KIND_LOGIC, // on bools only
  KIND_BITS,  // on bools and integers
  KIND_SHIFT, // likewise, and a weak count need not fit
  KIND_COMPARISON,
  KIND_REVERSED, // a comparison with its operands swapped
} operator_kind;

struct tx_operator {
  const char *name;
  tx_op op;
  tx_promotion rule;
  operator_kind kind;
};

#define OPERATOR(name, op, rule, kind) \
  { name, TX_OP_##op, TX_RULE_##rule, KIND_##kind }
#define FUNCTION(name, op) OPERATOR(name, op, REAL, PLAIN)

static const tx_operator operators[] = {
    OPERATOR("+", ADD, ARITHMETIC, PLAIN), OPERATOR("-", SUBTRACT, ARITHMETIC, PLAIN),
    OPERATOR("*", MULTIPLY, ARITHMETIC, PLAIN), OPERATOR("/", DIVIDE, REAL, PLAIN),
    OPERATOR("-", NEGATE, ARITHMETIC, PLAIN), OPERATOR("//", FLOOR_DIVIDE, ARITHMETIC, PLAIN),
    OPERATOR("%", MODULO, ARITHMETIC, PLAIN), OPERATOR("**", POWER, ARITHMETIC, PLAIN),
    OPERATOR("<", LESS, CHOICE, COMPARISON), OPERATOR("<=", LESS_EQUAL, CHOICE, COMPARISON),
    OPERATOR(">", LESS, CHOICE, REVERSED), OPERATOR(">=", LESS_EQUAL, CHOICE, REVERSED),
    OPERATOR("==", EQUAL, CHOICE, COMPARISON), OPERATOR("!=", NOT_EQUAL, CHOICE, COMPARISON),
    OPERATOR("and", AND, CHOICE, LOGIC), OPERATOR("or", OR, CHOICE, LOGIC),
    OPERATOR("not", NOT, CHOICE, LOGIC), OPERATOR("&", AND, CHOICE, BITS), OPERATOR("|", OR, CHOICE, BITS),
    OPERATOR("^", XOR, CHOICE, BITS), OPERATOR("~", NOT, CHOICE, BITS),
    OPERATOR("<<", SHIFT_LEFT, ARITHMETIC, SHIFT), OPERATOR(">>", SHIFT_RIGHT, MAGNITUDE, SHIFT),
    OPERATOR("min", MIN, CHOICE, PLAIN), OPERATOR("max", MAX, CHOICE, PLAIN),
    OPERATOR("abs", ABS, MAGNITUDE, PLAIN), OPERATOR("sign", SIGN, MAGNITUDE, PLAIN),
    OPERATOR("round", ROUND, MAGNITUDE, PLAIN),
    // clang-format off
    FUNCTION("floor", FLOOR), FUNCTION("ceil", CEIL), FUNCTION("trunc", TRUNC),
    FUNCTION("sqrt", SQRT), FUNCTION("rsqrt", RSQRT),
    FUNCTION("exp", EXP), FUNCTION("exp2", EXP2), FUNCTION("expm1", EXPM1),
    FUNCTION("log", LOG), FUNCTION("log2", LOG2), FUNCTION("log1p", LOG1P),
    FUNCTION("sin", SIN), FUNCTION("cos", COS), FUNCTION("tan", TAN),
    FUNCTION("asin", ASIN), FUNCTION("acos", ACOS), FUNCTION("atan", ATAN), FUNCTION("atan2", ATAN2),
    FUNCTION("sinh", SINH), FUNCTION("cosh", COSH), FUNCTION("tanh", TANH), FUNCTION("erf", ERF),
    FUNCTION("isnan", IS_NAN), FUNCTION("isinf", IS_INF),
    // clang-format on
};

int tx_operator_arity(const tx_operator *operation) { return tx_ops[operation->op].arity; }

const tx_operator *tx_operator_named(const char *name, int arity) {
  for (int k = 0; k < TX_COUNT(operators); k++)
    if (strcmp(operators[k].name, name) == 0 && (arity < 0 || tx_operator_arity(&operators[k]) == arity))
      return &operators[k];
  return NULL;
}

void tx_offer_operators(tx_speller *speller) {
  for (int k = 0; k < TX_COUNT(operators); k++)
    if (operators[k].kind == KIND_PLAIN && strlen(operators[k].name) > 2)
      tx_speller_offer(speller, operators[k].name);
}

void tx_require_bool(const tx_lowering *l, tx_span span, tx_value value, const char *role) {
  if (value.type != TX_BOOL)
    tx_reject(l, span, "compare it, as in `x != 0`", "%s must be bool, not %s", role, tx_type_text(value));
}

static void check_operand(const tx_lowering *l, tx_span span, const tx_operator *operation,
                          tx_value operand) {
  if (operation->kind == KIND_LOGIC)
    tx_require_bool(l, span, operand, tx_format(l->context, "an operand of `%s`", operation->name));
  if ((operation->kind == KIND_BITS || operation->kind == KIND_SHIFT) && tx_holds_floats(operand))
    tx_reject(l, span, operation->op == TX_OP_XOR ? "`^` is not a power; write `**`" : NULL,
              "`%s` works on integers and bools, not on %s", operation->name, tx_type_text(operand));
}

// Every count outside 0 to 63 shifts all the bits out, as 64 does, and 64 fits in every type.
static void limit_count(tx_lowering *l, tx_value *count) {
  if (!count->weak || count->oversize)
    return;
  tx_expr limit = tx_integer(l->graph, 64), wide = tx_convert(l->graph, count->expr, TX_I64);
  count->expr = tx_select(l->graph, tx_within(l->graph, wide, limit), wide, limit);
  count->type = TX_I64;
}

static bool is_negative_number(tx_value value) {
  if (value.oversize)
    return tx_is_constant(value.expr) && value.expr->value.real < 0;
  return tx_is_number(value) && tx_is_signed(value.type) && value.expr->range.high < 0;
}

static tx_promotion rule_for(const tx_operator *operation, const tx_value *operands) {
  tx_value last = operands[tx_operator_arity(operation) - 1];
  if (operation->op == TX_OP_POWER && is_negative_number(last))
    return TX_RULE_REAL;
  if (operation->op == TX_OP_SHIFT_RIGHT && operands[0].type == TX_BOOL)
    return TX_RULE_ARITHMETIC;
  return operation->rule;
}

static bool is_real_one(tx_expr node) {
  return tx_is_constant(node) && tx_is_float(node->type) && node->value.real == 1;
}

static tx_expr apply(tx_lowering *l, tx_op op, tx_expr a, tx_expr b) {
  bool changes_nothing = (op == TX_OP_ROUND && !tx_is_float(a->type)) ||
                         ((op == TX_OP_ABS || op == TX_OP_SIGN) && a->type == TX_BOOL);
  if (changes_nothing || (op == TX_OP_MULTIPLY && is_real_one(a)))
    return b;
  return tx_binary(l->graph, op, a, b);
}

static bool widens(tx_value wide, tx_value narrow) {
  return wide.type == TX_F32 && !wide.weak && tx_is_narrow_float(narrow.type) &&
         (narrow.rank || narrow.outermost);
}

static tx_value compute(tx_lowering *l, tx_span span, const tx_operator *operation, tx_value *operands) {
  int arity = tx_operator_arity(operation);
  bool swaps = operation->kind == KIND_REVERSED;
  tx_value a = operands[swaps], b = operands[swaps ? 0 : arity - 1], result;
  tx_promotion rule = rule_for(operation, operands);
  if (rule != TX_RULE_REAL && tx_compute_exactly(l, span, operation->op, a, b, &result))
    return result;
  if (operation->kind == KIND_COMPARISON || swaps)
    return tx_compare(l, span, operation->op, a, b);
  if (operation->kind == KIND_SHIFT)
    limit_count(l, &operands[1]);
  result = tx_promote(l, span, rule, operands, arity, NULL);
  result.expr = apply(l, operation->op, operands[0].expr, operands[arity - 1].expr);
  result.widened = operation->op == TX_OP_MULTIPLY && result.type == TX_F32 && (widens(a, b) || widens(b, a));
  return result;
}

tx_value tx_operate(tx_lowering *l, tx_span span, const tx_operator *operation, tx_value *operands) {
  int arity = tx_operator_arity(operation);
  for (int k = 0; k < arity; k++)
    check_operand(l, span, operation, operands[k]);
  tx_value shaped = tx_broadcast(l, span, operands, arity), result = compute(l, span, operation, operands);
  if (tx_is_predicate(operation->op)) {
    result.weak &= result.basis != TX_FROM_DATA;
    result.type = TX_BOOL;
    result.origin = 0;
  }
  result.rank = shaped.rank;
  result.shape = shaped.shape;
  return result;
}

tx_value tx_choose(tx_lowering *l, tx_span span, tx_value condition, tx_value if_true, tx_value if_false) {
  tx_value operands[] = {condition, if_true, if_false};
  tx_value shaped = tx_broadcast(l, span, operands, 3);
  tx_value result = tx_promote(l, span, TX_RULE_CHOICE, operands + 1, 2, &operands[0]);
  result.expr = tx_select(l->graph, operands[0].expr, operands[1].expr, operands[2].expr);
  result.rank = shaped.rank;
  result.shape = shaped.shape;
  return result;
}
