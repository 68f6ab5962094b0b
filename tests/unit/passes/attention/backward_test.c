// What becomes a backward kernel. tests/kernels/attentions.py checks the kernels' values.
#include "codegen/codegen.h"
#include "ir/print.h"
#include "passes/schedule/attention_backward.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(attention_backward, .fini = test_release);

static void fuse_attention(tx_graph *graph) {
  tx_fuse_attention(graph, &(tx_variant){.target = tx_target_for(90)});
}

static const char *trained(const char *sizes, const char *weight, const char *more) {
  return tx_format(&test_context,
                   "size %s; input q, up: bf16[4, S, D]; input k, v: bf16[2, S, D]; input slope: bf16[4]\n"
                   "x[h, i, j] = sum[d](q[h, i, d] * k[h // 2, j, d]) / 3 + slope[h] * bf16((j - i) / 16)\n"
                   "s[h, i, j] = where(j <= i, x[h, i, j], -inf); m[h, i] = max[j](s[h, i, j])\n"
                   "output o[h, i, e] = sum[j]((%s) * v[h // 2, j, e]); loss = sum[...](o[...] * up[...])\n"
                   "output dq = grad(loss, q); output dk = grad(loss, k); output dv = grad(loss, v)\n%s",
                   sizes, weight, more);
}

static const char *const softmaxes[] = {
    "bf16(softmax(f32(s)))[h, i, j]", // the kernels round this elsewhere
    "softmax(s)[h, i, j]",
    "exp(log_softmax(s)[h, i, j])",
    "exp(s[h, i, j] - logsumexp(s)[h, i])",
    "exp(s[h, i, j] - m[h, i]) / sum[n](exp(s[h, i, n] - m[h, i]))",
};

static const tx_kernel *backward_kernel(const tx_plan *plan) {
  TX_EACH (kernel, plan->kernels)
    if ((*kernel)->composite && (*kernel)->composite->backward)
      return *kernel;
  cr_assert_fail("there is no backward kernel");
  return NULL;
}

Test(attention_backward, the_rewritten_stages_have_the_same_values) {
  static const char *const others[] = {"where(uniform(s, 3)[h, i, j] < 0.25, 0, softmax(s)[h, i, j] * 2)",
                                       "sigmoid(s[h, i, j]) / 24", "softmax(s)[h, i, j] * (j % 3 - 0.5)"};
  for (int k = 1; k < TX_COUNT(softmaxes) + TX_COUNT(others); k++) {
    const char *weight = k < TX_COUNT(softmaxes) ? softmaxes[k] : others[k - TX_COUNT(softmaxes)];
    const tx_graph *graph = PASSES(trained("S = 20, D = 16", weight, "output by_slope = grad(loss, slope)"),
                                   tx_simplify, fuse_attention);
    TX_EACH (stage, graph->stages)
      cr_expect((*stage)->owner || (*stage)->rank != 3 || tx_stage_elements(*stage) != 4 * 20 * 20, "%s",
                weight);
  }
}

// A shift and a delta, as in FlashAttention.
Test(attention_backward, every_softmax_needs_two_numbers_for_a_query) {
  for (int k = 0; k < TX_COUNT(softmaxes); k++) {
    const tx_kernel *kernel = backward_kernel(plan_of(trained("S = 512, D = 64", softmaxes[k], "")));
    const tx_lowered_attention_backward *found = lowered(kernel)->lowered;
    cr_expect_eq(found->query_values.count, 2, "%s", softmaxes[k]);
    cr_expect(found->weight.value && found->mask.value, "%s", softmaxes[k]);
  }
}

Test(attention_backward, scratch_grows_with_the_length_on_every_gpu) {
  static const int archs[] = {80, 86, 90, 100, 120};
  for (int k = 0; k < TX_COUNT(archs); k++)
    for (int size = 64; size <= 256; size *= 2) {
      const char *sizes = tx_format(&test_context, "S = 131072, D = %d", size);
      const tx_plan *plan = plan_under(trained(sizes, softmaxes[0], "output by_slope = grad(loss, slope)"),
                                       NULL, (tx_variant){.target = tx_target_for(archs[k])});
      cr_expect_leq(plan->scratch_bytes, (size_t)3 * 4 * 131072 * (size + 8) * sizeof(float));
      const tx_kernel *kernel = backward_kernel(plan);
      TX_EACH (schedule, kernel->schedules)
        cr_expect_leq(tx_emit_kernel(plan, kernel, schedule)->shared_bytes,
                      (size_t)plan->variant.target.shared_bytes);
    }
}

