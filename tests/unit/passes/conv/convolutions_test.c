#include "ir/domain.h"
#include "passes/schedule/direct/direct.h"
#include "passes/schedule/matmul/matmul.h"
#include "tests/support/context.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(convolutions, .fini = test_release);

static const tx_kernel *only_kernel(const char *text, const char *template) {
  const tx_plan *plan = plan_of(text);
  cr_assert_eq(plan->launches, 1, "%s", text);
  cr_expect(takes(plan->kernels.items[0], template), "%s", text);
  return plan->kernels.items[0];
}

static double count_terms(const tx_kernel *kernel) {
  const tx_stage *sum = kernel->reductions.items[0].stage;
  return tx_stage_points(sum) * tx_live_share(sum);
}

static void prepare(tx_graph *graph) {
  tx_prepare_convolutions(graph, &(tx_variant){.target = tx_target_for(90)});
}

#define IMAGE "input x: f16[8, 512, 64]; "
#define GATHER                                                                                              \
  "y[b, t < 1024, o] = sum[r, c](where((t + 1 - r) % 2 == 0, x[b, (t + 1 - r) // 2, c] ?? 0, 0) * k[o, r, " \
  "c])"
#define SCATTER                                                                                        \
  "wide[b < 8, t < 1028, o < 64] = f32(0); wide[b, 2 * t + r, o] += sum[c](x[b, t, c] * k[o, r, c])\n" \
  "output y[b, t < 1024, o] = f16(wide[b, t + 1, o])"

Test(convolutions, a_transposed_one_multiplies_no_inserted_zeros) {
  static const char *const texts[] = {
      IMAGE "input k: f16[64, 5, 64]; output " GATHER, IMAGE "input k: f16[64, 5, 64]; " SCATTER,
      IMAGE "input k: f16[64, 5, 64]; input z: f16[8, 1024, 64]\n"
            "y[b, t < 512, o] = sum[r, c]((z[b, 2 * t + r - 2, c] ?? 0) * k[o, r, c])\n"
            "output dz = grad(sum[...](y[...] * x[...]), z)"};
  for (int k = 0; k < TX_COUNT(texts); k++)
    cr_expect_float_eq(count_terms(only_kernel(texts[k], "matmul")), 8 * 512 * 64 * 5 * 64, 1, "%s",
                       texts[k]);
}

Test(convolutions, a_direct_one_stores_only_what_is_pooled) {
  static const char *const pools[] = {
      "h < 31, w < 31] = max[r < 2, s < 2](relu(z[b, o, 2 * h + r, 2 * w + s]))",
      "h < 21, w < 21] = mean[r < 3, s < 3](z[b, o, 3 * h + r, 3 * w + s])",
      "h < 15, w < 15] = max[r < 4, s < 4](z[b, o, 4 * h + r, 4 * w + s])"};
  for (int k = 0; k < TX_COUNT(pools); k++)
    only_kernel(tx_format(&test_context,
                          "input x: f32[64, 8, 65, 65]; weights k: f32[16, 8, 3, 3]\n"
                          "z[b, o, h < 63, w < 63] = sum[c, r, s](x[b, c, h + r, w + s] * k[o, c, r, s])\n"
                          "output y[b, o, %s",
                          pools[k]),
                "direct");
}

Test(convolutions, a_direct_one_stores_its_own_crop) {
  only_kernel("input x: f32[64, 3, 4096]; weights k: f32[3, 16, 3]; input bias: f32[16]\n"
              "z[b, o, t < 8191] =\n"
              "  sum[c, r](where((t + 1 - r) % 2 == 0, x[b, c, (t + 1 - r) // 2] ?? 0, 0) * k[c, o, r])\n"
              "output y[b, o, t] = relu(z[b, o, t] + bias[o])",
              "direct");
}

Test(convolutions, a_scatter_along_one_dimension_is_planned_as_its_gather_is) {
  static const char *const endings[] = {"z", "y[b, o] = mean[t](tanh(z[b, o, t]))"};
  for (int k = 0; k < TX_COUNT(endings); k++) {
    const tx_plan *plan = plan_of(tx_format(
        &test_context,
        "input x: f32[64, 64, 4096]; weights k: f32[64, 128, 2]; z[b < 64, o < 128, t < 8192] = f32(0)\n"
        "z[b, o, 2 * t + r] += sum[c](x[b, c, t] * k[c, o, r]); output %s",
        endings[k]));
    cr_expect(takes(plan->kernels.items[0], "direct"), "%s", endings[k]);
  }
}

Test(convolutions, a_cropped_scatter_has_phases_although_its_windows_are_apart) {
  const tx_plan *plan = plan_of("input x: f32[16, 64, 64, 64]; weights k: f32[64, 16, 3, 3]\n"
                                "wide[b < 16, o < 16, h < 192, w < 192] = f32(0)\n"
                                "wide[b, o, 3 * h + r, 3 * w + s] += sum[c](x[b, c, h, w] * k[c, o, r, s])\n"
                                "output y[b, o, h < 190, w < 190] = wide[b, o, h + 1, w + 1]");
  bool is_convolution = false;
  TX_EACH (kernel, plan->kernels)
    is_convolution |= takes(*kernel, "direct") || takes(*kernel, "matmul");
  cr_expect(is_convolution);
}

