// The memory-bound workloads are one launch, for what they compute and not for how they are written.
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(workloads, .fini = test_release);

static const struct {
  const char *name;
  int launches;
  tx_definition odd_sizes[2];
  const char *respelled; // with other names, and operands in another order
} workloads[] = {
    {"bias_gelu",
     1,
     {{"M", "16381"}, {"N", "4099"}},
     "input p: bf16[4096]; input q, u: bf16[16384, 4096]; output o = u + gelu(p + q)"},
    {"black_scholes",
     1,
     {{"N", "33554393"}},
     "input a, b, c: f32[33554432]; input r, v: f32; def phi(z) = (erf(z / sqrt(2)) + 1) * 0.5\n"
     "p = abs(a) + 1; q = abs(b) + 1; w = abs(c) + 0.1; u = (w * (v * v / 2 + r) + log(p / q)) / (sqrt(w) * "
     "v)\n"
     "due = exp(w * -r) * q; output up = phi(u) * p - phi(u - sqrt(w) * v) * due; output down = due + up - "
     "p"},
    {"adamw",
     1,
     {{"N", "33554393"}},
     "state a, b, c: f32[33554432]; input d: f32[33554432]; input e: f32\n"
     "b = d * d * 0.001 + b * 0.999; a = d * 0.1 + a * 0.9; c = (1 - 0.01 * e) * c - a * e / (1e-8 + "
     "sqrt(b))"},
    {"transpose_add", 1, {{"N", "8191"}}, "input p, q: f32[8192, 8192]; output o = transpose(p) + q"},
    {"rope",
     2,
     {{"T", "2047"}, {"D", "126"}},
     "input q: bf16[8, 2048, 32, 128]; w[p < 2048, e < 128] = 10000 ** (-(e % 64) / 64) * p\n"
     "output o[n, p, g, e] = sin(w[p, e]) * where(e >= 64, q[n, p, g, e - 64], -q[n, p, g, 64 + e]) + "
     "cos(w[p, e]) * q[n, p, g, e]"},
    {"heat",
     1,
     {{"H", "8191"}, {"W", "8193"}},
     "input p: f32[8192, 8192]\n"
     "output o[a, b] = ((p[a, 1 + b] ?? 0) + (p[1 + a, b] ?? 0) - p[a, b] * 4 + (p[a, b - 1] ?? 0) + (p[a - "
     "1, b] ?? 0)) * 0.2 + p[a, b]"},
    {"softmax",
     1,
     {{"M", "16381"}, {"N", "4099"}},
     "input p: bf16[16384, 4096]; top[a] = max[b](p[a, b])\n"
     "output o[a, b] = 1 / sum[c](exp(-top[a] + p[a, c])) * exp(p[a, b] - top[a])"},
    {"softmax_long",
     1,
     {{"M", "509"}, {"N", "131071"}},
     "input p: f32[512, 131072]; output o = exp(log_softmax(p))"},
    {"layer_norm",
     1,
     {{"M", "65521"}, {"N", "769"}},
     "input g, s: bf16[768]; input p: bf16[65536, 768]; d[a, b] = p[a, b] - sum[c](p[a, c]) / 768\n"
     "output o[a, b] = s[b] + g[b] * d[a, b] / sqrt(1e-5 + sum[c](d[a, c] * d[a, c]) / 768)"},
    {"add_rms_norm",
     1,
     {{"M", "16381"}, {"N", "4099"}},
     "input g: bf16[4096]; input p, q: bf16[16384, 4096]; s = q + p\n"
     "output o[a, b] = g[b] * rsqrt(1e-6 + mean[c](s[a, c] * s[a, c])) * s[a, b]; output s"},
    {"cross_entropy",
     1,
     {{"M", "8191"}, {"V", "50021"}},
     "input t: i64[8192]; input p: bf16[8192, 50257]; output o[a] = -log_softmax(f32(p))[a, t[a]]"},
    {"column_stats",
     1,
     {{"M", "65521"}, {"N", "1021"}},
     "input p: f32[65536, 1024]; c[b] = sum[a](p[a, b]) / 65536\n"
     "output v[b] = sum[a]((c[b] - p[a, b]) * (c[b] - p[a, b]) / 65536); output c"},
    {"cosine",
     1,
     {{"N", "67108859"}},
     "input p, q: f32[67108864]; s = q + p; output o = rsqrt(sum[k](s[k] * s[k]) * (p @ p)) * (s @ p)"},
    {"cumsum",
     1,
     {{"M", "2047"}, {"N", "32771"}},
     "input p: f32[2048, 32768]; q = abs(p); output o[a, b] = cumsum[b](q[a, b])"},
};

static const tx_plan *plan_workload(int k, bool odd) {
  const char *text = front_read_file(tx_format(&test_context, "bench/workloads/%s.tx", workloads[k].name));
  tx_bindings sizes = {0};
  for (int size = 0; size < (workloads[k].odd_sizes[1].name ? 2 : 1); size++)
    TX_PUSH(&test_context, sizes.definitions, workloads[k].odd_sizes[size]);
  return plan_under(text, odd ? &sizes : NULL, (tx_variant){.target = tx_target_for(90)});
}

static const tx_kernel *main_kernel(const tx_plan *plan) {
  return plan->kernels.items[plan->kernels.count - 1];
}

static void expect_like_the_original(int k, const tx_plan *plan) {
  const tx_kernel *original = main_kernel(plan_workload(k, false));
  cr_expect_eq(plan->kernels.count, workloads[k].launches, "%s has %d launches", workloads[k].name,
               plan->kernels.count);
  cr_expect_str_eq(main_kernel(plan)->template->name, original->template->name, "%s", workloads[k].name);
  cr_expect_eq(main_kernel(plan)->passes.online, original->passes.online, "%s", workloads[k].name);
}

Test(workloads, as_they_are) {
  for (int k = 0; k < TX_COUNT(workloads); k++)
    cr_expect_eq(plan_workload(k, false)->kernels.count, workloads[k].launches, "%s", workloads[k].name);
}

Test(workloads, at_odd_sizes) {
  for (int k = 0; k < TX_COUNT(workloads); k++)
    expect_like_the_original(k, plan_workload(k, true));
}

Test(workloads, respelled) {
  for (int k = 0; k < TX_COUNT(workloads); k++)
    expect_like_the_original(k, plan_of(workloads[k].respelled));
}
