#include "ir/op.h"
#include "ir/lanes.h"

#define AS_INFO(tag, name, arity, operands, cost, on_reals, on_integers, cuda_float, cuda_integer) \
  [TX_OP_##tag] = {name, arity, TX_ON_##operands, cost, cuda_float, cuda_integer},

const tx_op_info tx_ops[TX_OP_CONSTANT] = {TX_ARITHMETIC_OPS(AS_INFO) TX_PREDICATE_OPS(AS_INFO)};

tx_scalar tx_op_evaluate(tx_op op, tx_dtype type, const tx_scalar *operands) {
  tx_scalar result = {0};
  tx_lanes_apply(op, type, (const tx_scalar *[]){operands, operands + 1, operands + tx_ops[op].arity - 1},
                 &result, 1);
  return result;
}

int64_t tx_floor_divide(tx_dtype type, int64_t a, int64_t b) {
  if (b == 0)
    return 0;
  if (type == TX_U64)
    return (int64_t)((uint64_t)a / (uint64_t)b);
  if (b == -1)
    return tx_wrapping_subtract(0, a);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

int64_t tx_modulo(tx_dtype type, int64_t a, int64_t b) {
  return b == 0 ? 0 : tx_wrapping_subtract(a, tx_wrapping_multiply(tx_floor_divide(type, a, b), b));
}

int64_t tx_integer_power(tx_dtype type, int64_t base, int64_t exponent) {
  if (tx_less(type, exponent, 0) && base != 1 && base != -1)
    return 0;
  int64_t result = 1;
  for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1) {
    result = bits & 1 ? tx_wrapping_multiply(result, base) : result;
    base = tx_wrapping_multiply(base, base);
  }
  return result;
}

double tx_real_modulo(double a, double b) {
  double rest = fmod(a, b);
  return rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// Goes through the remainder, as NumPy does: floor(1 / 0.1) is 10, but 1 // 0.1 is 9.
double tx_real_floor_divide(double a, double b) {
  if (b == 0)
    return a / b;
  double rest = fmod(a, b);
  double quotient = nearbyint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
  return quotient == 0 ? copysign(0, a / b) : quotient;
}

// The sum of (x + k) ** -(order + 1) over all k from 0, for an x that is not negative: a few terms, and then
// the formula of Euler and Maclaurin. For order 0 that diverges, and only its finite part is given.
static double hurwitz_zeta(int order, double x) {
  static const double bernoulli[] = {1 / 6.0,  -1 / 30.0,     1 / 42.0, -1 / 30.0,
                                     5 / 66.0, -691 / 2730.0, 7 / 6.0};
  double sum = 0;
  while (x < 12 + 2 * order)
    sum += pow(x++, -order - 1);
  double power = pow(x, -order), term = power * (order + 1) / (2 * x * x);
  sum += (order ? power / order : -log(x)) + power / (2 * x);
  for (int k = 1; k <= TX_COUNT(bernoulli); k++) {
    sum += bernoulli[k - 1] * term;
    term *= (order + 2 * k) * (order + 2 * k + 1) / ((2 * k + 1) * (2 * k + 2) * x * x);
  }
  return sum;
}

// The terms at negative points are, but for their sign, the difference of two such sums.
double tx_polygamma(double which, double x) {
  if (!(which >= 0 && which <= 170)) // whose factorial is the last that is finite
    return NAN;
  int order = (int)which;
  double sign = order % 2 ? 1 : -1, scale = sign * tgamma(order + 1), fraction = x - floor(x);
  if (!(x < 0))
    return scale * hurwitz_zeta(order, x);
  if (fraction == 0)
    return order % 2 ? INFINITY : NAN;
  return scale * (hurwitz_zeta(order, fraction) +
                  sign * (hurwitz_zeta(order, ceil(x) - x) - hurwitz_zeta(order, 1 - x)));
}
