// Random formulas are built through the constructors, which rewrite them, and computed directly beside that
// at a set of sample points. The two must agree, and the interval must hold every value.
#include "ir/affine.h"
#include "ir/print.h"
#include "tests/unit/ir/fixture.h"
#include <criterion/criterion.h>

TestSuite(ir_expression, .init = ir_begin, .fini = ir_end);

enum { INDICES = 3, SAMPLES = 24, ROUNDS = 4000 };

typedef struct {
  tx_expr expr;
  int64_t values[SAMPLES];
} formula;

static int64_t sample_indices[SAMPLES][INDICES], sample_sizes[SAMPLES];
static formula leaves[INDICES + 1];

static int64_t value_at(tx_expr expr, int sample) {
  return ir_value(expr, &(ir_point){sample_indices[sample], &sample_sizes[sample], NULL}).integer;
}

static int64_t favouring_ends(int64_t low, int64_t high) {
  return ir_between(0, 2) ? ir_between(low, high) : ir_between(0, 1) ? low : high;
}

static void new_domain(uint64_t seed) {
  static const int64_t extents[] = {1, 2, 3, 4, 8, 12, 64, 1000, INT64_C(1) << 31, INT64_C(1) << 61};
  ir_end();
  ir_begin();
  ir_seed(seed << 32);
  tx_expr size = leaves[INDICES].expr = ir_bounded_size("T", 24);
  for (int k = 0; k < INDICES; k++)
    leaves[k].expr = tx_index(ir_graph, k, ir_between(0, 4) ? ir_number(IR_ONE_OF(extents)) : size);
  for (int s = 0; s < SAMPLES; s++) {
    leaves[INDICES].values[s] = sample_sizes[s] = favouring_ends(1, 24);
    for (int k = 0; k < INDICES; k++)
      leaves[k].values[s] = sample_indices[s][k] =
          favouring_ends(0, value_at(tx_extent(leaves[k].expr), s) - 1);
  }
}

static formula constant(int64_t value) {
  formula made = {.expr = ir_number(value)};
  for (int s = 0; s < SAMPLES; s++)
    made.values[s] = value;
  return made;
}

static formula agreeing(formula made) {
  for (int s = 0; s < SAMPLES; s++)
    if (value_at(made.expr, s) != made.values[s] || made.values[s] < made.expr->range.low ||
        made.values[s] > made.expr->range.high)
      cr_assert_fail("%s, in %lld to %lld, gives %lld and not %lld", tx_expr_text(ir_graph, made.expr),
                     (long long)made.expr->range.low, (long long)made.expr->range.high,
                     (long long)value_at(made.expr, s), (long long)made.values[s]);
  return made;
}

static formula apply(tx_op op, formula a, formula b) {
  formula made = {.expr = tx_binary(ir_graph, op, a.expr, tx_ops[op].arity == 1 ? a.expr : b.expr)};
  for (int s = 0; s < SAMPLES; s++)
    made.values[s] = tx_op_evaluate(op, a.expr->type, (tx_scalar[]){{a.values[s]}, {b.values[s]}}).integer;
  return agreeing(made);
}

static formula convert(formula a, tx_dtype type) {
  formula made = {.expr = tx_convert(ir_graph, a.expr, type)};
  for (int s = 0; s < SAMPLES; s++)
    made.values[s] = tx_convert_scalar((tx_scalar){a.values[s]}, a.expr->type, type).integer;
  return type == TX_U64 ? made : agreeing(made);
}

static formula random_constant(void) {
  static const int64_t usual[] = {0, 1, 2, 2, 3, 4, 4, 6, 8, 8, 12, 16, 64, -1, -2, -4, -7};
  static const int64_t rare[] = {1000, INT32_MAX, INT64_C(1) << 59, INT64_MAX, INT64_MIN, INT64_MIN / 8 + 1};
  return constant(ir_between(0, 15) ? IR_ONE_OF(usual) : IR_ONE_OF(rare));
}

static formula random_formula(int depth) {
  static const tx_op by_constant[] = {TX_OP_MULTIPLY, TX_OP_MULTIPLY, TX_OP_FLOOR_DIVIDE, TX_OP_MODULO,
                                      TX_OP_ADD};
  static const tx_op others[] = {TX_OP_MULTIPLY,   TX_OP_FLOOR_DIVIDE, TX_OP_MODULO, TX_OP_MIN,
                                 TX_OP_MAX,        TX_OP_NEGATE,       TX_OP_ABS,    TX_OP_SIGN,
                                 TX_OP_AND,        TX_OP_OR,           TX_OP_XOR,    TX_OP_NOT,
                                 TX_OP_SHIFT_LEFT, TX_OP_SHIFT_RIGHT};
  static const tx_op comparisons[] = {TX_OP_LESS, TX_OP_LESS_EQUAL, TX_OP_EQUAL, TX_OP_NOT_EQUAL};
  static const tx_dtype types[] = {TX_BOOL, TX_I8, TX_U8, TX_I32, TX_U32, TX_U64};
  if (depth == 0)
    return ir_between(0, 5) ? IR_ONE_OF(leaves) : random_constant();
  formula a = random_formula(depth - 1), b = random_formula((int)ir_between(0, depth - 1)),
          c = random_constant();
  switch (ir_between(0, 11)) {
  case 0:
  case 1: return apply(TX_OP_ADD, a, b);
  case 2: return apply(TX_OP_SUBTRACT, a, b);
  case 3: return apply(TX_OP_ADD, apply(TX_OP_MULTIPLY, a, c), b);
  case 4: return apply(IR_ONE_OF(others), a, b);
  case 5: return convert(apply(IR_ONE_OF(comparisons), a, b), TX_I64);
  case 6: return convert(convert(a, IR_ONE_OF(types)), TX_I64);
  case 7: {
    formula high = apply(TX_OP_FLOOR_DIVIDE, a, c), low = apply(TX_OP_MODULO, a, c);
    high = ir_between(0, 1)   ? high
           : ir_between(0, 1) ? apply(TX_OP_MODULO, high, random_constant())
                              : apply(TX_OP_FLOOR_DIVIDE,
                                      apply(TX_OP_MODULO, a, apply(TX_OP_MULTIPLY, c, random_constant())), c);
    return apply(TX_OP_ADD, apply(TX_OP_MULTIPLY, high, c), low);
  }
  default: return apply(IR_ONE_OF(by_constant), a, c);
  }
}

