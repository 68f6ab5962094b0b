#include "ir/attention.h"
#include "ir/affine.h"

// Queries this many or more fill tiles alone. Fewer are joined by the other heads that share their keys.
enum { MANY_QUERIES = 128 };

const tx_attention *tx_clone_attention(tx_context *context, const tx_attention *original,
                                       const tx_map *copies) {
  tx_attention *copy = tx_duplicate(context, original, 1, sizeof *original);
  tx_stage **roles[] = {&copy->scores,  &copy->modified_scores, &copy->output,
                        &copy->mask,    &copy->gates,           &copy->value_mask,
                        &copy->row_max, &copy->row_sum,         &copy->verdicts};
  for (int k = 0; k < TX_COUNT(roles); k++)
    *roles[k] = tx_map_get(copies, *roles[k]);
  return copy;
}

// The longest axis, not yet among the rows, along which only the queries change; or -1.
static int next_row_axis(tx_graph *graph, const tx_product_form *form, const tx_expr *operands) {
  int longest = -1;
  for (int axis = 1; axis < form->count; axis++) {
    tx_expr index = form->axes[axis];
    if (tx_axis_size(form, axis) > (longest < 0 ? 1 : tx_axis_size(form, longest)) &&
        !tx_is_tiled(form, axis) && tx_mentions(graph, operands[TX_QUERIES], index) &&
        !tx_mentions(graph, operands[TX_KEYS], index) && !tx_mentions(graph, operands[TX_VALUES], index))
      longest = axis;
  }
  return longest;
}

static bool view_queries(tx_graph *graph, tx_product_form *form, tx_expr queries) {
  int axes[1 + TX_MOST_ROW_AXES] = {form->depth};
  for (int k = 0; k < form->row_count; k++)
    axes[1 + k] = form->rows[k];
  tx_view view;
  if (!tx_find_view(graph, form, queries, axes, 1 + form->row_count, &view))
    return false;
  form->a = view;
  return true;
}

// A query that shares its keys with no other has the spare axis as its rows.
static bool find_rows(tx_graph *graph, tx_product_form *form, const tx_expr *operands) {
  int axis = next_row_axis(graph, form, operands);
  form->rows[form->row_count++] = TX_MAX(axis, 0);
  if (!view_queries(graph, form, operands[TX_QUERIES]))
    return false;
  while (tx_axis_size(form, form->rows[0]) < MANY_QUERIES && form->row_count < TX_MOST_ROW_AXES &&
         (axis = next_row_axis(graph, form, operands)) >= 0) {
    form->rows[form->row_count++] = axis;
    if (!view_queries(graph, form, operands[TX_QUERIES])) {
      form->row_count--;
      break;
    }
  }
  return true;
}

// The key's place in its page stands in for it, as an axis along which the view may be padded.
static bool find_paged_view(tx_graph *graph, tx_product_form form, tx_expr read, const int *axes, int page,
                            tx_view *view) {
  tx_expr key = form.axes[axes[1]],
          digits[] = {tx_fresh_index(graph, tx_quotient_up(graph, tx_extent(key), page)),
                      tx_fresh_index(graph, tx_integer(graph, page))};
  read = tx_substitute(graph, read, &key,
                       (tx_expr[]){tx_add(graph, tx_times(graph, digits[0], page), digits[1])}, 1);
  form.axes[axes[1]] = digits[1];
  form.column = form.depth = axes[0];
  if (!tx_find_view(graph, &form, read, axes, 2, view))
    return false;
  for (tx_dimension *each = view->dimensions; each < view->dimensions + view->rank; each++)
    each->coordinate =
        tx_substitute(graph, each->coordinate, digits,
                      (tx_expr[]){tx_quotient(graph, key, page), tx_remainder(graph, key, page)}, 2);
  view->page = page;
  return view->dimensions[1].step == 1;
}

static bool is_chosen(tx_expr read) {
  for (int k = 0; read->op == TX_OP_READ && k < read->count; k++)
    if (read->operands[k]->contents & TX_HAS_DATA)
      return true;
  return false;
}

