// What backward passes become. Their values are checked against finite differences and PyTorch elsewhere.
#include "tests/support/context.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(backward, .fini = test_release);

static int count_templates(const tx_plan *plan, const char *template) {
  int count = 0;
  TX_EACH (kernel, plan->kernels)
    count += takes(*kernel, template);
  return count;
}

Test(backward, a_softmaxs_maximum_costs_nothing) {
  static const char *const spellings[] = {
      "y = softmax(x)",
      "y = log_softmax(x * 0.3)",
      "y[i, j] = x[i, j] - logsumexp(x)[i]",
      "m[i] = max[j](x[i, j]); e[i, j] = exp2((x[i, j] - m[i]) / t); y[i, j] = e[i, j] / sum[k](e[i, k])",
      ("m[i] = max[j](x[i, j]); e[i, j] = where(j < i, exp(x[i, j] - m[i]), 0)\n"
       "y[i, j] = e[i, j] * (1 / sum[k](e[i, k]))"),
  };
  const char *program =
      "input x, dy: f32[64, 99]; input t: f32; %s; output dx = grad(sum[i, j](y[i, j] * dy[i, j]), x)";
  for (int k = 0; k < TX_COUNT(spellings); k++)
    cr_expect_eq(
        count_operations(PASSES(tx_format(&test_context, program, spellings[k]), tx_simplify), TX_OP_EQUAL),
        0, "%s", spellings[k]);
  const char *unbalanced =
      "m[i] = max[j](x[i, j]); y[i, j] = exp(x[i, j] - m[i]) / sum[k](exp(x[i, k] - 2 * m[i]))";
  cr_expect_gt(
      count_operations(PASSES(tx_format(&test_context, program, unbalanced), tx_simplify), TX_OP_EQUAL), 0);
}

Test(backward, only_subscripts_that_are_data_scatter) {
  static const char *const reads[] = {"x[i + j, 3]",
                                      "x[2 * i + j % 3, j]",
                                      "x[i // 2, j % 100]",
                                      "x[(i + 7) % 500, 499 - j]",
                                      "x[i, i]",
                                      "(x[i - 1, j + 1] ?? 0)",
                                      "x[(200 * i + j) // 500, (200 * i + j) % 500]",
                                      "x[i, at[i]]",
                                      "x[at[i], j]"};
  for (int k = 0; k < TX_COUNT(reads); k++) {
    tx_graph *graph =
        PASSES_UNCOMPARED(tx_format(&test_context,
                                    "input x: f32[500, 500]; input dy: f32[200, 200]; input at: i32[200]\n"
                                    "output dx = grad(sum[i < 200, j < 200](%s * dy[i, j]), x)",
                                    reads[k]),
                          tx_simplify);
    cr_expect_eq(count_stages(graph, TX_STAGE_UPDATE), k == TX_COUNT(reads) - 1, "%s", reads[k]);
  }
}

Test(backward, products_and_convolutions_stay_on_the_tensor_cores) {
  const tx_plan *plan = plan_of("input x, dy: bf16[512, 512]; input w: bf16[512, 512]\n"
                                "loss = sum[i, j](f32(x @ transpose(w))[i, j] * dy[i, j])\n"
                                "output dx = grad(loss, x); output dw = grad(loss, w)");
  cr_expect_eq(count_templates(plan, "matmul"), 2);
  TX_EACH (kernel, plan->kernels)
    cr_expect((*kernel)->reductions.count == 0 || (*kernel)->reductions.items->stage->precision_parts == 1);
  plan =
      plan_of("input x, dy: bf16[64, 32, 32, 64]; input k: bf16[64, 3, 3, 64]\n"
              "y[b, h < 32, w < 32, o] = sum[r, s, c]((x[b, h + r - 1, w + s - 1, c] ?? 0) * k[o, r, s, c])\n"
              "loss = sum[...](y[...] * dy[...]); output dx = grad(loss, x); output dk = grad(loss, k)");
  cr_expect_eq(count_templates(plan, "matmul"), 2);
  cr_expect_eq(plan->launches, 3); // the last adds up the filter's partial sums
}

Test(backward, a_padded_pooling_stores_no_windows) {
  const tx_plan *plan = plan_of("input x: bf16[64, 56, 56, 64]; input dy: bf16[64, 28, 28, 64]\n"
                                "y[b, h < 28, w < 28, c] =\n"
                                "  max[r < 3, s < 3](x[b, 2 * h + r - 1, 2 * w + s - 1, c] ?? -inf)\n"
                                "output dx = grad(sum[...](y[...] * dy[...]), x)");
  cr_expect_eq(count_templates(plan, "map"), plan->launches);
  cr_expect_leq(plan->scratch_bytes, 2 * 64 * 28 * 28 * 64 * sizeof(float));
}

Test(backward, a_relu_between_batch_norms_keeps_only_its_mask) {
  const tx_plan *plan = plan_of("input x, r, dy: bf16[65536, 256]; input g: f32[256]\n"
                                "mu[c] = mean[i](f32(x[i, c])); var[c] = mean[i]((x[i, c] - mu[c]) ** 2)\n"
                                "z = bf16((x - mu) * rsqrt(var) * g) + r; output y = relu(z)\n"
                                "output dx = grad(sum[...](y[...] * dy[...]), x)");
  cr_expect_lt(plan->scratch_bytes, 65536 * 256 * 2);
}

