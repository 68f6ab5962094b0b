#include "frontend/lower/grad.h"
#include "frontend/lower/expression.h"
#include "ir/autodiff/autodiff.h"

static tx_value lower_float(tx_lowering *l, const tx_syntax *node) {
  tx_value value = tx_lower_whole(l, node, "an operand of `grad`");
  tx_require_tensor(l, node, value);
  if (!tx_is_float(value.type))
    tx_reject(l, node->span, NULL, "`grad` needs floats, and `%s` is %s", tx_quote(l, node),
              tx_type_text(value));
  if (tx_free_indices(l, node->span, &value.expr, 1, tx_axes(l, value)).count > 0)
    tx_reject(l, node->span, "call this function on whole tensors",
              "`grad` needs whole values, and `%s` differs from element to element", tx_quote(l, node));
  return value;
}

static tx_backward *backward_of(tx_lowering *l, const tx_syntax *node) {
  tx_value value = lower_float(l, node);
  if (value.rank > 0)
    tx_reject(l, node->span, "reduce it first, as in `sum[...](y[...])`",
              "`grad` needs a scalar, and `%s` is %s", tx_quote(l, node),
              tx_shape_text(l, value.shape, value.rank));
  tx_backward *backward = tx_map_get(&l->backward_passes, value.expr);
  if (!backward) {
    tx_spend(l, node->span, l->graph->stages.count);
    tx_stage *scalar = tx_store_value(l, node->span, value, (tx_exprs){0});
    scalar->taken = NULL; // the pass may serve other branches too
    backward = tx_backward_new(l->graph, scalar);
    tx_map_put(l->context, &l->backward_passes, value.expr, backward);
  }
  return backward;
}

// A tensor, or a slice or another shape of one.
static tx_expr read_behind(tx_lowering *l, const tx_syntax *node, tx_value value) {
  tx_expr read = value.expr;
  while (read->op == TX_OP_CHECK)
    read = read->operands[0];
  if (!(read->contents & TX_HAS_DATA) ||
      (read->op == TX_OP_READ && tx_map_get(&l->folded_tables, read->stage)))
    tx_reject(l, node->span, "make it an input, which may have a default",
              "`%s` is made of numbers, which leave no trace in what is computed from them",
              tx_quote(l, node));
  if (read->op != TX_OP_READ)
    tx_reject(l, node->span, "give it a name, and compute the scalar from that",
              "`%s` is a new value, so nothing was computed from it", tx_quote(l, node));
  return read;
}

typedef struct {
  const tx_lowering *lowering;
  tx_span span;
} place;

static void refuse(void *argument) {
  const place *place = argument;
  tx_reject(place->lowering, place->span, "each `grad` of a `grad` is about three times the size of the last",
            "the program is too large: its derivatives take more than %d operations", TX_MOST_DERIVED_NODES);
}

// One derivative alone could take many times the limit, so it is stopped on the way.
static tx_expr derive(tx_lowering *l, tx_span span, tx_backward *backward, tx_expr read) {
  int first_node = l->graph->node_count;
  const tx_ceiling ceiling = {first_node + TX_MOST_DERIVED_NODES - l->derived_nodes + 1, refuse,
                              &(place){l, span}};
  l->graph->ceiling = &ceiling;
  tx_expr gradient = tx_gradient(backward, read->stage, read->operands);
  l->graph->ceiling = NULL;
  l->derived_nodes += l->graph->node_count - first_node;
  return gradient;
}

tx_value tx_lower_grad(tx_lowering *l, const tx_syntax *call) {
  const tx_syntax *scalar = call->items.items[0], *by = call->items.items[1];
  tx_backward *backward = backward_of(l, scalar);
  tx_value value = lower_float(l, by);
  tx_expr read = read_behind(l, by, value);
  if (!tx_feeds(backward, read->stage))
    tx_remark_at(l, call->span, "note",
                 tx_format(l->context, "this is zero, since `%s` was not computed from `%s`",
                           tx_quote(l, scalar), tx_quote(l, by)),
                 NULL);
  value.expr =
      tx_substitute(l->graph, value.expr, &read, (tx_expr[]){derive(l, call->span, backward, read)}, 1);
  value.basis = TX_FROM_DATA;
  value.part = NULL;
  // A stage of its own, so that a derivative by it is not one by a part of the backward pass.
  return tx_in_new_stage(l, call->span, value);
}

tx_value tx_lower_stop_grad(tx_lowering *l, const tx_syntax *call) {
  tx_value value = tx_lower_operand(l, call->items.items[0]);
  if (!tx_is_float(value.type) || tx_is_number(value))
    return value;
  value = tx_in_new_stage(l, call->span, value);
  value.expr->stage->stops = true;
  return value;
}
