// Random programs go through the evaluator and through the naive interpreter. Their floats are small
// multiples of a half, so sums are exact in any order, and the two must agree to the bit.
#include "ir/evaluate/evaluate.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "tests/unit/ir/fixture.h"
#include <criterion/criterion.h>

TestSuite(ir_evaluate_random, .init = ir_begin, .fini = ir_end);

enum { PARAMETERS = 3, STAGES = 8, DEEPEST = 3, ROUNDS = 600 };

static int64_t size_value;
static tx_scalar *expected[STAGES];
static tx_expr indices[DEEPEST];
static int depth;

static int64_t extent_value(tx_expr extent) { return tx_evaluate_size(extent, &size_value); }

static int64_t volume(const tx_expr *extents, int count) {
  return count ? extent_value(extents[0]) * volume(extents + 1, count - 1) : 1;
}

// At most one extent is long: past a strip, or enough for a reduction to be cut into pieces.
static void random_domain(void) {
  static const int64_t long_extents[] = {37, 256, 300, 515};
  depth = (int)ir_between(0, DEEPEST);
  int64_t long_axis = ir_between(0, DEEPEST - 1);
  for (int k = 0; k < depth; k++)
    indices[k] = k == long_axis     ? ir_index(IR_ONE_OF(long_extents))
                 : ir_between(0, 4) ? ir_index(ir_between(1, 4))
                                    : tx_fresh_index(ir_graph, ir_graph->sizes.items[0].value);
}

static tx_expr random_value(tx_dtype type, int levels);

static tx_expr random_subscript(int levels) {
  tx_expr index = depth ? indices[ir_between(0, depth - 1)] : ir_number(0),
          other = ir_number(ir_between(-3, 3));
  switch (ir_between(0, levels ? 9 : 5)) {
  case 0: return IR_OP(ADD, index, other);
  case 1: return IR_OP(SUBTRACT, ir_number(ir_between(0, 40)), index);
  case 2: return IR_OP(MULTIPLY, index, ir_between(0, 2) ? other : ir_graph->sizes.items[0].value);
  case 6: return IR_OP(ADD, index, random_subscript(levels - 1));
  case 7: return IR_OP(MODULO, index, ir_number(3));
  case 8: return random_value(TX_I64, levels - 1);
  default: return index;
  }
}

static tx_expr random_value(tx_dtype type, int levels) {
  static const tx_op ops[] = {TX_OP_ADD, TX_OP_SUBTRACT, TX_OP_MIN, TX_OP_MAX};
  tx_expr value, subscripts[DEEPEST];
  int64_t choice = ir_between(0, levels ? 6 : 3);
  if (choice == 0) {
    value = random_subscript(0);
  } else if (choice <= 3) {
    tx_stage *source = ir_graph->stages.items[ir_between(0, ir_graph->stages.count - 1)];
    for (int k = 0; k < source->rank; k++)
      subscripts[k] = random_subscript(levels);
    value = tx_read(ir_graph, source, subscripts);
  } else {
    tx_dtype operands = ir_between(0, 1) ? TX_F64 : TX_I32;
    tx_expr a = random_value(operands, levels - 1), b = random_value(operands, levels - 1);
    value = choice == 4 ? tx_select(ir_graph, IR_OP(LESS, random_subscript(0), ir_number(3)), a, b)
                        : tx_binary(ir_graph, IR_ONE_OF(ops), a, b);
  }
  // Through an 8-bit type, a float stays small enough to be summed exactly.
  if (tx_is_float(type))
    value = tx_convert(ir_graph, tx_convert(ir_graph, value, TX_F8E4M3), TX_F64);
  return tx_convert(ir_graph, value, type);
}

static tx_dtype random_type(void) { return (tx_dtype)ir_between(TX_BOOL, TX_F64); }

static void add_random_stage(void) {
  random_domain();
  tx_dtype type = random_type();
  tx_combine combine = (tx_combine)ir_between(TX_COMBINE_SUM, TX_COMBINE_MIN);
  combine = tx_is_float(type) && combine == TX_COMBINE_PRODUCT ? TX_COMBINE_SUM : combine;
  tx_stage *base = ir_graph->stages.items[ir_between(0, ir_graph->stages.count - 1)];
  tx_expr body = random_value(type, 2), target[DEEPEST];
  int rank = (int)ir_between(0, depth);
  int64_t choice = ir_between(0, 4);
  if (choice == 0) {
    tx_stage_reduce(ir_graph, type, combine, indices, rank, depth, body);
  } else if (choice == 1) {
    tx_stage_reduce(ir_graph, TX_I64, ir_between(0, 1) ? TX_COMBINE_ARGMAX : TX_COMBINE_ARGMIN, indices, rank,
                    depth, body);
  } else if (choice == 2 && rank < depth) {
    tx_stage_scan(ir_graph, type, combine, indices, depth, rank, body);
  } else if (choice == 3) {
    for (int k = 0; k < base->rank; k++)
      target[k] = random_subscript(1);
    tx_stage_update(ir_graph, base, TX_COMBINE_SUM, indices, depth, target, random_value(base->type, 2));
  } else {
    tx_stage_map(ir_graph, type, indices, depth, body);
  }
}

