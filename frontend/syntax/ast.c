// Builds the syntax tree, and refuses the forms that the grammar lets through only to explain them.
#include "frontend/syntax/ast.h"
#include <string.h>

enum { LONGEST_QUOTE = 48, MOST_PARAMETERS = 256 };

tx_span tx_span_join(tx_span first, tx_span last) {
  return (tx_span){first.source, first.offset, last.offset + last.length - first.offset};
}

const char *tx_span_text(tx_context *context, tx_span span) {
  const char *text = span.source->text + span.offset;
  uint32_t length = 0;
  while (length < span.length && text[length] != '\n' &&
         (length < LONGEST_QUOTE || ((unsigned char)text[length] & 0xc0) == 0x80))
    length++;
  return tx_format(context, "%.*s%s", (int)length, text, length < span.length ? "..." : "");
}

tx_syntax *tx_syntax_new(tx_context *context, tx_syntax node) {
  return tx_duplicate(context, &node, 1, sizeof node);
}

static bool is_bare(const tx_syntax *node, tx_syntax_kind kind) {
  return node->kind == kind && !node->parenthesized;
}

static bool compares(const char *symbol) {
  return strchr(symbol, '=') || strcmp(symbol, "<") == 0 || strcmp(symbol, ">") == 0;
}

tx_syntax *tx_syntax_operator(tx_context *context, tx_syntax *left, const tx_syntax *symbol,
                              tx_syntax *right) {
  tx_syntax node = {.kind = left ? TX_SYNTAX_BINARY : TX_SYNTAX_UNARY,
                    .span = tx_span_join((left ? left : symbol)->span, right->span),
                    .name_span = symbol->span,
                    .name = symbol->name,
                    .left = left,
                    .right = right};
  if (!left || !compares(symbol->name) || !is_bare(left, TX_SYNTAX_BINARY) || !compares(left->name))
    return tx_syntax_new(context, node);
  if (strcmp(left->name, "<=") != 0 || strcmp(symbol->name, "<") != 0 ||
      !is_bare(left->right, TX_SYNTAX_NAME))
    tx_fail_at(context, symbol->span, TX_NO_CHAINS, "comparisons do not chain");
  node.left = left->right;
  TX_PUSH(context, node.items, left->left);
  return tx_syntax_new(context, node);
}

static bool is_bare_operation(const tx_syntax *node) {
  return is_bare(node, TX_SYNTAX_UNARY) || is_bare(node, TX_SYNTAX_BINARY);
}

tx_syntax *tx_syntax_fallback(tx_context *context, tx_syntax *read, tx_span symbol, tx_syntax *fallback) {
  bool negated = is_bare(fallback, TX_SYNTAX_UNARY) && strcmp(fallback->name, "-") == 0;
  const tx_syntax *other = is_bare_operation(read) ? read : negated ? fallback->right : fallback;
  if (is_bare_operation(other))
    tx_fail_at(context, symbol, "write `(x[i - 1] ?? 0) + x[i]`", "`??` needs parentheses to mix with `%s`",
               other->name);
  if (read->kind != TX_SYNTAX_SUBSCRIPT)
    tx_fail_at(context, read->span, "write `x[i - 1] ?? 0`", "the left side of `??` must be a read");
  tx_syntax *node = tx_syntax_operator(context, read, &(tx_syntax){.span = symbol, .name = "??"}, fallback);
  node->kind = TX_SYNTAX_FALLBACK;
  return node;
}

tx_syntax *tx_syntax_call(tx_context *context, const tx_syntax *callee, tx_syntaxes arguments, tx_span span) {
  bool reduces = is_bare(callee, TX_SYNTAX_SUBSCRIPT);
  const tx_syntax *name = reduces ? callee->left : callee;
  if (!is_bare(name, TX_SYNTAX_NAME))
    tx_fail_at(context, callee->span, "is an operator missing before the `(`?", "`%s` is not a function",
               tx_span_text(context, callee->span));
  tx_syntax call = {
      .kind = TX_SYNTAX_CALL, .span = span, .name_span = name->span, .name = name->name, .items = arguments};
  if (reduces) {
    if (arguments.count != 1 || arguments.items[0]->kind == TX_SYNTAX_ARGUMENT)
      tx_fail_at(context, span, NULL, "`%s` takes one expression", tx_span_text(context, callee->span));
    call.kind = TX_SYNTAX_REDUCTION;
    call.items = callee->items;
    call.right = arguments.items[0];
  }
  return tx_syntax_new(context, call);
}

tx_syntaxes tx_syntax_subscripts(tx_context *context, tx_syntaxes subscripts) {
  int ellipses = 0;
  TX_EACH (subscript, subscripts)
    if ((*subscript)->kind == TX_SYNTAX_ELLIPSIS && ellipses++)
      tx_fail_at(context, (*subscript)->span, NULL, "`...` may stand only once in a list");
  return subscripts;
}

