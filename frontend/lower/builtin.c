// Calls. A name is looked for in its own file, then in that file's imports, then in the standard library,
// then among the built-ins. A function of the language is inlined.
#include "frontend/semantics/hint.h"
#include "frontend/semantics/lowering.h"
#include <string.h>

typedef struct {
  const tx_statement *definition; // of a function or a type
  const tx_source_file *file;
} callee;

static callee find_in(const tx_source_file *file, const char *name) {
  return (callee){tx_map_get_text(&file->functions, name), file};
}

static callee find_callee(const tx_lowering *l, const tx_syntax *call) {
  callee found = find_in(l->frame->file, call->name);
  if (found.definition)
    return found;
  TX_EACH (import, l->frame->file->imports) {
    callee other = find_in(l->module->files.items[import->file], call->name);
    if (!other.definition || other.definition->kind != TX_STATEMENT_FUNCTION)
      continue;
    if (found.definition && found.file != other.file)
      tx_reject(l, call->name_span, "rename one, or define it in this file",
                "`%s` is defined in both %s and %s", call->name, found.file->source->path,
                other.file->source->path);
    found = other;
  }
  return found.definition ? found : find_in(l->module->library, call->name);
}

bool tx_calls_built_in(const tx_lowering *l, const tx_syntax *call, const char *name) {
  return call->kind == TX_SYNTAX_CALL && strcmp(call->name, name) == 0 && !find_callee(l, call).definition;
}

// ---- Built-ins

void tx_check_arguments(const tx_lowering *l, const tx_syntax *call, int least, int most) {
  TX_EACH (argument, call->items)
    if ((*argument)->kind == TX_SYNTAX_ARGUMENT)
      tx_reject(l, (*argument)->name_span, NULL, "`%s` has no parameter `%s`", call->name, (*argument)->name);
  int count = call->items.count, limit = count < least ? least : most;
  if (count < least || count > most)
    tx_reject(l, call->span,
              tx_is_reduction(call->name)
                  ? tx_format(l->context, "the reduction is `%s[i](x[i])`", call->name)
                  : NULL,
              "`%s` takes %s%d argument%s, not %d", call->name,
              most == least   ? ""
              : count < least ? "at least "
                              : "at most ",
              limit, limit == 1 ? "" : "s", count);
}

static tx_value lower_where(tx_lowering *l, const tx_syntax *call) {
  tx_syntax *const *arguments = call->items.items;
  tx_value condition = tx_lower_operand(l, arguments[0]);
  tx_require_bool(l, arguments[0]->span, condition, "a condition");
  tx_value if_true = tx_lower_guarded(l, arguments[1], condition.expr);
  tx_value if_false = tx_lower_guarded(l, arguments[2], tx_unary(l->graph, TX_OP_NOT, condition.expr));
  return tx_choose(l, call->span, condition, if_true, if_false);
}

static bool uses_an_index(const tx_lowering *l, const tx_syntax *root) {
  TX_EACH_NODE (walk, l->context, root) {
    const tx_syntax *node = walk.node;
    if (node->kind == TX_SYNTAX_NAME && tx_binder_named(l, node->name) && !tx_local(l->frame, node->name))
      return true;
    TX_EACH (item, node->items)
      if (node->kind == TX_SYNTAX_SUBSCRIPT && tx_lone_binder(l, *item))
        return true;
  }
  return false;
}

// Only the type of `x` matters, so it may be an element or a whole.
static tx_value lower_cast(tx_lowering *l, const tx_syntax *call) {
  tx_value value = tx_lower_operand(l, call->items.items[0]);
  const tx_syntax *model = call->items.items[1];
  tx_position outer = l->frame->at;
  if (!uses_an_index(l, model))
    l->frame->at = (tx_position){.guard = outer.guard};
  tx_dtype type = tx_lower_guarded(l, model, tx_boolean(l->graph, false)).type;
  l->frame->at = outer;
  return tx_convert_value(l, value, type);
}

static tx_value reject_require(tx_lowering *l, const tx_syntax *call) {
  tx_reject(l, call->name_span, NULL, "`require` is a statement, and has no value");
}

