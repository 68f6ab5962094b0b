// Keys and values of 8 bits are read where they lie. A scale for each key leaves the operand, and joins the
// score or the gate. Any other light work on the bytes becomes a conversion (ir/plan/operand.h).
#include "passes/attention/builder.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/gemm/operands.h"

enum {
  MOST_INSTRUCTIONS = 12, // for an element
  MOST_MAPS = 4           // one after another
};

bool tx_reads_bytes(tx_expr value) {
  return value && value->op == TX_OP_READ && tx_type_bytes(value->stage->type) == 1 &&
         value->stage->type != TX_BOOL && !value->stage->unrounded;
}

static bool is_widened_byte(tx_expr value) {
  bool widens = value->op == TX_OP_CONVERT && tx_is_float(value->target) && tx_type_bytes(value->target) > 1;
  return widens || value->op == TX_OP_CHECK ? is_widened_byte(value->operands[0]) : tx_reads_bytes(value);
}

// Of a product whose only factor that varies along a head is bytes: that factor, or else NULL.
static tx_expr find_scaled_bytes(tx_graph *graph, tx_expr product, tx_expr head) {
  tx_expr bytes = NULL;
  tx_factors factors = tx_list_factors(graph, product, NULL, NULL);
  TX_EACH (factor, factors) {
    if (!tx_mentions(graph, factor->value, head))
      continue;
    if (bytes || factor->op != TX_OP_MULTIPLY || !is_widened_byte(factor->value))
      return NULL;
    bytes = factor->value;
  }
  return factors.count > 1 ? bytes : NULL;
}

bool tx_reads_scaled_bytes(tx_graph *graph, tx_expr read, tx_expr head) {
  return tx_reads_map(graph, read) && !tx_reads_bytes(read) &&
         find_scaled_bytes(graph, tx_at_read(graph, read, read->stage->body), head);
}

static tx_expr split_guarded(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const tx_attention_match *match = state;
  tx_graph *graph = match->graph;
  const tx_expr *parts = node->operands;
  if (node->op != TX_OP_SELECT || !tx_equals_real(parts[2], 0) ||
      tx_mentions(graph, parts[0], match->value_axis) || tx_mentions(graph, node, match->raw_score))
    return node;
  tx_expr bytes = find_scaled_bytes(graph, parts[1], match->value_axis);
  if (!bytes)
    return node;
  tx_expr scale = tx_substitute(graph, parts[1], &bytes, (tx_expr[]){tx_real(graph, bytes->type, 1)}, 1);
  return tx_multiply(graph, tx_select(graph, parts[0], bytes, parts[2]),
                     tx_select(graph, parts[0], scale, parts[2]));
}

tx_expr tx_with_scales_apart(const tx_attention_match *match, tx_expr term) {
  tx_rewrite(match->graph, &term, 1, split_guarded, (void *)match);
  return term;
}

static bool is_light_work(const tx_attention_builder *builder, tx_expr value, tx_expr bytes) {
  tx_graph *graph = builder->graph;
  tx_expr element = tx_variable(graph, bytes->type), rest = tx_substitute(graph, value, &bytes, &element, 1);
  tx_exprs nodes = tx_nodes(graph, &rest, 1);
  double instructions = 0;
  TX_EACH (node, nodes) {
    if ((*node)->op == TX_OP_READ && ((*node)->stage->unrounded || (*node)->indices & ~bytes->indices))
      return false;
    instructions += tx_mentions(graph, *node, element) ? tx_node_cost(*node) : 0;
  }
  return instructions <= MOST_INSTRUCTIONS;
}

static tx_expr bare_if_chosen(void *builder, tx_expr original, tx_expr node) {
  tx_expr read = original;
  while (read->op == TX_OP_CHECK)
    read = read->operands[0];
  bool is_element = read->op == TX_OP_READ && (tx_is_float(read->type) || tx_reads_bytes(read));
  return is_element ? tx_chosen_if_any(builder, node) : node;
}

tx_expr tx_with_bare_choices(const tx_attention_builder *builder, tx_expr expr) {
  tx_rewrite(builder->graph, &expr, 1, bare_if_chosen, (void *)builder);
  return expr;
}

tx_expr tx_as_converted_bytes(const tx_attention_builder *builder, tx_expr value, tx_dtype type) {
  tx_graph *graph = builder->graph;
  tx_expr read = tx_find_tile_read(graph, value);
  for (int maps = 0; maps < MOST_MAPS && read && !tx_reads_bytes(read) && tx_reads_map(graph, read); maps++) {
    value = tx_substitute(graph, value, &read, (tx_expr[]){tx_expand_read(graph, read)}, 1);
    read = tx_find_tile_read(graph, value);
  }
  if (!tx_reads_bytes(read) || !is_light_work(builder, value, read))
    return NULL;
  value = tx_with_bare_choices(builder, value);
  if (value->contents & TX_HAS_CHECK)
    return NULL;
  return value->op == TX_OP_READ ? value : tx_convert(graph, value, type);
}