bool tx_syntax_has_extent(const tx_syntax *node) {
  return node->kind == TX_SYNTAX_BINARY && strcmp(node->name, "<") == 0 && node->left->kind == TX_SYNTAX_NAME;
}

bool tx_syntax_advance(tx_syntax_walk *walk) {
  const tx_syntax *last = walk->node;
  if (last && !walk->skip_children) {
    if (last->right)
      TX_PUSH(walk->arena, walk->pending, last->right);
    for (int k = last->items.count - 1; k >= 0; k--)
      TX_PUSH(walk->arena, walk->pending, last->items.items[k]);
    if (last->left)
      TX_PUSH(walk->arena, walk->pending, last->left);
  }
  walk->skip_children = false;
  walk->node = !last ? walk->first : walk->pending.count ? walk->pending.items[--walk->pending.count] : NULL;
  return walk->node;
}

void tx_collect_defined(tx_context *context, const tx_statement *statement, tx_map *names) {
  if (statement->kind == TX_STATEMENT_DECLARE)
    tx_map_put_text(context, names, statement->name, statement);
  else
    TX_EACH (target, statement->items)
      tx_map_put_text(context, names, (*target)->name, statement);
  TX_EACH (inner, statement->body)
    tx_collect_defined(context, *inner, names);
}

tx_statements tx_statement_new(tx_context *context, tx_statement statement) {
  tx_statements list = {0};
  TX_PUSH(context, list, tx_duplicate(context, &statement, 1, sizeof statement));
  return list;
}

tx_statements tx_statements_join(tx_context *context, tx_statements first, tx_statements second) {
  TX_EACH (statement, second)
    TX_PUSH(context, first, *statement);
  return first;
}

tx_statements tx_statement_named(tx_context *context, const tx_syntax *name, tx_statement statement) {
  if (!is_bare(name, TX_SYNTAX_NAME))
    tx_fail_at(context, name->span, NULL, "expected a name, not `%s`", tx_span_text(context, name->span));
  statement.name = name->name;
  statement.span = name->span;
  return tx_statement_new(context, statement);
}

// Shapes that are bound depend on it, so it is known before anything is lowered.
tx_statements tx_statement_axis(tx_context *context, const tx_syntax *name, tx_syntax *size) {
  if (size && (size->kind != TX_SYNTAX_INTEGER || size->value.integer < 1))
    tx_fail_at(context, size->span, NULL, "the size of an axis must be written as a whole number above 0");
  return tx_statement_named(context, name, (tx_statement){.declares = TX_DECLARED_AXIS, .value = size});
}

tx_statements tx_statement_tensors(tx_context *context, tx_syntaxes names, tx_statement declaration) {
  if (declaration.value && (declaration.declares != TX_DECLARED_INPUT || declaration.items.count))
    tx_fail_at(context, declaration.value->span, NULL, "only a scalar input can have a default");
  tx_syntaxes written = declaration.items;
  declaration.items = (tx_syntaxes){0};
  TX_EACH (extent, written)
    if ((*extent)->kind != TX_SYNTAX_ELLIPSIS)
      TX_PUSH(context, declaration.items, *extent);
    else if (extent == written.items && declaration.declares == TX_DECLARED_INPUT)
      declaration.takes_any_rank = true;
    else
      tx_fail_at(context, (*extent)->span, NULL, "`...` can stand only at the start of an input's shape");
  tx_statements list = {0};
  TX_EACH (name, names)
    list = tx_statements_join(context, list, tx_statement_named(context, *name, declaration));
  return list;
}

tx_statements tx_statement_groups(tx_context *context, tx_declared_kind kind, tx_syntaxes names,
                                  tx_syntax *type, tx_syntaxes shape) {
  const tx_syntax *first = names.items[0];
  if (kind == TX_DECLARED_INPUT)
    tx_fail_at(context, first->span, tx_format(context, "write `weights %s.*`", first->name),
               "only weights and states can be a group");
  if (shape.count > 0 && shape.items[0]->axis)
    tx_fail_at(context, shape.items[0]->axis->span,
               tx_format(context, "write `%s = shard(%s, dimension, axis)`", first->name, first->name),
               "`in` cannot mark a group");
  if (shape.count > (kind == TX_DECLARED_STATE) ||
      (shape.count && shape.items[0]->kind == TX_SYNTAX_ELLIPSIS))
    tx_fail_at(context, shape.items[shape.count - 1]->span,
               "a state may take those of one other group, as in `state m.*: f32[model]`",
               "a group has the members and shapes of its checkpoint");
  tx_statement group = {.declares = kind == TX_DECLARED_STATE ? TX_DECLARED_STATE_GROUP : TX_DECLARED_GROUP,
                        .type = type,
                        .value = shape.count ? shape.items[0] : NULL};
  tx_statements list = {0};
  TX_EACH (name, names)
    list = tx_statements_join(context, list, tx_statement_named(context, *name, group));
  return list;
}

