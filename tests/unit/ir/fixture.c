#include "tests/unit/ir/fixture.h"
#include <criterion/criterion.h>

tx_context ir_context;
tx_graph *ir_graph;
static uint64_t random_state;

void ir_begin(void) { ir_graph = tx_graph_new(&ir_context); }
void ir_end(void) { tx_context_release(&ir_context); }

const char *ir_failure(tx_status status, void (*body)(void *), void *argument) {
  tx_status actual = tx_protect(&ir_context, body, argument);
  cr_assert_eq(actual, status, "status %d: %s", actual, actual ? ir_context.message : "");
  return ir_context.message;
}

void ir_seed(uint64_t seed) { random_state = seed; }
uint64_t ir_random(void) { return tx_hash_mix(tx_hash_mix(1, ++random_state), 0x5851f42d4c957f2d); }
int64_t ir_between(int64_t low, int64_t high) {
  return low + (int64_t)(ir_random() % (uint64_t)(high - low + 1));
}

tx_expr ir_number(int64_t value) { return tx_integer(ir_graph, value); }
tx_expr ir_index(int64_t extent) { return tx_fresh_index(ir_graph, ir_number(extent)); }

tx_expr ir_bounded_size(const char *name, int64_t bound) {
  tx_expr size = tx_size(ir_graph, ir_graph->sizes.count, (tx_interval){0, bound});
  TX_PUSH(&ir_context, ir_graph->sizes, (tx_bounded_size){name, size, .initial = bound});
  return size;
}

tx_stage *ir_parameter(tx_parameter_kind kind, const char *name, tx_dtype type, int rank,
                       const tx_expr *shape) {
  return tx_stage_parameter(ir_graph, (tx_parameter){.name = name, .kind = kind}, type, shape, rank);
}

void ir_result(const char *name, tx_stage *stage, int state) {
  TX_PUSH(&ir_context, ir_graph->results, (tx_result){name, stage, .state = state});
}

int64_t ir_offset(const tx_stage *stage, const tx_expr *subscripts, const ir_point *point) {
  int64_t offset = 0;
  for (int k = 0; k < stage->rank; k++) {
    int64_t subscript = ir_value(subscripts[k], point).integer,
            extent = ir_value(stage->shape[k], point).integer;
    if (subscript < 0 || subscript >= extent)
      return -1;
    offset = offset * extent + subscript;
  }
  return offset;
}

tx_scalar ir_value(tx_expr node, const ir_point *point) {
  switch (node->op) {
  case TX_OP_CONSTANT: return node->value;
  case TX_OP_INDEX: return (tx_scalar){.integer = point->indices[node->number]};
  case TX_OP_SIZE: return (tx_scalar){.integer = point->sizes[node->number]};
  case TX_OP_SELECT:
    return ir_value(node->operands[ir_value(node->operands[0], point).integer ? 1 : 2], point);
  case TX_OP_CONVERT:
    return tx_convert_scalar(ir_value(node->operands[0], point), node->operands[0]->type, node->target);
  case TX_OP_READ: {
    int64_t offset = ir_offset(node->stage, node->operands, point);
    return offset < 0 ? (tx_scalar){0} : point->stages[node->stage->id][offset];
  }
  default: {
    tx_scalar operands[3];
    for (int k = 0; k < node->count; k++)
      operands[k] = ir_value(node->operands[k], point);
    return tx_op_evaluate(node->op, node->operands[0]->type, operands);
  }
  }
}
