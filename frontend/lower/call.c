#include "frontend/lower/call.h"
#include "frontend/lower/expression.h"
#include "frontend/lower/statement.h"
#include "frontend/semantics/bindings.h"
#include "frontend/semantics/hint.h"
#include "frontend/semantics/members.h"
#include "frontend/semantics/scope.h"
#include <string.h>

// The definition of a function or a type, or NULL.
static const tx_statement *find_callee(const tx_lowering *l, const tx_syntax *call) {
  const tx_statement *found = tx_map_get_text(&l->frame->file->functions, call->name);
  if (found)
    return found;
  TX_EACH (import, l->frame->file->imports) {
    const tx_statement *other = tx_map_get_text(&l->module->files.items[import->file]->functions, call->name);
    if (!other || other->kind != TX_STATEMENT_FUNCTION)
      continue;
    if (found && found != other)
      tx_reject(l, call->name_span, "rename one, or define it in this file",
                "`%s` is defined in both %s and %s", call->name, found->span.source->path,
                other->span.source->path);
    found = other;
  }
  return found ? found : tx_map_get_text(&l->module->library->functions, call->name);
}

bool tx_calls_builtin(const tx_lowering *l, const tx_syntax *call, const char *name) {
  return call->kind == TX_SYNTAX_CALL && strcmp(call->name, name) == 0 && !find_callee(l, call);
}

// ---- Inlining

typedef struct {
  const tx_syntax *parameter;
  const tx_syntax *written; // by the caller, or else the default
  tx_value value;
  bool names_a_stage; // that had no name
} call_argument;

static int parameter_named(const tx_statement *function, const char *name) {
  for (int k = 0; k < function->items.count; k++)
    if (strcmp(function->items.items[k]->name, name) == 0)
      return k;
  return -1;
}

static int position_of(const tx_lowering *l, const tx_statement *function, const tx_syntax *call, int k) {
  const tx_syntax *given = call->items.items[k];
  if (given->kind != TX_SYNTAX_ARGUMENT) {
    if (k > 0 && call->items.items[k - 1]->kind == TX_SYNTAX_ARGUMENT)
      tx_reject(l, given->span, NULL, "an argument without a name cannot follow a named one");
    if (k >= function->items.count)
      tx_reject(l, given->span, NULL, "`%s` takes %d argument%s, not %d", call->name, function->items.count,
                function->items.count == 1 ? "" : "s", call->items.count);
    return k;
  }
  int position = parameter_named(function, given->name);
  if (position >= 0)
    return position;
  tx_speller speller = {.wanted = given->name};
  const char *all = NULL;
  TX_EACH (parameter, function->items) {
    tx_speller_offer(&speller, (*parameter)->name);
    all = tx_format(l->context, "%s `%s`", all ? all : "it has", (*parameter)->name);
  }
  tx_reject(l, given->name_span, tx_spelling_hint(l->context, &speller, all), "`%s` has no parameter `%s`",
            call->name, given->name);
}

static call_argument *lower_arguments(tx_lowering *l, const tx_syntax *call, const tx_statement *function) {
  call_argument *arguments = TX_NEW_ARRAY(l->context, call_argument, function->items.count);
  for (int k = 0; k < call->items.count; k++) {
    const tx_syntax *given = call->items.items[k];
    int position = position_of(l, function, call, k);
    call_argument *slot = &arguments[position];
    if (slot->written)
      tx_reject(l, given->span, NULL, "`%s` is given twice", given->name);
    slot->written = given->kind == TX_SYNTAX_ARGUMENT ? given->right : given;
    tx_span span = slot->written->span;
    tx_value value = tx_lower_any(l, slot->written);
    slot->value = tx_is_group(value)
                      ? tx_materialize_members(l, function->items.items[position]->name, span, value)
                      : tx_materialize(l, span, value);
    slot->names_a_stage = tx_note_named(l, slot->value);
  }
  for (int k = 0; k < function->items.count; k++) {
    arguments[k].parameter = function->items.items[k];
    if (!arguments[k].written && !arguments[k].parameter->right)
      tx_reject(l, call->span, NULL, "`%s` needs an argument for `%s`", call->name,
                arguments[k].parameter->name);
  }
  return arguments;
}

// The fault is the caller's, so the message is from its frame.
static _Noreturn void reject_shape(tx_lowering *l, const call_argument *given, const char *detail) {
  const tx_frame *callee = l->frame;
  l->frame = callee->caller;
  bool is_default = given->written == given->parameter->right;
  const char *name = callee->function->name, *hint = NULL;
  if (l->frame->at.elements)
    hint = tx_format(l->context, "call it on the whole tensor and subscript the result, as in `%s(x)[i, j]`",
                     name);
  else if (tx_is_group(given->value))
    hint = tx_format(l->context, "name a member, or call it on all with `each(%s, ...)`", name);
  tx_reject(l, is_default ? callee->call : given->written->span, tx_shape_hint(l, hint, &given->value, 1),
            "`%s` needs `%s`%s, but `%s` is %s", name, tx_quote(l, given->parameter), detail,
            tx_quote(l, given->written),
            given->value.text    ? "a string"
            : !given->value.expr ? "a group"
            : given->value.rank  ? tx_shape_text(l, given->value.shape, given->value.rank)
                                 : "a scalar");
}

