#include "ir/evaluate/evaluate.h"
#include "ir/lanes.h"
#include "tests/unit/ir/fixture.h"
#include <criterion/criterion.h>
#include <sched.h>
#include <string.h>

TestSuite(ir_evaluate, .init = ir_begin, .fini = ir_end);

static void evaluate(void *evaluation) { tx_evaluate(&ir_context, ir_graph, evaluation); }

static tx_expr as(tx_dtype type, tx_expr value) { return tx_convert(ir_graph, value, type); }

static tx_stage *total(tx_dtype type, tx_combine combine, tx_expr index, tx_expr body) {
  return tx_stage_reduce(ir_graph, type, combine, &index, 0, 1, body);
}

static tx_stage *scalar_input(tx_dtype type) { return ir_parameter(TX_PARAMETER_INPUT, "c", type, 0, NULL); }

static tx_expr checked(const char *tensor, tx_expr value, tx_expr needed, tx_expr subscript, int64_t extent) {
  return tx_check(ir_graph, tx_site_add(ir_graph, (tx_site){.tensor = tensor}), value, needed, subscript,
                  ir_number(extent));
}

static bool same_scalar(tx_dtype type, tx_scalar a, tx_scalar b) {
  return a.integer == b.integer || (tx_is_float(type) && isnan(a.real) && isnan(b.real));
}

#define ON_REALS(tag, name, arity, operands, cost, on_reals, ...) \
  case TX_OP_##tag:                                               \
    return on_reals;
#define ON_INTEGERS(tag, name, arity, operands, cost, on_reals, on_integers, ...) \
  case TX_OP_##tag: return on_integers;

static double on_reals(tx_op op, double a, double b, double c) {
  switch (op) {
    TX_ARITHMETIC_OPS(ON_REALS)
    TX_PREDICATE_OPS(ON_REALS)
  default: return 0;
  }
}

static int64_t on_integers(tx_op op, tx_dtype type, int64_t a, int64_t b) {
  switch (op) {
    TX_ARITHMETIC_OPS(ON_INTEGERS)
    TX_PREDICATE_OPS(ON_INTEGERS)
  default: return 0;
  }
}

// A third operand is the first again.
static tx_scalar by_the_table(tx_op op, tx_dtype type, tx_scalar a, tx_scalar b) {
  if (!tx_is_float(type))
    return (tx_scalar){.integer = tx_wrap(type, on_integers(op, type, a.integer, b.integer))};
  double result = on_reals(op, a.real, b.real, a.real);
  return tx_is_predicate(op) ? (tx_scalar){.integer = result != 0} : (tx_scalar){.real = result};
}

Test(ir_evaluate, lanes_compute_every_operation_as_the_table_does) {
  static const double samples[] = {0, -0.0, 1, -1, 2.5, -7, 64, 300, -1e19, 1e19, INFINITY, NAN};
  enum { KINDS = TX_COUNT(samples), COUNT = KINDS * KINDS };
  for (tx_dtype type = TX_BOOL; type <= TX_F64; type++) {
    tx_scalar a[COUNT], b[COUNT], out[COUNT];
    for (int lane = 0; lane < COUNT; lane++) {
      a[lane] = tx_convert_scalar((tx_scalar){.real = samples[lane / KINDS]}, TX_F64, type);
      b[lane] = tx_convert_scalar((tx_scalar){.real = samples[lane % KINDS]}, TX_F64, type);
    }
    for (tx_op op = 0; tx_is_table_op(op); op++) {
      tx_lanes_apply(op, type, (const tx_scalar *[]){a, b, a}, out, COUNT);
      for (int lane = 0; lane < COUNT; lane++)
        if (!same_scalar(type, out[lane], by_the_table(op, type, a[lane], b[lane])))
          cr_assert_fail("%s of %s, in lane %d", tx_ops[op].name, tx_type_name(type), lane);
    }
  }
}

