// Which sums go to the tensor cores, and what is repacked on the way.
#include "passes/schedule/matmul/matmul.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>
#include <stdio.h>

TestSuite(products, .fini = test_release);

static const tx_kernel *last_kernel(const tx_plan *plan) {
  return plan->kernels.items[plan->kernels.count - 1];
}

static const tx_matmul *matmul_of(const tx_plan *plan) { return lowered(last_kernel(plan))->lowered; }

static const tx_product_form *expect_product(const char *text, int launches) {
  const tx_plan *plan = plan_of(text);
  cr_assert_str_eq(last_kernel(plan)->template->name, "matmul", "%s", text);
  cr_expect_eq(plan->kernels.count, launches, "%d launches for %s", plan->kernels.count, text);
  if (launches == 1)
    cr_expect_eq(plan->scratch_bytes, 0, "%s", text);
  return matmul_of(plan)->forms;
}

#define SQUARES "input a, b: bf16[512, 512]\n"

Test(products, every_spelling_and_layout_is_one_kernel) {
  expect_product(SQUARES "output c = a @ b", 1);
  expect_product(SQUARES "output c = transpose(a) @ transpose(b)", 1);
  expect_product(SQUARES "output c[n, m] = sum[z](b[z, n] * a[m, z])", 1);
  expect_product(SQUARES "output c[i, j] = sum[k](f32(a[i, k]) * f32(a[j, k]))", 1);
  expect_product(SQUARES "output c[i, j] = mean[k](a[i, k] * b[k, j])", 1);
  expect_product(SQUARES "output c = reshape(a, 4, 128, 512) @ b", 1);
  expect_product(SQUARES "r = reshape(b, 8, 64, 512)\n"
                         "output c[i, j] = sum[g, k](reshape(a, 512, 8, 64)[i, g, k] * r[g, k, j])",
                 1);
}

Test(products, eight_rows_leave_gemv_only_for_a_large_matrix) {
  expect_product("input x: bf16[8, 4096]; weights w: bf16[4096, 4096]; output y = x @ transpose(w)", 1);
  static const char *const others[] = {
      "input x: bf16[4, 4096]; weights w: bf16[4096, 4096]; output y = x @ transpose(w)",
      "input x: bf16[8, 4099]; input w: bf16[4096, 4099]; output y = x @ transpose(w)",
      "input x: bf16[8, 1024]; weights w: bf16[4096, 1024]; output y = x @ transpose(w)"};
  for (int k = 0; k < TX_COUNT(others); k++)
    cr_expect_str_eq(last_kernel(plan_of(others[k]))->template->name, "gemv", "%s", others[k]);
}

Test(products, a_scale_follows_the_sum) {
  expect_product(SQUARES "output c[i, j] = sum[k](a[i, k] * b[k, j] / sqrt(512))", 1);
  expect_product(SQUARES "output c[i, j] = sum[k](-(0.3 * (a[i, k] * b[k, j])))", 1);
  const tx_product_form *form = expect_product("input a, b: f8e4m3[512, 512]; input s: f32[512]\n"
                                               "output c[i, j] = sum[k]((a[i, k] * s[i]) * (b[j, k] * s[j]))",
                                               1);
  cr_expect_eq(tx_operand_type(form), TX_F8E4M3);
}

Test(products, terms_may_be_named_or_grouped_any_way) {
  expect_product(SQUARES "p[i, k, j] = a[i, k] * b[k, j]; output c[i, j] = sum[k](p[i, k, j])", 1);
  expect_product(SQUARES "output c[i, j] = sum[k](a[0, k] * (a[i, k] * b[k, j]))", 2);
}

Test(products, small_integers_need_no_split) {
  cr_expect_null(expect_product(SQUARES "input w: u8[512, 512]\n"
                                        "output c[i, j] = sum[k](a[i, k] * (w[j, k] - 128))",
                                2)
                     ->b.parts[1]);
  cr_expect_null(expect_product(SQUARES "input t: i32[512]\n"
                                        "output c[i, j] = sum[k]((t[i] == k) * b[k, j])",
                                2)
                     ->a.parts[1]);
}

