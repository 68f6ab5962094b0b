// Rounding is judged against the formats' definitions, for every code of the 8- and 16-bit floats.
#include "ir/type.h"
#include <criterion/criterion.h>
#include <math.h>

typedef struct {
  tx_dtype type;
  int bits, fraction_bits, bias;
  unsigned largest; // the code of the largest finite number
  bool has_infinity, saturates;
} format;

static const format FORMATS[] = {
    {TX_F8E4M3, 8, 3, 7, 0x7e, false, true},
    {TX_F8E5M2, 8, 2, 15, 0x7b, true, true},
    {TX_F16, 16, 10, 15, 0x7bff, true, false},
    {TX_BF16, 16, 7, 127, 0x7f7f, true, false},
};

// As if the exponent's field had no reserved values.
static double magnitude_of(const format *f, unsigned code) {
  int field = (int)(code >> f->fraction_bits);
  double fraction = ldexp(code & ((1U << f->fraction_bits) - 1), -f->fraction_bits);
  return field ? ldexp(1 + fraction, field - f->bias) : ldexp(fraction, 1 - f->bias);
}

static double value_of(const format *f, unsigned code) {
  unsigned sign = 1U << (f->bits - 1), rest = code & (sign - 1);
  double special = f->has_infinity && rest == f->largest + 1 ? INFINITY : NAN;
  return copysign(rest <= f->largest ? magnitude_of(f, rest) : special, code & sign ? -1 : 1);
}

static bool identical(double a, double b) {
  return (isnan(a) && isnan(b)) || (a == b && !signbit(a) == !signbit(b));
}

static void expect_rounding(const format *f, double value, unsigned code) {
  if (code > f->largest)
    code = f->largest + !f->saturates;
  for (unsigned negative = 0; negative < 2; negative++) {
    uint16_t stored = 0;
    double given = negative ? -value : value;
    unsigned wanted = code | negative << (f->bits - 1);
    tx_store_scalar(f->type, &stored, 0, (tx_scalar){.real = given});
    if (stored != wanted || !identical(tx_round_to(f->type, given), value_of(f, wanted)))
      cr_assert_fail("%s: %a is stored as %#x and rounds to %a, not %#x", tx_type_name(f->type), given,
                     stored, tx_round_to(f->type, given), wanted);
  }
}

Test(ir_type, every_code_loads_as_its_value) {
  for (const format *f = FORMATS; f < FORMATS + TX_COUNT(FORMATS); f++)
    for (unsigned code = 0; code < 1U << f->bits; code++)
      if (!identical(tx_load_scalar(f->type, &(uint16_t){code}, 0).real, value_of(f, code)))
        cr_assert_fail("%s: code %#x", tx_type_name(f->type), code);
}

#ifdef __SSE__
Test(ir_type, a_subnormal_f16_loads_in_a_process_that_flushes_them) {
  enum { FLUSHES_RESULTS = 1 << 15, FLUSHES_OPERANDS = 1 << 6 };
  unsigned mode = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(mode | FLUSHES_RESULTS | FLUSHES_OPERANDS);
  double least = tx_load_scalar(TX_F16, &(uint16_t){1}, 0).real;
  __builtin_ia32_ldmxcsr(mode);
  cr_expect_eq(least, 0x1p-24);
}
#endif

Test(ir_type, every_gap_rounds_to_nearest_even) {
  for (const format *f = FORMATS; f < FORMATS + TX_COUNT(FORMATS); f++)
    for (unsigned code = 0; code <= f->largest; code++) {
      double low = magnitude_of(f, code), middle = (low + magnitude_of(f, code + 1)) / 2;
      expect_rounding(f, low, code);
      expect_rounding(f, nextafter(middle, 0), code);
      expect_rounding(f, middle, code + code % 2);
      expect_rounding(f, nextafter(middle, INFINITY), code + 1);
    }
}

Test(ir_type, extremes_overflow_or_saturate_and_nan_stays) {
  for (const format *f = FORMATS; f < FORMATS + TX_COUNT(FORMATS); f++) {
    uint16_t stored = 0;
    expect_rounding(f, 1e300, f->largest + 1);
    expect_rounding(f, INFINITY, f->largest + 1);
    expect_rounding(f, 0x1p-1074, 0);
    tx_store_scalar(f->type, &stored, 0, (tx_scalar){.real = NAN});
    cr_expect(isnan(value_of(f, stored)) && isnan(tx_round_to(f->type, NAN)));
  }
}

static int64_t truncated(double value, tx_dtype to) {
  return tx_convert_scalar((tx_scalar){.real = value}, TX_F64, to).integer;
}

Test(ir_type, floats_become_integers_toward_zero_and_saturate) {
  cr_expect_eq(truncated(-2.9, TX_I32), -2);
  cr_expect_eq(truncated(300, TX_I8), 127);
  cr_expect_eq(truncated(-1, TX_U16), 0);
  cr_expect_eq(truncated(NAN, TX_I64), 0);
  cr_expect_eq(truncated(0x1p63, TX_I64), INT64_MAX);
  cr_expect_eq(truncated(-INFINITY, TX_I64), INT64_MIN);
  cr_expect_eq((uint64_t)truncated(0x1p63, TX_U64), UINT64_C(1) << 63);
  cr_expect_eq((uint64_t)truncated(0x1p64, TX_U64), UINT64_MAX);
  cr_expect_eq(truncated(NAN, TX_BOOL), 1);
}

Test(ir_type, a_long_integer_is_rounded_once) {
  // Through f64, the last bit would be lost and leave a tie.
  tx_scalar just_over = {.integer = (INT64_C(1) << 60) + (INT64_C(1) << 36) + 1};
  cr_expect_eq(tx_convert_scalar(just_over, TX_I64, TX_F32).real, 0x1p60 + 0x1p37);
  cr_expect_eq(tx_convert_scalar((tx_scalar){.integer = -1}, TX_U64, TX_F32).real, 0x1p64);
}

Test(ir_type, narrow_integers_wrap) {
  for (int64_t value = -70000; value <= 70000; value++)
    if (tx_wrap(TX_I8, value) != (int8_t)value || tx_wrap(TX_U8, value) != (value & 0xff) ||
        tx_wrap(TX_I16, value) != ((value + 0x18000) & 0xffff) - 0x8000 ||
        tx_wrap(TX_U16, value) != (value & 0xffff))
      cr_assert_fail("%lld", (long long)value);
}
