#include "ir/domain.h"
#include "ir/affine.h"

int tx_pick_indices(const tx_stage *stage, unsigned indices, tx_expr *picked) {
  int count = 0;
  for (int k = 0; k < stage->depth; k++)
    if (indices >> k & 1)
      picked[count++] = stage->domain[k];
  return count;
}

const tx_expr *tx_indices_of_shape(tx_graph *graph, const tx_stage *stage) {
  tx_expr *indices = TX_NEW_ARRAY(graph->context, tx_expr, stage->rank);
  for (int k = 0; k < stage->rank; k++)
    indices[k] = tx_index(graph, k, stage->shape[k]);
  return indices;
}

tx_stage *tx_copied_stage(const tx_stage *stage) {
  tx_expr read = stage->body;
  bool copies = stage->kind == TX_STAGE_MAP && read->op == TX_OP_READ && read->count == stage->rank &&
                tx_are_same(read->operands, stage->domain, stage->rank) &&
                tx_are_same(read->stage->shape, stage->shape, stage->rank);
  return copies ? read->stage : NULL;
}

static const tx_expr *list_extents(const tx_expr *indices, int count, tx_expr *extents) {
  for (int k = 0; k < count; k++)
    extents[k] = tx_extent(indices[k]);
  return extents;
}

tx_expr tx_count_points(tx_graph *graph, const tx_expr *indices, int count) {
  return tx_product(graph, list_extents(indices, count, (tx_expr[TX_MAX_DOMAIN]){0}), count);
}

tx_expr tx_count_among(tx_graph *graph, const tx_stage *stage, unsigned indices) {
  tx_expr picked[TX_MAX_DOMAIN];
  return tx_count_points(graph, picked, tx_pick_indices(stage, indices, picked));
}

tx_expr tx_position(tx_graph *graph, const tx_expr *indices, int count) {
  return tx_flatten(graph, indices, list_extents(indices, count, (tx_expr[TX_MAX_DOMAIN]){0}), count);
}

void tx_spread(tx_graph *graph, const tx_expr *indices, int count, tx_expr position, tx_expr *point) {
  tx_expr extents[TX_MAX_DOMAIN] = {0}, digits[TX_MAX_DOMAIN];
  tx_unflatten(graph, position, list_extents(indices, count, extents), count, digits);
  for (int k = 0; k < count; k++)
    point[indices[k]->number] = digits[k];
}

tx_expr tx_unrolled(tx_graph *graph, const tx_stage *reduction, const tx_expr *subscripts) {
  int rank = reduction->rank;
  tx_expr point[TX_MAX_DOMAIN],
      terms = tx_count_terms(graph, reduction),
      total =
          tx_constant(graph, reduction->type, tx_combine_identity(reduction->combine, reduction->body->type));
  for (int k = 0; k < rank; k++)
    point[k] = subscripts[k];
  for (int64_t at = 0; at < terms->value.integer; at++) {
    tx_spread(graph, reduction->domain + rank, reduction->depth - rank, tx_integer(graph, at), point);
    tx_expr term = tx_substitute(graph, reduction->body, reduction->domain, point, reduction->depth);
    total = at ? tx_binary(graph, tx_combine_op(reduction->combine), total, term) : term;
  }
  return total;
}

bool tx_is_grouping(tx_expr node) {
  const tx_expr *operands = node->operands;
  return (node->op == TX_OP_FLOOR_DIVIDE || node->op == TX_OP_MODULO) && operands[0]->op == TX_OP_INDEX &&
         tx_is_constant(operands[1]) && operands[1]->value.integer > 1 &&
         tx_known_divisor(tx_extent(operands[0])) % operands[1]->value.integer == 0;
}

tx_expr tx_find_grouping(tx_graph *graph, tx_expr expr, tx_expr index) {
  tx_exprs nodes = tx_nodes(graph, &expr, 1);
  TX_EACH (node, nodes)
    if (tx_is_grouping(*node) && (*node)->operands[0] == index)
      return *node;
  return NULL;
}

bool tx_is_at(tx_expr read, const tx_expr *indices, int count) {
  for (int k = 0; read->count == count && k < count; k++)
    if (read->operands[k] != indices[k] && !(tx_equals(read->operands[k], 0) && indices[k]->range.high == 0))
      return false;
  return read->count == count;
}