Test(products, a_grouped_convolution_is_one_kernel) {
  expect_product("input x: f16[8, 28, 28, 256]; input k: f16[256, 3, 3, 64]\n"
                 "z[b, h < 28, w < 28, o] =\n"
                 "  sum[r, s, c]((x[b, h + r - 1, w + s - 1, o // 64 * 64 + c] ?? 0) * k[o, r, s, c])\n"
                 "output y = relu(z)",
                 1);
}

Test(products, a_long_filter_does_not_fill_the_memory) {
  cr_expect_lt(plan_of("input x: bf16[1000000]; input k: bf16[64, 4096]\n"
                       "output y[t < 990000, o] = sum[r](x[t + r] * k[o, r])")
                   ->scratch_bytes,
               2 * 990000 * 64 * 2); // twice the output
}

Test(products, odd_rows_that_a_kernel_writes_are_padded_and_not_repacked) {
  const tx_plan *plan = plan_of("input x: bf16[2048, 256]; input w: bf16[5003, 256]\n"
                                "z = f32(bf16(x @ transpose(w))); loss = sum[i](logsumexp(z)[i])\n"
                                "output dx = grad(loss, x); output dw = grad(loss, w)");
  cr_expect_null(stage_named(plan->graph, "packed"));
  cr_expect_eq(plan->launches, 4);
  cr_expect_eq(stage_named(plan->graph, "z")->pitch, 5056);
  cr_expect(((const tx_matmul *)lowered(plan->kernels.items[0])->lowered)->epilogue.by_tma);
}

Test(products, a_result_or_a_reshaped_operand_keeps_its_rows) {
  const char *program = "input x: bf16[512, 2, 132]; input w: bf16[132, 512]; h = softmax(x); %s";
  static const char *const uses[] = {
      "output y = h @ w", "output y = h @ w; output h",
      "output y = h @ w; output r = reshape(h, 512, 264) @ transpose(reshape(h, 512, 264))"};
  for (int k = 0; k < TX_COUNT(uses); k++)
    cr_expect_eq(stage_named(plan_of(tx_format(&test_context, program, uses[k]))->graph, "h")->pitch,
                 k ? 0 : 144, "%s", uses[k]);
}

Test(products, halves_that_meet_lie_side_by_side_in_one_tile) {
  const char *program =
      SQUARES "input c: bf16[512]; u = %s; output y[i, j < 256] = silu(u[i, j]) * u[i, j + 256]";
  static const char *const products[] = {"a @ b", "a @ transpose(b)", "bf16(a @ b + c)"};
  for (int k = 0; k < TX_COUNT(products); k++)
    expect_product(tx_format(&test_context, program, products[k]), 1);
  cr_expect_eq(count_launches(SQUARES "output u = a @ b; output y[i, j < 256] = u[i, j] * u[i, j + 256]"), 2);
  cr_expect_eq(count_launches(SQUARES "u = a @ b; output y[i, j < 300] = u[i, j] * u[i, j + 212]"), 2);
}

Test(products, only_whole_tiles_of_an_epilogue_are_prefetched) {
  const tx_plan *plan =
      plan_of(SQUARES "input r: f32[512, 512]; input c: f32[512]; input t: i32[512]\n"
                      "output y[i, j] = (a @ b)[i, j] + r[i, j] + r[j, i] + r[t[i], j] + c[j]");
  cr_expect_eq(matmul_of(plan)->epilogue.tile_loads.count, 1);
}

Test(products, a_view_knows_which_way_it_runs) {
  const tx_product_form *form = expect_product(SQUARES "output c = a @ b", 1);
  cr_expect(!form->a.transposed && form->b.transposed);
  form = expect_product(SQUARES "output c = transpose(a) @ transpose(b)", 1);
  cr_expect(form->a.transposed && !form->b.transposed);
}

