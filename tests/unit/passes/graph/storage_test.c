#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(storage, .fini = test_release);

enum { FEW = 5, MANY = 1 << 20 };

static tx_dtype stored_as(int rows, const char *definition_of_v) {
  const char *text = tx_format(&test_context, "input x: bf16[%d, 16]; %s; output y[j, i] = x[i, j] - v[i]",
                               rows, definition_of_v);
  tx_graph *graph =
      passes_run(text, rows == FEW, (graph_pass *const[]){tx_simplify, tx_choose_storage, NULL});
  return stage_named(graph, "v")->type;
}

Test(storage, rounds_only_large_tensors) {
  cr_expect_eq(stored_as(FEW, "v = x @ x[0]"), TX_F32);
  cr_expect_eq(stored_as(MANY, "v = x @ x[0]"), TX_BF16);
  cr_expect_eq(stored_as(MANY, "v[i] = sum[j](x[i, j])"), TX_F32, "this is no product");
  cr_expect_eq(stored_as(MANY, "v[i] = max(x[i, 0] * 0.3, 0)"), TX_BF16);
  cr_expect_eq(stored_as(FEW, "v[i] = bf16(x[i, 0] * 0.3)"), TX_BF16, "this is rounded already");
}

static tx_dtype small_operand_stored_as(const char *value, const char *term) {
  const char *text = tx_format(&test_context, "input x: f16[%d, 16]; v[j] = %s; output y[i] = sum[j](%s)",
                               MANY, value, term);
  return stage_named(passes_run(text, false, (graph_pass *const[]){tx_simplify, tx_choose_storage, NULL}),
                     "v")
      ->type;
}

Test(storage, rounds_the_input_of_a_large_product_but_no_statistic) {
  const char *square = "x[0, j] ** 2";
  cr_expect_eq(small_operand_stored_as(square, "x[i, j] * v[j]"), TX_F16);
  cr_expect_eq(small_operand_stored_as("sum[i](x[i, j] ** 2)", "x[i, j] * v[j]"), TX_F32);
  cr_expect_eq(small_operand_stored_as(square, "x[i, j] / v[j]"), TX_F32);
  cr_expect_eq(small_operand_stored_as(square, "x[i, j] * rsqrt(v[j])"), TX_F32);
  cr_expect_eq(small_operand_stored_as(square, "x[i, j] - v[j]"), TX_F32);
}

Test(storage, lets_no_rounding_part_a_maximum_from_its_element) {
  cr_expect_eq(stored_as(MANY, "v[i] = max[j](x[i, j] * 0.3)"), TX_F32);
  cr_expect_eq(stored_as(MANY, "v[i] = max[j < 3](x[i, j] * 0.3)"), TX_F32);
  cr_expect_eq(stored_as(MANY, "m[i] = max[j](x[i, j] * 0.3); v = where(isinf(m), 0, m)"), TX_F32);
  cr_expect_eq(stored_as(MANY, "v[i] = max[j < 4](x[i, j])"), TX_BF16, "these are rounded already");
}

Test(storage, rounds_a_result_but_not_what_its_readers_see) {
  tx_graph *graph = PASSES("input x: bf16[40]; output h = x * 0.3; output y = f32(h) * 3", tx_choose_storage);
  cr_expect_eq(graph->results.items[0].stage->type, TX_BF16);
  cr_expect_eq(tx_stage_inputs(graph, graph->results.items[1].stage).items[0]->type, TX_F32);
}

Test(storage, adds_narrow_types_in_32_bits) {
  static const char *const types[] = {"u8", "i16", "f16", "bf16"};
  for (int k = 0; k < TX_COUNT(types); k++) {
    const char *text = tx_format(&test_context, "input t: i32[900]; state s: %s[4]; s[t[i]] += 3", types[k]);
    tx_graph *graph = PASSES(text, tx_choose_storage);
    cr_expect_eq(count_stages(graph, TX_STAGE_UPDATE), 1);
    TX_EACH (stage, graph->stages)
      cr_expect((*stage)->kind != TX_STAGE_UPDATE || tx_type_bytes((*stage)->type) == 4, "%s", types[k]);
  }
}

Test(storage, gives_each_result_a_stage_of_its_own) {
  tx_graph *graph = PASSES("input x: f32[9]; state s: f32[9]; s = s + x; output a = s; output b = s; output "
                           "c = x; output d = [1, 2]",
                           tx_simplify, tx_choose_storage);
  TX_EACH (result, graph->results) {
    cr_expect(result->stage->body, "%s", result->name);
    for (const tx_result *other = graph->results.items; other < result; other++)
      cr_expect_neq(other->stage, result->stage, "%s and %s", other->name, result->name);
  }
}
