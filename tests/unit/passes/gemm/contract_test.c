// Arithmetic that a sum spells but need not do.
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(contract, .fini = test_release);

#define SQUARES "input a, b, c, d: bf16[1024, 1024]; input v: bf16[1024]\n"
#define CHAIN SQUARES "y[i, l] = sum[j, k](a[i, j] * b[j, k] * c[k, l])\n"

static const double PRODUCT_FLOPS = 0x1p31;

static double flops_of(const tx_plan *plan) {
  double flops = 0;
  TX_EACH (kernel, plan->kernels)
    flops += (*kernel)->flops;
  return flops;
}

static int count_products(const char *text) {
  const tx_plan *plan = plan_of(text);
  int count = 0;
  TX_EACH (kernel, plan->kernels)
    count += takes(*kernel, "matmul") ? (*kernel)->reductions.count : 0;
  return count;
}

static bool skips(const char *text) {
  const tx_plan *plan = plan_of(text);
  bool skips = false;
  TX_EACH (kernel, plan->kernels)
    skips |= strstr((*kernel)->schedules.items->text, "skipping") != NULL;
  return skips;
}

static void order_as_if_large(tx_graph *graph) {
  graph->threshold_scale = 0;
  tx_order_contractions(graph, &(tx_variant){.target = tx_target_for(90)});
}

Test(contract, keeps_every_value) {
  const tx_graph *graph =
      PASSES("input a: f64[40, 50]; input b: f64[50, 60]; input v: f64[60]; input s: f64[40]\n"
             "output y[i] = sum[j, k, r < 3](-a[i, j] * b[j, k] / v[k] / s[i] * 0.3)",
             order_as_if_large);
  cr_expect_eq(count_stages(graph, TX_STAGE_REDUCE), 2);
}

Test(contract, takes_the_cheapest_order) {
  cr_expect_lt(flops_of(plan_of(CHAIN "output y")), 2.1 * PRODUCT_FLOPS);
  cr_expect_lt(flops_of(plan_of(CHAIN "output g = grad(sum[i, l](y[i, l] * d[i, l]), b)")),
               2.1 * PRODUCT_FLOPS);
  cr_expect_lt(flops_of(plan_of(SQUARES "output y[i] = sum[j, k, l](a[i, j] * b[j, k] * c[k, l] * v[l])")),
               1e7);
  cr_expect_lt(flops_of(plan_of(SQUARES "output y = sum[i, j, k](a[i, k] * b[k, j])")), 1e7);
}

Test(contract, leaves_what_a_mask_or_a_range_needs_whole) {
  static const char *const texts[] = {
      SQUARES "output y[i] = sum[j, k](where(k <= i, a[i, j] * b[j, k] * v[k], 0))",
      SQUARES "output y[i] = sum[j, k](exp(a[i, j] + b[j, k]) * c[j, k] * v[k])",
  };
  for (int k = 0; k < TX_COUNT(texts); k++)
    cr_expect_gt(flops_of(plan_of(texts[k])), PRODUCT_FLOPS / 2, "%s", texts[k]);
}

// Its sum alone would overflow.
Test(contract, an_exponential_keeps_its_divisor) {
  const tx_graph *graph = PASSES(
      "input q, k: f64[60, 50]; input t: f64[60]\n"
      "output y[i, p] = sum[j, n](exp(t[j] * 0 + 709) / exp(t[i] * 0 + 709) * q[i, n] * k[j, n] * k[j, p])",
      order_as_if_large);
  cr_expect_eq(count_stages(graph, TX_STAGE_REDUCE), 2);
}

Test(contract, a_sum_of_products_is_several_but_a_difference_is_not) {
  cr_expect_eq(count_products(SQUARES "output y[i, j] = sum[k](a[i, k] * b[k, j] + c[i, k] * d[k, j])"), 2);
  cr_expect_eq(count_products(SQUARES "output y[i, j] = sum[k](a[i, k] * b[k, j] - c[i, k] * d[k, j])"), 0);
  cr_expect_eq(count_products(SQUARES "output y[i, j] = sum[k](a[i, k] * b[k, j] + -c[i, k] * d[k, j])"), 0);
}

Test(contract, gives_up_partial_sums_for_a_memory_limit) {
  const char *text =
      "input l, r: f32[256, 5, 256]; input p: f32[256, 4, 256]; input w: f32[5, 4, 4, 5]\n"
      "output y[a, t, d] = sum[m, b, s, c, v](l[a, m, b] * p[b, s, c] * w[m, t, s, v] * r[d, v, c])";
  const tx_footprint plain = tx_footprint_of(plan_of(text));
  const double limit = plain.tensors + (plain.total - plain.tensors) / 4;
  const tx_variant variant = {.target = tx_target_for(90), .memory_limit = (size_t)limit};
  cr_expect_leq(tx_footprint_of(plan_under(text, NULL, variant)).total, limit);
}

Test(contract, skips_the_tiles_that_a_mask_or_symmetry_rules_out) {
  cr_expect(
      skips("input a, b: bf16[8192, 2048]; output y[i, j] = where(j <= i, (a @ transpose(b))[i, j], 0)"));
  cr_expect(skips("input x: f64[100000, 500]; input w: f64[100000]\n"
                  "output y[i, j] = sum[n](x[n, i] * w[n] * x[n, j])"));
  cr_expect(
      skips("input a, b: bf16[8192, 2048]; output y[i, j] = sum[k](where(j <= i, a[i, k] * b[j, k], 0))"));
  cr_expect_not(skips("input x, z: f64[100000, 500]; output y = transpose(x) @ z"));
  cr_expect_not(skips("input a, b: bf16[8192, 2048]; output z = a @ transpose(b)\n"
                      "output y[i, j] = where(j <= i, z[i, j], 0)"));
  cr_expect_eq(count_launches("input a: f64[4096, 2048]; z = a @ transpose(a)\n"
                              "output y[i, j] = where(j <= i, z[i, j], 0)"),
               1);
}

Test(contract, a_product_that_is_only_reduced_is_not_stored) {
#define REDUCED(LINE) "input x: bf16[8, 1024, 256]; input w: bf16[256, 1000]; z = x @ w; output " LINE
  static const char *const texts[] = {
      REDUCED("y[b, i] = max[j](z[b, i, j])"), REDUCED("y[b, i] = mean[j](tanh(z[b, i, j]))"),
      REDUCED("y[b, j] = mean[i](z[b, i, j])"), REDUCED("y[j] = min[b, i](z[b, i, j])")};
  for (int k = 0; k < TX_COUNT(texts); k++)
    cr_expect_lt(plan_of(texts[k])->scratch_bytes, 3 << 20, "%s", texts[k]);
}