Test(products, grouped_heads_need_no_copy) {
  expect_product("input q: bf16[256, 8, 64]; input k: bf16[256, 2, 64]\n"
                 "output s[h, t, j] = sum[d](q[t, h, d] * k[j, h // 4, d])",
                 1);
}

Test(products, siblings_and_epilogues_are_fused) {
  expect_product(SQUARES "input g, r: bf16[512, 512]; input bias: f32[512]\n"
                         "h = a @ b + bias; output y = silu(a @ g) * h + r; output h",
                 1);
}

Test(products, a_convolution_reads_its_image_in_boxes) {
  const tx_product_form *form = expect_product("input x: f16[8, 28, 28, 64]; input k: f16[64, 3, 3, 64]\n"
                                               "output y[b, h < 14, w < 14, o] = sum[r, s, c](k[o, r, s, c] "
                                               "* (x[b, 2 * h + r - 1, 2 * w + s - 1, c] ?? 0))",
                                               1);
  cr_expect_eq(form->row_count, 3);
  cr_expect_eq(form->a.dimensions[1].step, 2);
}

Test(products, channels_first_are_transposed_and_not_unfolded) {
  const tx_plan *plan = plan_of(
      "input x: f16[8, 64, 32, 32]; input k: f16[64, 64, 3, 3]\n"
      "output y[b, o, h < 32, w < 32] = sum[c, r, s]((x[b, c, h + r - 1, w + s - 1] ?? 0) * k[o, c, r, s])");
  cr_expect_str_eq(last_kernel(plan)->template->name, "matmul");
  cr_expect_lt(plan->scratch_bytes, 2 * 8 * 64 * 32 * 32 * 2);
}

Test(products, only_the_operand_that_needs_it_is_repacked) {
  expect_product("input a: bf16[512, 512]; input b: bf16[512, 509]; output c = a @ b", 2);
  expect_product("input a: bf16[512, 512]; input b: i8[512, 512]; output c = a @ b", 2);
  expect_product("input a, b: i8[512, 512]; output c = a @ b", 2);
  expect_product(SQUARES "output c[i, j] = sum[k](tanh(exp(a[i, k])) * b[k, j])", 2);
}

Test(products, f32_is_split_unless_tf32_is_asked_for) {
  const char *text = "input a, b: f32[512, 512]; output c = a @ transpose(b)";
  cr_expect_eq(tx_precision_parts(expect_product(text, 1)), 3);
  cr_expect_eq(last_kernel(plan_of(text))->flops, 2.0 * 512 * 512 * 512);
  const tx_plan *plan =
      plan_under(text, &(tx_bindings){0}, (tx_variant){.target = tx_target_for(90), .tf32 = true});
  cr_expect_eq(plan->kernels.count, 1);
  cr_expect_eq(tx_operand_type(matmul_of(plan)->forms), TX_F32);
}

Test(products, an_integer_operand_is_not_rounded) {
  cr_expect_eq(tx_precision_parts(
                   expect_product("input a: bf16[512, 512]; input b: i32[512, 512]; output c = a @ b", 2)),
               3);
}

Test(products, f64_takes_the_tensor_cores_only_where_they_are_fast) {
  const char *text = "input a, b: f64[512, 512]; output c = transpose(a) @ b";
  expect_product(text, 1);
  for (int arch = 80; arch <= 86; arch += 6)
    cr_expect_eq(
        takes(last_kernel(plan_under(text, NULL, (tx_variant){.target = tx_target_for(arch)})), "matmul"),
        arch == 80);
}

Test(products, a_grouped_sum_may_have_a_factor_of_bytes) {
  const tx_plan *plan = plan_of("input a: i8[8192, 128]; input b: f32[8192, 128]; input e: i32[8192]\n"
                                "state w: f32[8, 128, 128]; w[e[m], n, k] += a[m, n] * b[m, k]");
  int products = 0;
  TX_EACH (kernel, plan->kernels)
    products += takes(*kernel, "matmul");
  cr_expect_eq(products, 1);
}

