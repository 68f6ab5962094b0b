#include "ir/analysis/factors.h"
#include "tests/unit/ir/fixture.h"
#include <criterion/criterion.h>

static tx_expr x, y, s, t;

static void begin(void) {
  ir_begin();
  tx_expr i = ir_index(4), *values[] = {&x, &y, &s, &t};
  for (int k = 0; k < TX_COUNT(values); k++) {
    tx_stage *input = ir_parameter(TX_PARAMETER_INPUT, "input", TX_F32, 1, IR_LIST(ir_number(4)));
    *values[k] = IR_READ(input, k < 2 ? i : ir_number(0));
  }
}

TestSuite(factors, .init = begin, .fini = ir_end);

static bool has_no_index(void *unused, tx_factor *factor) {
  (void)unused;
  return !(factor->value->contents & TX_HAS_INDEX);
}

static void expect_split(tx_expr term, tx_expr rest, tx_expr scale) {
  tx_factors taken = {0};
  cr_expect_eq(tx_take_factors(ir_graph, term, has_no_index, NULL, &taken), rest);
  cr_expect_eq(tx_apply_factors(ir_graph, NULL, taken), scale);
}

Test(factors, are_listed_from_left_to_right) {
  tx_expr quotient = IR_OP(DIVIDE, y, t);
  tx_factors all = tx_list_factors(ir_graph, IR_OP(MULTIPLY, x, IR_OP(MULTIPLY, s, quotient)), NULL, NULL);
  cr_assert_eq(all.count, 3);
  cr_expect(all.items[0].value == x && all.items[1].value == s && all.items[2].value == quotient);
}

Test(factors, that_stay_keep_their_grouping) {
  tx_expr square = IR_OP(MULTIPLY, y, y);
  expect_split(IR_OP(MULTIPLY, IR_OP(MULTIPLY, x, s), IR_OP(MULTIPLY, square, t)), IR_OP(MULTIPLY, x, square),
               IR_OP(MULTIPLY, s, t));
}

Test(factors, leave_a_numerator_unless_they_are_all_of_it) {
  expect_split(IR_OP(DIVIDE, IR_OP(MULTIPLY, x, s), y), IR_OP(DIVIDE, x, y), s);
  expect_split(IR_OP(DIVIDE, s, y), IR_OP(DIVIDE, s, y), NULL);
}

Test(factors, are_few_however_often_a_term_is_squared) {
  tx_expr power = x;
  for (int k = 0; k < 60; k++)
    power = IR_OP(MULTIPLY, power, power);
  cr_expect_leq(tx_list_factors(ir_graph, power, NULL, NULL).count, 32);
  expect_split(power, power, NULL);
}
