// `each(f, ...)` is the call `f(...)`, lowered once for each member with values in the place of its
// arguments. So `f` may be any function, and takes its arguments as it always does.
#include "frontend/lower/call.h"
#include "frontend/lower/expression.h"
#include "frontend/semantics/members.h"

static tx_syntax *stand_in(tx_lowering *l, const tx_syntax *argument, const tx_value *value) {
  if (argument->kind != TX_SYNTAX_ARGUMENT)
    return tx_syntax_new(l->context,
                         (tx_syntax){.kind = TX_SYNTAX_LOWERED, .span = argument->span, .lowered = value});
  tx_syntax *named = tx_syntax_new(l->context, *argument);
  named->right = stand_in(l, argument->right, value);
  return named;
}

static tx_values call_with(tx_lowering *l, const tx_syntax *written, tx_value *arguments) {
  tx_syntax call = *written;
  call.items = (tx_syntaxes){0};
  for (int k = 0; k < written->items.count; k++)
    TX_PUSH(l->context, call.items, stand_in(l, written->items.items[k], &arguments[k]));
  return tx_lower_results(l, &call);
}

static tx_syntax inner_call(const tx_lowering *l, const tx_syntax *each) {
  const tx_syntax *function = each->items.count ? each->items.items[0] : each;
  if (function->kind != TX_SYNTAX_NAME)
    tx_reject(l, function->span, "write `each(f, model, ...)`",
              "the first argument of `each` must be the name of a function");
  int count = each->items.count - 1;
  return (tx_syntax){.kind = TX_SYNTAX_CALL,
                     .span = each->span,
                     .name_span = function->span,
                     .name = function->name,
                     .items = {each->items.items + 1, count, count}};
}

tx_values tx_lower_each(tx_lowering *l, const tx_syntax *each) {
  const tx_syntax call = inner_call(l, each);
  tx_values arguments = {0};
  TX_EACH (item, call.items) {
    const tx_syntax *node = (*item)->kind == TX_SYNTAX_ARGUMENT ? (*item)->right : *item;
    tx_value value = tx_materialize(l, node->span, tx_lower_whole(l, node, "an argument of `each`"));
    TX_PUSH(l->context, arguments, value);
  }
  if (!tx_any_group(arguments.items, arguments.count))
    tx_reject(l, each->span, "it calls a function on each member, as in `each(f, model, ...)`",
              "`each` needs a group after the name of the function");
  tx_index_scope outer = l->frame->at;
  l->frame->at = (tx_index_scope){.guard = outer.guard};
  tx_values groups = tx_call_on_members(l, &call, call_with, arguments.items, arguments.count);
  l->frame->at = outer;
  return groups;
}