Test(ir_expression, the_normal_form_and_intervals_agree_with_direct_evaluation) {
  for (int round = 0; round < ROUNDS; round++) {
    new_domain(round);
    formula a = random_formula(5), b = random_formula(1);
    apply(TX_OP_NOT, apply(TX_OP_LESS, a, b), a);
    apply(TX_OP_LESS_EQUAL, a, b);
  }
}

Test(ir_expression, within_means_from_zero_up_to_the_extent) {
  for (int round = 0; round < ROUNDS; round++) {
    new_domain(round);
    formula subscript = random_formula((int)ir_between(0, 3)), extent = random_formula((int)ir_between(0, 1));
    formula inside = {.expr = tx_within(ir_graph, subscript.expr, extent.expr)};
    for (int s = 0; s < SAMPLES; s++)
      inside.values[s] = subscript.values[s] >= 0 && subscript.values[s] < extent.values[s];
    agreeing(inside);
  }
}

Test(ir_expression, offsets_and_subscripts_convert_both_ways) {
  for (int round = 0; round < ROUNDS; round++) {
    new_domain(round);
    int rank = (int)ir_between(1, 4);
    formula extents[4], subscripts[4], offset = constant(0);
    tx_expr extent_exprs[4], subscript_exprs[4], recovered[4];
    for (int k = 0; k < rank; k++) {
      extents[k] = ir_between(0, 3) ? constant(ir_between(1, 8)) : leaves[INDICES];
      subscripts[k] = apply(TX_OP_MODULO, random_formula((int)ir_between(0, 2)), extents[k]);
      offset = apply(TX_OP_ADD, apply(TX_OP_MULTIPLY, offset, extents[k]), subscripts[k]);
      extent_exprs[k] = extents[k].expr;
      subscript_exprs[k] = subscripts[k].expr;
    }
    offset.expr = tx_flatten(ir_graph, subscript_exprs, extent_exprs, rank);
    tx_unflatten(ir_graph, agreeing(offset).expr, extent_exprs, rank, recovered);
    for (int k = 0; k < rank; k++) {
      subscripts[k].expr = recovered[k];
      agreeing(subscripts[k]);
    }
    offset.expr = tx_flatten(ir_graph, recovered, extent_exprs, rank);
    agreeing(offset);
  }
}

Test(ir_expression, equal_subscripts_are_one_pointer) {
  tx_expr i = ir_index(12), j = ir_index(8), size = ir_bounded_size("T", 100),
          t = tx_fresh_index(ir_graph, size);
  tx_expr shape[] = {ir_number(12), ir_number(8)}, parts[2];
  cr_expect_eq(IR_OP(SUBTRACT, IR_OP(ADD, i, j), i), j);
  cr_expect_eq(IR_OP(ADD, i, i), IR_OP(MULTIPLY, ir_number(2), i));
  tx_unflatten(ir_graph, tx_flatten(ir_graph, IR_LIST(i, j), shape, 2), shape, 2, parts);
  cr_expect(parts[0] == i && parts[1] == j);
  tx_unflatten(ir_graph, t, shape, 2, parts);
  cr_expect_eq(tx_flatten(ir_graph, parts, shape, 2), t);
  tx_expr within = tx_remainder(ir_graph, t, 24);
  cr_expect_eq(
      tx_add(ir_graph, tx_times(ir_graph, tx_quotient(ir_graph, within, 8), 8), tx_remainder(ir_graph, t, 8)),
      within);
  cr_expect(tx_equals(tx_within(ir_graph, IR_OP(SUBTRACT, IR_OP(SUBTRACT, size, t), ir_number(1)), size), 1));
}

Test(ir_expression, a_position_over_two_bounded_sizes_is_split_and_joined) {
  tx_expr shape[] = {ir_bounded_size("B", 7), tx_size(ir_graph, 1, (tx_interval){65, 128})}, parts[2],
          count = tx_product(ir_graph, shape, 2), n = tx_fresh_index(ir_graph, count),
          indices[] = {tx_fresh_index(ir_graph, shape[0]), tx_fresh_index(ir_graph, shape[1])};
  tx_unflatten(ir_graph, n, shape, 2, parts);
  cr_expect_eq(tx_flatten(ir_graph, parts, shape, 2), n);
  tx_expr joined = tx_flatten(ir_graph, indices, shape, 2);
  const tx_expr pairs[][2] = {{parts[0], shape[0]}, {parts[1], shape[1]}, {joined, count}};
  for (int k = 0; k < TX_COUNT(pairs); k++) {
    cr_expect(tx_equals(tx_within(ir_graph, pairs[k][0], pairs[k][1]), 1), "%d", k);
    cr_expect_not(tx_is_constant(tx_within(ir_graph, tx_plus(ir_graph, pairs[k][0], 1), pairs[k][1])), "%d",
                  k);
  }
  cr_expect_eq(IR_OP(MODULO, indices[1], shape[1]), indices[1]);
}
