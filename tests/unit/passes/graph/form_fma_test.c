#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(form_fma, .fini = test_release);

static int fused(const char *definitions) {
  const char *text = tx_format(&test_context, "input x, w, b: f32[5, 40]; %s", definitions);
  return count_operations(PASSES(text, tx_simplify, tx_inline_single, tx_form_fmas), TX_OP_FMA);
}

Test(form_fma, fuses_on_either_side_and_with_either_sign) {
  cr_expect_eq(
      fused("output p = x * w + b; output q = b + x * w; output r = x * w - b; output s = b - x * w"), 4);
  cr_expect_eq(fused("output y = layer_norm(x, w, b)"), 1);
}

Test(form_fma, fuses_sums_of_products_that_are_not_differences) {
  cr_expect_eq(fused("output y = x * x + w * w"), 1);
  cr_expect_eq(fused("output y = 0.9 * x + 0.1 * w * w"), 1);
  cr_expect_eq(fused("output y[i] = sum[k < 3](x[i, k] * w[i, k])"), 2);
  cr_expect_eq(fused("output y = x * w - 4 * b"), 1);
}

Test(form_fma, leaves_integers) { cr_expect_eq(fused("output y = i32(x) * i32(w) + i32(b)"), 0); }

Test(form_fma, keeps_a_product_that_has_another_reader) {
  cr_expect_eq(fused("output y = (x * w + b) / (x * w)"), 0);
  cr_expect_eq(fused("p = x * w; output y = p + b; output z = max[i, j](p[i, j])"), 0);
}

Test(form_fma, lets_the_largest_element_cancel) {
  cr_expect_eq(fused("output y = softmax(x * 0.3)"), 0);
  cr_expect_eq(fused("output y = x * 0.3 - w * 0.3"), 0);
  cr_expect_eq(fused("output m[i] = max[k < 3](x[i, k] * 0.3)\n"
                     "output y[i] = sum[j < 3](exp(x[i, j] * 0.3 - m[i]))"),
               0);
  cr_expect_eq(fused("output y[i, j] = x[i, j] * 0.3 - max[k](x[i, k] * 0.3)"), 0);
  cr_expect_eq(fused("output y[i, j] = x[i, j] * 0.3 - max[k](x[i, k]) * 0.3"), 0);
  cr_expect_eq(fused("output y[i, j < 3] = x[i, j] * 0.3 - max[k < 3](x[i, k] * 0.3)"), 0);
}
