#include "frontend/semantics/bigint.h"
#include "frontend/semantics/value_range.h"
#include "frontend/text.h"

__extension__ typedef __int128 int128;

struct tx_bigint {
  bool is_exact;
  int128 value;
  tx_span span; // where it was made
};

void tx_require_64_bits(const tx_lowering *l, const tx_span *use, tx_value value) {
  if (!value.bigint)
    return;
  tx_span span = use ? *use : value.bigint->span;
  const char *hint = "such an integer may meet only a float; to wrap, compute in `u64(...)`";
  if (tx_is_constant(value.expr))
    tx_reject(l, span, hint, "%g does not fit in 64 bits", value.expr->value.real);
  tx_reject(l, span, hint, "at the bounds of its sizes, this integer may not fit in 64 bits");
}

static tx_value bigint(tx_lowering *l, tx_expr nearest, struct tx_bigint known) {
  if (tx_is_constant(nearest) && isinf(nearest->value.real))
    tx_reject(l, known.span, NULL, "this integer is too large even for f64");
  tx_value value = tx_number(nearest);
  value.bigint = tx_duplicate(l->context, &known, 1, sizeof known);
  return value;
}

static tx_value from_int128(tx_lowering *l, tx_span span, int128 value) {
  if (value < INT64_MIN || value > UINT64_MAX)
    return bigint(l, tx_real(l->graph, TX_F64, (double)value), (struct tx_bigint){true, value, span});
  return tx_number(
      tx_constant(l->graph, value > INT64_MAX ? TX_U64 : TX_I64, (tx_scalar){.integer = (int64_t)value}));
}

tx_value tx_integer_literal(tx_lowering *l, const tx_syntax *node) {
  if (!*node->name)
    return from_int128(l, node->span, (uint64_t)node->value.integer);
  return bigint(l, tx_real(l->graph, TX_F64, tx_read_real(l->context, node->name)),
                (struct tx_bigint){.span = node->span});
}

static bool is_exact(tx_value number) {
  return number.bigint ? number.bigint->is_exact : tx_is_constant(number.expr);
}

static int128 value_of(tx_value number) {
  if (number.bigint)
    return number.bigint->value;
  return number.type == TX_U64 ? (int128)(uint64_t)number.expr->value.integer : number.expr->value.integer;
}

// ---- Each of these is false if the result needs more than 127 bits.

