// The language's arithmetic, where C's differs from it or is undefined.

// wrapping_add, wrapping_subtract, wrapping_multiply, wrapping_negate, wrapping_abs: modulo the type's size.
template <class T> __device__ inline T wrapping_add(T a, T b) { return T(u64(a) + u64(b)); }
template <class T> __device__ inline T wrapping_subtract(T a, T b) { return T(u64(a) - u64(b)); }
template <class T> __device__ inline T wrapping_multiply(T a, T b) { return T(u64(a) * u64(b)); }
template <class T> __device__ inline T wrapping_negate(T a) { return T(0 - u64(a)); }
template <class T> __device__ inline T wrapping_abs(T a) { return a > 0 ? a : wrapping_negate(a); }

// to_short: the low 16 bits, in a way that NVRTC cannot see through. It would otherwise find uses for
// `abs.s16`, whose result for -32768 ptxas widens to 32768.
__device__ inline i16 to_short(u32 value) { return i16(masked_xor(value, ~0u, 0)); }

// is_signed: of an integer type.
template <class T> constexpr bool is_signed = T(-1) < T(1);

// floor_divide, floor_modulo: toward minus infinity; by zero they give 0.
template <class T> __device__ inline T floor_divide(T a, T b) {
  if (b == 0 || (is_signed<T> && b == T(-1)))
    return wrapping_multiply(a, b);
  return T(a / b - (is_signed<T> && a % b != 0 && (a > 0) != (b > 0)));
}
template <class T> __device__ inline T floor_modulo(T a, T b) {
  return b == 0 ? T(0) : wrapping_subtract(a, wrapping_multiply(floor_divide(a, b), b));
}

// real_floor_divide, real_modulo: as NumPy's, by way of the exact remainder.
template <class T> __device__ CALLED T real_modulo(T a, T b) {
  const T rest = fmod(a, b);
  return rest == 0 ? (b < 0 ? -T(0) : T(0)) : (rest < 0) != (b < 0) ? rest + b : rest;
}
template <class T> __device__ CALLED T real_floor_divide(T a, T b) {
  const T rest = fmod(a, b);
  const T quotient = T(rint(double((a - rest) / b))) - T(rest != 0 && (rest < 0) != (b < 0));
  return b == 0 ? a / b : quotient == 0 ? T(0) * (a / b) : quotient;
}

// sine, cosine, tangent, angle_of, real_power: the library's.
template <class T> __device__ CALLED T sine(T angle) { return sin(angle); }
template <class T> __device__ CALLED T cosine(T angle) { return cos(angle); }
template <class T> __device__ CALLED T tangent(T angle) { return tan(angle); }
template <class T> __device__ CALLED T angle_of(T y, T x) { return atan2(y, x); }
template <class T> __device__ CALLED T real_power(T base, T exponent) { return pow(base, exponent); }

// log_gamma: the library's.
template <class T> __device__ CALLED T log_gamma(T x) { return lgamma(x); }

// hurwitz_zeta, polygamma: as in ir/op.c. Their terms cancel, so they are f64 for every type.
__device__ CALLED double hurwitz_zeta(int order, double x) {
  const double bernoulli[] = {1 / 6.0, -1 / 30.0, 1 / 42.0, -1 / 30.0, 5 / 66.0, -691 / 2730.0, 7 / 6.0};
  double sum = 0;
  while (x < 12 + 2 * order)
    sum += pow(x++, -order - 1.0);
  const double power = pow(x, double(-order));
  double term = power * (order + 1) / (2 * x * x);
  sum += (order ? power / order : -log(x)) + power / (2 * x);
  for (int k = 1; k <= 7; k++) {
    sum += bernoulli[k - 1] * term;
    term *= (order + 2 * k) * (order + 2 * k + 1) / ((2 * k + 1) * (2 * k + 2) * x * x);
  }
  return sum;
}
template <class T> __device__ CALLED T polygamma(T whole_order, T point) {
  const int order = int(whole_order);
  const double x = point, sign = order % 2 ? 1 : -1, fraction = x - floor(x);
  double scale = sign;
  for (int k = 2; k <= order; k++)
    scale *= k;
  if (!(x < 0))
    return T(scale * hurwitz_zeta(order, x));
  if (fraction == 0)
    return T(order % 2 ? infinity() : infinity() - infinity());
  return T(scale * (hurwitz_zeta(order, fraction) +
                    sign * (hurwitz_zeta(order, ceil(x) - x) - hurwitz_zeta(order, 1 - x))));
}

