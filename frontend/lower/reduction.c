// Reductions, scans and sorts, such as `sum[i](x[i])`, `cumsum[i](x[i])` and `sort[i](x[i])`.
#include "frontend/lower/expression.h"
#include "frontend/lower/subscript.h"
#include "frontend/semantics/bounds.h"
#include "frontend/semantics/hint.h"
#include "frontend/semantics/nesting.h"
#include "frontend/semantics/operator.h"
#include <string.h>

typedef enum { FORM_PLAIN, FORM_MEAN, FORM_LOGIC, FORM_POSITION, FORM_SCAN, FORM_SORT } reduction_form;

typedef struct {
  const char *name;
  tx_combine combine;
  tx_promotion rule;
  reduction_form form;
} reduction_info;

static const reduction_info reductions[] = {
    {"sum", TX_COMBINE_SUM, TX_RULE_SUM, FORM_PLAIN},
    {"prod", TX_COMBINE_PRODUCT, TX_RULE_SUM, FORM_PLAIN},
    {"mean", TX_COMBINE_SUM, TX_RULE_SUM, FORM_MEAN},
    {"max", TX_COMBINE_MAX, TX_RULE_SELECT, FORM_PLAIN},
    {"min", TX_COMBINE_MIN, TX_RULE_SELECT, FORM_PLAIN},
    {"any", TX_COMBINE_MAX, TX_RULE_SELECT, FORM_LOGIC},
    {"all", TX_COMBINE_MIN, TX_RULE_SELECT, FORM_LOGIC},
    {"argmax", TX_COMBINE_ARGMAX, TX_RULE_SELECT, FORM_POSITION},
    {"argmin", TX_COMBINE_ARGMIN, TX_RULE_SELECT, FORM_POSITION},
    {"cumsum", TX_COMBINE_SUM, TX_RULE_SUM, FORM_SCAN},
    {"cumprod", TX_COMBINE_PRODUCT, TX_RULE_SUM, FORM_SCAN},
    {"cummax", TX_COMBINE_MAX, TX_RULE_SELECT, FORM_SCAN},
    {"cummin", TX_COMBINE_MIN, TX_RULE_SELECT, FORM_SCAN},
    {"sort", TX_COMBINE_MIN, TX_RULE_SELECT, FORM_SORT},
    {"argsort", TX_COMBINE_ARGMIN, TX_RULE_SELECT, FORM_SORT},
};

// Whether its index is one that is already bound.
static bool runs_along(const reduction_info *kind) {
  return kind->form == FORM_SCAN || kind->form == FORM_SORT;
}

static const reduction_info *reduction_named(const char *name) {
  for (int k = 0; k < TX_COUNT(reductions); k++)
    if (strcmp(reductions[k].name, name) == 0)
      return &reductions[k];
  return NULL;
}

bool tx_is_reduction(const char *name) { return reduction_named(name); }
bool tx_is_scan(const char *name) { return tx_is_reduction(name) && runs_along(reduction_named(name)); }

static tx_value lower_term(tx_lowering *l, const tx_syntax *node, const reduction_info *kind,
                           tx_value index) {
  tx_value term = tx_lower_operand(l, node->right);
  if (kind->form == FORM_LOGIC)
    tx_require_bool(l, node->right->span, term, tx_format(l->context, "the operand of `%s`", node->name));
  // The exact sum of 64-bit data could wrap, where its mean would not.
  bool may_wrap = kind->form == FORM_MEAN && !term.weak && tx_type_bytes(term.type) == 8;
  tx_value result = tx_promote(l, node->span, may_wrap ? TX_RULE_FLOAT : kind->rule, &term, 1, &index);
  result.expr = term.expr;
  result.widened = term.widened && kind->form == FORM_PLAIN;
  return result;
}

// The terms say how wide a mean of integers is, not their sum, so that of many pixels is still f32.
static tx_value mean_of(tx_lowering *l, tx_span span, tx_value sum, tx_value term, tx_exprs indices) {
  tx_value operands[] = {sum, tx_count_ranges(l, span, indices)};
  operands[1].weak = true;
  operands[1].outermost = operands[1].outermost ? sum.outermost : 0;
  if (!tx_is_float(sum.type)) {
    operands[0] = tx_promote(l, span, TX_RULE_FLOAT, &term, 1, NULL);
    operands[0].expr = tx_convert(l->graph, sum.expr, term.expr->type);
  }
  return tx_apply_operator(l, span, "/", operands, 2);
}