Test(ir_evaluate, lanes_load_every_narrow_code_as_a_single_load_does) {
  static uint16_t codes[1 << 16];
  static tx_scalar lanes[TX_COUNT(codes)];
  for (int k = 0; k < TX_COUNT(codes); k++)
    codes[k] = (uint16_t)k;
  for (tx_dtype type = TX_BOOL; type <= TX_F64; type++) {
    int count = TX_MIN(TX_COUNT(codes), (int)sizeof codes / tx_type_bytes(type));
    tx_lanes_load(type, codes, 0, 1, lanes, count);
    for (int k = 0; k < count; k++)
      if (!same_scalar(type, lanes[k], tx_load_scalar(type, codes, (size_t)k)))
        cr_assert_fail("%s, element %d", tx_type_name(type), k);
  }
}

Test(ir_evaluate, rounds_only_at_conversions_and_results) {
  tx_expr c = tx_read(ir_graph, scalar_input(TX_F32), NULL), one = tx_real(ir_graph, TX_F32, 1);
  tx_expr sum = tx_read(ir_graph, tx_stage_map(ir_graph, TX_BF16, NULL, 0, IR_OP(ADD, c, one)), NULL);
  ir_result("kept", tx_stage_map(ir_graph, TX_F32, NULL, 0, IR_OP(SUBTRACT, sum, one)), -1);
  ir_result("lost", tx_stage_map(ir_graph, TX_F32, NULL, 0, IR_OP(SUBTRACT, as(TX_F32, sum), one)), -1);
  float tiny = 0x1p-40F, kept = 1, lost = 1;
  evaluate(&(tx_evaluation){NULL, (const void *[]){&tiny}, (void *[]){&kept, &lost}});
  cr_expect(kept == tiny && lost == 0);
}

Test(ir_evaluate, a_long_sum_is_accurate_and_the_same_on_one_processor) {
  enum { TERMS = 20000003 };
  tx_expr i = ir_index(TERMS);
  ir_result("sum", total(TX_F64, TX_COMBINE_SUM, i, tx_read(ir_graph, scalar_input(TX_F64), NULL)), -1);
  double term = 0.1, together = 0, alone = 0;
  evaluate(&(tx_evaluation){NULL, (const void *[]){&term}, (void *[]){&together}});
  cr_expect_float_eq(together / (term * TERMS), 1, 1e-13);

  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  cr_assert_eq(sched_setaffinity(0, sizeof one, &one), 0);
  evaluate(&(tx_evaluation){NULL, (const void *[]){&term}, (void *[]){&alone}});
  cr_expect_eq(alone, together);
}

Test(ir_evaluate, positions_favour_the_first_nan_and_the_first_of_equals) {
  static float x[100000];
  tx_expr i = ir_index(TX_COUNT(x)), element = IR_READ(IR_INPUT("x", TX_F32, tx_extent(i)), i);
  int64_t highest, lowest;
  ir_result("highest", total(TX_I64, TX_COMBINE_ARGMAX, i, element), -1);
  ir_result("lowest", total(TX_I64, TX_COMBINE_ARGMIN, i, element), -1);
  tx_evaluation run = {NULL, (const void *[]){x}, (void *[]){&highest, &lowest}};
  for (int k = 0; k < TX_COUNT(x); k++)
    x[k] = -INFINITY;
  evaluate(&run);
  cr_expect(highest == 0 && lowest == 0);
  x[90112] = x[70001] = 1;
  evaluate(&run);
  cr_expect(highest == 70001 && lowest == 0);
  x[99840] = x[80007] = NAN;
  evaluate(&run);
  cr_expect(highest == 80007 && lowest == 80007);
}

Test(ir_evaluate, states_may_swap_in_their_own_memory) {
  tx_stage *a = ir_parameter(TX_PARAMETER_STATE, "a", TX_I32, 0, NULL);
  tx_stage *b = ir_parameter(TX_PARAMETER_STATE, "b", TX_I32, 0, NULL);
  ir_result("a", b, 0);
  ir_result("b", a, 1);
  int32_t first = 1, second = 2;
  evaluate(&(tx_evaluation){NULL, (const void *[]){&first, &second}, (void *[]){&first, &second}});
  cr_expect(first == 2 && second == 1);
}

