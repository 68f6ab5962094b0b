#include "passes/factors.h"
#include "passes/edit.h"

enum { MOST_FACTORS = 8 };

static bool is_byte(tx_dtype type) { return type == TX_I8 || type == TX_U8; }

static tx_expr unwidened(tx_expr value) {
  if (value->op != TX_OP_CONVERT || value->target == TX_BOOL || tx_type_bytes(value->target) < 2)
    return value;
  tx_expr inner = value->operands[0];
  bool keeps_integer = !tx_is_float(inner->type) && !tx_is_float(value->type) &&
                       inner->range.low == value->range.low && inner->range.high == value->range.high;
  return keeps_integer || (is_byte(inner->type) && tx_is_float(value->type)) ? unwidened(inner) : value;
}

static tx_expr source_of(tx_graph *graph, tx_expr value) {
  for (;;) {
    tx_expr read = unwidened(value);
    if (read->op != TX_OP_READ)
      return value;
    if (read->stage->kind != TX_STAGE_MAP || unwidened(read->stage->body)->op != TX_OP_READ ||
        !tx_equals(tx_stage_has(graph, read->stage, read->operands), 1))
      return read;
    value = tx_expand_read(graph, read);
  }
}

static bool reads_type(tx_graph *graph, tx_expr value, tx_dtype type) {
  tx_exprs nodes = tx_nodes(graph, &value, 1);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_READ && (*node)->stage->type == type)
      return true;
  return false;
}

// Arithmetic on narrow floats has their type, which a narrow sum shows.
static tx_dtype type_of(tx_graph *graph, const tx_stage *sum, tx_expr value) {
  if (value->op == TX_OP_READ)
    return value->stage->type;
  if (value->op == TX_OP_CHECK)
    return type_of(graph, sum, value->operands[0]);
  if (value->op == TX_OP_CONVERT)
    return value->target;
  return tx_is_narrow_float(sum->type) && reads_type(graph, value, sum->type) ? sum->type : value->type;
}

static int list_factors(tx_expr value, tx_expr *list, int count) {
  if (value->op != TX_OP_MULTIPLY || !tx_is_float(value->type) || count >= MOST_FACTORS - 1) {
    list[count] = value;
    return count + 1;
  }
  list[count] = value->operands[1];
  return list_factors(value->operands[0], list, count + 1);
}

static bool are_apart(unsigned a, unsigned b, unsigned outputs) {
  return a & ~b & outputs && b & ~a & outputs;
}

// With more than two factors, each joins a side that already has its output indices.
static bool sort_factors(tx_graph *graph, const tx_stage *sum, tx_expr body, tx_factor sides[2]) {
  tx_map used = tx_indices_used(graph, sum);
  unsigned outputs = (1U << sum->rank) - 1;
  tx_expr list[MOST_FACTORS + 1] = {body->operands[1]};
  int count = list_factors(body->operands[0], list, 1);
  sides[0] = sides[1] = (tx_factor){0};
  for (int k = count - 1; k >= 0; k--) {
    unsigned bits = tx_bits_at(&used, list[k]);
    tx_factor *side = &sides[sides[0].value && are_apart(sides[0].indices, bits, outputs)];
    side->value = side->value ? tx_multiply(graph, side->value, list[k]) : list[k];
    side->indices |= bits;
  }
  return sides[1].value && are_apart(sides[0].indices, sides[1].indices, outputs);
}

bool tx_find_factors(tx_graph *graph, const tx_stage *sum, tx_factor factors[2]) {
  if (sum->kind != TX_STAGE_REDUCE || sum->combine != TX_COMBINE_SUM)
    return false;
  tx_expr body = tx_is_float(sum->type) ? sum->body : unwidened(sum->body);
  if (body->op != TX_OP_MULTIPLY || body->type == TX_U32 || !sort_factors(graph, sum, body, factors))
    return false;
  for (int side = 0; side < 2; side++) {
    factors[side].value = source_of(graph, factors[side].value);
    factors[side].type = type_of(graph, sum, factors[side].value);
  }
  return true;
}
