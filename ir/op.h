// The one table of operations, which drives folding, printing, evaluation, costing and emission.
#pragma once

#include "ir/type.h"
#include <math.h>

// X(tag, name, arity, operands, cost, on reals, on integers, CUDA for floats, CUDA for integers)
//
// All operands of an operation have one type, which is also the result's, except that predicates give bool.
// `cost` counts the GPU instructions for f32. The two C expressions see operands a, b and c as double, or as
// int64_t beside their `type`; an integer result is wrapped afterwards. In CUDA, `$0` is an operand and `#`
// is the `f` of f32's functions.
// clang-format off
#define TX_ARITHMETIC_OPS(X) \
  X(ADD, "add", 2, ANY, 1, a + b, tx_wrapping_add(a, b), "$0 + $1", "wrapping_add($0, $1)") \
  X(SUBTRACT, "subtract", 2, ANY, 1, a - b, tx_wrapping_subtract(a, b), "$0 - $1", "wrapping_subtract($0, $1)") \
  X(MULTIPLY, "multiply", 2, ANY, 1, a * b, tx_wrapping_multiply(a, b), "$0 * $1", "wrapping_multiply($0, $1)") \
  X(NEGATE, "negate", 1, ANY, 0, -a, tx_wrapping_subtract(0, a), "-$0", "wrapping_negate($0)") \
  X(DIVIDE, "divide", 2, FLOATS, 9, a / b, 0, "$0 / $1", "") \
  X(FLOOR_DIVIDE, "floor_divide", 2, ANY, 4, tx_real_floor_divide(a, b), tx_floor_divide(type, a, b), "real_floor_divide($0, $1)", "floor_divide($0, $1)") \
  X(MODULO, "modulo", 2, ANY, 4, tx_real_modulo(a, b), tx_modulo(type, a, b), "real_modulo($0, $1)", "floor_modulo($0, $1)") \
  X(POWER, "power", 2, ANY, 70, pow(a, b), tx_integer_power(type, a, b), "real_power($0, $1)", "integer_power($0, $1)") \
  X(MIN, "min", 2, ANY, 1, a < b || a != a ? a : b, tx_less(type, a, b) ? a : b, "minimum($0, $1)", "minimum($0, $1)") \
  X(MAX, "max", 2, ANY, 1, a > b || a != a ? a : b, tx_less(type, b, a) ? a : b, "maximum($0, $1)", "maximum($0, $1)") \
  X(ABS, "abs", 1, ANY, 0, fabs(a), tx_less(type, a, 0) ? tx_wrapping_subtract(0, a) : a, "fabs#($0)", "wrapping_abs($0)") \
  X(SIGN, "sign", 1, ANY, 3, a > 0 ? 1 : a < 0 ? -1 : a == 0 ? 0 : a, tx_less(type, a, 0) ? -1 : a != 0, "sign_of($0)", "sign_of($0)") \
  X(AND, "and", 2, INTEGERS, 1, 0, a & b, "", "$0 & $1") \
  X(OR, "or", 2, INTEGERS, 1, 0, a | b, "", "$0 | $1") \
  X(XOR, "xor", 2, INTEGERS, 1, 0, a ^ b, "", "$0 ^ $1") \
  X(NOT, "not", 1, INTEGERS, 1, 0, ~a, "", "~$0") \
  X(SHIFT_LEFT, "shift_left", 2, INTEGERS, 1, 0, tx_shift_left(a, b), "", "shift_left($0, $1)") \
  X(SHIFT_RIGHT, "shift_right", 2, INTEGERS, 1, 0, tx_shift_right(type, a, b), "", "shift_right($0, $1)") \
  X(FLOOR, "floor", 1, FLOATS, 2, floor(a), 0, "floor#($0)", "") \
  X(CEIL, "ceil", 1, FLOATS, 2, ceil(a), 0, "ceil#($0)", "") \
  X(ROUND, "round", 1, FLOATS, 2, nearbyint(a), 0, "rint#($0)", "") \
  X(TRUNC, "trunc", 1, FLOATS, 2, trunc(a), 0, "trunc#($0)", "") \
  X(SQRT, "sqrt", 1, FLOATS, 9, sqrt(a), 0, "sqrt#($0)", "") \
  X(RSQRT, "rsqrt", 1, FLOATS, 4, 1 / sqrt(a), 0, "rsqrt#($0)", "") \
  X(EXP, "exp", 1, FLOATS, 8, exp(a), 0, "exp#($0)", "") \
  X(EXP2, "exp2", 1, FLOATS, 4, exp2(a), 0, "exp2#($0)", "") \
  X(EXPM1, "expm1", 1, FLOATS, 25, expm1(a), 0, "expm1#($0)", "") \
  X(LOG, "log", 1, FLOATS, 25, log(a), 0, "log#($0)", "") \
  X(LOG2, "log2", 1, FLOATS, 25, log2(a), 0, "log2#($0)", "") \
  X(LOG10, "log10", 1, FLOATS, 25, log10(a), 0, "log10#($0)", "") \
  X(LOG1P, "log1p", 1, FLOATS, 30, log1p(a), 0, "log1p#($0)", "") \
  X(SIN, "sin", 1, FLOATS, 30, sin(a), 0, "sine($0)", "") \
  X(COS, "cos", 1, FLOATS, 30, cos(a), 0, "cosine($0)", "") \
  X(TAN, "tan", 1, FLOATS, 35, tan(a), 0, "tangent($0)", "") \
  X(ASIN, "asin", 1, FLOATS, 25, asin(a), 0, "asin#($0)", "") \
  X(ACOS, "acos", 1, FLOATS, 25, acos(a), 0, "acos#($0)", "") \
  X(ATAN, "atan", 1, FLOATS, 25, atan(a), 0, "atan#($0)", "") \
  X(ATAN2, "atan2", 2, FLOATS, 45, atan2(a, b), 0, "angle_of($0, $1)", "") \
  X(HYPOT, "hypot", 2, FLOATS, 25, hypot(a, b), 0, "hypot#($0, $1)", "") \
  X(SINH, "sinh", 1, FLOATS, 25, sinh(a), 0, "sinh#($0)", "") \
  X(COSH, "cosh", 1, FLOATS, 20, cosh(a), 0, "cosh#($0)", "") \
  X(TANH, "tanh", 1, FLOATS, 18, tanh(a), 0, "tanh#($0)", "") \
  X(ASINH, "asinh", 1, FLOATS, 50, asinh(a), 0, "asinh#($0)", "") \
  X(ACOSH, "acosh", 1, FLOATS, 50, acosh(a), 0, "acosh#($0)", "") \
  X(ATANH, "atanh", 1, FLOATS, 40, atanh(a), 0, "atanh#($0)", "") \
  X(ERF, "erf", 1, FLOATS, 25, erf(a), 0, "erf#($0)", "") \
  X(ERFC, "erfc", 1, FLOATS, 45, erfc(a), 0, "erfc#($0)", "") \
  X(LGAMMA, "lgamma", 1, FLOATS, 90, lgamma_r(a, &(int){0}), 0, "log_gamma($0)", "") \
  X(POLYGAMMA, "polygamma", 2, FLOATS, 400, tx_polygamma(a, b), 0, "polygamma($0, $1)", "") \
  X(BOX_MULLER, "box_muller", 2, FLOATS, 16, sqrt(-2 * log(a)) * cos(b), 0, "box_muller($0, $1)", "") \
  X(FMA, "fma", 3, FLOATS, 1, a * b + c, 0, "fma#($0, $1, $2)", "") \
  X(NORMAL_RSQRT, "normal_rsqrt", 1, FLOATS, 1, 1 / sqrt(a), 0, "normal_rsqrt($0)", "") \
  X(FAST_EXP, "fast_exp", 1, FLOATS, 3, exp(a), 0, "fast_exp($0)", "") \
  X(FAST_EXP2, "fast_exp2", 1, FLOATS, 2, exp2(a), 0, "fast_exp2($0)", "") \
  X(FAST_RECIPROCAL, "fast_reciprocal", 1, FLOATS, 2, 1 / a, 0, "fast_reciprocal($0)", "") \
  X(FAST_SQRT, "fast_sqrt", 1, FLOATS, 3, sqrt(a), 0, "fast_sqrt($0)", "") \
  X(FAST_TANH, "fast_tanh", 1, FLOATS, 2, tanh(a), 0, "fast_tanh($0)", "") \
  X(FAST_DIVIDE, "fast_divide", 2, FLOATS, 3, a / b, 0, "fast_divide($0, $1)", "")