Test(convolutions, the_image_gradient_of_a_transposed_one_is_a_strided_one) {
  const char *text = IMAGE "input k: f16[64, 5, 64]; input dy: f16[8, 1024, 64]; " GATHER
                           "; output dx = grad(sum[...](y[...] * dy[...]), x)";
  cr_expect_float_eq(count_terms(only_kernel(text, "matmul")), 8 * 512 * 64 * 5 * 64, 1);
}

Test(convolutions, the_tensor_cores_store_no_phases_between_each_other) {
  static const char *const texts[] = {
      "input x: f16[64, 256, 512]; weights k: f16[256, 256, 4]\n"
      "output y[b, o, t < 1024] =\n"
      "  sum[c, r](where((t - r) % 2 == 0, x[b, c, (t - r) // 2] ?? 0, 0) * k[c, o, r])",
      "input x: f16[64, 256, 1024]; input dy: f16[64, 256, 512]; weights k: f16[256, 256, 3]\n"
      "y[b, o, t < 512] = sum[c, r]((x[b, c, 2 * t + 2 * r - 2] ?? 0) * k[o, c, r])\n"
      "output dx = grad(sum[...](y[...] * dy[...]), x)"};
  for (int k = 0; k < TX_COUNT(texts); k++) {
    const tx_plan *plan = plan_of(texts[k]);
    cr_assert_eq(plan->launches, 3, "%s", texts[k]);
    cr_expect(takes(plan->kernels.items[1], "matmul") && takes(plan->kernels.items[2], "map"), "%s",
              texts[k]);
  }
}

Test(convolutions, a_gradient_with_windows_apart_has_its_tiles_along_the_pixels) {
  const tx_plan *plan = plan_of("input x: bf16[16, 32, 32, 32]; input dy: bf16[16, 512, 11, 11]\n"
                                "weights k: bf16[512, 32, 2, 2]; y[b, o, h < 11, w < 11] =\n"
                                "  sum[c, r, s](x[b, c, 3 * h + r, 3 * w + s] * k[o, c, r, s])\n"
                                "output dx = grad(sum[...](y[...] * dy[...]), x)");
  int products = 0;
  TX_EACH (kernel, plan->kernels)
    if (takes(*kernel, "matmul"))
      products += tx_product_fill(((const tx_matmul *)lowered(*kernel)->lowered)->forms) > 0.9;
  cr_expect_eq(products, 1);
}

Test(convolutions, phases_keep_the_values_for_each_stride_dilation_and_window) {
  for (int stride = 2; stride <= 6; stride++)
    for (int dilation = 1; dilation <= 4; dilation++)
      for (int taps = 1; taps <= 7; taps += 2 + (taps > 1)) {
        const char *text =
            tx_format(&test_context,
                      "size S = %d, D = %d; input x: f32[2048 // S, 12]; input k: f32[12, %d, 12]\n"
                      "output y[t < 2045, o] = sum[r, c](where((t + 3 - D * r) %% S == 0,\n"
                      "  x[(t + 3 - D * r) // S, c] ?? 0, 0) * k[o, r, c])",
                      stride, dilation, taps);
        cr_expect_eq(stage_named(PASSES(text, tx_simplify, prepare), "y")->kind, TX_STAGE_MAP, "%s", text);
      }
}

Test(convolutions, a_poolings_gradient_visits_only_its_own_windows) {
  for (int stride = 2; stride <= 4; stride++)
    for (int dilation = 1; dilation <= 3; dilation++) {
      const char *text =
          tx_format(&test_context,
                    "size S = %d, D = %d; input x: f32[40 * S, 3]; input dy: f32[40, 3]\n"
                    "a = sqrt(x * x); y[t < 40, c] = max[r < 5](a[S * t + D * r - 2, c] ?? -inf)\n"
                    "output dx = grad(sum[...](y[...] * dy[...]), x)",
                    stride, dilation);
      tx_graph *graph = PASSES(text, tx_gather_windows);
      int thinned = 0;
      TX_EACH (stage, graph->stages)
        thinned += (*stage)->kind == TX_STAGE_REDUCE && tx_stage_elements(*stage) == 120 * stride &&
                   tx_stage_points(*stage) < 5 * 120 * stride;
      cr_expect_eq(thinned, dilation % stride ? 2 : 0, "%s", text); // the sum, and whether it has any term
    }
}