Test(attention_backward, padding_keeps_the_scratch_linear) {
  static const char *const paddings[][2] = {{"j < n", "i < n"},
                                            {"j < n and i < n", "i < n"},
                                            {"j < i - 10", "i > 10"},
                                            {"valid[b, j] or j == 0", "valid[b, i]"},
                                            {"valid[b, j] and j <= i", "valid[b, i]"},
                                            {"valid[b, j] and valid[b, i]", "valid[b, i]"}};
  for (int k = 0; k < 2 * TX_COUNT(paddings); k++) {
    const char *text =
        tx_format(&test_context,
                  "input q, k, v, up: bf16[2, 8192, 64]; input valid: bool[2, 8192]; input n: i32\n"
                  "s[b, i, j] = where(%s, (q @ transpose(k))[b, i, j], -inf); %s o = softmax(s) @ v\n"
                  "loss = sum[b, i, e](where(%s, o[b, i, e] * up[b, i, e], 0))\n"
                  "output dq = grad(loss, q); output dk = grad(loss, k); output dv = grad(loss, v)",
                  paddings[k / 2][0], k % 2 ? "output" : "", paddings[k / 2][1]);
    cr_expect_lt(plan_of(text)->scratch_bytes, (size_t)8192 * 8192, "%s", text);
  }
}

static int count_backward_kernels(const char *text) {
  int count = 0;
  const tx_plan *plan = plan_of(text);
  TX_EACH (kernel, plan->kernels)
    count += (*kernel)->composite && (*kernel)->composite->backward;
  return count;
}

Test(attention_backward, layers_may_share_a_bias_of_the_scores_own_shape) {
  cr_expect_eq(count_backward_kernels("input q, k, v, up: bf16[2, 512, 64]; input bias: bf16[2, 512, 512]\n"
                                      "def layer(x, k, v, bias) = softmax(x @ transpose(k) + bias) @ v\n"
                                      "o = layer(layer(q, k, v, bias), k, v, bias)\n"
                                      "loss = sum[...](o[...] * up[...])\n"
                                      "output dq = grad(loss, q); output dbias = grad(loss, bias)"),
               2);
}

Test(attention_backward, a_batch_of_one_is_fused_as_any_other) {
  cr_expect_eq(count_backward_kernels("input q, k, v, up: bf16[1, 512, 64]; input a, c: bf16[1, 512]\n"
                                      "x = q @ transpose(k); s[b, i, j] = x[b, i, j] / a[b, i] / c[b, j]\n"
                                      "o = softmax(s) @ v; loss = sum[...](o[...] * up[...])\n"
                                      "output da = grad(loss, a); output dc = grad(loss, c)"),
               1);
}

Test(attention_backward, a_perceptron_whose_forward_pass_is_apart_has_none) {
  cr_expect_eq(count_backward_kernels("input x, y: bf16[65536, 64]; input a: bf16[64, 256]\n"
                                      "input b: bf16[256, 64]; o = gelu(x @ a) @ b\n"
                                      "loss = mean[...]((o[...] - y[...]) ** 2)\n"
                                      "output da = grad(loss, a); output dx = grad(loss, x)"),
               0);
}

// Its maximum must then be that of the very scores which the gradient compares with it.
Test(attention_backward, the_forward_pass_is_not_fused_without_it) {
  tx_writer text = {.context = &test_context};
  tx_print_plan(&text,
                plan_of(trained("S = 512, D = 64",
                                "exp(s[h, i, j] - m[h, i]) / (1 + sum[n](exp(s[h, i, n] - m[h, i])))", "")));
  cr_expect(strstr(tx_written(&text), "its gradient needs more than one pass") &&
                !strstr(tx_written(&text), "kernel o: attention"),
            "%s", tx_written(&text));
}
