#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(segment, .fini = test_release);

#define SPARSE                                                                               \
  "size N = 100000; input ptr: i32[N + 1]; input col: i32[16 * N]; input val: f32[16 * N]\n" \
  "input x: f32[N]; input q, key: f32[N, 32]\n"
#define ROW "ptr[i] <= k < ptr[i + 1]"

// Each kernel's stages have no more points than a few times the entries.
static void expect_sparse(const char *text) {
  const tx_plan *plan = plan_of(text);
  TX_EACH (stage, plan->graph->stages)
    cr_expect_leq(tx_stage_points(*stage), 1e8, "%s", text);
}

Test(segment, work_follows_the_entries) {
  expect_sparse(SPARSE "y[i < N, d] = sum[" ROW "](val[k] * key[col[k], d])\n"
                       "output a = grad(total(y * q), val); output b = grad(total(y * q), key)");
  expect_sparse(SPARSE "y[i < N] = max[" ROW "](val[k] * x[col[k]]); output g = grad(total(y), x)");
  expect_sparse(SPARSE "output y[i < N] = sum[" ROW "](exp(sum[d](q[i, d] * key[col[k], d])))");
  expect_sparse(SPARSE "output y[i < N] = sum[" ROW "](sum[ptr[col[k]] <= l < ptr[col[k] + 1]](val[l]))");
  expect_sparse(SPARSE "output y[i < N] = sum[" ROW "](exp(val[k] - max[ptr[i] <= l < ptr[i + 1]](val[l])))");
  expect_sparse(SPARSE "input p: f32[N, 3]\n"
                       "output y[i < N, c] = sum[ptr[col[i]] <= j < ptr[col[i] + 1]](p[j, c] / sum[e]((p[i, "
                       "e] - p[j, e]) ** 2))");
  expect_sparse(SPARSE "output y[i < N] = sum[max(i - 99, 0) <= k < i + 1](x[k])");
}

Test(segment, a_sparse_product_is_one_kernel_with_helpers) {
  const tx_plan *plan = plan_of(SPARSE "output y[i < N] = x[i] + sum[" ROW "](val[k] * x[col[k]])");
  cr_assert_eq(plan->kernels.count, 1);
  cr_expect(takes(plan->kernels.items[0], "segment"));
  cr_expect_gt(parameter_of(plan->kernels.items[0]->schedules.items, "helpers"), 0);
}

Test(segment, dense_ranges_keep_their_fast_paths) {
  const tx_plan *plan =
      plan_of("input a, b: bf16[512, 512]; output y[i, n] = sum[j < i + 1](a[i, j] * b[j, n])");
  cr_expect(takes(plan->kernels.items[plan->kernels.count - 1], "matmul"));
  plan = plan_of("input a, b: bf16[512, 512]; output y[i, n] = sum[n <= j < i + 1](a[i, j] * b[j, n])");
  cr_expect(takes(plan->kernels.items[plan->kernels.count - 1], "matmul"));
  plan = plan_of("input q, k, v: bf16[8, 512, 64]; s[h, i, j] = sum[d](q[h, i, d] * k[h, j, d])\n"
                 "m[h, i] = max[j < i + 1](s[h, i, j]); z[h, i] = sum[j < i + 1](exp(s[h, i, j] - m[h, i]))\n"
                 "output y[h, i, d] = sum[j < i + 1](exp(s[h, i, j] - m[h, i]) * v[h, j, d]) / z[h, i]");
  cr_expect(plan->kernels.count == 1 && takes(plan->kernels.items[0], "attention"));
}

Test(segment, the_gradient_of_a_sliding_window_is_a_gather) {
  const tx_plan *plan =
      plan_of("input x: f32[1000]; y[i < 1000] = mean[max(i - 2, 0) <= j < min(i + 2, 999) + 1](x[j])\n"
              "output g = grad(total(y * y), x)");
  cr_expect_eq(count_stages(plan->graph, TX_STAGE_UPDATE), 0);
}

static int first_segment_has(const char *text, const char *parameter) {
  const tx_plan *plan = plan_of(text);
  TX_EACH (kernel, plan->kernels)
    if (takes(*kernel, "segment"))
      return parameter_of((*kernel)->schedules.items, parameter);
  return 0;
}

Test(segment, teams_suit_the_likely_lengths_and_the_layout) {
  cr_expect_gt(
      first_segment_has(SPARSE "input n: u8[N]; output y[i < N] = sum[k < n[i]](val[col[i] + k])", "along"),
      1);
  cr_expect_gt(
      first_segment_has(SPARSE "output y[i] = sum[ptr[col[i]] <= k < ptr[col[i] + 1]](val[k])", "along"), 1);
  cr_expect_gt(first_segment_has(SPARSE "output y[d, i < N] = sum[" ROW "](key[col[k], d])", "across"), 1);
}

Test(segment, a_compaction_stores_no_places) {
  const tx_plan *plan =
      plan_of("size N = 1000000; input x: f32[N]; keep = x > 0; place[i] = cumsum[i](keep[i])\n"
              "y = f32(zeros(N)); y[place[i] - 1] := x[i] if keep[i]\n"
              "output y; output count = place[N - 1]");
  cr_assert_eq(plan->kernels.count, 2);
  cr_expect(takes(plan->kernels.items[1], "scan") && plan->kernels.items[1]->stores.count == 2);
}
