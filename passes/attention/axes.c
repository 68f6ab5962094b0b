// The axes of an attention's composite stages, and what its forward and backward passes both build over them.
#include "passes/attention/builder.h"
#include "passes/edit.h"
#include "passes/gemm/chosen.h"
#include "passes/gemm/precision.h"

enum { ROW_ELEMENTS = 8, MOST_GROWTH = 16, PLACE_ROUNDS = 3, MOST_PLACE_NODES = 80 };

int64_t tx_find_group(tx_graph *graph, tx_expr read, tx_expr index) {
  tx_expr grouping = tx_find_grouping(graph, read, index);
  return grouping ? grouping->operands[1]->value.integer : 1;
}

static tx_expr add_axis(tx_attention_builder *builder, tx_expr extent, tx_expr before) {
  int number = builder->model.depth++;
  builder->before[number] = before;
  return builder->axes[number] = tx_index(builder->graph, number, extent);
}

// Heads that share their keys get an axis of their own, so that a tile can span them.
static void add_query_axes(tx_attention_builder *builder) {
  tx_graph *graph = builder->graph;
  const tx_attention_match *match = builder->match;
  const tx_stage *scores = match->scores;
  int room = TX_MAX_RANK - scores->rank;
  tx_expr keys = tx_behind_copies(graph, match->operands[TX_KEYS]);
  for (int k = 0; k < scores->rank; k++) {
    tx_expr index = scores->domain[k];
    if (index == match->key)
      continue;
    int64_t size = room > 0 ? tx_find_group(graph, keys, index) : 1;
    builder->after[k] =
        add_axis(builder, tx_quotient(graph, tx_extent(index), size), tx_quotient(graph, index, size));
    if (size == 1)
      continue;
    builder->after[k] = tx_add(graph, tx_times(graph, builder->after[k], size),
                               add_axis(builder, tx_integer(graph, size), tx_remainder(graph, index, size)));
    room--;
  }
}

tx_attention_builder tx_choose_attention_axes(const tx_attention_match *match) {
  tx_graph *graph = match->graph;
  const tx_stage *scores = match->scores;
  tx_attention_builder builder = {match, graph, TX_NEW(graph->context, tx_attention),
                                  .axes = TX_NEW_ARRAY(graph->context, tx_expr, TX_MAX_DOMAIN)};
  add_query_axes(&builder);
  builder.queries = builder.model.depth;
  builder.after[match->key->number] = add_axis(&builder, tx_extent(match->key), match->key);
  builder.after[scores->rank] =
      add_axis(&builder, tx_extent(scores->domain[scores->rank]), scores->domain[scores->rank]);
  builder.model.rank = builder.queries + 1;
  builder.model.domain = builder.axes;
  builder.after[scores->depth] = builder.axes[builder.model.depth] =
      tx_last_axis(graph, &builder.model, tx_extent(match->value_axis));
  return builder;
}

// Replaces the match's indices and value axis.
static tx_expr moved_to(const tx_attention_match *match, tx_expr expr, const tx_expr *point) {
  tx_expr indices[TX_MAX_DOMAIN];
  for (int k = 0; k <= match->scores->depth; k++)
    indices[k] = k < match->scores->depth ? match->scores->domain[k] : match->value_axis;
  return tx_substitute(match->graph, expr, indices, point, match->scores->depth + 1);
}

tx_expr tx_on_axes(const tx_attention_builder *builder, tx_expr expr) {
  return moved_to(builder->match, expr, builder->after);
}

tx_expr tx_at_reader(const tx_attention_match *match, tx_expr expr, tx_expr read, tx_expr value_index) {
  tx_expr point[TX_MAX_DOMAIN];
  for (int k = 0; k < match->scores->depth; k++)
    point[k] = k < match->scores->rank ? read->operands[k] : tx_integer(match->graph, 0);
  point[match->scores->depth] = value_index ? value_index : match->value_axis;
  return moved_to(match, expr, point);
}

// A map with a number for each key, such as its row in a pool, would hide that keys lie in pages.
static tx_expr expand_place(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const tx_attention_builder *builder = state;
  bool is_place = node->type != TX_BOOL && !tx_is_float(node->type) && tx_reads_map(builder->graph, node);
  for (int k = 0; is_place && k < node->count; k++)
    if (node->operands[k] == builder->axes[builder->queries])
      return tx_expand_read(builder->graph, node);
  return node;
}

tx_expr tx_chosen_if_any(const tx_attention_builder *builder, tx_expr operand) {
  tx_graph *graph = builder->graph;
  if (!operand)
    return NULL;
  tx_expr expanded = tx_expand(graph, tx_behind_copies(graph, operand), expand_place, (void *)builder,
                               PLACE_ROUNDS, MOST_PLACE_NODES),
          chosen = tx_as_chosen_read(graph, builder->match->scores, expanded);
  return chosen ? chosen : operand;
}

