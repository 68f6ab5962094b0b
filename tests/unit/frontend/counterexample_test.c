// The search for a counterexample, against trying every point.
#include "ir/analysis/counterexample.h"
#include "tests/unit/ir/fixture.h"
#include <criterion/criterion.h>

TestSuite(counterexample, .init = ir_begin, .fini = ir_end);

enum { ROWS = 13, COLUMNS = 9 };

static tx_expr random_integer(const tx_expr *indices, int depth) {
  static const tx_op ops[] = {TX_OP_ADD,    TX_OP_SUBTRACT, TX_OP_MULTIPLY, TX_OP_FLOOR_DIVIDE,
                              TX_OP_MODULO, TX_OP_MIN,      TX_OP_XOR};
  if (depth == 0)
    return ir_between(0, 2) ? indices[ir_between(0, 1)] : ir_number(ir_between(-4, 12));
  tx_expr a = random_integer(indices, depth - 1), b = random_integer(indices, (int)ir_between(0, depth - 1));
  return tx_binary(ir_graph, IR_ONE_OF(ops), a, b);
}

static tx_expr random_comparison(const tx_expr *indices) {
  static const tx_op ops[] = {TX_OP_LESS, TX_OP_LESS_EQUAL, TX_OP_EQUAL};
  tx_expr a = random_integer(indices, 2), b = random_integer(indices, 1);
  tx_expr comparison = tx_binary(ir_graph, IR_ONE_OF(ops), a, b);
  return ir_between(0, 2) ? comparison : IR_OP(NOT, comparison);
}

static int64_t value_at(tx_expr node, const int64_t *indices) {
  return ir_value(node, &(ir_point){.indices = indices}).integer;
}

Test(counterexample, agrees_with_trying_every_point) {
  const tx_expr indices[] = {tx_index(ir_graph, 0, ir_number(ROWS)),
                             tx_index(ir_graph, 1, ir_number(COLUMNS))};
  int found = 0, rounds = 3000;
  ir_seed(1);
  for (int round = 0; round < rounds; round++) {
    tx_expr condition = random_comparison(indices), probe = random_integer(indices, 1);
    for (int k = 0; k < 2; k++)
      condition = tx_and(ir_graph, condition, random_comparison(indices));
    bool possible = false;
    for (int at = 0; at < ROWS * COLUMNS; at++)
      possible |= value_at(condition, (int64_t[]){at / COLUMNS, at % COLUMNS}) != 0;

    tx_counterexample counterexample = tx_find_counterexample(ir_graph, condition, probe);
    cr_assert_eq(counterexample.verdict, possible ? TX_COUNTEREXAMPLE_FOUND : TX_COUNTEREXAMPLE_NONE,
                 "round %d", round);
    int64_t point[2] = {0};
    for (int k = 0; k < counterexample.indices.count; k++)
      point[counterexample.indices.items[k]->number] = counterexample.values[k];
    cr_assert(!possible || (value_at(condition, point) && value_at(probe, point) == counterexample.probed));
    found += possible;
  }
  cr_assert(found > rounds / 10 && found < rounds * 9 / 10);
}

Test(counterexample, finds_one_point_of_very_many_in_few_steps) {
  tx_expr i = ir_index((int64_t)1 << 50);
  tx_counterexample counterexample =
      tx_find_counterexample(ir_graph, IR_OP(EQUAL, i, ir_number(123456789012345)), i);
  cr_assert_eq(counterexample.verdict, TX_COUNTEREXAMPLE_FOUND);
  cr_assert_eq(counterexample.probed, 123456789012345);
  cr_assert_lt(counterexample.steps, 1000);
}

Test(counterexample, leaves_to_the_run_what_it_cannot_know) {
  tx_expr i = ir_index(8), size = ir_bounded_size("T", 8), j = ir_index((int64_t)1 << 30);
  tx_expr data = IR_READ(IR_INPUT("x", TX_I64, ir_number(8)), i);
  cr_expect_eq(tx_find_counterexample(ir_graph, IR_OP(LESS, data, i), i).verdict, TX_COUNTEREXAMPLE_UNKNOWN);
  cr_expect_eq(tx_find_counterexample(ir_graph, IR_OP(LESS, size, i), i).verdict, TX_COUNTEREXAMPLE_UNKNOWN);
  // No square is 3 modulo 7, which intervals cannot see.
  tx_expr hard = IR_OP(EQUAL, IR_OP(MODULO, IR_OP(MULTIPLY, j, j), ir_number(7)), ir_number(3));
  cr_expect_eq(tx_find_counterexample(ir_graph, hard, j).verdict, TX_COUNTEREXAMPLE_UNKNOWN);
}