static void check_distinct(tx_context *context, tx_syntaxes names) {
  tx_map seen = {0};
  TX_EACH (name, names) {
    if (tx_map_get_text(&seen, (*name)->name))
      tx_fail_at(context, (*name)->name_span, NULL, "`%s` is named twice", (*name)->name);
    tx_map_put_text(context, &seen, (*name)->name, *name);
  }
}

static tx_statements assignment(tx_context *context, tx_syntaxes targets, tx_syntax *value,
                                tx_syntax *guard) {
  TX_EACH (target, targets)
    if (!is_bare(*target, TX_SYNTAX_NAME))
      tx_fail_at(context, (*target)->span, "the left side is `y`, `y[i, j]` or `a, b`", "cannot define `%s`",
                 tx_span_text(context, (*target)->span));
  if (targets.count > 1)
    check_distinct(context, targets);
  return tx_statement_named(
      context, targets.items[0],
      (tx_statement){.kind = TX_STATEMENT_ASSIGN, .items = targets, .value = value, .guard = guard});
}

static tx_statements subscripted(tx_context *context, tx_statement statement) {
  TX_PUSH(context, statement.items, statement.target->left);
  return tx_statement_named(context, statement.target->left, statement);
}

tx_statements tx_statement_definition(tx_context *context, tx_syntaxes targets, tx_syntax *value) {
  tx_syntax *target = targets.items[0];
  if (targets.count > 1 || !is_bare(target, TX_SYNTAX_SUBSCRIPT))
    return assignment(context, targets, value, NULL);
  return subscripted(context, (tx_statement){.kind = TX_STATEMENT_DEFINE, .target = target, .value = value});
}

// Of a whole tensor, `y += e` is `y = y + e`.
tx_statements tx_statement_update(tx_context *context, tx_syntaxes targets, const tx_syntax *symbol,
                                  tx_syntax *value, tx_syntax *guard) {
  tx_syntax *target = targets.items[0];
  const char *operation =
      symbol->name[0] == ':' ? NULL : tx_copy_text(context, symbol->name, strlen(symbol->name) - 1);
  if (targets.count > 1)
    tx_fail_at(context, targets.items[1]->span, NULL, "an update has one target");
  if (!is_bare(target, TX_SYNTAX_SUBSCRIPT)) {
    if (!operation)
      tx_fail_at(context, target->span, "`=` defines a whole tensor", "`:=` needs subscripts on its left");
    value = tx_syntax_operator(context, target, &(tx_syntax){.span = target->span, .name = operation}, value);
    return assignment(context, targets, value, guard);
  }
  if (symbol->name[0] == '*')
    tx_fail_at(context, symbol->span, "to scale some elements, write `y[s] := y[s] * e`",
               "`*=` works only on whole tensors");
  return subscripted(context, (tx_statement){.kind = TX_STATEMENT_UPDATE,
                                             .operation = operation,
                                             .target = target,
                                             .value = value,
                                             .guard = guard});
}

void tx_check_nested(tx_context *context, tx_statement *const *body, int count) {
  static const char *const refused[] = {
      [TX_STATEMENT_DECLARE] = "a declaration must be at the top level",
      [TX_STATEMENT_OUTPUT] = "`output` must be at the top level",
      [TX_STATEMENT_IMPORT] = "`import` must be at the top level",
      [TX_STATEMENT_FUNCTION] = "a function must be defined at the top level",
      [TX_STATEMENT_RETURN] = "`return` must be the last statement of a function",
  };
  for (int k = 0; k < count; k++)
    if ((int)body[k]->kind < TX_COUNT(refused))
      tx_fail_at(context, body[k]->span, NULL, "%s", refused[body[k]->kind]);
}

tx_statements tx_statement_function(tx_context *context, const tx_syntax *name, tx_syntaxes parameters,
                                    tx_statements body) {
  bool returns = body.count && body.items[body.count - 1]->kind == TX_STATEMENT_RETURN;
  if (parameters.count > MOST_PARAMETERS)
    tx_fail_at(context, name->span, NULL, "a function can have at most %d parameters", MOST_PARAMETERS);
  check_distinct(context, parameters);
  tx_check_nested(context, body.items, body.count - returns);
  if (!returns)
    tx_fail_at(context, name->span, NULL, "`%s` must end with `return`", name->name);
  return tx_statement_named(context, name,
                            (tx_statement){.kind = TX_STATEMENT_FUNCTION, .items = parameters, .body = body});
}
