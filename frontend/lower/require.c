// `require`. One that only a run can decide is a check in a scalar stage, which is true if it and all before
// it hold. Later checks count only if that is true, so the run fails with the first of the program's texts.
#include "base/writer.h"
#include "frontend/semantics/lowering.h"
#include <inttypes.h>
#include <string.h>

static const char *known_value_text(const tx_lowering *l, tx_value value) {
  if (value.text)
    return tx_format(l->context, "\"%s\"", tx_printable(l->context, value.text));
  if (!tx_is_known(value) || value.type == TX_BOOL || value.type == TX_U64)
    return NULL;
  return tx_is_float(value.type) ? tx_format(l->context, "%.9g", value.expr->value.real)
                                 : tx_format(l->context, "%" PRId64, value.expr->value.integer);
}

static void describe_operand(tx_lowering *l, tx_writer *hint, const tx_syntax *node) {
  if (node->kind == TX_SYNTAX_INTEGER || node->kind == TX_SYNTAX_REAL || node->kind == TX_SYNTAX_STRING)
    return;
  const char *value = known_value_text(l, tx_lower_any(l, node));
  const char *fact = value ? tx_format(l->context, "`%s` is %s", tx_quote(l, node), value) : NULL;
  if (fact && !(hint->length && strstr(tx_written(hint), fact)))
    tx_write(hint, "%s%s", hint->length ? ", and " : "", fact);
}

// The text is fixed, so this says what the comparisons found.
static const char *findings(tx_lowering *l, tx_syntaxes tests) {
  enum { LONGEST_HINT = 400 };
  tx_writer hint = {.context = l->context};
  TX_EACH (test, tests)
    if ((*test)->kind == TX_SYNTAX_BINARY && hint.length < LONGEST_HINT) {
      describe_operand(l, &hint, (*test)->left);
      describe_operand(l, &hint, (*test)->right);
    }
  return hint.length ? tx_written(&hint) : NULL;
}

tx_expr tx_requirements_hold(tx_lowering *l) {
  return l->graph->requirement ? tx_read(l->graph, l->graph->requirement, NULL) : tx_boolean(l->graph, true);
}

static void check_when_running(tx_lowering *l, tx_span span, tx_value holds, const char *text) {
  tx_graph *graph = l->graph;
  tx_stage *taken = graph->taken;
  graph->taken = NULL; // these stages are read outside their branch
  // In a function called on elements, it must hold for all of them.
  holds = tx_reduce(l, span, TX_COMBINE_MIN, holds, tx_free_indices(l, span, &holds.expr, 1, (tx_exprs){0}));
  tx_spend(l, span, graph->sites.count / TX_SITE_DISCOUNT);
  int site = tx_site_add(graph, (tx_site){.span = tx_place(l, span), .message = text});
  tx_expr earlier = tx_requirements_hold(l);
  holds.expr = tx_check(graph, site, tx_and(graph, earlier, holds.expr), earlier, tx_integer(graph, 0),
                        tx_convert(graph, holds.expr, TX_I64));
  graph->requirement = tx_store_value(l, span, holds, (tx_exprs){0});
  graph->taken = taken;
}

void tx_lower_require(tx_lowering *l, const tx_syntax *call) {
  if (!tx_calls_built_in(l, call, "require"))
    tx_reject(l, call->span, tx_format(l->context, "give it a name, as in `y = %s(...)`", call->name),
              "nothing takes the result of `%s`", call->name);
  tx_check_arguments(l, call, 2, 2);
  tx_syntaxes tests = {0};
  tx_value holds = tx_lower_condition(l, call->items.items[0], &tests);
  const char *text = tx_lower_string(l, call->items.items[1], "the text of `require`");
  text = tx_without_controls(l->context, text, strlen(text));
  holds.expr = tx_binary(l->graph, TX_OP_OR, tx_unary(l->graph, TX_OP_NOT, l->taken), holds.expr);
  if (tx_equals(holds.expr, 0))
    tx_reject(l, call->name_span, findings(l, tests), "%s", text);
  if (!tx_equals(holds.expr, 1))
    check_when_running(l, call->name_span, holds, text);
}