#define PRODUCT_DY "input t: bf16[64, 56, 56, 64]; input w: bf16[64, 64]; dy = t @ w\n"

Test(backward, a_batch_norm_between_products_takes_one_pass_for_its_sums) {
  const tx_plan *plan =
      plan_of(PRODUCT_DY "input x: bf16[64, 56, 56, 64]; input g, h: f32[64]\n"
                         "mu[c] = mean[b, i, j](f32(x[b, i, j, c]))\n"
                         "var[c] = mean[b, i, j]((x[b, i, j, c] - mu[c]) ** 2)\n"
                         "y = relu(bf16((x - mu) * rsqrt(var) * g + h)); loss = sum[...](y[...] * dy[...])\n"
                         "output dx = grad(loss, x); output dg = grad(loss, g); output dh = grad(loss, h)");
  cr_expect_eq(count_templates(plan, "column"), 2); // the other is for the statistics
  cr_expect_eq(plan->launches, 4);
  cr_expect_lt(plan->scratch_bytes, 1.1 * 64 * 56 * 56 * 64 * 2); // the product, and no mask
}

Test(backward, a_poolings_windows_stay_out_of_a_products_epilogue) {
  const tx_plan *plan =
      plan_of(PRODUCT_DY "input x: bf16[64, 112, 112, 64]; y[b, h < 56, v < 56, c] =\n"
                         "  max[r < 3, s < 3](x[b, 2 * h + r - 1, 2 * v + s - 1, c] ?? -inf)\n"
                         "output dx = grad(sum[...](y[...] * dy[...]), x)");
  cr_assert_eq(count_templates(plan, "matmul"), 1);
  TX_EACH (kernel, plan->kernels)
    cr_expect(!takes(*kernel, "matmul") || (*kernel)->bytes < 4 * 64 * 56 * 56 * 64 * 2);
}

Test(backward, a_norm_reads_its_rows_once) {
  const tx_plan *plan =
      plan_of("input x, dy: bf16[9001, 1000]; input w, b: bf16[1000]\n"
              "loss = sum[i, j](layer_norm(x, w, b)[i, j] * dy[i, j])\n"
              "output dx = grad(loss, x); output dw = grad(loss, w); output db = grad(loss, b)");
  double bytes = 0;
  TX_EACH (kernel, plan->kernels)
    bytes += (*kernel)->bytes;
  cr_expect_lt(bytes, 3.5 * 2 * 9001 * 1000);
}

Test(backward, an_optimiser_follows_the_product_in_place) {
  const tx_plan *plan =
      plan_of("input x, dy: bf16[512, 256]; state w, m: bf16[256, 256]\n"
              "m = 0.9 * m + grad(sum[i, j]((x @ transpose(w))[i, j] * dy[i, j]), w); w = w - m");
  cr_expect_eq(plan->launches, 1);
  cr_expect_eq(plan->scratch_bytes, 0);
}

Test(backward, gradients_of_one_scalar_share_their_pass) {
  const char *program =
      "input x: f32[9, 9]; input a, b: f32[9, 9]; y = sum[...](tanh(tanh(x @ a) @ b)[...])\n"
      "output da = grad(y, a); %s";
  int alone = count_stages(PASSES(tx_format(&test_context, program, ""), tx_graph_prune), TX_STAGE_REDUCE);
  cr_expect_eq(
      count_stages(PASSES(tx_format(&test_context, program, "output dx = grad(y, x)"), tx_graph_prune),
                   TX_STAGE_REDUCE),
      alone + 1);
}

Test(backward, a_training_step_copies_no_weights_and_reads_no_product_again) {
  static const char *const orders[] = {"a = a - grad(loss, a); b = b - grad(loss, b)",
                                       "b = b - grad(loss, b); a = a - grad(loss, a)"};
  for (int k = 0; k < TX_COUNT(orders); k++) {
    const tx_plan *plan =
        plan_of(tx_format(&test_context,
                          "input x, t: bf16[4096, 1024]; state a, b: bf16[1024, 1024]; state c: bf16[1024]\n"
                          "output loss = mean[i, j](((relu(x @ a + c) @ b)[i, j] - t[i, j]) ** 2)\n"
                          "c = c - grad(loss, c); %s",
                          orders[k]));
    cr_expect_eq(count_templates(plan, "matmul"), 5);
    TX_EACH (kernel, plan->kernels)
      cr_expect(takes(*kernel, "matmul") || (*kernel)->bytes < 2 * 1024 * 1024, "%s", (*kernel)->name);
  }
}

Test(backward, a_bias_before_a_norm_is_summed_in_the_norms_kernel) {
  const tx_plan *plan = plan_of(
      "input x, dy: f32[9001, 768]; input w: bf16[768, 768]; input c, g, b: f32[768]\n"
      "loss = sum[i, j]((bf16(layer_norm(x + c, g, b)) @ w)[i, j] * dy[i, j]); output dx = grad(loss, x)\n"
      "output dg = grad(loss, g); output db = grad(loss, b); output dc = grad(loss, c)");
  TX_EACH (kernel, plan->kernels)
    cr_expect(!takes(*kernel, "column") || (*kernel)->bytes < 9001 * 768, "%s", (*kernel)->name);
}
