// A kernel that starts before the last has ended must touch nothing that a run writes until it has waited.
// The simulator runs kernels one after another, so this reads their text.
#include "codegen/codegen.h"
#include "tests/support/context.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(dependent_launch, .fini = test_release);

static const char EVERY_TEMPLATE[] =
    "input x: bf16[256, 128]; input v: f32[256]; weights w: bf16[128, 128]; weights u: bf16[512, 256]\n"
    "state s: f32[512, 256]\n"
    "a = x @ (w * 2); b = softmax(a @ transpose(a)) @ a; c[i, j] = cumsum[j](f32(b[i, j]))\n"
    "d[i, j] = sum[k](abs(c[i, k] - c[j, k])); e[j] = max[i](d[i, j]); f = softmax(e * v)\n"
    "output y = u @ f + s @ f; s[0, j] := y[j + 1]\n"
    "input ids: i32[256]; state table: f32[4096, 128]; table[ids[i], j] += c[i, j]\n"
    "input z: f32[9000]; output sorted[i] = sort[i](z[i]); output middle = median(-z); top, at = topk(v, 2); "
    "output at\n"
    "state counts: i32[9]; counts[i32(c[i, j]) % 9] += 1\n"
    "scan t { h[t, j] = tanh(c[t, j] + (h[t - 1, j] ?? 0)) }; output h\n"
    "state q: f32[4096, 8, 8]; for n < 8 { q[p, i, n] := q[p, i, (n + 1) % 8] * q[p, 0, (n + 2) % 8] }\n"
    "input image: f32[8, 64, 64]; input k: f32[4, 8, 3]\n"
    "output edges[o, i, j < 62] = sum[n, t](image[n, i, j + t] * k[o, n, t])\n"
    "scan t { smooth[t] = z[t] + 0.5 * (smooth[t - 1] ?? 0) }; output smooth\n"
    "output by_x = grad(sum[i, j]((softmax(x @ transpose(x)) @ x)[i, j] ** 2), x)";

Test(dependent_launch, waits_before_it_touches_what_a_run_writes) {
  const tx_plan *plan = plan_of(EVERY_TEMPLATE);
  tx_map seen = {0};
  for (int k = 0; k < plan->launches; k++) {
    const tx_kernel *kernel = plan->kernels.items[k];
    const tx_code *code = tx_emit_kernel(plan, kernel, kernel->schedules.items);
    const char *body = strstr(code->tail, ") {\n"), *wait = strstr(body, "\n  await_earlier_kernels();"),
               *box = strstr(body, "tma_load"), *pointer = strstr(body, "_data");
    cr_assert(code->is_dependent_launch && wait, "%s", code->tail);
    cr_expect((!pointer || pointer > wait) && (!box || box > wait), "%s", code->tail);
    tx_map_put(&test_context, &seen, kernel->template, kernel);
  }
  for (const tx_template *const *each = tx_templates; *each; each++)
    cr_expect(tx_map_get(&seen, *each) || strcmp((*each)->name, "generic") == 0, "%s", (*each)->name);
}

Test(dependent_launch, only_what_no_run_writes_is_read_as_constant) {
  const tx_plan *plan =
      plan_of("input x: f32[999]; state s: f32[999]; t[i] = cumsum[i](x[i]); output y = t[998] * x + s");
  const tx_kernel *last = plan->kernels.items[1];
  const char *code = tx_emit_kernel(plan, last, last->schedules.items)->tail;
  static const char *const parts[] = {"const float *t_data", "const float *s_data", "*__restrict__ x_data"};
  for (int k = 0; k < TX_COUNT(parts); k++)
    cr_expect(strstr(code, parts[k]), "%s", code);
}

Test(dependent_launch, is_only_for_runs_of_several_kernels_from_sm_90) {
  const tx_plan *plan = plan_of(EVERY_TEMPLATE);
  cr_expect_not(tx_is_dependent_launch(plan, plan->kernels.items[plan->launches]));
  plan = plan_under(EVERY_TEMPLATE, NULL, (tx_variant){.target = tx_target_for(89)});
  cr_expect_not(tx_is_dependent_launch(plan, plan->kernels.items[0]));
  plan = plan_of("input x: f32[99]; output y = softmax(x)");
  cr_expect_not(tx_is_dependent_launch(plan, plan->kernels.items[0]));
}
