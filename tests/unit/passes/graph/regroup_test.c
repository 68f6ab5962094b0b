#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(regroup, .fini = test_release);

#define BODIES "input m: f32[20]; input r: f32[6, 20]; input d: f32[6, 20, 3]\n"

Test(regroup, factors_that_outputs_share_go_first) {
  tx_graph *graph = PASSES(BODIES "output a[i, c] = sum[j](m[j] * d[i, j, c] * r[i, j])", tx_regroup);
  tx_expr last = stage_named(graph, "a")->body->operands[1];
  cr_expect_eq(last->stage, stage_named(graph, "d"));
}

Test(regroup, a_maximum_keeps_its_term) {
  tx_graph *graph = PASSES(BODIES "output a[i, c] = max[j](m[j] * d[i, j, c] * r[i, j])", tx_regroup);
  tx_expr last = stage_named(graph, "a")->body->operands[1];
  cr_expect_eq(last->stage, stage_named(graph, "r"));
}
