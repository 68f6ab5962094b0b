#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(inlining, .fini = test_release);

Test(inlining, takes_a_chain_of_maps_into_its_end) {
  tx_graph *graph =
      PASSES("input x: f32[7, 9]; a = x + 1; b = transpose(exp(a)); output y = reshape(b, -1) * 2",
             tx_inline_single);
  cr_expect_eq(count_stages(graph, TX_STAGE_MAP), 1);
}

Test(inlining, takes_a_shared_map_only_in_the_second_round) {
  const char *text = "input x: f32[40]; s = x * 0.3; output a = s + 1; output b = max[j](s[j])";
  cr_expect(stage_named(PASSES(text, tx_inline_single), "s"));
  cr_expect_not(stage_named(PASSES(text, tx_inline), "s"));
}

Test(inlining, keeps_what_is_costly_to_repeat) {
  tx_graph *graph = PASSES_UNCOMPARED("input a, b: f32[2048, 2048]; e = erf(a); output y = e @ b", tx_inline);
  cr_expect(stage_named(graph, "e"));
}

Test(inlining, goes_into_all_readers_or_none) {
  tx_graph *graph = PASSES("input x: f32[40]; s = x * 3; output a = s + 1; s[0] := 2; output s", tx_inline);
  cr_expect_eq(count_operations(graph, TX_OP_MULTIPLY), 1);
  cr_expect_eq(count_stages(graph, TX_STAGE_MAP), 2);
}

Test(inlining, gives_zero_and_no_range_error_outside_the_map) {
  tx_graph *graph =
      PASSES("input x: f32[4]; input t: i32[9]; g[i] = x[(t[i] + 3) % 4 + 4 * (i < 0)] + 1\n"
             "h[i] = x[t[i] - (i > 8)] + 1; output y[i < 12] = (g[i - 1] ?? 0) + (h[i + 1] ?? 5)",
             tx_simplify, tx_inline);
  cr_expect_eq(count_stages(graph, TX_STAGE_MAP), 1);
  cr_expect_gt(count_operations(graph, TX_OP_CHECK), 0);
}

Test(inlining, bounds_the_growth_of_repeated_stencils) {
  tx_graph *graph = PASSES("input u: f32[50]; for l < 40 { u[i] = u[i] + (u[i - 1] ?? 0) * 0.25 - (u[i + 1] "
                           "?? 0) * 0.25 }; output u",
                           tx_simplify, tx_inline_single, tx_inline);
  TX_EACH (stage, graph->stages)
    cr_expect_lt(tx_stage_nodes(graph, *stage).count, 500);
}

// Folded in f64, the maximum could differ from every element that a kernel computes in f32.
Test(inlining, computes_an_element_alike_at_a_constant_subscript) {
  tx_graph *graph = PASSES(
      "input x: f32[9, 3]; s[i, j] = x[i, j] + sin(j * 0.3); output y[i, j] = s[i, j] == max[k](s[i, k])",
      tx_simplify, tx_inline, tx_simplify);
  cr_expect_eq(count_operations(graph, TX_OP_SIN), 4);
}

Test(inlining, leaves_a_residual_to_the_product_that_it_follows) {
  const tx_plan *plan = plan_of("input x, g: bf16[2048]; weights w: bf16[6, 2048, 2048]\n"
                                "for l < 6 { x += w[l] @ rms_norm(x, g) }; output y = rms_norm(x, g)");
  TX_EACH (kernel, plan->kernels)
    cr_expect(takes(*kernel, "gemv") || (*kernel)->bytes <= 3 * 2048 * sizeof(float), "%s", (*kernel)->name);
}

Test(inlining, stores_a_rounded_product_narrow_though_it_is_widened_again) {
  const tx_plan *plan =
      plan_of("input x, w: bf16[2048, 2048]; z = f32(bf16(x @ w + 1)); output y = softmax(z)");
  cr_expect_eq(plan->scratch_bytes, 2 * 2048 * 2048);
}
