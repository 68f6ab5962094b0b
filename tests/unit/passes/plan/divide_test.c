#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(divide, .fini = test_release);

// The divisions that a kernel makes for each element.
static int divisions(const char *definition) {
  tx_plan *plan = plan_of(tx_format(&test_context, "input x, w: f32[64, 64]; input c: f32; %s", definition));
  const tx_kernel *kernel = plan->kernels.items[0];
  tx_exprs nodes = tx_kernel_nodes(plan->graph, kernel);
  int count = 0;
  TX_EACH (node, nodes)
    count += (*node)->op == TX_OP_DIVIDE && tx_mentions(plan->graph, *node, kernel->column);
  return count;
}

Test(divide, shares_a_divisor_that_the_column_does_not_move) {
  cr_expect_eq(divisions("output y = softmax(x)"), 0);
  cr_expect_eq(divisions("output y = x / c + w / 3"), 0);
}

Test(divide, leaves_other_divisions) {
  cr_expect_eq(divisions("output y = x / w"), 1);
  cr_expect_eq(divisions("output y = f64(x) / 3"), 1);
}
