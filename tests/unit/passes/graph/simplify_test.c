#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(simplify, .fini = test_release);

static int left_of(tx_op op, const char *text) { return count_operations(PASSES(text, tx_simplify), op); }

static int stages_left(tx_stage_kind kind, const char *text) {
  return count_stages(PASSES(text, tx_simplify), kind);
}

Test(simplify, expands_only_simple_powers) {
  cr_expect_eq(
      left_of(TX_OP_POWER, "input x: f32[9]; output y = x ** 2 + x ** 7 + x ** -1 + abs(x) ** 0.5 + 2 ** x"),
      0);
  cr_expect_eq(left_of(TX_OP_POWER, "input x: i32[9]; output y = x ** 3"), 0);
  cr_expect_eq(left_of(TX_OP_POWER, "input x: f32[9]; output y = x ** 9 + abs(x) ** 1.5 + 3 ** x"), 3);
}

Test(simplify, turns_only_exact_divisions_into_products) {
  cr_expect_eq(left_of(TX_OP_DIVIDE, "input x: f32[9]; output y = x / 8 + x / -0.25"), 0);
  cr_expect_eq(left_of(TX_OP_DIVIDE, "input x: f32[9]; output y = x / 3; output z = x / 0"), 2);
}

Test(simplify, compares_a_scaled_integer_as_an_integer_if_f32_holds_it) {
  cr_expect_eq(
      left_of(TX_OP_MULTIPLY, "input n: u8[999]; output y = f32(n) * 0.25 < 1.3; output z = f32(n) * 2 < 4"),
      0);
  cr_expect_eq(left_of(TX_OP_MULTIPLY, "input n: u32[9]; output y = f32(n) * 0.25 < 1.3"), 1);
  cr_expect_eq(
      left_of(TX_OP_MULTIPLY, "input n: u8[9]; output y = f32(n) * 0.3 < 1.3; output z = f32(n) * -2 < -4"),
      2);
}

Test(simplify, compares_an_odd_integer_without_its_last_bit) {
  cr_expect_eq(
      left_of(TX_OP_OR,
              "n[i < 9] = u8(i); output y = f32(n | 1) * 0.5 < 2; output z = f32(n | 1) * 0.5 < 2.5"),
      0);
}

Test(simplify, keeps_what_an_infinity_would_notice) {
  tx_graph *graph = PASSES("input x: f32[9]; v = x / 0; output y = v * 0; output z = v - v", tx_simplify);
  cr_expect_eq(stage_named(graph, "y")->body->op, TX_OP_MULTIPLY);
  cr_expect_eq(stage_named(graph, "z")->body->op, TX_OP_SUBTRACT);
}

Test(simplify, needs_no_choice_for_padding_with_zero) {
  cr_expect_eq(left_of(TX_OP_SELECT, "input x: f32[9]; output y[i < 9] = x[i - 1] ?? 0"), 0);
  cr_expect_eq(left_of(TX_OP_SELECT, "input x: f32[9]; output y[i < 9] = x[i - 1] ?? 1"), 1);
  cr_expect_eq(left_of(TX_OP_SELECT, "input x: f32[9]; output y[i < 9] = where(i > 1, x[i - 1], 0)"), 1);
}

Test(simplify, writes_out_short_reductions_and_their_tables) {
  tx_graph *graph = PASSES("input x: f32[9, 9]; k = [[1, 0, -1], [2, 0, -2], [1, 0, -1]]\n"
                           "output y[i < 7, j < 7] = sum[r, s](x[i + r, j + s] * k[r, s])",
                           tx_simplify);
  cr_expect_eq(count_stages(graph, TX_STAGE_REDUCE), 0);
  cr_expect_eq(count_stages(graph, TX_STAGE_TABLE), 0);
  cr_expect_eq(
      stages_left(TX_STAGE_REDUCE,
                  "input x: f32[3, 0]; output y[i] = max[j](x[i, j]); output z[i] = prod[j](x[i, j])"),
      0);
}

Test(simplify, leaves_other_reductions) {
  cr_expect_eq(stages_left(TX_STAGE_REDUCE, "input x: f32[10]; output y = sum[j](x[j])"), 1);
  cr_expect_eq(stages_left(TX_STAGE_REDUCE, "input x: f32[3]; output y = argmax[j](x[j])"), 1);
  cr_expect_eq(stages_left(TX_STAGE_REDUCE, "size T <= 4; input x: f32[T]; output y = sum[j](x[j])"), 1);
}

static tx_combine combine_of(const char *text) {
  return PASSES(text, tx_simplify)->results.items[0].stage->combine;
}

Test(simplify, adds_without_atomics_only_where_writes_cannot_meet) {
  cr_expect_eq(combine_of("input x: f32[4]; input p: i32; state s: f32[20]; s[p + 2 * i] += x[i]"),
               TX_COMBINE_REPLACE);
  cr_expect_eq(combine_of("input x: f32[4]; state s: f32[20]; s[i // 2] += x[i]"), TX_COMBINE_SUM);
  cr_expect_eq(combine_of("input x: f32[4, 4]; state s: f32[20]; s[i + j] += x[i, j]"), TX_COMBINE_SUM);
  cr_expect_eq(combine_of("input x: f32[300]; state s: f32[256]; s[u8(i)] += x[i]"), TX_COMBINE_SUM);
  cr_expect_eq(combine_of("input t: i32[9]; state s: i32[4]; s[t[i]] += 1"), TX_COMBINE_SUM);
}

Test(simplify, makes_a_map_of_an_update_of_every_element) {
  cr_expect_eq(stages_left(TX_STAGE_UPDATE, "state u: f32[5, 5]; input x: f32[5, 5]; u[i, j] += x[j, i]"), 0);
  cr_expect_eq(stages_left(TX_STAGE_UPDATE, "state u: f32[5, 5]; u[i, j < 4] := 1"), 1);
}

Test(simplify, shares_only_equal_stages) {
  cr_expect_eq(
      stages_left(TX_STAGE_REDUCE, "input x: f32[20]; output a = sum[i](x[i]); output b = sum[j](x[j])"), 1);
  cr_expect_eq(
      stages_left(TX_STAGE_REDUCE, "input x: f32[20]; output a = sum[i](x[i]); output b = max[j](x[j])"), 2);
  cr_expect_eq(
      stages_left(TX_STAGE_REDUCE, "input x: f32[20]; output a = sum[i](x[i]); output b = sum[j < 19](x[j])"),
      2);
  cr_expect_eq(
      stages_left(
          TX_STAGE_SCAN,
          "input x: f32[5, 5]; output a[i, j] = cumsum[i](x[i, j]); output b[i, j] = cumsum[j](x[i, j])"),
      2);
}
