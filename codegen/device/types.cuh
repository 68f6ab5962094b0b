// The language's types. A narrow float is only bits in memory, which convert to and from float.

// i8, i16, i64, u8, u16, u32, u64: the integers.
using i8 = signed char;
using i16 = short;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

// UNROLL, ROLLED: for loops over registers, and over memory.
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// INLINED: for a lambda whose arguments must be known where it is called.
#define INLINED __attribute__((always_inline))

// CALLED: for a function with loops or many branches. A copy for each of a thread's elements could take
// minutes to compile.
#define CALLED inline __attribute__((noinline))

// infinity, not_a_number: constants that need no header.
__device__ inline float infinity() { return __uint_as_float(0x7f800000); }
__device__ inline float not_a_number() { return __uint_as_float(0x7fffffff); }

// same_bits: as another type of that size.
template <class To, class From> __device__ inline To same_bits(const From &from) {
  static_assert(sizeof(To) == sizeof(From), "the sizes differ");
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// bf16: the upper half of a float.
struct bf16 {
  u16 bits;
  bf16() = default;
  __device__ explicit bf16(float value) : bits(bf16_pair_bits(value, 0)) {}
  __device__ explicit operator float() const { return __uint_as_float(u32(bits) << 16); }
};
__device__ inline u32 packed_word(bf16 *, const float *values) {
  return bf16_pair_bits(values[0], values[1]);
}

// f16: IEEE half precision.
struct f16 {
  u16 bits;
  f16() = default;
  __device__ explicit f16(float value) : bits(f16_bits(value)) {}
  __device__ explicit operator float() const { return f16_value(bits); }
};

// f8e4m3, f8e5m2: 8-bit floats, which saturate. Both are read by way of f16, whose upper byte f8e5m2 is.
template <int FRACTION, int BIAS, int LARGEST> struct Float8 {
  u8 bits;
  Float8() = default;
  __device__ explicit Float8(float value) {
    const float magnitude = fminf(fabsf(value), LARGEST);
    const int exponent = int(__float_as_uint(fmaxf(magnitude, 1.0f / (1 << (BIAS - 1)))) >> 23) - 127;
    const int steps = int(rintf(magnitude * __uint_as_float(u32(127 + FRACTION - exponent) << 23)));
    bits = value != value
               ? 0x7f
               : (__float_as_uint(value) >> 24 & 0x80) | (((exponent + BIAS - 1) << FRACTION) + steps);
  }
  __device__ explicit operator float() const {
    const float value = f16_value((bits & 0x80) << 8 | (bits & 0x7f) << (10 - FRACTION)) * (1 << (15 - BIAS));
    return (bits & 0x7f) == 0x7f ? not_a_number() : value;
  }
};
using f8e4m3 = Float8<3, 7, 448>;
using f8e5m2 = Float8<2, 15, 57344>;

// rounded_to_odd: a float that rounds to any narrower type as the exact value would.
__device__ inline float rounded_to_odd(double value) {
  const float nearest = float(value);
  if (double(nearest) == value || value != value)
    return nearest;
  return __uint_as_float((__float_as_uint(nearest) - (fabs(double(nearest)) > fabs(value))) | 1);
}
template <class Integer> __device__ inline float rounded_to_odd(Integer value) {
  if (sizeof value < 8 || fabs(double(value)) < 0x1p53)
    return rounded_to_odd(double(value));
  return rounded_to_odd(double((value & ~Integer(0xfff)) | (value & 0xfff ? 0x800 : 0)));
}
