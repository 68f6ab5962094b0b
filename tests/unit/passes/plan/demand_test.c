// Which kernels test a condition before they work.
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(demand, .fini = test_release);

static const tx_plan *plan(const char *statements) {
  return plan_of(tx_format(&test_context, "input x, v, w: bf16[4096, 4096]; input k: i32; input c: bool; %s",
                           statements));
}

// Of its products, how many test that many conditions.
static int products_testing(const tx_plan *plan, int conditions) {
  int count = 0;
  TX_EACH (kernel, plan->kernels)
    count += takes(*kernel, "matmul") && (*kernel)->conditions.count == conditions;
  return count;
}

Test(demand, each_branch_is_skipped_apart) {
  cr_expect_eq(products_testing(plan("if c { y = gelu(x @ v) @ w } else { y = x @ w }; output y"), 1), 3);
  cr_expect_eq(products_testing(plan("y = x; if c { if k > 0 { y = x @ w } }; output y"), 2), 1);
  cr_expect_eq(products_testing(plan("output y = where(k > 0, x @ w, x)"), 1), 1);
}

Test(demand, what_is_needed_elsewhere_is_not_skipped) {
  cr_expect_eq(products_testing(plan("z = x @ w; if c { x = z }; output x, z"), 0), 1);
  cr_expect_eq(products_testing(plan("z = x @ w; if c { x = z } else { x = x @ v + z }; output x"), 0), 1);
}

Test(demand, a_condition_is_computed_before_its_branch) {
  const tx_plan *found = plan("s = 0; if any[i](v[0, i] > 0) { s = max[i, j](x[i, j]) }; output s");
  cr_assert_eq(found->launches, 3);
  cr_expect_eq(found->kernels.items[1]->conditions.count, 1);
}

Test(demand, the_backward_pass_of_a_branch_is_skipped_too) {
  const tx_plan *found = plan("y = x; if c { y = tanh(x @ w) }; loss = sum[i, j](y[i, j] ** 2); "
                              "output dx = grad(loss, x); output dw = grad(loss, w)");
  cr_expect_eq(products_testing(found, 1), 3);
}

Test(demand, a_check_is_skipped_only_in_its_own_branch) {
  const char *read = "y = max[i, j](x[i + k, j] + w[i, j])";
  const tx_plan *inside = plan(tx_format(&test_context, "y = 0; if c { %s }; output y", read));
  const tx_plan *before = plan(tx_format(&test_context, "%s; if c { y = 0 }; output y", read));
  cr_expect_eq(inside->kernels.items[0]->conditions.count, 1);
  cr_expect_eq(before->kernels.items[0]->conditions.count, 0);
}

Test(demand, branches_update_a_state_in_place) {
  const tx_plan *found =
      plan("state s: bf16[4096, 4096]; if c { s[k, j] := x[0, j] } else { s[0, j] += x[1, j] }");
  cr_expect_eq(found->launches, 2);
  cr_expect_eq(found->scratch_bytes, 0);
}

Test(demand, a_bounded_size_leaves_one_branch) {
  const char *text = "size T <= 64; input x: bf16[T, 64]; input w: bf16[64, 64]; "
                     "if T > 8 { require(T <= 64, \"room\"); x = x @ w } else { x = -x }; output x";
  tx_variant variant = {.target = tx_target_for(90), .sizes = &(tx_interval){5, 8}};
  const tx_plan *found = plan_under(text, &(tx_bindings){0}, variant);
  cr_assert_eq(found->launches, 1);
  cr_expect_str_eq(found->kernels.items[0]->template->name, "map");
}