bool tx_find_key_view(tx_graph *graph, const tx_product_form *form, tx_expr read, int head, int key,
                      tx_view *view) {
  const int axes[] = {head, key};
  bool found = tx_find_view(graph, form, read, axes, 2, view);
  for (int page = TX_LONGEST_PAGE; !found && is_chosen(read) && page >= 1; page /= 2)
    found = find_paged_view(graph, *form, read, axes, page, view);
  return found;
}

bool tx_overruns_keys(const tx_product_form *form, const tx_view *view) {
  return view->page && !tx_is_multiple(tx_extent(form->axes[view->dimensions[1].axis]), TX_LONGEST_PAGE);
}

static bool find_converted_view(tx_graph *graph, tx_product_form *form, tx_expr operand, int head, int key) {
  tx_expr read = operand->op == TX_OP_CONVERT ? tx_find_tile_read(graph, operand) : operand;
  if (!read || !tx_find_key_view(graph, form, read, head, key, &form->b))
    return false;
  if (read != operand && operand->operands[0] != read) {
    tx_expr element = tx_variable(graph, read->type);
    form->b.conversion =
        (tx_conversion){tx_substitute(graph, operand->operands[0], &read, &element, 1), .element = element};
  }
  return true;
}

unsigned tx_find_attention_forms(tx_graph *graph, const tx_stage *scores, tx_expr value_axis,
                                 const tx_expr operands[TX_ATTENTION_OPERANDS], tx_product_form forms[2]) {
  int column = scores->rank, depth = column + 1;
  tx_product_form *qk = &forms[TX_QK], *pv = &forms[TX_PV];
  *qk = (tx_product_form){.count = depth + 1, .outputs = depth, .column = column, .depth = depth};
  qk->axes[0] = tx_index(graph, scores->depth + 1, tx_integer(graph, 1));
  for (int axis = 1; axis < qk->count; axis++)
    qk->axes[axis] = scores->domain[axis - 1];
  bool has_queries = find_rows(graph, qk, operands),
       has_keys = find_converted_view(graph, qk, operands[TX_KEYS], depth, column);
  *pv = *qk;
  pv->axes[column] = value_axis;
  pv->axes[depth] = qk->axes[column];
  bool has_values = find_converted_view(graph, pv, operands[TX_VALUES], column, depth);
  pv->b.transposed = true;
  return (has_queries ? 0 : 1U << TX_QUERIES) | (has_keys ? 0 : 1U << TX_KEYS) |
         (has_values ? 0 : 1U << TX_VALUES);
}

// The outermost, since they may be in parts or converted.
static tx_expr read_of_values(tx_graph *graph, const tx_stage *output) {
  tx_exprs nodes = tx_stage_nodes(graph, output);
  for (int k = nodes.count - 1; k >= 0; k--) {
    tx_expr read = tx_first_part(nodes.items[k]);
    if ((read->op == TX_OP_READ && read->stage->owner != output->owner) || read->op == TX_OP_CONVERT)
      return nodes.items[k];
  }
  TX_BUG(graph->context, "an attention has lost its values");
}

const tx_product_form *tx_forms_of_attention(tx_graph *graph, const tx_attention *attention) {
  const tx_stage *scores = attention->scores, *output = attention->output;
  int last = scores->rank - 1;
  tx_expr value_axis = tx_last_axis(graph, scores, output->shape[last]);
  tx_expr values = tx_substitute(graph, read_of_values(graph, output), output->domain + last,
                                 (tx_expr[]){value_axis, scores->domain[last]}, 2);
  tx_product_form *forms = TX_NEW_ARRAY(graph->context, tx_product_form, 2);
  if (tx_find_attention_forms(graph, scores, value_axis,
                              (tx_expr[]){scores->body->operands[0], scores->body->operands[1], values},
                              forms))
    TX_BUG(graph->context, "an operand of an attention is no longer a view");
  return forms;
}