// integer_power: with a negative exponent, truncated toward zero.
template <class T> __device__ inline T integer_power(T base, T exponent) {
  if (is_signed<T> && i64(exponent) < 0 && base != 1 && base != T(-1))
    return 0;
  T result = 1;
  for (u64 bits = u64(exponent); bits; bits >>= 1, base = wrapping_multiply(base, base))
    result = bits & 1 ? wrapping_multiply(result, base) : result;
  return result;
}

// shift_left, shift_right: by any count; a negative one is huge.
template <class T> __device__ inline T shift_left(T a, T count) {
  return u64(count) < 8 * sizeof a ? T(u64(a) << count) : T(0);
}
template <class T> __device__ inline T shift_right(T a, T count) {
  return u64(count) < 8 * sizeof a ? T(a >> count) : T(is_signed<T> && i64(a) < 0 ? -1 : 0);
}

// minimum: NaN if either is.
template <class T> __device__ inline T minimum(T a, T b) { return a < b || a != a ? a : b; }
__device__ inline float minimum(float a, float b) { return min_or_nan(a, b); }

// maximum: NaN if either is.
template <class T> __device__ inline T maximum(T a, T b) { return a > b || a != a ? a : b; }
__device__ inline float maximum(float a, float b) { return max_or_nan(a, b); }

// sign_of: NaN stays.
template <class T> __device__ inline T sign_of(T a) {
  return a > 0 ? T(1) : a == 0 ? T(0) : a == a ? T(-1) : a;
}

// is_nan, is_inf: for floats.
template <class T> __device__ inline bool is_nan(T a) { return a != a; }
__device__ inline bool is_inf(float a) { return fabsf(a) == infinity(); }
__device__ inline bool is_inf(double a) { return fabs(a) == infinity(); }

// saturated: a float to an integer, toward zero; NaN is 0.
template <class T, class Real> __device__ inline T saturated(Real value) {
  constexpr u64 highest = ~0ULL >> (64 - 8 * sizeof(T) + is_signed<T>);
  constexpr T lowest = is_signed<T> ? T(~highest) : T(0);
  return value >= Real(highest) ? T(highest)
         : value > Real(lowest) ? T(value)
         : value == value       ? lowest
                                : T(0);
}

// small_to_float: an integer of up to 22 bits, by way of the mantissa of 1.5 * 2^23.
__device__ inline float small_to_float(int value) { return __uint_as_float(0x4b400000 + value) - 0x1.8p23f; }

// fast_exp: with a relative error of about |value| units in the last place.
__device__ inline float fast_exp(float value) { return fast_exp2(value * 1.44269504f); }

// box_muller: sqrt(-2 log(uniform)) * cos(angle), for an angle between -pi and pi. Near 1 the fast logarithm
// is too coarse, so its series is used.
__device__ inline float box_muller(float uniform, float angle) {
  const float gap = 1 - uniform,
              series = gap * fmaf(gap, fmaf(gap, fmaf(gap, fmaf(gap, 0.4f, 0.5f), 2 / 3.0f), 1.0f), 2.0f);
  return fast_sqrt(gap < 0.0625f ? series : -1.38629436f * fast_log2(uniform)) * fast_cos(angle);
}

// check_range: leaves the site and the subscript for the host, in one store. A trap would end the process's
// use of the GPU.
__device__ inline void check_range(bool needed, i64 subscript, i64 extent, u64 *fault, u32 site) {
  if (needed && (subscript < 0 || subscript >= extent))
    *fault = site | u64(minimum(maximum(subscript, -0x80000000LL), 0x7fffffffLL)) << 32;
}
