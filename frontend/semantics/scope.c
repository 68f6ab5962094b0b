#include "frontend/semantics/scope.h"
#include "frontend/semantics/members.h"
#include "frontend/semantics/operator.h"
#include <string.h>

tx_symbol *tx_symbol_named(tx_lowering *l, const char *name) {
  tx_symbol *symbol = tx_map_get_text(&l->frame->names, name);
  if (!symbol) {
    symbol = tx_duplicate(l->context, &(tx_symbol){.name = name, .kind = TX_SYMBOL_UNSET}, 1, sizeof *symbol);
    tx_map_put_text(l->context, &l->frame->names, name, symbol);
    TX_PUSH(l->context, l->frame->in_order, symbol);
  }
  return symbol;
}

const tx_symbol *tx_local(const tx_frame *frame, const char *name) {
  const tx_symbol *found = tx_map_get_text(&frame->names, name);
  return found && found->kind != TX_SYMBOL_UNSET ? found : NULL;
}

static const tx_frame *top_level_of(const tx_lowering *l) {
  return tx_map_get(&l->top_levels, l->frame->file);
}

const tx_symbol *tx_visible(const tx_lowering *l, const char *name) {
  const tx_symbol *local = tx_local(l->frame, name);
  if (local)
    return local;
  const tx_symbol *outer = tx_local(top_level_of(l), name);
  return outer && (tx_is_number(outer->value) || outer->value.text) ? outer : NULL;
}

void tx_define_symbol(tx_lowering *l, const char *name, tx_span span, tx_symbol_kind kind, tx_value value) {
  tx_symbol *bound = tx_symbol_named(l, name);
  if (bound->kind == TX_SYMBOL_SIZE || bound->kind == TX_SYMBOL_COUNTER)
    tx_reject(l, span, NULL, "`%s` is a %s, so it cannot be redefined", name,
              bound->kind == TX_SYMBOL_SIZE ? "size" : "loop counter");
  *bound = (tx_symbol){name, kind, value, span};
}

void tx_assign(tx_lowering *l, const char *name, tx_span span, tx_value value) {
  value = (tx_is_group(value) ? tx_materialize_members : tx_materialize_as)(l, name, span, value);
  tx_define_symbol(l, name, span, TX_SYMBOL_VALUE, value);
}

static const tx_binder *find_binder(const tx_binder *first, const tx_binder *end, const char *name) {
  for (const tx_binder *binder = first; binder != end; binder = binder->outer)
    if (strcmp(binder->name, name) == 0)
      return binder;
  return NULL;
}

const tx_binder *tx_binder_named(const tx_lowering *l, const char *name) {
  return find_binder(l->frame->at.binders, l->frame->at.hidden, name);
}

const tx_binder *tx_lone_binder(const tx_lowering *l, const tx_syntax *subscript) {
  const tx_syntax *name = tx_without_extent(subscript);
  if (name->kind != TX_SYNTAX_NAME && name->kind != TX_SYNTAX_ELLIPSIS)
    return NULL;
  const tx_binder *binder = tx_binder_named(l, name->name);
  return binder && (name == subscript || binder->node == subscript) ? binder : NULL;
}