Test(products, others_are_left_to_other_templates) {
  static const char *const texts[] = {
      "input a: f64[20, 512]; input b: f64[512, 512]; output c = a @ b",
      "input a, b: i32[512, 512]; output c = a @ b",
      "input a: bf16[4, 512]; input b: bf16[512, 512]; output c = a @ b",
      SQUARES "output c[i] = sum[k](a[i, k] * b[i, k])",
      SQUARES "output c[i, j] = max[k](a[i, k] * b[k, j])",
  };
  for (int k = 0; k < TX_COUNT(texts); k++)
    cr_expect_str_neq(last_kernel(plan_of(texts[k]))->template->name, "matmul", "%s", texts[k]);
}

Test(products, a_deep_sum_with_few_tiles_is_split) {
  cr_expect_gt(last_kernel(plan_of("input a, b: bf16[128, 16384]; output c = a @ transpose(b)"))
                   ->schedules.items[0]
                   .split,
               1);
  cr_expect_eq(
      last_kernel(plan_of("input a, b: bf16[4096, 4096]; output c = a @ b"))->schedules.items[0].split, 1);
}

static bool may_overlap(const char *type, int rows, const char *statements) {
  char text[256];
  snprintf(text, sizeof text, "input a: %s[%d, 4096]; input b: %s[4096, 4096]; input wide: f32[4096]\n%s",
           type, rows, type, statements);
  const tx_kernel *kernel = last_kernel(plan_of(text));
  cr_assert_str_eq(kernel->template->name, "matmul", "%s", text);
  TX_EACH (schedule, kernel->schedules)
    if (((const tx_matmul_params *)schedule->params)->mode == TX_OVERLAPPED)
      return true;
  return false;
}

Test(products, an_epilogue_is_overlapped_only_with_another_tile) {
  cr_expect(may_overlap("bf16", 8192, "output c = gelu(a @ b)"));
  cr_expect_not(may_overlap("bf16", 1024, "output c = gelu(a @ b)"));
}

Test(products, a_sum_waits_only_after_the_work_of_its_own_statement) {
  cr_expect(may_overlap("bf16", 8192, "output c = bf16(f32(a @ b) + wide)"));
  cr_expect(may_overlap("f16", 8192, "output c = a @ b / 100"));
  cr_expect(may_overlap("f16", 8192, "output c = a @ b"));
  cr_expect_not(may_overlap("bf16", 8192, "output c = a @ b + a"));
  cr_expect_not(may_overlap("bf16", 8192, "output c = erf(erf(a @ b))"));
  cr_expect_not(may_overlap("bf16", 8192, "output c = a @ b + wide"));
  cr_expect_not(may_overlap("bf16", 8192, "output c = a @ b > 3"));
  cr_expect_not(may_overlap("f16", 8192, "z = a @ b; output c = z / 100 + a"));
}

Test(products, a_rounding_for_overlapping_is_made_under_every_schedule) {
  const tx_kernel *kernel = lowered(last_kernel(
      plan_of("input a: bf16[8192, 4096]; input b: bf16[4096, 4096]; z = a @ b; output c = z * a")));
  tx_expr factor = kernel->stores.items[0].value->operands[0];
  cr_expect(factor->op == TX_OP_CONVERT && factor == ((const tx_matmul *)kernel->lowered)->handoffs[0]);
}

Test(products, a_named_sum_is_stashed_through_arithmetic_that_keeps_its_error_small) {
  cr_expect(may_overlap("bf16", 8192, "z = a @ b; output c = relu(z + a)"));
  cr_expect(may_overlap("bf16", 8192, "z = a @ b; output c = silu(z + a)"));
  cr_expect(may_overlap("bf16", 8192, "output c = where(a > 0, gelu_tanh(a @ b), 0) / a"));
  cr_expect(
      may_overlap("bf16", 8192, "g = a @ b; output c = (a + g) / (sqrt(0.9 * a + 0.1 * g * g) + 1e-8)"));
  cr_expect(may_overlap("bf16", 8192, "g = a @ b; output c = g * rsqrt((a + g ** 2) / 0.3 + 1e-8)"));
}

