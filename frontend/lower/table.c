#include "frontend/lower/table.h"
#include "frontend/lower/expression.h"
#include "frontend/semantics/promote.h"

// The shape is that of the first item at each depth, and the others must agree.
static void gather(tx_lowering *l, const tx_syntax *node, const tx_expr *shape, int rank,
                   tx_values *numbers) {
  bool is_list = node->kind == TX_SYNTAX_LIST;
  if (is_list != (rank > 0) || (is_list && !tx_equals(shape[0], node->items.count)))
    tx_reject(l, node->span, NULL, "the rows of a tensor must be alike: this should be %s",
              rank ? tx_format(l->context, "a list of %s", tx_extent_text(l, shape[0])) : "a number");
  if (is_list) {
    TX_EACH (item, node->items)
      gather(l, *item, shape + 1, rank - 1, numbers);
    return;
  }
  tx_value number = tx_lower_operand(l, node);
  if (!tx_is_number(number))
    tx_reject(l, node->span, "join tensors with `c[i < N + M] = a[i] ?? b[i - N]`",
              "a tensor that is written out holds compile-time numbers, and `%s` is not one",
              tx_quote(l, node));
  TX_PUSH(l->context, *numbers, number);
}

// With a bounded size among the numbers, there is nothing to store.
static tx_expr selection(tx_lowering *l, tx_value table, tx_values numbers) {
  tx_expr chosen = numbers.items[0].expr;
  tx_expr offset = tx_flatten(l->graph, tx_axes(l, table).items, table.shape, table.rank);
  for (int k = 1; k < numbers.count; k++)
    chosen = tx_select(l->graph, tx_below(l->graph, offset, tx_integer(l->graph, k)), chosen,
                       numbers.items[k].expr);
  return chosen;
}

static tx_expr contents(tx_lowering *l, tx_span span, tx_value table, tx_values numbers) {
  tx_scalar *values = TX_NEW_ARRAY(l->context, tx_scalar, numbers.count);
  for (int k = 0; k < numbers.count; k++) {
    if (!tx_is_constant(numbers.items[k].expr))
      return selection(l, table, numbers);
    values[k] = numbers.items[k].expr->value;
  }
  tx_stage *stage = tx_stage_table(l->graph, numbers.items[0].expr->type, table.shape, table.rank, values);
  stage->span = tx_stage_place(l, span);
  return tx_stage_value(l, stage).expr;
}

tx_value tx_lower_list(tx_lowering *l, const tx_syntax *list) {
  tx_exprs shape = {0};
  for (const tx_syntax *row = list; row->kind == TX_SYNTAX_LIST; row = row->items.items[0]) {
    TX_PUSH(l->context, shape, tx_integer(l->graph, row->items.count));
    if (row->items.count == 0)
      break;
  }
  tx_value shaped = {.weak = true};
  tx_set_shape(l, list->span, &shaped, shape.items, shape.count);
  tx_values numbers = {0};
  gather(l, list, shaped.shape, shaped.rank, &numbers);
  tx_value table = numbers.count
                       ? tx_promote(l, list->span, TX_RULE_CHOICE, numbers.items, numbers.count, &shaped)
                       : tx_number(tx_zero(l->graph, TX_F64));
  tx_set_shape(l, list->span, &table, shaped.shape, shaped.rank);
  if (numbers.count)
    table.expr = contents(l, list->span, table, numbers);
  return table;
}