bool tx_uses_an_index(const tx_lowering *l, const tx_syntax *root) {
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

tx_value tx_binder_value(const tx_binder *binder) {
  return (tx_value){.expr = binder->range ? binder->range->value : binder->indices[0],
                    .type = TX_I64,
                    .weak = true,
                    .depends = TX_FROM_INDICES,
                    .outermost = binder->count ? binder->level : 0};
}

static const struct {
  const char *name;
  tx_dtype type;
  tx_scalar value;
} predefined[] = {
    {"inf", TX_F64, {.real = INFINITY}}, {"nan", TX_F64, {.real = NAN}},     {"pi", TX_F64, {.real = M_PI}},
    {"true", TX_BOOL, {.integer = 1}},   {"false", TX_BOOL, {.integer = 0}},
};

static const char *spelling_hint(const tx_lowering *l, const char *name) {
  tx_speller speller = {.wanted = name};
  const tx_frame *frames[] = {l->frame, top_level_of(l)};
  for (int k = 0; k < TX_COUNT(frames); k++)
    TX_EACH (other, frames[k]->in_order)
      if (tx_visible(l, (*other)->name))
        tx_speller_offer(&speller, (*other)->name);
  for (const tx_binder *binder = l->frame->at.binders; binder != l->frame->at.hidden; binder = binder->outer)
    tx_speller_offer(&speller, binder->name);
  for (int k = 0; k < TX_COUNT(predefined); k++)
    tx_speller_offer(&speller, predefined[k].name);
  const char *if_index =
      tx_format(l->context, "an index is bound on the left or by a reduction, as in `sum[%s](...)`", name);
  return tx_spelling_hint(l->context, &speller, l->frame->at.elements ? if_index : NULL);
}

static bool defines(const tx_lowering *l, const tx_statement *statement, const char *name) {
  tx_map names = {0};
  tx_collect_defined(l->context, statement, &names);
  return tx_map_get_text(&names, name);
}

static const char *later_definition_hint(const tx_lowering *l, const tx_syntax *node) {
  const tx_frame *frame = l->frame;
  tx_statements statements = frame->function ? frame->function->body : frame->file->statements;
  TX_EACH (each, statements) {
    const tx_statement *statement = *each;
    if (statement->kind == TX_STATEMENT_IF && statement->span.offset < node->span.offset &&
        defines(l, statement, node->name))
      return tx_format(l->context, "the `if` on line %d defines it, but not on the way here",
                       tx_span_line(statement->span));
    if (statement->kind == TX_STATEMENT_LOOP && statement->span.offset < node->span.offset &&
        defines(l, statement, node->name))
      return tx_format(l->context,
                       "the loop on line %d defines it, but it must exist before that to be carried through",
                       tx_span_line(statement->span));
    if (statement->kind == TX_STATEMENT_OUTPUT || !statement->name ||
        strcmp(statement->name, node->name) != 0)
      continue;
    if (statement->kind == TX_STATEMENT_LOOP || statement->kind == TX_STATEMENT_SCAN)
      return "a counter lives only inside its loop";
    if (!tx_map_get_text(&frame->file->functions, node->name) && statement->span.offset > node->span.offset)
      return tx_format(l->context, "it is defined later, on line %d", tx_span_line(statement->span));
  }
  if (tx_map_get_text(&frame->file->functions, node->name) || tx_operator_arity(node->name))
    return tx_format(l->context, "there is a function of that name; call it as `%s(...)`", node->name);
  return spelling_hint(l, node->name);
}

tx_value tx_look_up(tx_lowering *l, const tx_syntax *node) {
  const tx_binder *binder = tx_binder_named(l, node->name);
  if (binder)
    return tx_binder_value(binder);
  // A hidden index still hides the numbers of the top level, though it may share a name with a tensor.
  const tx_symbol *name = tx_local(l->frame, node->name);
  if (!name && find_binder(l->frame->at.hidden, NULL, node->name))
    tx_reject(l, node->span,
              "write `x[i, j]`, not `x[i][j]`; only a reduction or an update has bounds that vary",
              "%s cannot use the index `%s`", l->frame->at.why_hidden, node->name);
  name = name ? name : tx_visible(l, node->name);
  if (name)
    return name->value;
  for (int k = 0; k < TX_COUNT(predefined); k++)
    if (strcmp(predefined[k].name, node->name) == 0)
      return tx_number(tx_constant(l->graph, predefined[k].type, predefined[k].value));
  if (tx_local(top_level_of(l), node->name))
    tx_reject(l, node->span, "pass it as an argument", "a function cannot see the tensor `%s`", node->name);
  tx_reject(l, node->span, later_definition_hint(l, node), "`%s` is not defined", node->name);
}
