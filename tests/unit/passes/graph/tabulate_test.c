#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(tabulate, .fini = test_release);

static tx_graph *tabulated(int batch, const char *factor) {
  const char *text = tx_format(&test_context, "input x: f32[%d, 64, 64]; output y[b, t, d] = x[b, t, d] * %s",
                               batch, factor);
  return passes_run(text, batch < 4096, (graph_pass *const[]){tx_tabulate, NULL});
}

Test(tabulate, takes_the_widest_costly_part_that_lacks_an_index) {
  tx_graph *graph = tabulated(512, "(cos(t * 1.01 - d) + sin(t * 0.5 + d) + tan(t * 0.01 * d))");
  cr_assert_eq(count_stages(graph, TX_STAGE_MAP), 2);
  cr_expect_eq(graph->stages.items[1]->rank, 2);
  tx_expr body = stage_named(graph, "y")->body;
  cr_expect(body->operands[0]->op == TX_OP_READ && body->operands[1]->op == TX_OP_READ);
}

Test(tabulate, refuses_what_does_not_repay_a_launch) {
  cr_expect_eq(count_stages(tabulated(4, "cos(t * 1.01 ** d)"), TX_STAGE_MAP), 1);
  cr_expect_eq(count_stages(tabulated(65536, "(t * 0.5 + d)"), TX_STAGE_MAP), 1);
  cr_expect_eq(count_stages(tabulated(65536, "cos(t + d + b)"), TX_STAGE_MAP), 1);
}

Test(tabulate, computes_a_function_in_f64_once_for_all_stages) {
  const char *text = "input x, w: f32[4, 64]; input position: i32\n"
                     "output y[b, d] = x[b, d] * cos(position * 0.9 ** d)\n"
                     "output z[d, b] = w[b, d] + cos(position * 0.9 ** d)";
  tx_graph *graph = PASSES(text, tx_tabulate);
  cr_expect_eq(count_stages(graph, TX_STAGE_MAP), 3);
  cr_expect_eq(count_operations(graph, TX_OP_COS), 1);
}

Test(tabulate, weighs_a_table_against_all_the_stages_that_would_read_it) {
  tx_writer text = {.context = &test_context};
  tx_write(&text, "input step: f32\n");
  for (int k = 0; k < 40; k++) {
    tx_write(&text, "input x%d: f32[2000000]; output y%d = x%d * 0.9 ** step\n", k, k, k);
    if (k == 0 || k == 39)
      cr_expect_eq(count_stages(PASSES_UNCOMPARED(tx_written(&text), tx_inline, tx_tabulate), TX_STAGE_MAP),
                   k ? 41 : 1);
  }
}