Test(ir_evaluate, an_update_reads_the_old_value_and_drops_writes_out_of_range) {
  enum { LENGTH = 1000 };
  tx_expr i = ir_index(LENGTH), mirrored = IR_OP(SUBTRACT, ir_number(LENGTH - 1), i);
  tx_stage *x = tx_stage_map(ir_graph, TX_I64, &i, 1, i);
  x = tx_stage_update(ir_graph, x, TX_COMBINE_REPLACE, &i, 1, &i, IR_READ(x, mirrored));
  x = tx_stage_update(ir_graph, x, TX_COMBINE_REPLACE, &i, 1, IR_LIST(IR_OP(ADD, i, ir_number(900))),
                      ir_number(-1));
  ir_result("x", x, -1);
  int64_t out[LENGTH];
  evaluate(&(tx_evaluation){NULL, NULL, (void *[]){out}});
  for (int k = 0; k < LENGTH; k++)
    cr_assert_eq(out[k], k < 900 ? LENGTH - 1 - k : -1);
}

Test(ir_evaluate, reports_the_first_failed_check_and_writes_no_result) {
  tx_expr i = ir_index(50000), j = ir_index(3), c = tx_read(ir_graph, scalar_input(TX_I64), NULL);
  tx_expr subscript = IR_OP(ADD, IR_OP(ADD, i, IR_OP(MULTIPLY, j, ir_number(1000))), c);
  tx_expr body = checked("x", subscript, IR_OP(NOT_EQUAL, j, ir_number(2)), subscript, 51000);
  ir_result("early", tx_stage_map(ir_graph, TX_I64, NULL, 0, c), -1);
  ir_result("y", tx_stage_reduce(ir_graph, TX_I64, TX_COMBINE_MAX, IR_LIST(j, i), 0, 2, body), -1);
  int64_t offset = 20000, early = -1, y = -1;
  tx_evaluation run = {NULL, (const void *[]){&offset}, (void *[]){&early, &y}};
  cr_expect(strstr(ir_failure(TX_ERROR_PROGRAM, evaluate, &run),
                   "subscript 51000 is out of range in dimension 0 of `x`"));
  cr_expect(early == -1 && y == -1);
  offset = 0;
  evaluate(&run);
  cr_expect(early == 0 && y == 51999);
}

Test(ir_evaluate, skips_what_no_result_needs) {
  tx_expr i = ir_index(INT64_C(1) << 50);
  tx_stage_map(ir_graph, TX_I64, &i, 1, checked("x", i, tx_boolean(ir_graph, true), i, 1));
  ir_result("y", tx_stage_table(ir_graph, TX_I8, NULL, 0, &(tx_scalar){.integer = -7}), -1);
  int8_t y = 0;
  evaluate(&(tx_evaluation){NULL, NULL, (void *[]){&y}});
  cr_expect_eq(y, -7);
}

Test(ir_evaluate, refuses_what_needs_too_much_memory) {
  tx_expr i = ir_index(INT64_C(1) << 40), j = ir_index(INT64_C(1) << 40);
  tx_stage *huge = tx_stage_map(ir_graph, TX_I64, IR_LIST(i, j), 2, i);
  ir_result("y", tx_stage_map(ir_graph, TX_I64, NULL, 0, IR_READ(huge, ir_number(1), ir_number(1))), -1);
  const char *message = ir_failure(TX_ERROR_PROGRAM, evaluate, &(tx_evaluation){0});
  cr_expect(strstr(message, "GB of memory") && strstr(message, "-D"), "%s", message);
}

Test(ir_evaluate, refuses_what_would_take_too_long) {
  tx_expr i = ir_index(INT64_C(1) << 50);
  ir_result("y", total(TX_I64, TX_COMBINE_SUM, i, i), -1);
  const char *message = ir_failure(TX_ERROR_PROGRAM, evaluate, &(tx_evaluation){0});
  cr_expect(strstr(message, "minutes") && strstr(message, "-D"), "%s", message);
}