static const struct {
  const char *name;
  int least, most;
  tx_value (*lower)(tx_lowering *l, const tx_syntax *call);
} special_forms[] = {
    {"where", 3, 3, lower_where},
    {"cast", 2, 2, lower_cast},
    {"dim", 2, 2, tx_lower_dim},
    {"reshape", 1, INT32_MAX, tx_lower_reshape},
    {"grad", 2, 2, tx_lower_grad},
    {"stop_grad", 1, 1, tx_lower_stop_grad},
    {"has", 2, 2, tx_lower_has},
    {"unused", 1, INT32_MAX, tx_lower_unused},
    {"setting", 2, 4, tx_lower_setting},
    {"require", 0, INT32_MAX, reject_require},
    {"string", 1, INT32_MAX, tx_lower_joined},
};

static void offer_functions(tx_speller *speller, const tx_source_file *file) {
  TX_EACH (statement, file->statements)
    if ((*statement)->kind == TX_STATEMENT_FUNCTION &&
        ((*statement)->name[0] != '_' || speller->wanted[0] == '_'))
      tx_speller_offer(speller, (*statement)->name);
}

static _Noreturn void reject_unknown(const tx_lowering *l, const tx_syntax *call) {
  const char *name = call->name;
  if (tx_is_reduction(name))
    tx_reject(l, call->name_span,
              tx_format(l->context, "write `%s%s[i](x[i])`", tx_is_scan(name) ? "y[i] = " : "", name),
              "`%s` needs an index to run over", name);
  tx_speller speller = {.wanted = name};
  offer_functions(&speller, l->frame->file);
  TX_EACH (import, l->frame->file->imports)
    offer_functions(&speller, l->module->files.items[import->file]);
  const char *own = speller.best;
  offer_functions(&speller, l->module->library);
  tx_offer_operators(&speller);
  for (int k = 0; k < TX_COUNT(special_forms); k++)
    tx_speller_offer(&speller, special_forms[k].name);
  for (int type = 0; type < TX_TYPE_COUNT; type++)
    tx_speller_offer(&speller, tx_type_name((tx_dtype)type));
  tx_reject(l, call->name_span,
            tx_visible(l, name) ? tx_format(l->context, "subscripts go in square brackets: `%s[...]`", name)
            : own && own == speller.best ? tx_spelling_hint(l->context, &speller, NULL)
                                         : tx_function_hint(l->context, &speller, NULL),
            "there is no function `%s`", name);
}

static tx_value lower_conversion(tx_lowering *l, const tx_syntax *call, tx_dtype type) {
  tx_check_arguments(l, call, 1, 1);
  return tx_convert_value(l, tx_lower_operand(l, call->items.items[0]), type);
}

static tx_value lower_built_in(tx_lowering *l, const tx_syntax *call) {
  for (int k = 0; k < TX_COUNT(special_forms); k++)
    if (strcmp(special_forms[k].name, call->name) == 0) {
      tx_check_arguments(l, call, special_forms[k].least, special_forms[k].most);
      return special_forms[k].lower(l, call);
    }
  tx_dtype type;
  if (tx_type_named(call->name, &type))
    return lower_conversion(l, call, type);
  const tx_operator *operation = tx_operator_named(call->name, -1);
  if (!operation)
    reject_unknown(l, call);
  tx_check_arguments(l, call, tx_operator_arity(operation), tx_operator_arity(operation));
  tx_value operands[2];
  for (int k = 0; k < call->items.count; k++)
    operands[k] = tx_lower_operand(l, call->items.items[k]);
  return tx_operate(l, call->span, operation, operands);
}

tx_values tx_lower_call(tx_lowering *l, const tx_syntax *call) {
  callee found = find_callee(l, call);
  if (found.definition && found.definition->kind == TX_STATEMENT_FUNCTION)
    return tx_lower_function(l, call, found.definition, found.file);
  tx_value result =
      found.definition ? lower_conversion(l, call, tx_type_of(l, found.definition)) : lower_built_in(l, call);
  return (tx_values){tx_duplicate(l->context, &result, 1, sizeof result), 1, 1};
}