static bool power(int128 base, int128 exponent, int128 *result) {
  for (*result = 1; exponent > 0; exponent >>= 1)
    if ((exponent & 1 && __builtin_mul_overflow(*result, base, result)) ||
        (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
      return false;
  return true;
}

static bool divide(tx_op op, int128 a, int128 b, int128 *result) {
  if (b == 0 || b == -1)
    return !__builtin_mul_overflow(a, op == TX_OP_MODULO ? 0 : b, result);
  bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
  *result = op == TX_OP_MODULO ? a % b + (rounds_down ? b : 0) : a / b - rounds_down;
  return true;
}

// A negative count shifts all the bits out, as it does when running.
static bool shift_left(int128 a, int128 count, int128 *result) {
  *result = 0;
  return a == 0 || count < 0 || (count < 127 && !__builtin_mul_overflow(a, (int128)1 << count, result));
}

static bool evaluate(tx_context *context, tx_op op, int128 a, int128 b, int128 *result) {
  switch (op) {
  case TX_OP_ADD: return !__builtin_add_overflow(a, b, result);
  case TX_OP_SUBTRACT: return !__builtin_sub_overflow(a, b, result);
  case TX_OP_MULTIPLY: return !__builtin_mul_overflow(a, b, result);
  case TX_OP_NEGATE: return !__builtin_mul_overflow(a, -1, result);
  case TX_OP_ABS: return !__builtin_mul_overflow(a, a < 0 ? -1 : 1, result);
  case TX_OP_FLOOR_DIVIDE:
  case TX_OP_MODULO: return divide(op, a, b, result);
  case TX_OP_POWER: return power(a, b, result);
  case TX_OP_SHIFT_LEFT: return shift_left(a, b, result);
  case TX_OP_SHIFT_RIGHT: *result = a >> (b >= 0 && b < 127 ? b : 127); break;
  case TX_OP_MIN: *result = TX_MIN(a, b); break;
  case TX_OP_MAX: *result = TX_MAX(a, b); break;
  case TX_OP_SIGN: *result = (a > 0) - (a < 0); break;
  case TX_OP_AND: *result = a & b; break;
  case TX_OP_OR: *result = a | b; break;
  case TX_OP_XOR: *result = a ^ b; break;
  case TX_OP_NOT: *result = ~a; break;
  case TX_OP_LESS: *result = a < b; break;
  case TX_OP_LESS_EQUAL: *result = a <= b; break;
  case TX_OP_EQUAL: *result = a == b; break;
  case TX_OP_NOT_EQUAL: *result = a != b; break;
  case TX_OP_ROUND: *result = a; break;
  default: TX_BUG(context, "`%s` has no rule for compile-time integers", tx_ops[op].name);
  }
  return true;
}

// ---- What is not exact

static bool scales(tx_op op) {
  return op == TX_OP_MULTIPLY || op == TX_OP_POWER || op == TX_OP_SHIFT_LEFT || op == TX_OP_NEGATE;
}

static double largest_magnitude(tx_value number) {
  if (is_exact(number))
    return fabs((double)value_of(number));
  return fmax(fabs((double)number.expr->range.low), (double)number.expr->range.high);
}

// Whether some value of the bounded sizes may take the result beyond 64 bits.
static bool may_overflow(tx_op op, tx_value a, tx_value b) {
  double x = largest_magnitude(a), y = largest_magnitude(b);
  if (!scales(op) || op == TX_OP_NEGATE || (!is_exact(a) && x >= 0x1p63) || (!is_exact(b) && y >= 0x1p63))
    return false; // where a range says nothing, the size itself is most likely small
  return (op == TX_OP_MULTIPLY ? x * y : op == TX_OP_POWER ? pow(x, y) : x * exp2(y)) >= 0x1p63;
}

static tx_value approximate(tx_lowering *l, tx_span span, tx_op op, tx_value a, tx_value b) {
  tx_expr x = tx_convert(l->graph, a.expr, TX_F64), y = tx_convert(l->graph, b.expr, TX_F64);
  tx_expr nearest = op == TX_OP_SHIFT_LEFT ? tx_multiply(l->graph, x, tx_unary(l->graph, TX_OP_EXP2, y))
                                           : tx_binary(l->graph, op, x, y);
  if (tx_is_constant(nearest) && fabs(nearest->value.real) <= 1) // such as a product with 0
    return from_int128(l, span, (int128)nearest->value.real);
  return bigint(l, nearest, (struct tx_bigint){.span = span});
}

static bool is_weak_integer(tx_value value) {
  return tx_is_number(value) && value.weak && !tx_holds_floats(value);
}

bool tx_fold_bigint(tx_lowering *l, tx_span span, tx_op op, tx_value a, tx_value b, tx_value *result) {
  if (!is_weak_integer(a) || !is_weak_integer(b) || (a.type == TX_BOOL && b.type == TX_BOOL))
    return false;
  int128 value = 0;
  bool are_exact = is_exact(a) && is_exact(b);
  if (are_exact && evaluate(l->context, op, value_of(a), value_of(b), &value))
    *result = tx_is_predicate(op) ? tx_number(tx_boolean(l->graph, value)) : from_int128(l, span, value);
  else if (are_exact || (scales(op) && (a.bigint || b.bigint)) || may_overflow(op, a, b))
    *result = approximate(l, span, op, a, b);
  else
    return false;
  return true;
}

static bool is_bounded(tx_lowering *l, tx_expr integer) {
  return tx_integer_range(l, integer).low > INT64_MIN;
}

// The same arithmetic in f64, or NULL unless bounded operands may have taken it beyond 64 bits.
static tx_expr without_wrapping(tx_lowering *l, tx_expr node, int depth) {
  if (depth == 0 || node->type != TX_I64 || is_bounded(l, node))
    return NULL;
  if (node->op == TX_OP_READ && node->stage->kind == TX_STAGE_MAP)
    return without_wrapping(l, tx_at_read(l->graph, node, node->stage->body), depth - 1);
  if (node->op != TX_OP_ADD && node->op != TX_OP_SUBTRACT && node->op != TX_OP_MULTIPLY &&
      node->op != TX_OP_NEGATE && (node->op != TX_OP_POWER || tx_integer_range(l, node->operands[1]).low < 0))
    return NULL;
  tx_expr reals[2] = {0};
  for (int k = 0; k < node->count; k++) {
    tx_expr operand = node->operands[k];
    reals[k] = is_bounded(l, operand) ? tx_convert(l->graph, operand, TX_F64)
                                      : without_wrapping(l, operand, depth - 1);
    if (!reals[k])
      return NULL;
  }
  return tx_apply(l->graph, node->op, reals);
}

tx_value tx_without_overflow(tx_lowering *l, tx_value value) {
  enum { DEEPEST = 8 };
  static const struct tx_bigint UNKNOWN = {0};
  tx_expr real = value.weak ? without_wrapping(l, value.expr, DEEPEST) : NULL;
  if (real) {
    value.expr = real;
    value.type = TX_F32;
    value.bigint = &UNKNOWN;
  }
  return value;
}

int tx_compare_with_nearest(tx_value integer, double nearest) {
  if (!is_exact(integer) || fabs(nearest) >= 0x1p127)
    return (integer.expr->value.real > nearest) - (integer.expr->value.real < nearest);
  return (value_of(integer) > (int128)nearest) - (value_of(integer) < (int128)nearest);
}
