#include "ir/attention_backward.h"

const tx_attention_backward *tx_clone_attention_backward(tx_context *context,
                                                         const tx_attention_backward *original,
                                                         const tx_map *copies) {
  tx_attention_backward *copy = tx_duplicate(context, original, 1, sizeof *original);
  tx_stage **roles[] = {&copy->scores, &copy->weight_gradients, &copy->mask,    &copy->key_mask,
                        &copy->center, &copy->weights,          &copy->verdicts};
  for (int k = 0; k < TX_COUNT(roles); k++)
    *roles[k] = tx_map_get(copies, *roles[k]);
  for (int k = 0; k < TX_ATTENTION_OPERANDS; k++) {
    copy->terms[k] = tx_map_get(copies, copy->terms[k]);
    copy->gradients[k] = tx_map_get(copies, copy->gradients[k]);
  }
  return copy;
}

unsigned tx_find_pair_form(tx_graph *graph, const tx_stage *scores, int row, tx_expr depth,
                           const tx_expr operands[2], tx_product_form *form) {
  int key = scores->rank - 1;
  *form = (tx_product_form){
      .count = key + 2, .outputs = key + 1, .rows = {key}, .row_count = 1, .column = row, .depth = key + 1};
  for (int axis = 0; axis < form->count; axis++)
    form->axes[axis] = axis == form->depth ? depth : scores->domain[axis];
  bool has_a = !operands[0] || tx_find_key_view(graph, form, operands[0], form->depth, key, &form->a),
       has_b = !operands[1] || tx_find_view(graph, form, operands[1], (int[]){form->depth, row}, 2, &form->b);
  return (has_a ? 0 : 1U) | (has_b ? 0 : 2U);
}

// With no gradient by the weights, only the values' gradient reads it.
static tx_expr find_upstream(tx_graph *graph, const tx_attention_backward *backward, tx_expr depth) {
  const tx_stage *sum = backward->gradients[TX_VALUES];
  tx_expr term = sum->body->operands[0], from[TX_MAX_DOMAIN], to[TX_MAX_DOMAIN];
  for (int axis = 0; axis <= term->count; axis++) {
    from[axis] = axis < term->count ? term->operands[axis] : sum->domain[sum->rank - 1];
    to[axis] = axis < term->count ? backward->scores->domain[axis] : depth;
  }
  return tx_substitute(graph, sum->body->operands[1], from, to, term->count + 1);
}

const tx_product_form *tx_forms_of_attention_backward(tx_graph *graph,
                                                      const tx_attention_backward *backward) {
  const tx_stage *scores = backward->scores, *products[] = {scores, backward->weight_gradients},
                 *by_values = backward->gradients[TX_VALUES];
  tx_product_form *forms = TX_NEW_ARRAY(graph->context, tx_product_form, 2);
  for (int k = TX_QK; k <= TX_PV; k++) {
    tx_expr depth = scores->domain[scores->rank], operands[2] = {NULL, NULL};
    if (products[k]) {
      depth = products[k]->domain[scores->rank];
      operands[0] = products[k]->body->operands[0];
      operands[1] = products[k]->body->operands[1];
    } else if (by_values) {
      depth = tx_index(graph, scores->rank, by_values->shape[by_values->rank - 1]);
      operands[1] = find_upstream(graph, backward, depth);
    }
    if (tx_find_pair_form(graph, scores, backward->row, depth, operands, &forms[k]))
      TX_BUG(graph->context, "an operand of an attention's backward pass is no longer a view");
  }
  return forms;
}