#define TX_PREDICATE_OPS(X) \
  X(LESS, "less", 2, ANY, 1, a < b, tx_less(type, a, b), "$0 < $1", "$0 < $1") \
  X(LESS_EQUAL, "less_equal", 2, ANY, 1, a <= b, !tx_less(type, b, a), "$0 <= $1", "$0 <= $1") \
  X(EQUAL, "equal", 2, ANY, 1, a == b, a == b, "$0 == $1", "$0 == $1") \
  X(NOT_EQUAL, "not_equal", 2, ANY, 1, a != b, a != b, "$0 != $1", "$0 != $1") \
  X(IS_NAN, "isnan", 1, FLOATS, 1, a != a, 0, "is_nan($0)", "") \
  X(IS_INF, "isinf", 1, FLOATS, 1, fabs(a) == INFINITY, 0, "is_inf($0)", "")
// clang-format on

#define TX_AS_TAG(tag, ...) TX_OP_##tag,

typedef enum {
  TX_ARITHMETIC_OPS(TX_AS_TAG) TX_PREDICATE_OPS(TX_AS_TAG)
  // The rest are not in the table; ir/expression.h describes them.
  TX_OP_CONSTANT,
  TX_OP_INDEX,
  TX_OP_SIZE,
  TX_OP_READ,
  TX_OP_SELECT,
  TX_OP_CONVERT,
  TX_OP_CHECK,
  TX_OP_SLICE,
  TX_OP_COUNTER,
  TX_OP_REINTERPRET,
  TX_OP_GROUPED,
  TX_OP_VARIABLE,
  TX_OP_LOAD,
  TX_OP_ELEMENT,
} tx_op;