static const void *add_random_parameter(void) {
  tx_expr shape[DEEPEST];
  random_domain();
  for (int k = 0; k < depth; k++)
    shape[k] = tx_extent(indices[k]);
  tx_stage *stage = ir_parameter(TX_PARAMETER_INPUT, "x", random_type(), depth, shape);
  size_t count = (size_t)volume(shape, depth);
  char *data = TX_NEW_ARRAY(&ir_context, char, 8 * count + 1) + ir_between(0, 1);
  expected[stage->id] = TX_NEW_ARRAY(&ir_context, tx_scalar, count);
  for (size_t at = 0; at < count; at++) {
    tx_scalar value =
        tx_convert_scalar((tx_scalar){.real = (double)ir_between(-9, 9) / 2}, TX_F64, stage->type);
    tx_store_scalar(stage->type, data, at, expected[stage->id][at] = value);
  }
  return data;
}

static bool beats(const tx_stage *stage, tx_scalar value, tx_scalar best) {
  bool highest = stage->combine == TX_COMBINE_ARGMAX;
  return tx_op_evaluate(TX_OP_LESS, stage->body->type,
                        (tx_scalar[]){highest ? best : value, highest ? value : best})
      .integer;
}

static tx_scalar combined(const tx_stage *stage, tx_scalar a, tx_scalar b) {
  return tx_op_evaluate(tx_combine_op(stage->combine), stage->body->type, (tx_scalar[]){a, b});
}

static void interpret(const tx_stage *stage) {
  tx_expr extents[DEEPEST] = {0};
  int64_t position[DEEPEST], count = volume(stage->shape, stage->rank);
  for (int k = 0; k < stage->depth; k++)
    extents[k] = tx_extent(stage->domain[k]);
  tx_scalar *out = expected[stage->id] = TX_NEW_ARRAY(&ir_context, tx_scalar, count), best = {0};
  bool finds_position = stage->combine == TX_COMBINE_ARGMAX || stage->combine == TX_COMBINE_ARGMIN;
  for (int64_t at = 0; at < count && !finds_position; at++)
    out[at] = stage->base ? expected[stage->base->id][at] : tx_combine_identity(stage->combine, stage->type);
  ir_point point = {position, &size_value, expected};
  for (int64_t at = 0, end = volume(extents, stage->depth); at < end; at++) {
    for (int k = 0; k < stage->depth; k++)
      position[k] = at / volume(extents + k + 1, stage->depth - k - 1) % extent_value(extents[k]);
    tx_scalar value = ir_value(stage->body, &point);
    int64_t to = ir_offset(stage, stage->base ? stage->target : stage->domain, &point);
    if (stage->kind == TX_STAGE_MAP) {
      out[to] = value;
    } else if (finds_position) {
      int64_t term = at % (end / count);
      if (term == 0 || beats(stage, value, best))
        best = value, out[to].integer = term;
    } else if (stage->kind == TX_STAGE_SCAN && position[stage->axis] > 0) {
      out[to] =
          combined(stage, out[to - volume(extents + stage->axis + 1, stage->depth - stage->axis - 1)], value);
    } else if (to >= 0) {
      out[to] = combined(stage, out[to], value);
    }
  }
}

static void expect_result(const tx_stage *stage, const void *actual) {
  for (int64_t at = 0, count = volume(stage->shape, stage->rank); at < count; at++) {
    tx_scalar got = tx_load_scalar(stage->type, actual, (size_t)at), wanted;
    tx_store_scalar(stage->type, &wanted, 0, expected[stage->id][at]);
    wanted = tx_load_scalar(stage->type, &wanted, 0);
    if (tx_is_float(stage->type) ? got.real == wanted.real || (isnan(got.real) && isnan(wanted.real))
                                 : got.integer == wanted.integer)
      continue;
    tx_writer text = {.context = &ir_context};
    tx_print_graph(&text, ir_graph);
    cr_assert_fail("element %lld of stage %d differs, with T = %lld, in\n%s", (long long)at, stage->id,
                   (long long)size_value, tx_written(&text));
  }
}

Test(ir_evaluate_random, agrees_with_the_naive_interpreter) {
  for (uint64_t round = 0; round < ROUNDS; round++) {
    ir_end();
    ir_begin();
    ir_seed(round << 32);
    ir_bounded_size("T", 5);
    size_value = ir_between(0, 5);
    const void *parameters[PARAMETERS];
    void *results[STAGES];
    for (int k = 0; k < PARAMETERS; k++)
      parameters[k] = add_random_parameter();
    for (int id = PARAMETERS; id < STAGES; id++) {
      add_random_stage();
      tx_stage *stage = ir_graph->stages.items[id];
      interpret(stage);
      if (ir_between(0, 2)) {
        results[ir_graph->results.count] =
            TX_NEW_ARRAY(&ir_context, tx_scalar, volume(stage->shape, stage->rank));
        ir_result("y", stage, -1);
      }
    }
    tx_verify(ir_graph, "building");
    tx_evaluate(&ir_context, ir_graph, &(tx_evaluation){&size_value, parameters, results});
    for (int k = 0; k < ir_graph->results.count; k++)
      expect_result(ir_graph->results.items[k].stage, results[k]);
  }
}
