#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(approximate, .fini = test_release);

static int fast_operations(const char *text) {
  tx_graph *graph = PASSES(text, tx_inline_single, tx_approximate);
  return count_operations(graph, TX_OP_FAST_EXP) + count_operations(graph, TX_OP_FAST_RECIPROCAL) +
         count_operations(graph, TX_OP_FAST_DIVIDE);
}

Test(approximate, what_is_next_rounded_to_a_narrow_float) {
  cr_expect_eq(fast_operations("input x: bf16[40]; output y = sigmoid(x)"), 2);
  cr_expect_eq(fast_operations("input x: f32[40]; output y = f32(f16(sigmoid(x)))"), 2);
  cr_expect_eq(fast_operations("input x: f16[4, 40]; output y = softmax(x)"), 2);
}

Test(approximate, a_constant_divisor_by_its_reciprocal_if_that_is_normal) {
  cr_expect_eq(
      count_operations(PASSES("input x: bf16[40]; output y = x / 3", tx_approximate), TX_OP_MULTIPLY), 1);
  cr_expect_eq(
      count_operations(PASSES("input x: bf16[40]; output y = x / 3e38", tx_approximate), TX_OP_MULTIPLY), 0);
}

Test(approximate, nothing_that_reaches_a_wide_result) {
  cr_expect_eq(fast_operations("input x: f32[40]; output y = sigmoid(x)"), 0);
  cr_expect_eq(fast_operations("input x: f64[40]; output y = bf16(sigmoid(x))"), 0);
  cr_expect_eq(fast_operations("input x: f32[40]; output e = exp(x); output y = bf16(e)"), 0);
  cr_expect_eq(fast_operations("input x: f32[40]; e = exp(x); e[0] := 1; output e"), 0);
}

Test(approximate, nothing_before_a_step) {
  cr_expect_eq(fast_operations("input a, b: bf16[40]; output y = floor(a / b)"), 0);
  cr_expect_eq(fast_operations("input a, b: bf16[40]; output y = where(exp(a) < b, a, b)"), 0);
  cr_expect_eq(fast_operations("input a: bf16[40]; output y = argmax[j](exp(a[j]))"), 0);
}

Test(approximate, what_is_written_twice_both_times_or_never) {
  tx_graph *graph = PASSES("input x: bf16[4, 40]; m[i] = max[j](x[i, j] / 3); c = where(isinf(m), 0, m)\n"
                           "output y[i] = sum[j](exp(x[i, j] / 3 - c[i]))",
                           tx_approximate);
  cr_expect_eq(count_operations(graph, TX_OP_DIVIDE), 2);
  cr_expect_eq(count_operations(graph, TX_OP_FAST_EXP), 1);
}

static int exact_exponentials(const char *text) { return count_operations(plan_of(text)->graph, TX_OP_EXP); }

Test(approximate, an_operand_that_the_tensor_cores_round_whatever_follows) {
  const char *program = "input x, w: %s[512, 512]; output y = f32(silu(x) @ w)";
  cr_expect_eq(exact_exponentials(tx_format(&test_context, program, "bf16")), 0);
  cr_expect_gt(exact_exponentials(tx_format(&test_context, program, "f32")), 0);
}

Test(approximate, such_an_operand_for_its_other_readers_too) {
  cr_expect_eq(exact_exponentials("input x, w: bf16[512, 512]; h = silu(x); output y = f32(h @ w)\n"
                                  "output s[j] = f32(sum[i](h[i, j]))"),
               0);
}

Test(approximate, the_narrow_gradient_of_a_wide_loss) {
  const char *program =
      "input x: %s[64, 999]; output loss = sum[i](logsumexp(f32(x))[i]); output dx = grad(loss, x)";
  cr_expect_eq(exact_exponentials(tx_format(&test_context, program, "bf16")), 0);
  cr_expect_gt(exact_exponentials(tx_format(&test_context, program, "f32")), 0);
}
