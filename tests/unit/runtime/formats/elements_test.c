// The fast conversions must give the very bits of the scalar ones.
#include "runtime/formats/elements.h"
#include <criterion/criterion.h>
#include <math.h>

static const tx_dtype narrow_floats[] = {TX_F8E4M3, TX_F8E5M2, TX_F16, TX_BF16};

static void expect_same_store(tx_dtype type, double value) {
  uint16_t fast = 0, plain = 0;
  tx_store_reals(type, &fast, 1, &value);
  tx_store_scalar(type, &plain, 0, (tx_scalar){.real = value});
  if (fast != plain)
    cr_assert_fail("%a as %s is %#x, not %#x", value, tx_type_name(type), plain, fast);
}

Test(files_elements, every_narrow_float_and_every_tie_between_two) {
  for (int k = 0; k < TX_COUNT(narrow_floats); k++) {
    tx_dtype type = narrow_floats[k];
    for (uint32_t code = 0, next = 1; code < 1U << 8 * tx_type_bytes(type); code++, next++) {
      tx_scalar fast, plain = tx_load_scalar(type, &code, 0);
      tx_load_reals(&(tx_tensor){.type = type, .data = &code}, 0, 1, &fast.real);
      if (fast.integer != plain.integer)
        cr_assert_fail("%#x of %s is %a, not %a", code, tx_type_name(type), plain.real, fast.real);
      double tie = (plain.real + tx_load_scalar(type, &next, 0).real) / 2;
      const double values[] = {plain.real, 4 * plain.real, tie, nextafter(tie, 0), nextafter(tie, 2 * tie)};
      for (int at = 0; at < TX_COUNT(values); at++)
        expect_same_store(type, values[at]);
    }
  }
}

Test(files_elements, counts_finite_values_that_overflow) {
  const double values[] = {448, 449, 65519, 65520, -1e39, INFINITY, NAN};
  double converted[TX_COUNT(values)];
  cr_expect_eq(tx_convert_floats(TX_F8E4M3, converted, TX_F64, values, TX_COUNT(values)), 4);
  cr_expect_eq(tx_convert_floats(TX_F16, converted, TX_F64, values, TX_COUNT(values)), 2);
  cr_expect_eq(tx_convert_floats(TX_F32, converted, TX_F64, values, TX_COUNT(values)), 1);
  cr_expect_eq(tx_convert_floats(TX_F64, converted, TX_F64, values, TX_COUNT(values)), 0);
}
