// Which stages share a kernel, and how they line up in it.
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(fuse, .fini = test_release);

static const char *program(const char *definitions) {
  return tx_format(&test_context, "input x, w: f32[4096, 4096]; input t: i32[4096]; %s", definitions);
}

static const tx_kernel *only_kernel(const char *definitions) {
  const tx_plan *plan = plan_of(program(definitions));
  cr_assert_eq(plan->kernels.count, 1, "%s", definitions);
  return plan->kernels.items[0];
}

static void expect_refusal(const char *definitions, const char *why) {
  const tx_plan *plan = plan_of(program(definitions));
  bool found = false;
  TX_EACH (kernel, plan->kernels)
    found |= strstr((*kernel)->reason, why) != NULL;
  cr_expect(found, "%s\nno kernel says: %s", definitions, why);
}

Test(fuse, stores_only_what_is_needed_outside) {
  const tx_kernel *kernel = only_kernel("output y = softmax(layer_norm(x, 2, 1))");
  cr_expect_eq(kernel->reductions.count, 4);
  cr_expect_eq(kernel->stores.count, 1);
}

Test(fuse, joins_siblings_that_read_one_tensor) {
  cr_expect_eq(only_kernel("output a = x + 1; output b = x * w")->stores.count, 2);
  const tx_kernel *kernel =
      only_kernel("output a[i] = sum[j](x[i, j]); output b[i] = argmax[j](x[i, j]); output c = 2 * x");
  cr_expect_eq(kernel->passes.plain, 1);
}

Test(fuse, lines_up_through_a_reshape_and_across_dimensions) {
  cr_expect_eq(only_kernel("output y = reshape(softmax(reshape(x, -1, 64)), 4096, 4096)")->reductions.count,
               2);
  const tx_kernel *kernel = only_kernel(
      "v = reshape(x, 64, 1024, 256); m[c] = mean[b, s](v[b, c, s]); output y[b, c, s] = v[b, c, s] - m[c]");
  cr_expect(tx_equals(tx_extent(kernel->row), 1024));
}

Test(fuse, counts_a_pass_less_for_an_online_sum) {
  const tx_kernel *kernel = only_kernel("output y = softmax(x)");
  cr_expect_eq(kernel->passes.plain, 3);
  cr_expect_eq(kernel->passes.online, 2);
  cr_expect_eq(kernel->reductions.items[1].statistic, 0);
  cr_expect_eq(only_kernel("output v[j] = mean[i]((x[i, j] - mean[k](x[k, j])) ** 2)")->passes.online, 1);
}

Test(fuse, does_not_sum_online_if_the_weight_comes_later) {
  const tx_kernel *kernel = only_kernel(
      "mu[i] = mean[j](w[i, j]); output y[i] = sum[j](exp(x[i, j] - max[k](x[i, k])) * (w[i, j] - mu[i]))");
  cr_expect_eq(kernel->passes.online, 2);
}

Test(fuse, says_why_it_refuses) {
  expect_refusal("m[i] = max[j](x[i, j]); output y[i, j] = x[i, j] - m[t[i]]", "another thread");
  expect_refusal("m[i] = max[j](x[i, j]); output y[i < 4096] = m[i - 1] ?? 0", "another thread");
  expect_refusal("m[i] = max[j](x[i, j]); output y[j] = sum[i](x[i, j] - m[i])", "different rows");
  expect_refusal("c[i, j] = cumsum[j](x[i, j]); output y[i] = max[j](c[i, j])", "do not mix");
  expect_refusal("c[i, j] = cumsum[j](x[i, j]); output y[i, j] = cummax[j](c[i, j])", "one scan needs");
  expect_refusal("x[t[i], 0] := 1; output y = x + 1", "update runs alone");
  expect_refusal("m[i] = max[j](x[i, j]); top = max[i](m[i]); output y[i, j] = x[i, j] - m[i] + top",
                 "between them");
}

Test(fuse, rounds_for_its_own_stages_what_other_kernels_see_rounded) {
  tx_plan *plan =
      plan_of("input x: bf16[1048576, 16]; s[i] = sum[j](x[i, j] * x[0, j]); output y[i] = f32(s[i]) * 2; "
              "output top = max[i](s[i])");
  cr_assert_eq(plan->kernels.count, 2);
  tx_expr doubled = plan->kernels.items[0]->stores.items[1].value;
  cr_expect(doubled->operands[0]->op == TX_OP_CONVERT && doubled->operands[0]->target == TX_BF16);
}

Test(fuse, launches_nothing_for_an_empty_result) {
  cr_expect_eq(count_launches("input x: f32[0, 9]; output y = softmax(x)"), 0);
}

// Expressions are never freed, so their number measures the work without a clock.
Test(fuse, plans_twice_the_layers_with_twice_the_work) {
  const char *layers = "input x: f32[16, 64]; weights g: f32[64]; weights w: f32[%1$d, 64, 64]\n"
                       "for l < %1$d { x = x + softmax(layer_norm(x, g, g) @ w[l]) }; output x";
  const tx_plan *some = plan_of(tx_format(&test_context, layers, 40)),
                *more = plan_of(tx_format(&test_context, layers, 80));
  cr_expect_leq(more->kernels.count, 2 * some->kernels.count + 2);
  cr_expect_lt(more->graph->node_count, 2.2 * some->graph->node_count);
}

Test(fuse, takes_rows_that_have_a_bounded_size_in_the_middle) {
  cr_expect_eq(count_launches("size T <= 300; input x: bf16[3, T, 32]; output y = softmax(x)"), 1);
}
