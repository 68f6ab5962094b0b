#include "codegen/codegen.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(slices, .fini = test_release);

static int count_distinct_kernels(int layers) {
  const tx_plan *plan =
      plan_of(tx_format(&test_context,
                        "size L = %d; input x: bf16[64, 256]; input pos: i32; weights w: bf16[L, 256, 256]\n"
                        "state cache: bf16[L, 512, 256]\n"
                        "for l < L { x = x @ w[l]; cache[l, pos + t, d] := x[t, d]; x = (x @ "
                        "transpose(cache[l])) @ cache[l] }\n"
                        "output x",
                        layers));
  tx_map texts = {0};
  TX_EACH (kernel, plan->kernels)
    tx_map_put_text(&test_context, &texts, tx_emit_kernel(plan, *kernel, (*kernel)->schedules.items)->tail,
                    kernel);
  return (int)texts.count;
}

Test(slices, more_layers_need_no_more_kernels) {
  cr_expect_eq(count_distinct_kernels(4), count_distinct_kernels(20));
}

Test(slices, components_that_are_read_together_stay_numbers) {
  tx_graph *graph =
      PASSES("input p: f32[4, 999]; output y = p[0] * p[1] + p[2] * p[3]", tx_inline, tx_pass_slices);
  cr_expect_eq(count_operations(graph, TX_OP_SLICE), 0);
}
