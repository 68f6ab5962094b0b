#include "passes/schedule/matmul/handoff.h"
#include "passes/cost.h"
#include "passes/schedule/matmul/sensitivity.h"

// In instructions: a scale, a bias and a ReLU.
enum { MOST_IMMEDIATE_WORK = 8 };

// Nothing hides the loads, so each must serve a whole row or column of the tile.
static bool is_cheap(tx_graph *graph, const tx_product_form *form, tx_expr value) {
  tx_exprs nodes = tx_nodes(graph, &value, 1);
  TX_EACH (node, nodes)
    for (int k = 0; (*node)->op == TX_OP_LOAD && k < form->row_count; k++)
      if (tx_mentions(graph, *node, form->axes[form->rows[k]]) &&
          tx_mentions(graph, *node, form->axes[form->column]))
        return false;
  return !(value->contents & TX_HAS_CHECK) && tx_nodes_cost(nodes) <= MOST_IMMEDIATE_WORK;
}

static bool follows_only(tx_graph *graph, const tx_kernel *kernel, const tx_reduction *sum, tx_expr value) {
  TX_EACH (other, kernel->reductions)
    if (tx_mentions(graph, value, other->result) != (other == sum))
      return false;
  return true;
}

// A store rounds its value too.
static tx_expr as_stored(tx_graph *graph, const tx_kernel_store *store) {
  tx_dtype type = store->stage->type;
  bool is_rounded = store->value->op == TX_OP_CONVERT && store->value->target == type;
  return is_rounded || store->is_summed || !tx_is_half(type) ? store->value
                                                             : tx_convert(graph, store->value, type);
}

static bool carries_the_sum(tx_graph *graph, const tx_kernel *kernel, const tx_reduction *sum, tx_expr node) {
  if (node->op != TX_OP_CONVERT || !tx_is_half(node->target) || node->operands[0]->type != TX_F32 ||
      !follows_only(graph, kernel, sum, node))
    return false;
  tx_expr stand_in = tx_variable(graph, node->type);
  TX_EACH (store, kernel->stores)
    if (tx_mentions(graph, tx_substitute(graph, as_stored(graph, store), &node, &stand_in, 1), sum->result))
      return false;
  return true;
}

const tx_expr *tx_find_handoffs(tx_graph *graph, const tx_kernel *kernel, const tx_product_form *form) {
  tx_exprs values = {0};
  TX_EACH (store, kernel->stores)
    TX_PUSH(graph->context, values, as_stored(graph, store));
  tx_exprs nodes = tx_nodes(graph, values.items, values.count);
  tx_expr *handoffs = TX_NEW_ARRAY(graph->context, tx_expr, kernel->reductions.count);
  for (int k = 0; k < kernel->reductions.count; k++) {
    const tx_reduction *sum = &kernel->reductions.items[k];
    TX_EACH (node, nodes)
      if (!handoffs[k] && carries_the_sum(graph, kernel, sum, *node) &&
          is_cheap(graph, form, (*node)->operands[0]))
        handoffs[k] = *node;
    if (!handoffs[k] || sum->result->type != TX_F32 || handoffs[k]->target != handoffs[0]->target)
      return NULL;
  }
  return handoffs;
}

bool tx_round_early(tx_graph *graph, tx_kernel *kernel) {
  tx_exprs values = {0}, rounded = {0};
  TX_EACH (sum, kernel->reductions)
    TX_EACH (inner, kernel->inner_values)
      if (follows_only(graph, kernel, sum, inner->value)) {
        TX_PUSH(graph->context, values, inner->value);
        TX_PUSH(graph->context, rounded, tx_convert(graph, inner->value, TX_BF16));
        break;
      }
  if (!tx_bears_rounding(graph, kernel, values))
    return false;
  tx_kernel_substitute(graph, kernel, values.items, rounded.items, values.count);
  return true;
}