Test(products, a_sum_whose_error_would_be_amplified_is_stashed_only_if_converted) {
  static const char *const values[] = {"where(z + a > 0, a, 0)", "exp(z + a)",  "sin(z)",
                                       "floor(z + a)",           "a / (z + a)", "sqrt(z + a)",
                                       "log(a - z * z)",         "f16(z + a)",  "bf16(i32(z + a))"};
  for (int k = 0; k < TX_COUNT(values); k++)
    for (int converts = 0; converts < 2; converts++) {
      char text[128];
      snprintf(text, sizeof text, "z = %s(a @ b); output c = %s", converts ? "bf16" : "", values[k]);
      cr_expect_eq(may_overlap("bf16", 8192, text), converts, "%s", text);
    }
}

#define EXPERTS "input w: bf16[8, 512, 512]\n"

// The other launch checks the indices.
Test(products, a_matrix_that_data_chooses_for_a_whole_tile_is_not_copied) {
  const char *const texts[] = {
      EXPERTS "input x: bf16[4, 256, 512]; input which: i32[4]\n"
              "output y[b, m, n] = sum[k](x[b, m, k] * w[which[b], n, k])",
      EXPERTS "input x: bf16[1024, 512]; input which: i64[8]; picked[t, k, n] = w[which[t], k, n]\n"
              "output y[m, n] = sum[k](x[m, k] * picked[m // 128, k, n])"};
  for (int k = 0; k < TX_COUNT(texts); k++)
    cr_expect_eq(expect_product(texts[k], 2)->b.parts[0]->kind, TX_STAGE_PARAMETER, "%s", texts[k]);
}

static int count_kernels(const tx_plan *plan, const char *template) {
  int count = 0;
  TX_EACH (kernel, plan->kernels)
    count += takes(*kernel, template);
  return count;
}

#define ROUTED(ROWS) EXPERTS "input x: bf16[" ROWS ", 512]; input e: i32[" ROWS ", 4]\n"

Test(products, a_gated_unit_follows_a_grouped_product_in_its_kernel) {
  const tx_plan *plan =
      plan_of(ROUTED("2048") "input bias: bf16[8, 512]\n"
                             "h[t, c, n] = sum[k](x[t, k] * w[e[t, c], n, k]) + bias[e[t, c], n]\n"
                             "output y[t, c, n < 256] = silu(h[t, c, n]) * h[t, c, 256 + n]");
  cr_assert(takes(last_kernel(plan), "matmul"));
  cr_expect_eq(matmul_of(plan)->siblings, 2);
  cr_expect(matmul_of(plan)->forms->groups.index);
  cr_expect_lt(plan->scratch_bytes, 1 << 18, "more than tables are stored");
}

Test(products, few_rows_are_not_grouped) {
  const tx_plan *plan = plan_of(ROUTED("4") "output y[t, c, n] = sum[k](x[t, k] * w[e[t, c], n, k])");
  cr_assert_eq(plan->kernels.count, 1);
  cr_expect(takes(last_kernel(plan), "gemv"));
}

Test(products, keys_are_sorted_once) {
  const char *const texts[] = {
      ROUTED("8192") "y[t, c, n] = sum[k](x[t, k] * w[e[t, c], n, k]); loss = sum[t, c, n](y[t, c, n] ** 2)\n"
                     "output dx = grad(loss, x); output dw = grad(loss, w)",
      ROUTED("8192") "flat = reshape(e, -1); order[m] = argsort[m](flat[m])\n"
                     "output y[m, n] = sum[k](x[order[m] // 4, k] * w[flat[order[m]], n, k])"};
  for (int k = 0; k < TX_COUNT(texts); k++) {
    const tx_plan *plan = plan_of(texts[k]);
    cr_expect_eq(count_kernels(plan, "radix"), 1, "%s", texts[k]);
    cr_expect_eq(count_kernels(plan, "matmul"), k ? 1 : 3, "%s", texts[k]);
  }
}