static tx_value position_of(tx_lowering *l, const tx_syntax *node, const reduction_info *kind, tx_value term,
                            tx_exprs indices) {
  tx_value position = {.type = TX_I64};
  term = tx_reduce_ranges(l, node->span, kind->combine, term, indices);
  tx_depend_on(&position, term);
  tx_expr any = tx_below(l->graph, tx_integer(l->graph, 0), tx_count_ranges(l, node->span, indices).expr);
  position.expr =
      tx_check_holds(l, node->span, term.expr, any,
                     tx_format(l->context, "`%s` of nothing: the range of its index is empty", node->name));
  return position;
}

static tx_value lower_reduce(tx_lowering *l, const tx_syntax *node, const reduction_info *kind) {
  tx_index_scope outer = l->frame->at;
  int level = l->levels + 1;
  tx_guard_nested(l, node);
  tx_exprs indices = tx_bind_indices(l, node->items, (tx_index_users){.value = node->right});
  tx_value term = lower_term(l, node, kind, (tx_value){.weak = true, .depends = TX_FROM_INDICES});
  l->frame->at = outer;
  tx_close_indices(&term, level);
  tx_value result = kind->form == FORM_POSITION
                        ? position_of(l, node, kind, term, indices)
                        : tx_reduce_ranges(l, node->span, kind->combine, term, indices);
  tx_close_indices(&result, level); // a bound may use an earlier index
  return kind->form == FORM_MEAN ? mean_of(l, node->span, result, term, indices) : result;
}

// A position is needed if the scan's value is needed there or at any later one, and a sort's anywhere.
static tx_expr guard_of_scan(tx_lowering *l, const reduction_info *kind, tx_expr index) {
  tx_expr guard = l->frame->at.guard;
  if (!tx_mentions(l->graph, guard, index))
    return guard;
  tx_expr later = tx_fresh_index(l->graph, tx_extent(index));
  guard = tx_substitute(l->graph, guard, &index, &later, 1);
  return kind->form == FORM_SORT
             ? guard
             : tx_and(l->graph, guard, tx_binary(l->graph, TX_OP_LESS_EQUAL, index, later));
}

static tx_value lower_scan(tx_lowering *l, const tx_syntax *node, const reduction_info *kind) {
  const tx_syntax *name = node->items.items[0];
  const tx_binder *binder = tx_lone_binder(l, name);
  if (!binder)
    tx_reject(l, name->span, tx_format(l->context, "write `y[j] = %s[j](x[j])`", node->name),
              "`%s` runs along an index that is already bound, and `%s` is not one", node->name,
              tx_quote(l, name));
  if (binder->range)
    tx_reject(l, name->span, "give it a name of its own first, over the whole dimension",
              "`%s` runs from 0 along a whole index, and `%s` has bounds", node->name, binder->name);
  tx_expr index = binder->indices[0], guard = l->frame->at.guard;
  l->frame->at.guard = guard_of_scan(l, kind, index);
  tx_value term = lower_term(l, node, kind, tx_binder_value(binder));
  l->frame->at.guard = guard;

  tx_exprs domain = tx_free_indices(l, node->span, (tx_expr[]){term.expr, index}, 2, (tx_exprs){0});
  tx_check_domain(l, node->span, domain, domain.count);
  int axis = 0;
  while (domain.items[axis] != index)
    axis++;
  tx_value result = term;
  if (tx_finds_position(kind->combine)) {
    result = (tx_value){.type = TX_I64};
    tx_depend_on(&result, term);
  }
  tx_stage *stage = (kind->form == FORM_SORT ? tx_stage_sort : tx_stage_scan)(
      l->graph, tx_finds_position(kind->combine) ? TX_I64 : tx_stored_type(term), kind->combine, domain.items,
      domain.count, axis, term.expr);
  stage->span = tx_stage_span(l, node->span);
  result.expr = tx_read(l->graph, stage, domain.items);
  return result;
}

tx_value tx_lower_reduction(tx_lowering *l, const tx_syntax *node) {
  const reduction_info *kind = reduction_named(node->name);
  if (!kind) {
    tx_speller speller = {.wanted = node->name};
    for (int k = 0; k < TX_COUNT(reductions); k++)
      tx_speller_offer(&speller, reductions[k].name);
    tx_reject(l, node->name_span,
              tx_map_get_text(&l->module->library->functions, node->name)
                  ? tx_format(l->context, "it is a function, which takes no index: `%s(...)`", node->name)
                  : tx_function_hint(l->context, &speller, "is an operator missing before the `(`?"),
              "`%s` is not a reduction or a scan", node->name);
  }
  bool takes_one = kind->form == FORM_POSITION || runs_along(kind);
  if (takes_one && (node->items.count > 1 || node->items.items[0]->kind == TX_SYNTAX_ELLIPSIS))
    tx_reject(l, node->items.items[node->items.count - 1]->span, "`reshape` can join dimensions",
              "`%s` takes one index", node->name);
  return runs_along(kind) ? lower_scan(l, node, kind) : lower_reduce(l, node, kind);
}