// The dimension that each item of a parameter's shape stands for; NULL for `...`.
static tx_expr dimension_at(const call_argument *given, int position) {
  tx_syntaxes items = given->parameter->items;
  for (int k = 0; k <= position; k++)
    if (items.items[k]->kind == TX_SYNTAX_ELLIPSIS)
      return k == position ? NULL : given->value.shape[given->value.rank - (items.count - position)];
  return given->value.shape[position];
}

static void bind_parameter(tx_lowering *l, const call_argument *given) {
  const tx_syntax *parameter = given->parameter;
  tx_define_symbol(l, parameter->name, parameter->name_span, TX_SYMBOL_VALUE, given->value);
  if (!parameter->left)
    return;
  int named = 0, rank = given->value.rank;
  TX_EACH (item, parameter->items)
    named += (*item)->kind != TX_SYNTAX_ELLIPSIS;
  if (!given->value.expr || rank < named || (rank > named && named == parameter->items.count))
    reject_shape(l, given, "");
  for (int k = 0; k < parameter->items.count; k++) {
    const tx_syntax *item = parameter->items.items[k];
    if (item->kind == TX_SYNTAX_NAME && !tx_local(l->frame, item->name) &&
        parameter_named(l->frame->function, item->name) < 0)
      tx_define_symbol(l, item->name, item->span, TX_SYMBOL_VALUE, tx_number(dimension_at(given, k)));
  }
}

static void check_shape(tx_lowering *l, const call_argument *given) {
  for (int k = 0; k < given->parameter->items.count; k++) {
    const tx_syntax *item = given->parameter->items.items[k];
    tx_expr actual = dimension_at(given, k),
            wanted = actual ? tx_lower_integer(l, item, "a dimension") : NULL;
    if (actual != wanted)
      reject_shape(l, given,
                   item->kind == TX_SYNTAX_INTEGER ? ""
                                                   : tx_format(l->context, " with %s = %s", tx_quote(l, item),
                                                               tx_expr_text(l->graph, wanted)));
  }
}

// Defaults may use the arguments and their dimensions, and a shape may use any of those.
static void bind_parameters(tx_lowering *l, call_argument *arguments, int count) {
  for (int k = 0; k < count; k++)
    if (arguments[k].written)
      bind_parameter(l, &arguments[k]);
  for (int k = 0; k < count; k++) {
    if (arguments[k].written)
      continue;
    arguments[k].written = arguments[k].parameter->right;
    arguments[k].value = tx_materialize(l, arguments[k].written->span, tx_lower_any(l, arguments[k].written));
    bind_parameter(l, &arguments[k]);
  }
  for (int k = 0; k < count; k++)
    check_shape(l, &arguments[k]);
}

static tx_values lower_body(tx_lowering *l, tx_statements body) {
  tx_lower_statements(l, body);
  tx_syntaxes returned = body.items[body.count - 1]->items;
  if (returned.count == 1)
    return tx_lower_results(l, returned.items[0]);
  tx_values results = {0};
  TX_EACH (node, returned)
    TX_PUSH(l->context, results, tx_lower_any(l, *node));
  return results;
}

// A function that only moves its argument, as `transpose` does, is no more a place for rounding than
// `reshape`.
static void unname_if_only_moved(const call_argument *given, tx_values results) {
  tx_expr result = results.count == 1 ? results.items[0].expr : NULL;
  if (!given->names_a_stage || !result || result->op != TX_OP_READ || result->stage->kind != TX_STAGE_MAP)
    return;
  tx_expr moved = result->stage->body;
  if (moved->op == TX_OP_READ && moved->stage == given->value.expr->stage)
    moved->stage->is_named = false;
}

static tx_values inline_call(tx_lowering *l, const tx_syntax *call, const tx_statement *function) {
  for (const tx_frame *active = l->frame; active; active = active->caller)
    if (active->function == function)
      tx_reject(l, call->name_span, "functions are inlined; repeat with `for`", "`%s` may not recurse",
                call->name);
  call_argument *arguments = lower_arguments(l, call, function);
  tx_top_level(l, function->file);
  tx_frame *caller = l->frame;
  tx_frame frame = {.file = function->file, .function = function, .caller = caller, .call = call->span};
  frame.at.guard = l->path_condition;

  // The call inherits no guard of a `where`, so what it checks does not depend on that.
  int guarded_checks = l->guarded_checks;
  l->frame = &frame;
  bind_parameters(l, arguments, function->items.count);
  tx_values results = lower_body(l, function->body);
  l->frame = caller;
  l->guarded_checks = guarded_checks;
  for (int k = 0; k < function->items.count; k++)
    unname_if_only_moved(&arguments[k], results);
  return results;
}

tx_values tx_lower_call(tx_lowering *l, const tx_syntax *call) {
  const tx_statement *found = find_callee(l, call);
  if (found && found->kind == TX_STATEMENT_FUNCTION)
    return inline_call(l, call, found);
  if (tx_calls_builtin(l, call, "each"))
    return tx_lower_each(l, call);
  tx_value result = found ? tx_lower_conversion(l, call, tx_type_of(l, found)) : tx_lower_builtin(l, call);
  return (tx_values){tx_duplicate(l->context, &result, 1, sizeof result), 1, 1};
}
