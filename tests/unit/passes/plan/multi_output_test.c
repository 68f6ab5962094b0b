// What joins a product with few rows: a norm before it, and partners and updates after it.
// tests/kernels/programs.py checks the kernels' values.
#include "codegen/codegen.h"
#include "tests/support/context.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(multi_output, .fini = test_release);

#define OPERANDS                                                                          \
  "input x: bf16[1, 512]; input g: bf16[512]; input p: i32; weights w: bf16[1024, 512]\n" \
  "weights v: bf16[256, 512]; state cache: bf16[99, 1024]; state narrow: bf16[4, 99, 64]\n"
#define PRODUCT OPERANDS "z = (x @ transpose(w))[0]\n"

Test(multi_output, is_one_kernel_that_computes_each_sum_once) {
  static const struct {
    const char *source;
    int rows, sums;
  } cases[] = {
      {OPERANDS "output y = rms_norm(x, g) @ transpose(w)", 1024, 2},
      {OPERANDS "output y = (x / sqrt(sum[t, k](x[t, k] ** 2))) @ transpose(w)", 1024, 2},
      {PRODUCT "cache[p, n] := z[n]", 1024, 1},
      {PRODUCT "output y[n < 512] = silu(z[n]) * z[n + 512]", 1024 / 2, 2},
      {PRODUCT "output y[n < 1024] = where(n % 2 == 0, z[n] - z[n + 1], z[n] + z[n - 1])", 1024 / 2, 2},
      {PRODUCT "output y[h < 16, e < 64] = z[64 * h + e] - z[64 * h + (e + 32) % 64]", 1024 / 2, 2},
      {PRODUCT "output y[h < 16, e < 64] = where(e < 16, z[64 * h + e + 16], z[64 * h + e] + where(e < 32, "
               "z[64 * h + e - 16], 0))",
       1024 / 4, 4},
      {OPERANDS "n = rms_norm(x, g); output q = n @ transpose(w)\n"
                "narrow[h, p + t, e] := reshape(n @ transpose(v), 1, 4, 64)[t, h, e]",
       256, 1 + 4 + 1},
  };
  for (int k = 0; k < TX_COUNT(cases); k++) {
    const tx_plan *plan = plan_of(cases[k].source);
    const tx_kernel *kernel = plan->kernels.items[0];
    cr_expect(plan->kernels.count == 1 && takes(kernel, "gemv"), "%s", cases[k].source);
    cr_expect_eq(kernel->row->range.high + 1, cases[k].rows, "%s", cases[k].source);
    cr_expect_eq(kernel->reductions.count, cases[k].sums, "%s", cases[k].source);
  }
}

Test(multi_output, leaves_apart_what_it_would_repeat_or_overwrite) {
  static const char *const sources[] = {
      PRODUCT "output y[n < 1023] = z[n] + z[n + 1]",
      PRODUCT "input at: i32[1024]; output y[n] = z[at[n]]",
      PRODUCT "input at: i32[1024]; cache[at[n], 0] += z[n]",
      OPERANDS "state s: f32[600, 512]; s[p, n < 512] := sum[k](s[n, k] * x[0, k])",
      OPERANDS "output n = rms_norm(x, g); output y = n @ transpose(w)",
      OPERANDS "output y = layer_norm(x, g, 0) @ transpose(w)",
      OPERANDS "weights huge: bf16[500000, 512]; output y = rms_norm(x, g) @ transpose(huge)",
  };
  for (int k = 0; k < TX_COUNT(sources); k++) {
    const tx_plan *plan = plan_of(sources[k]);
    cr_expect_geq(plan->launches, 2, "%s", sources[k]);
    TX_EACH (kernel, plan->kernels)
      cr_expect(!(*kernel)->is_multi_output && !strstr((*kernel)->reason, "copies"), "%s", sources[k]);
  }
}

Test(multi_output, an_empty_update_stays_apart) {
  const tx_plan *plan = plan_of(PRODUCT "cache[p, n < 0] := z[n]; output z");
  TX_EACH (kernel, plan->kernels)
    cr_expect_not((*kernel)->is_multi_output);
}

Test(multi_output, a_folded_norm_has_the_same_value) {
  tx_graph *graph = PASSES("input x: f32[2, 4, 16]; input w: f32[40, 64]; s[t] = sum[h, e](x[t, h, e] ** 2)\n"
                           "n[t, k < 64] = x[t, k // 16, k % 16] / sqrt(s[t]); output y = n @ transpose(w)",
                           tx_simplify, tx_inline_single, tx_fold_norms);
  cr_expect_eq(stage_named(graph, "y")->kind, TX_STAGE_MAP);
  cr_expect_null(stage_named(graph, "s"));
}

Test(multi_output, forgets_the_bands_of_a_placement_that_failed) {
  tx_variant variant = {.target = tx_target_for(90)};
  variant.target.multiprocessors = 4; // so that a band has as many rows as the product has terms
  const tx_plan *plan =
      plan_under("input w: bf16[1024, 64]; input x: bf16[64]; input u: bf16[1024]; v = w @ x\n"
                 "output r[i < 512] = v[i] * v[i + 512]; output s[j] = sum[i](w[i, j] * u[i])",
                 NULL, variant);
  TX_EACH (kernel, plan->kernels)
    cr_expect(!(*kernel)->is_multi_output || takes(*kernel, "gemv"), "%s", (*kernel)->name);
}
