#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(concatenation, .fini = test_release);

static void split_small(tx_graph *graph) {
  graph->threshold_scale = 0;
  tx_split_concatenations(graph);
}

static int count_parts(const char *joined) {
  const char *text = tx_format(&test_context,
                               "input x, w: f32[8, 8]; input u, v: f32[8, 99]\n"
                               "a = u @ transpose(v); b = v @ transpose(u); c = u @ transpose(u); %s",
                               joined);
  return count_stages(PASSES(text, tx_simplify, tx_inline_single, split_small), TX_STAGE_UPDATE);
}

Test(concatenation, is_found_along_any_axis_and_in_any_spelling) {
  cr_expect_eq(count_parts("output y[i, j < 16] = a[i, j] ?? b[i, j - 8]"), 2);
  cr_expect_eq(count_parts("output y[i < 16, j] = where(i >= 8, a[i - 8, j] ?? 0, 2 * (b[i, j] ?? 0))"), 2);
  cr_expect_eq(count_parts("output y[i, k < 3, j] = where(k == 0, c[i, j], 0) + where(k == 1, a[i, j], 0) + "
                           "where(k == 2, b[i, j], 0)"),
               3);
  cr_expect_eq(count_parts("output y[i, j < 16] = where(j // 8 == 1, a[i, j % 8], b[i, j % 8]) / 3"), 2);
  cr_expect_eq(count_parts("output y[i, j < 16] = a[i, j - 4] ?? 1"), 3);
}

Test(concatenation, is_left_where_parts_would_spare_nothing_or_lose_their_vectors) {
  cr_expect_eq(count_parts("output y[i, j < 16] = x[i, j] ?? w[i, j - 8]"), 0);
  cr_expect_eq(count_parts("output y[i, j < 10] = a[i, j - 1] ?? 1"), 0);
  cr_expect_eq(count_parts("output y[i, j] = where(j < 4, a[i, j], b[i, j])"), 0);
  cr_expect_eq(count_parts("output y[i] = max[j < 16](a[i, j] ?? b[i, j - 8])"), 0);
}

Test(concatenation, of_gradients_is_stored_by_their_products) {
  const tx_plan *plan =
      plan_of("input x, dy: bf16[1024, 512]; input up: bf16[512, 2048]; input down: bf16[1024, 512]\n"
              "u = x @ up; h[i, j < 1024] = silu(u[i, j]) * u[i, j + 1024]; output y = h @ down\n"
              "loss = sum[i, j](y[i, j] * dy[i, j]); output dx = grad(loss, x); output dup = grad(loss, up)");
  cr_expect_eq(plan->launches, 5);
  TX_EACH (kernel, plan->kernels)
    cr_expect(takes(*kernel, "matmul"), "%s", (*kernel)->name);
}