Test(convolutions, a_scatter_is_gathered_only_if_its_filter_has_channels) {
  const char *const start = "input x: f32[4096, 8]; input k: f32[5, 8]; input y: f32[8200, 8]; z = y\n";
  static const struct {
    const char *update;
    int left;
  } cases[] = {{"z[2 * t + r, c] += x[t, c] * k[r, c]", 0},
               {"z[2 * t + r, c] += x[t, c] * k[r, 0]", 1},
               {"z[2 * t + r, c] max= x[t, c] * k[r, c]", 1}};
  for (int k = 0; k < TX_COUNT(cases); k++) {
    const char *text = tx_format(&test_context, "%s%s; output z", start, cases[k].update);
    cr_expect_eq(count_stages(PASSES(text, tx_gather_windows), TX_STAGE_UPDATE), cases[k].left, "%s", text);
  }
}

#define FILTER_GRADIENT                 \
  "input x, dy: bf16[B, 28, 28, 128]\n" \
  "output dk[o, r < 3, s < 3, c] = sum[b, h, w](dy[b, h, w, o] * (x[b, h + r - 1, w + s - 1, c] ?? 0))"

Test(convolutions, a_filters_gradient_is_split_and_copies_nothing) {
  const tx_plan *plan = plan_of("size B = 256\n" FILTER_GRADIENT);
  cr_assert(plan->launches == 2 && takes(plan->kernels.items[0], "matmul"));
  const tx_product_form *form =
      ((const tx_matmul *)plan->kernels.items[0]->schedules.items->kernel->lowered)->forms;
  cr_expect_eq(tx_axis_size(form, form->column), 3 * 3 * 128);
  cr_expect_gt(tx_count_batches(form), 8);
}

Test(convolutions, a_small_batch_is_not_unfolded_for_a_filters_gradient) {
  const tx_plan *plan = plan_of("size B = 8\n" FILTER_GRADIENT);
  cr_expect(takes(plan->kernels.items[0], "matmul"));
}

Test(convolutions, those_that_would_leave_the_tensor_cores_idle_are_direct) {
  static const char *const texts[] = {
      "input x: f16[64, 64, 64, 64]; weights k: f16[64, 3, 3]\n"
      "output y[b, h < 64, w < 64, c] = sum[r, s]((x[b, h + r - 1, w + s - 1, c] ?? 0) * k[c, r, s])",
      "input x: f16[64, 64, 64, 64]; weights k: f16[64, 5, 5]\n"
      "output y[b, c, h < 64, w < 64] = sum[r, s]((x[b, c, h + r - 2, w + s - 2] ?? 0) * k[c, r, s])",
      "input x: bf16[64, 4096, 64]; weights k: bf16[64, 3, 4]\n"
      "output y[b, t < 4096, o] = sum[r, c]((x[b, t + r - 1, o // 4 * 4 + c] ?? 0) * k[o, r, c])",
      "input x: f32[64, 3, 4096]; weights k: f32[32, 3, 5]\n"
      "z[b, o, t < 4096] = sum[c, r]((x[b, c, t + r - 2] ?? 0) * k[o, c, r]); output y = relu(z)"};
  for (int k = 0; k < TX_COUNT(texts); k++) {
    const tx_kernel *kernel = only_kernel(texts[k], "direct");
    cr_expect_geq(tx_direct_points(kernel->schedules.items->params, tx_output_indices(tx_direct_sum(kernel))),
                  16, "%s", texts[k]);
  }
}

Test(convolutions, warps_multiply_only_what_may_be_rounded_for_the_tensor_cores) {
  static const struct {
    const char *image, *filter;
    bool by_warps;
  } cases[] = {{"bf16", "bf16", true}, {"f16", "f16", true}, {"f32", "f32", false}, {"bf16", "f16", false}};
  for (int k = 0; k < TX_COUNT(cases); k++) {
    const char *text = tx_format(
        &test_context,
        "input x: %s[64, 56, 56, 64]; weights k: %s[64, 3, 3, 8]; output y[b, h < 56, w < 56, o] =\n"
        "  sum[r, s, c]((x[b, h + r - 1, w + s - 1, o // 8 * 8 + c] ?? 0) * k[o, r, s, c])",
        cases[k].image, cases[k].filter);
    cr_expect_eq(lowered(only_kernel(text, "direct"))->tensor_flops > 0, cases[k].by_warps, "%s", text);
  }
}

Test(convolutions, a_product_with_few_rows_is_none_though_it_skips_or_groups_its_columns) {
  only_kernel("input x: bf16[4, 1024]; input w: bf16[8192, 1024]\n"
              "output y[m, n < 4096] = sum[k](x[m, k] * w[2 * n, k])",
              "gemv");
  only_kernel("input x: bf16[4, 1024]; input q: u32[512, 1024]; input s: bf16[32, 8]\n"
              "output y[m, n < 4096] =\n"
              "  sum[k](x[m, k] * (bf16(q[n // 8, k] >> u32(n % 8 * 4) & 15) * s[n // 128, k // 128]))",
              "gemv");
}

Test(convolutions, a_stencil_is_none) {
  only_kernel("input x: f32[512, 512]; input k: f32[5, 5]\n"
              "output y[h < 512, w < 512] = sum[r, s]((x[h + r - 2, w + s - 2] ?? 0) * k[r, s])",
              "map");
}
