#include "ir/verify.h"
#include "tests/unit/ir/fixture.h"
#include <criterion/criterion.h>
#include <string.h>

static tx_stage *x, *y;

static void verify(void *unused) {
  (void)unused;
  tx_verify(ir_graph, "the test");
}

static void begin_with_a_sound_graph(void) {
  ir_begin();
  tx_expr i = ir_index(4);
  x = ir_parameter(TX_PARAMETER_STATE, "x", TX_BF16, 1, IR_LIST(ir_number(4)));
  y = tx_stage_map(ir_graph, TX_BF16, &i, 1, IR_OP(EXP, IR_READ(x, i)));
  ir_result("x", y, 0);
  cr_assert_eq(tx_protect(&ir_context, verify, NULL), TX_OK);
}

TestSuite(ir_verify, .init = begin_with_a_sound_graph, .fini = ir_end);

static void expect_complaint(const char *rule) {
  const char *message = ir_failure(TX_ERROR_INTERNAL, verify, NULL);
  cr_expect(strstr(message, "after the test") && strstr(message, rule), "%s", message);
}

Test(ir_verify, rejects_a_stray_index) {
  y->body = IR_READ(x, ir_index(4));
  expect_complaint("not of the domain");
}

Test(ir_verify, rejects_a_cycle) {
  y->body = IR_READ(y, y->domain[0]);
  expect_complaint("not of an earlier stage");
}

Test(ir_verify, rejects_wrong_types) {
  y->body = y->domain[0];
  expect_complaint("another type than the stage");
  y->body = IR_OP(XOR, IR_READ(x, y->domain[0]), IR_READ(x, ir_number(0)));
  expect_complaint("not defined on");
  y->body = IR_READ(x, tx_boolean(ir_graph, true));
  expect_complaint("i64 subscript");
}

Test(ir_verify, rejects_a_length_that_is_not_a_segments) {
  tx_expr i = ir_index(4), k = ir_index(3);
  tx_stage *sum = tx_stage_segmented(ir_graph, TX_COMBINE_SUM, IR_LIST(i, k), 1, i, IR_READ(x, k));
  cr_assert_eq(tx_protect(&ir_context, verify, NULL), TX_OK);
  sum->length = sum->domain[1];
  expect_complaint("over the outer indices");
  y->length = y->domain[0];
  expect_complaint("no update, nor a reduction");
}

Test(ir_verify, rejects_what_belongs_in_a_kernel) {
  y->body = tx_variable(ir_graph, TX_F32);
  expect_complaint("only in a kernel");
}

Test(ir_verify, rejects_a_state_that_changes_type) {
  y->type = TX_F32;
  expect_complaint("another type or shape");
}

Test(ir_verify, rejects_reaching_into_a_composite_or_parting_it) {
  tx_expr i = ir_index(4);
  tx_stage *hidden = tx_stage_map(ir_graph, TX_F32, &i, 1, IR_READ(y, i)),
           *result = tx_stage_map(ir_graph, TX_F32, &i, 1, IR_READ(hidden, i));
  tx_stage *composite =
               tx_stage_composite(ir_graph, TX_STAGE_ATTENTION, hidden->id, (tx_stages){&result, 1, 1}),
           *reader = tx_stage_map(ir_graph, TX_F32, &i, 1, IR_READ(result, i));
  cr_assert_eq(tx_protect(&ir_context, verify, NULL), TX_OK);
  reader->body = IR_READ(hidden, reader->domain[0]);
  expect_complaint("keeps to itself");
  composite->inner.items[0] = y;
  expect_complaint("do not stand together");
}