bool tx_serves_as_operand(const tx_attention_builder *builder, tx_expr view, tx_dtype type, int parts) {
  return parts == 1 && view->op == TX_OP_READ && view->stage->type == type &&
         !builder->match->variant->unaligned;
}

// Keys that differ from query to query, as with relative positions, would be copied for every pair.
static bool can_repack(tx_graph *graph, tx_expr value, const tx_expr *indices, int rank) {
  double elements = 1, largest = 1;
  for (int k = 0; k < rank; k++)
    elements *= (double)tx_extent(indices[k])->range.high;
  tx_exprs reads = tx_find_nodes(graph, value, TX_OP_READ);
  TX_EACH (read, reads)
    largest = TX_MAX(largest, (double)tx_stage_elements((*read)->stage));
  return rank <= TX_MAX_RANK && elements <= TX_MAX(MOST_GROWTH * largest, 1 << 20);
}

// The copy has constant strides of whole vectors. Its padding is read from beyond a map of the operand, so
// that it is zero and fails no range check.
tx_expr tx_repack(const tx_attention_builder *builder, tx_expr value, tx_expr head_axis, tx_dtype type,
                  int parts) {
  tx_graph *graph = builder->graph;
  tx_expr indices[TX_MAX_DOMAIN], padded[TX_MAX_DOMAIN];
  int rank = tx_pick_indices(&builder->model, value->indices & tx_output_indices(&builder->model), indices);
  indices[rank++] = head_axis;
  if (!can_repack(graph, value, indices, rank))
    return NULL;
  for (int k = 0; k < rank; k++) {
    int64_t unit = k == rank - 1 ? ROW_ELEMENTS : 1, size = tx_extent(indices[k])->range.high;
    padded[k] = tx_fresh_index(graph, tx_integer(graph, (size + unit - 1) / unit * unit));
  }
  tx_stage *whole = tx_stage_map(graph, TX_F32, indices, rank,
                                 value->type == TX_F32 ? value : tx_convert(graph, value, TX_F32));
  tx_expr values[TX_PRECISION_PARTS] = {tx_expand_read(graph, tx_read(graph, whole, padded))},
          reads[TX_PRECISION_PARTS];
  if (parts > 1)
    tx_split_precision(graph, values[0], parts, values);
  for (int part = 0; part < parts; part++) {
    tx_stage *copy = tx_stage_map(graph, type, padded, rank, values[part]);
    copy->name = "packed";
    copy->realigns = builder->match->variant->unaligned;
    reads[part] = tx_read(graph, tx_placed_like(copy, builder->match->scores), indices);
  }
  return tx_join_parts(graph, reads, parts);
}

static tx_expr approximate_node(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const tx_attention_builder *builder = state;
  tx_graph *graph = builder->graph;
  if (node->op == TX_OP_TANH && node->type == TX_F32)
    return tx_unary(graph, TX_OP_FAST_TANH, node->operands[0]);
  if ((node->op != TX_OP_MULTIPLY && node->op != TX_OP_DIVIDE) || node->type != TX_F32)
    return node;
  tx_expr value = node->operands[0], by = node->operands[1];
  if (!tx_is_constant(by))
    return node->op == TX_OP_MULTIPLY || tx_mentions(graph, by, builder->axes[builder->queries])
               ? node
               : tx_multiply(graph, value, tx_binary(graph, TX_OP_DIVIDE, tx_real(graph, TX_F32, 1), by));
  double scale = node->op == TX_OP_DIVIDE ? 1 / by->value.real : by->value.real;
  if (value->op == TX_OP_MULTIPLY && tx_is_constant(value->operands[1])) {
    scale *= value->operands[1]->value.real;
    value = value->operands[0];
  }
  return isnormal((float)scale) ? tx_multiply(graph, value, tx_real(graph, TX_F32, scale)) : node;
}

tx_expr tx_approximate_scores(const tx_attention_builder *builder, tx_expr expr) {
  if (!builder->match->is_widened && builder->match->precision_parts == 1)
    tx_rewrite(builder->graph, &expr, 1, approximate_node, (void *)builder);
  return expr;
}

tx_expr tx_add_pair_map(const tx_attention_builder *builder, tx_stage **stage, tx_expr body) {
  *stage = tx_placed_like(tx_stage_map(builder->graph, body->type, builder->axes, builder->model.rank, body),
                          builder->match->scores);
  return tx_read(builder->graph, *stage, builder->axes);
}
