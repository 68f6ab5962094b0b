// The choice of a template, and what every schedule owes to the GPU.
#include "codegen/codegen.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(schedule, .fini = test_release);

static const char ROWS[] = "output y = softmax(x); output at[i] = argmax[j](x[i, j])";
static const char SUMS[] = "output y[i] = sum[j](x[i, j])";
static const char COLUMNS[] = "mu[j] = mean[i](x[i, j]); output y[j] = mean[i]((x[i, j] - mu[j]) ** 2)";
static const char SCAN[] = "output y[i, j] = cumsum[j](x[i, j])";
static const char SCAN_DOWN[] = "output y[i, j] = cumsum[i](x[i, j])";
static const char TRANSPOSE[] = "output y = transpose(x) + 1";

static const char *program(const char *type, int rows, int columns, const char *definitions) {
  return tx_format(&test_context, "input x: %s[%d, %d]; %s", type, rows, columns, definitions);
}

static const char *template_of(int rows, int columns, const char *definitions) {
  return plan_of(program("f32", rows, columns, definitions))->kernels.items[0]->template->name;
}

Test(schedule, follows_the_direction_of_the_data) {
  cr_expect_str_eq(template_of(4096, 4096, TRANSPOSE), "map");
  cr_expect_str_eq(template_of(4096, 4096, ROWS), "row");
  cr_expect_str_eq(template_of(1, 1 << 24, SUMS), "row");
  cr_expect_str_eq(template_of(4096, 4096, COLUMNS), "column");
  cr_expect_str_eq(template_of(16, 1 << 20, COLUMNS), "column");
  cr_expect_str_eq(template_of(16, (1 << 20) + 1, COLUMNS), "generic");
  cr_expect_str_eq(template_of(4096, 4096, SCAN), "scan");
  cr_expect_str_eq(template_of(64, 1 << 20, SCAN_DOWN), "generic");
}

Test(schedule, splits_one_long_row_over_many_blocks) {
  cr_expect_gt(plan_of(program("f32", 1, 1 << 24, SUMS))->kernels.items[0]->schedules.items[0].split, 64);
  cr_expect_gt(plan_of(program("f32", 1, 1 << 24, SCAN))->kernels.items[0]->schedules.items[0].split, 64);
}

static const char *fault_of(const tx_plan *plan, const tx_kernel *kernel, const tx_schedule *schedule) {
  if (schedule->threads % 32 != 0 || schedule->threads > 1024 || schedule->threads < 32)
    return "a block is not a few whole warps";
  if (schedule->threads % TX_MAX(parameter_of(schedule, "threads per row"), 1) != 0)
    return "a block does not have whole rows";
  if (schedule->cluster && (plan->variant.target.arch < 90 || schedule->split > 8))
    return "the GPU has no such cluster";
  if (schedule->split > 1 && !schedule->cluster && tx_pass_under(kernel->passes, schedule) > 1)
    return "blocks that cannot wait for each other share several passes";
  if (plan->variant.unaligned && parameter_of(schedule, "vector") > 1)
    return "it has vectors in unaligned memory";
  const tx_code *code = tx_emit_kernel(plan, kernel, schedule);
  return code->shared_bytes > (size_t)plan->variant.target.shared_bytes ? "it takes too much shared memory"
                                                                        : NULL;
}

static void expect_valid(void *argument) {
  const tx_plan *plan = argument;
  TX_EACH (at, plan->kernels) {
    const tx_kernel *kernel = *at;
    cr_assert(kernel->schedules.count >= 1);
    TX_EACH (schedule, kernel->schedules) {
      const char *fault = fault_of(plan, kernel, schedule);
      if (fault)
        cr_assert_fail("%s, %s: %s", kernel->template->name, schedule->text, fault);
    }
  }
}

Test(schedule, lists_only_what_the_target_can_run) {
  static const char *const programs[] = {ROWS, SUMS, COLUMNS, SCAN, SCAN_DOWN, TRANSPOSE};
  static const int shapes[][2] = {{1, 1}, {3, 1000003}, {100003, 11}, {4097, 33}, {512, 131072}};
  static const struct {
    const char *type;
    int arch;
    bool unaligned;
  } variants[] = {{"bf16", 90, false}, {"f64", 75, false}, {"f32", 80, true}};
  for (int p = 0; p < TX_COUNT(programs); p++)
    for (int s = 0; s < TX_COUNT(shapes); s++)
      for (int v = 0; v < TX_COUNT(variants); v++) {
        tx_variant variant = {.target = tx_target_for(variants[v].arch), .unaligned = variants[v].unaligned};
        test_must_succeed(
            expect_valid,
            plan_under(program(variants[v].type, shapes[s][0], shapes[s][1], programs[p]), NULL, variant));
        test_release();
      }
}

Test(schedule, fits_products_to_every_gpu_with_mma) {
  static const char *const types[] = {"bf16", "f32", "f8e4m3", "i8"};
  static const int architectures[] = {80, 89, 90, 100, 120};
  for (int t = 0; t < TX_COUNT(types); t++)
    for (int a = 0; a < TX_COUNT(architectures); a++) {
      const char *text = tx_format(
          &test_context, "input x, w: %s[1000, 4096]\noutput y[i, j] = sum[k](x[i, k] * w[j, k])", types[t]);
      tx_variant variant = {.target = tx_target_for(architectures[a])};
      variant.target.capabilities &= ~TX_CAN_WGMMA;
      const tx_plan *plan = plan_under(text, NULL, variant);
      const tx_kernel *product = plan->kernels.items[plan->kernels.count - 1];
      cr_expect(takes(product, "matmul") && parameter_of(product->schedules.items, "warps") > 0,
                "%s on sm_%d", types[t], architectures[a]);
      test_must_succeed(expect_valid, (void *)plan);
      test_release();
    }
}