typedef enum { TX_ON_ANY, TX_ON_FLOATS, TX_ON_INTEGERS } tx_operands;

typedef struct {
  const char *name;
  int arity;
  tx_operands operands;
  int cost;
  const char *cuda_float, *cuda_integer;
} tx_op_info;

extern const tx_op_info tx_ops[TX_OP_CONSTANT];

static inline bool tx_is_table_op(tx_op op) { return op < TX_OP_CONSTANT; }
static inline bool tx_is_predicate(tx_op op) { return op >= TX_OP_LESS && op < TX_OP_CONSTANT; }

// Whether it is flat but for jumps, as rounding is.
static inline bool tx_is_step(tx_op op) {
  return op == TX_OP_FLOOR_DIVIDE || op == TX_OP_SIGN || (op >= TX_OP_FLOOR && op <= TX_OP_TRUNC);
}

// Applies an operation of the table to operands of `type`. Floats are computed in f64 and not rounded.
tx_scalar tx_op_evaluate(tx_op op, tx_dtype type, const tx_scalar *operands);

static inline int64_t tx_wrapping_add(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
static inline int64_t tx_wrapping_subtract(int64_t a, int64_t b) {
  return (int64_t)((uint64_t)a - (uint64_t)b);
}
static inline int64_t tx_wrapping_multiply(int64_t a, int64_t b) {
  return (int64_t)((uint64_t)a * (uint64_t)b);
}
static inline bool tx_less(tx_dtype type, int64_t a, int64_t b) {
  return type == TX_U64 ? (uint64_t)a < (uint64_t)b : a < b;
}

// A negative count is a huge one.
static inline int64_t tx_shift_left(int64_t a, int64_t b) {
  return (uint64_t)b < 64 ? (int64_t)((uint64_t)a << b) : 0;
}
static inline int64_t tx_shift_right(tx_dtype type, int64_t a, int64_t b) {
  if (type == TX_U64)
    return (uint64_t)b < 64 ? (int64_t)((uint64_t)a >> b) : 0;
  return a >> ((uint64_t)b < 64 ? b : 63);
}

static inline int64_t tx_divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; } // for counts
int64_t tx_floor_divide(tx_dtype type, int64_t a, int64_t b);
int64_t tx_modulo(tx_dtype type, int64_t a, int64_t b);
int64_t tx_integer_power(tx_dtype type, int64_t base, int64_t exponent);
double tx_real_floor_divide(double a, double b);
double tx_real_modulo(double a, double b);
// Derivative number `which` + 1 of lgamma; NaN unless `which` is from 0 to 170.
double tx_polygamma(double which, double x);
