// A box's verdict against every point of the box.
#include "ir/analysis/box.h"
#include "tests/unit/ir/fixture.h"
#include <criterion/criterion.h>

TestSuite(box, .init = ir_begin, .fini = ir_end);

enum { I, J, AXES, SIDE = 6, EXTENT = 64 };

static tx_expr axes[AXES];

static void make_axes(void) {
  for (int k = 0; k < AXES; k++)
    axes[k] = tx_index(ir_graph, k, ir_number(EXTENT));
}

static tx_verdict judge(tx_expr condition, const int64_t *corner) {
  tx_ends box[AXES];
  for (int k = 0; k < AXES; k++)
    box[k] = (tx_ends){ir_number(corner[k]), ir_number(corner[k] + SIDE - 1), SIDE - 1};
  return tx_judge_box(ir_graph, condition, axes, box, AXES);
}

// Near the ends of the type too, so that sums wrap within a box.
static tx_expr random_number(tx_dtype type) {
  const int64_t bases[] = {0, 0, tx_type_highest(type).integer, tx_type_lowest(type).integer};
  return tx_constant(ir_graph, type,
                     (tx_scalar){.integer = tx_wrapping_add(IR_ONE_OF(bases), ir_between(-40, 40))});
}

static tx_expr random_integer(tx_dtype type, int depth) {
  static const tx_op ops[] = {TX_OP_ADD,          TX_OP_ADD,    TX_OP_SUBTRACT, TX_OP_MULTIPLY,
                              TX_OP_FLOOR_DIVIDE, TX_OP_MODULO, TX_OP_MIN,      TX_OP_MAX,
                              TX_OP_ABS,          TX_OP_NEGATE, TX_OP_XOR};
  static const tx_dtype types[] = {TX_I8, TX_U8, TX_I32, TX_I64, TX_U64};
  if (depth == 0)
    return ir_between(0, 3) ? tx_convert(ir_graph, IR_ONE_OF(axes), type) : random_number(type);
  if (ir_between(0, 4) == 0)
    return tx_convert(ir_graph, random_integer(IR_ONE_OF(types), depth - 1), type);
  tx_op op = IR_ONE_OF(ops);
  tx_expr left = random_integer(type, depth - 1),
          right = ir_between(0, 1) ? random_integer(type, depth - 1)
                                   : tx_constant(ir_graph, type, (tx_scalar){.integer = ir_between(-9, 9)});
  return tx_binary(ir_graph, op, left, right);
}

static tx_expr random_condition(int depth) {
  static const tx_op tests[] = {TX_OP_LESS, TX_OP_LESS_EQUAL, TX_OP_EQUAL, TX_OP_NOT_EQUAL},
                     logic[] = {TX_OP_AND, TX_OP_OR, TX_OP_NOT, TX_OP_XOR, TX_OP_EQUAL};
  static const tx_dtype types[] = {TX_I8, TX_I32, TX_I64, TX_I64, TX_U64};
  tx_dtype type = IR_ONE_OF(types);
  tx_expr left = depth ? random_condition(depth - 1) : random_integer(type, (int)ir_between(0, 3));
  tx_expr right = depth ? random_condition(depth - 1) : random_integer(type, (int)ir_between(0, 2));
  return tx_binary(ir_graph, depth ? IR_ONE_OF(logic) : IR_ONE_OF(tests), left, right);
}

static int count_true(tx_expr condition, const int64_t *corner) {
  int count = 0;
  for (int at = 0; at < SIDE * SIDE; at++)
    count += (int)ir_value(condition,
                           &(ir_point){.indices = (int64_t[]){corner[I] + at / SIDE, corner[J] + at % SIDE}})
                 .integer;
  return count;
}

Test(box, never_claims_too_much) {
  make_axes();
  int decided = 0;
  for (int seed = 0; seed < 20000; seed++) {
    ir_seed((uint64_t)seed);
    tx_expr condition = random_condition((int)ir_between(0, 1));
    const int64_t corner[AXES] = {ir_between(0, EXTENT - SIDE), ir_between(0, EXTENT - SIDE)};
    tx_verdict verdict = judge(condition, corner);
    int count = count_true(condition, corner);
    bool always = ir_value(verdict.always, &(ir_point){0}).integer,
         never = !ir_value(verdict.sometimes, &(ir_point){0}).integer;
    if ((always && count < SIDE * SIDE) || (never && count > 0))
      cr_assert_fail("seed %d: it holds at %d points", seed, count);
    decided += !tx_is_constant(condition) && (always || never);
  }
  cr_expect_gt(decided, 5000);
}

Test(box, is_exact_for_the_usual_masks) {
  make_axes();
  tx_expr gap = IR_OP(SUBTRACT, axes[I], axes[J]), causal = IR_OP(LESS_EQUAL, axes[J], axes[I]);
  const tx_expr masks[] = {
      causal, IR_OP(AND, causal, IR_OP(LESS, gap, ir_number(20))),
      IR_OP(LESS, IR_OP(ABS, gap), ir_number(15)),
      IR_OP(EQUAL, tx_quotient(ir_graph, axes[I], 16), tx_quotient(ir_graph, axes[J], 16))};
  for (int k = 0; k < TX_COUNT(masks); k++)
    for (int at = 0; at < 100; at++) {
      const int64_t corner[AXES] = {(int64_t)at / 10 * SIDE, (int64_t)at % 10 * SIDE};
      tx_verdict verdict = judge(masks[k], corner);
      int count = count_true(masks[k], corner);
      cr_assert(tx_equals(verdict.always, count == SIDE * SIDE) && tx_equals(verdict.sometimes, count > 0),
                "mask %d, box %d", k, at);
    }
}
