// The built-in functions: special forms, which lower their own arguments, conversions, and operators by name.
#include "base/writer.h"
#include "frontend/lower/call.h"
#include "frontend/lower/expression.h"
#include "frontend/lower/grad.h"
#include "frontend/lower/mesh.h"
#include "frontend/semantics/bits.h"
#include "frontend/semantics/hint.h"
#include "frontend/semantics/members.h"
#include "frontend/semantics/operator.h"
#include "frontend/semantics/scope.h"
#include <inttypes.h>
#include <string.h>

// The one parameter of a built-in that has a name.
static bool is_named_axis(const tx_syntax *call, tx_syntax *const *argument) {
  return strcmp(call->name, "concat") == 0 && argument - call->items.items == 2 &&
         strcmp((*argument)->name, "axis") == 0;
}

void tx_check_arguments(const tx_lowering *l, const tx_syntax *call, int least, int most) {
  TX_EACH (argument, call->items)
    if ((*argument)->kind == TX_SYNTAX_ARGUMENT && !is_named_axis(call, argument))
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

static tx_value choose(tx_lowering *l, const tx_syntax *call, tx_value *operands) {
  tx_require_bool(l, call->items.items[0]->span, operands[0], "a condition");
  return tx_select_value(l, call->span, operands[0], operands[1], operands[2]);
}

static tx_value lower_case(tx_lowering *l, const tx_syntax *node, tx_value condition, bool holds) {
  if (tx_is_group(condition))
    return tx_lower_operand_or_group(l, node);
  return tx_lower_guarded(l, node, holds ? condition.expr : tx_unary(l->graph, TX_OP_NOT, condition.expr));
}

static tx_value lower_where(tx_lowering *l, const tx_syntax *call) {
  tx_syntax *const *arguments = call->items.items;
  tx_value operands[3] = {tx_lower_operand_or_group(l, arguments[0])};
  if (!tx_is_group(operands[0]))
    tx_require_bool(l, arguments[0]->span, operands[0], "a condition");
  operands[1] = lower_case(l, arguments[1], operands[0], true);
  operands[2] = lower_case(l, arguments[2], operands[0], false);
  return tx_map_members(l, call, choose, operands, 3);
}

static tx_value convert_like(tx_lowering *l, const tx_syntax *call, tx_value *operands) {
  (void)call;
  return tx_convert_value(l, operands[0], operands[1].type);
}

static tx_value cast_bits_like(tx_lowering *l, const tx_syntax *call, tx_value *operands) {
  return tx_cast_bits(l, call->span, operands[0], operands[1].type);
}

// Only the type of `x` matters, so it may be an element or a whole.
static tx_value lower_cast(tx_lowering *l, const tx_syntax *call) {
  tx_value value = tx_lower_operand_or_group(l, call->items.items[0]);
  const tx_syntax *model = call->items.items[1];
  tx_index_scope outer = l->frame->at;
  if (!tx_uses_an_index(l, model))
    l->frame->at = (tx_index_scope){.guard = outer.guard};
  tx_value like = tx_lower_guarded(l, model, tx_boolean(l->graph, false));
  l->frame->at = outer;
  if (!tx_is_group(value))
    tx_require_tensor(l, model, like);
  bool keeps_bits = strcmp(call->name, "bitcast") == 0;
  return tx_map_members(l, call, keeps_bits ? cast_bits_like : convert_like, (tx_value[]){value, like}, 2);
}

// Only its shape matters, so none of its reads counts.
static tx_value lower_measured(tx_lowering *l, const tx_syntax *node, const char *role) {
  tx_expr guard = l->frame->at.guard;
  l->frame->at.guard = tx_boolean(l->graph, false);
  tx_value tensor = tx_lower_whole(l, node, role);
  l->frame->at.guard = guard;
  tx_require_tensor(l, node, tensor);
  return tensor;
}

static tx_value lower_rank(tx_lowering *l, const tx_syntax *call) {
  return tx_number(
      tx_integer(l->graph, lower_measured(l, call->items.items[0], "the tensor of `rank`").rank));
}

static tx_value lower_dim(tx_lowering *l, const tx_syntax *call) {
  const tx_syntax *measured = call->items.items[0], *number = call->items.items[1];
  tx_value tensor = lower_measured(l, measured, "the tensor of `dim`");
  int64_t dimension = tx_lower_constant(l, number, "the number of a dimension");
  if (dimension < -tensor.rank || dimension >= tensor.rank)
    tx_reject(l, number->span, tx_shape_hint(l, "dimensions count from 0, or from -1 at the end", &tensor, 1),
              "`%s` is %s, so it has no dimension %" PRId64, tx_quote(l, measured),
              tx_shape_text(l, tensor.shape, tensor.rank), dimension);
  return tx_number(tensor.shape[dimension < 0 ? dimension + tensor.rank : dimension]);
}

static tx_value lower_total(tx_lowering *l, const tx_syntax *call) {
  tx_value value = tx_lower_whole(l, call->items.items[0], "the operand of `total`");
  if (!tx_is_group(value))
    tx_require_tensor(l, call->items.items[0], value);
  return tx_total(l, call->span, value);
}

static tx_value lower_string(tx_lowering *l, const tx_syntax *call) {
  enum { LONGEST_JOINED = 4096 };
  tx_writer joined = {.context = l->context};
  TX_EACH (piece, call->items) {
    tx_write(&joined, "%s", tx_lower_key(l, *piece, "a number in `string`"));
    if (joined.length > LONGEST_JOINED)
      tx_reject(l, call->span, NULL, "`string` can make at most %d bytes", LONGEST_JOINED);
  }
  tx_spend(l, call->span, (int)joined.length / 64);
  return (tx_value){.text = tx_written(&joined)};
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
    {"bitcast", 2, 2, lower_cast},
    {"dim", 2, 2, lower_dim},
    {"rank", 1, 1, lower_rank},
    {"total", 1, 1, lower_total},
    {"reshape", 1, INT32_MAX, tx_lower_reshape},
    {"zeros", 0, INT32_MAX, tx_lower_zeros},
    {"concat", 2, 3, tx_lower_concat},
    {"stack", 1, 1, tx_lower_stack},
    {"grad", 2, 2, tx_lower_grad},
    {"stop_grad", 1, 1, tx_lower_stop_grad},
    {"shard", 1, 3, tx_lower_shard},
    {"has", 2, 2, tx_lower_has},
    {"unused", 1, INT32_MAX, tx_lower_unused},
    {"setting", 2, 4, tx_lower_setting},
    {"require", 0, INT32_MAX, reject_require},
    {"string", 1, INT32_MAX, lower_string},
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
  tx_speller_offer(&speller, "each");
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

tx_value tx_lower_conversion(tx_lowering *l, const tx_syntax *call, tx_dtype type) {
  tx_check_arguments(l, call, 1, 1);
  tx_value operands[] = {tx_lower_operand_or_group(l, call->items.items[0]), {.type = type}};
  return tx_map_members(l, call, convert_like, operands, 2);
}

static tx_value apply_function(tx_lowering *l, const tx_syntax *call, tx_value *operands) {
  return tx_apply_operator(l, call->span, call->name, operands, call->items.count);
}

tx_value tx_lower_builtin(tx_lowering *l, const tx_syntax *call) {
  for (int k = 0; k < TX_COUNT(special_forms); k++)
    if (strcmp(special_forms[k].name, call->name) == 0) {
      tx_check_arguments(l, call, special_forms[k].least, special_forms[k].most);
      return special_forms[k].lower(l, call);
    }
  tx_dtype type;
  if (tx_type_named(call->name, &type))
    return tx_lower_conversion(l, call, type);
  int arity = tx_operator_arity(call->name);
  if (!arity)
    reject_unknown(l, call);
  tx_check_arguments(l, call, arity, arity);
  tx_value operands[2];
  for (int k = 0; k < call->items.count; k++)
    operands[k] = tx_lower_operand_or_group(l, call->items.items[k]);
  return tx_map_members(l, call, apply_function, operands, arity);
}
