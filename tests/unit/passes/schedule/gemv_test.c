// Which products take the gemv template, and how it reads their weights. tests/kernels/programs.py checks the
// values.
#include "codegen/codegen.h"
#include "tests/support/context.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(gemv, .fini = test_release);

Test(gemv, is_found_by_structure) {
  static const struct {
    const char *source;
    int sums; // in its one kernel, or 0 if that is no gemv
  } cases[] = {
      {"input x: bf16[4096]; input w: bf16[4097, 4096]; output y = w @ x", 1},
      {"input x: f32[5, 999]; input w: f32[999, 1001]; input b: f32[1001]; output y = gelu(x @ w + b)", 5},
      {"input x: f16[2048, 8]; input g, u: f16[4096, 2048]; output y = silu(g @ x) * (u @ x)", 16},
      {"input x: bf16[8, 4096]; input q: i8[4096, 4096]; input s: bf16[4096]; output y = x @ (q * s)", 8},
      {"input a, b: f32[4096, 4096]; output y[i] = sum[k](a[i, k] * b[i, k])", 0},
      {"input x: f32[4096]; input w: f32[4096, 4096]; output y[i] = max[k](w[i, k] * x[k])", 0},
  };
  for (int k = 0; k < TX_COUNT(cases); k++) {
    const tx_plan *plan = plan_of(cases[k].source);
    cr_assert_eq(plan->kernels.count, 1, "%s", cases[k].source);
    const tx_kernel *kernel = plan->kernels.items[0];
    cr_expect_eq(takes(kernel, "gemv") ? lowered(kernel)->reductions.count : 0, cases[k].sums, "%s",
                 cases[k].source);
  }
}

Test(gemv, nibbles_are_loaded_whole_and_scaled_after_their_sum) {
  const tx_plan *plan =
      plan_of("input x: bf16[4096]; input p: u8[4096, 2048]; input s: bf16[4096, 64]\n"
              "output y[n] = sum[k](x[k] * (s[n, k // 64] * (i32(p[n, k // 2] >> k % 2 * 4 & 15) - 8)))");
  const tx_kernel *kernel = plan->kernels.items[0];
  const char *code = tx_emit_kernel(plan, kernel, kernel->schedules.items)->tail;
  static const char *const parts[] = {"load<16>(p_data", "field_to_float<4, 0>(p_held",
                                      "fmaf(run.y_sum, float(s_held"};
  for (int k = 0; k < TX_COUNT(parts); k++)
    cr_expect(strstr(code, parts[k]), "no %s", parts[k]);
}
