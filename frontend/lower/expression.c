#include "frontend/lower/expression.h"
#include "frontend/lower/call.h"
#include "frontend/lower/subscript.h"
#include "frontend/semantics/members.h"
#include "frontend/semantics/operator.h"
#include "frontend/semantics/reduce.h"
#include "frontend/semantics/scope.h"
#include <inttypes.h>
#include <string.h>

// tx_evaluate_size walks an extent as a tree, at every launch.
enum { LARGEST_EXTENT_FORMULA = 32 };

// ---- Tensors that are written out, such as `[[1, 0], [0, 1]]`

// The shape is that of the first item at each depth, and the others must agree.
static void gather(tx_lowering *l, const tx_syntax *node, const tx_expr *shape, int rank,
                   tx_values *numbers) {
  bool is_list = node->kind == TX_SYNTAX_LIST;
  if (is_list != (rank > 0) || (is_list && !tx_equals(shape[0], node->items.count)))
    tx_reject(l, node->span, NULL, "the rows of a tensor must be alike: this should be %s",
              rank ? tx_format(l->context, "a list of %s", tx_expr_text(l->graph, shape[0])) : "a number");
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
  stage->span = tx_stage_span(l, span);
  return tx_stage_value(l, stage).expr;
}

static tx_value lower_list(tx_lowering *l, const tx_syntax *list) {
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
                       ? tx_promote(l, list->span, TX_RULE_SELECT, numbers.items, numbers.count, &shaped)
                       : tx_number(tx_zero(l->graph, TX_F64));
  tx_set_shape(l, list->span, &table, shaped.shape, shaped.rank);
  if (numbers.count)
    table.expr = contents(l, list->span, table, numbers);
  return table;
}

// ---- Operators, members and calls

static tx_value apply_operator(tx_lowering *l, const tx_syntax *node, tx_value *operands) {
  return node->name[0] == '@'
             ? tx_matmul(l, node->name_span, operands[0], operands[1])
             : tx_apply_operator(l, node->name_span, node->name, operands, node->left ? 2 : 1);
}

static void require_tensor_or_group(const tx_lowering *l, const tx_syntax *node, tx_value value) {
  if (!tx_is_group(value) || l->frame->at.elements)
    tx_require_tensor(l, node, value);
}

static tx_value lower_unary(tx_lowering *l, const tx_syntax *node) {
  tx_value operand = tx_lower_operand_or_group(l, node->right);
  return node->name[0] == '+' ? operand : tx_map_members(l, node, apply_operator, &operand, 1);
}

// An operand of `node`, which may be a string if that tests equality.
static tx_value lower_side(tx_lowering *l, const tx_syntax *node, const tx_syntax *side) {
  tx_value value = tx_lower_any(l, side);
  if (!value.text || (strcmp(node->name, "==") != 0 && strcmp(node->name, "!=") != 0))
    require_tensor_or_group(l, side, value);
  return value;
}

static tx_value compare_strings(tx_lowering *l, const tx_syntax *node, tx_value a, tx_value b) {
  if (!a.text || !b.text)
    tx_reject(l, node->name_span, NULL, "the string \"%s\" can be compared only with a string, not with `%s`",
              tx_printable(l->context, a.text ? a.text : b.text),
              tx_quote(l, a.text ? node->right : node->left));
  return tx_number(tx_boolean(l->graph, (strcmp(a.text, b.text) == 0) == (node->name[0] == '=')));
}

static tx_value lower_right_operand(tx_lowering *l, const tx_syntax *node, tx_value left) {
  bool is_and = strcmp(node->name, "and") == 0;
  if (!left.expr || left.type != TX_BOOL || (!is_and && strcmp(node->name, "or") != 0))
    return lower_side(l, node, node->right);
  return tx_lower_guarded(l, node->right, is_and ? left.expr : tx_unary(l->graph, TX_OP_NOT, left.expr));
}

// A long sum leans to the left, so that side is a loop and uses no stack.
static tx_value lower_binary(tx_lowering *l, const tx_syntax *node) {
  TX_VECTOR(const tx_syntax *) spine = {0};
  const tx_syntax *first = node;
  for (; first->left->kind == TX_SYNTAX_BINARY; first = first->left)
    TX_PUSH(l->context, spine, first->left);
  if (tx_lower_bound_of(first))
    tx_reject(l, first->name_span, TX_NO_CHAINS, "comparisons do not chain");
  tx_value operands[2] = {lower_side(l, first, first->left)};
  for (int k = spine.count; k >= 0; k--) {
    const tx_syntax *step = k ? spine.items[k - 1] : node;
    operands[1] = lower_right_operand(l, step, operands[0]);
    operands[0] = operands[0].text || operands[1].text ? compare_strings(l, step, operands[0], operands[1])
                                                       : tx_map_members(l, step, apply_operator, operands, 2);
  }
  return operands[0];
}

static tx_value lower_member(tx_lowering *l, const tx_syntax *node) {
  tx_value group = tx_lower_whole(l, node->left, "what stands before `.`");
  if (!group.part)
    tx_reject(l, node->name_span,
              strcmp(node->name, "T") == 0       ? "write `transpose(x)`"
              : strcmp(node->name, "shape") == 0 ? "write `dim(x, 0)`"
                                                 : NULL,
              "`%s` is not a group, so it has no member `%s`", tx_quote(l, node->left), node->name);
  return tx_member(l, node->name_span, group, node->name);
}

static tx_value lower_single_result(tx_lowering *l, const tx_syntax *call) {
  tx_values results = tx_lower_call(l, call);
  if (results.count != 1)
    tx_reject(l, call->span, tx_format(l->context, "take them first, as in `a, b = %s(...)`", call->name),
              "`%s` has %d results, where one is needed", call->name, results.count);
  return results.items[0];
}

static tx_value lower_node(tx_lowering *l, const tx_syntax *node) {
  switch (node->kind) {
  case TX_SYNTAX_INTEGER: return tx_integer_literal(l, node);
  case TX_SYNTAX_REAL: return tx_number(tx_constant(l->graph, TX_F64, node->value));
  case TX_SYNTAX_STRING: return (tx_value){.text = node->name};
  case TX_SYNTAX_NAME: return tx_look_up(l, node);
  case TX_SYNTAX_LIST: return lower_list(l, node);
  case TX_SYNTAX_UNARY: return lower_unary(l, node);
  case TX_SYNTAX_BINARY: return lower_binary(l, node);
  case TX_SYNTAX_FALLBACK: return tx_lower_fallback(l, node);
  case TX_SYNTAX_MEMBER: return lower_member(l, node);
  case TX_SYNTAX_SUBSCRIPT: return tx_lower_subscript(l, node);
  case TX_SYNTAX_CALL: return lower_single_result(l, node);
  case TX_SYNTAX_REDUCTION: return tx_lower_reduction(l, node);
  case TX_SYNTAX_LOWERED: return *node->lowered;
  default: tx_reject(l, node->span, NULL, "`%s` cannot stand here", tx_quote(l, node));
  }
}

tx_value tx_lower_any(tx_lowering *l, const tx_syntax *node) {
  tx_descend(l, node->span);
  tx_value value = lower_node(l, node);
  tx_ascend(l);
  if (l->frame->at.elements && value.rank > 0)
    tx_reject(l, node->span,
              "in an indexed definition, an update or a reduction, every operand is one element",
              "`%s` is a whole tensor, %s, and needs its subscripts", tx_quote(l, node),
              tx_shape_text(l, value.shape, value.rank));
  return value;
}

tx_values tx_lower_results(tx_lowering *l, const tx_syntax *node) {
  tx_values results = {0};
  if (node->kind != TX_SYNTAX_CALL) {
    TX_PUSH(l->context, results, tx_lower_any(l, node));
    return results;
  }
  tx_descend(l, node->span);
  results = tx_lower_call(l, node);
  tx_ascend(l);
  return results;
}

void tx_require_tensor(const tx_lowering *l, const tx_syntax *node, tx_value value) {
  if (value.text)
    tx_reject(l, node->span, "a string exists only when compiling, where `==` and `!=` compare it",
              "`%s` is a string, not a tensor", tx_quote(l, node));
  if (!value.expr)
    tx_reject(l, node->span, tx_group_hint(l, value.part), "`%s` is a group, not a tensor",
              tx_quote(l, node));
}

tx_value tx_lower_operand(tx_lowering *l, const tx_syntax *node) {
  tx_value value = tx_lower_any(l, node);
  tx_require_tensor(l, node, value);
  return value;
}

tx_value tx_lower_operand_or_group(tx_lowering *l, const tx_syntax *node) {
  tx_value value = tx_lower_any(l, node);
  require_tensor_or_group(l, node, value);
  return value;
}

tx_value tx_lower_guarded(tx_lowering *l, const tx_syntax *node, tx_expr condition) {
  tx_expr outer = l->frame->at.guard;
  l->frame->at.guard = tx_and(l->graph, outer, condition);
  tx_value value = tx_lower_operand_or_group(l, node);
  l->frame->at.guard = outer;
  return value;
}

tx_value tx_lower_whole(tx_lowering *l, const tx_syntax *node, const char *role) {
  tx_index_scope outer = l->frame->at;
  l->frame->at = (tx_index_scope){
      .binders = outer.binders, .hidden = outer.binders, .why_hidden = role, .guard = outer.guard};
  tx_value value = tx_lower_any(l, node);
  l->frame->at = outer;
  return value;
}

// ---- Compile-time numbers and strings

tx_expr tx_integer_of(tx_lowering *l, const tx_syntax *node, tx_value value, const char *role) {
  if (value.from_setting && tx_is_known(value) && tx_holds_floats(value)) {
    double real = value.expr->value.real;
    if (real != trunc(real) || fabs(real) >= 0x1p63)
      tx_reject(l, node->span, NULL, "%s must be a whole number of 64 bits, and `%s` is %.9g", role,
                tx_quote(l, node), real);
    return tx_integer(l->graph, (int64_t)real);
  }
  if (!tx_is_number(value))
    tx_reject(l, node->span,
              "such a number is built from literals, sizes, `dim(x, k)` and the counters of loops whose "
              "counts are known",
              "%s must be a compile-time number, and `%s` is not one", role, tx_quote(l, node));
  tx_require_64_bits(l, &node->span, value);
  if (tx_is_float(value.type) || value.type == TX_BOOL)
    tx_reject(l, node->span, value.type == TX_BOOL ? NULL : "`//` divides integers, and `i64(x)` converts",
              "%s must be an integer, not %s", role, tx_type_text(value));
  if (value.type == TX_U64 && value.expr->range.low < 0)
    tx_reject(l, node->span, NULL, "%s must be less than 2^63", role);
  if (value.expr->count && tx_nodes(l->graph, &value.expr, 1).count > LARGEST_EXTENT_FORMULA)
    tx_reject(l, node->span, NULL, "%s depends on bounded sizes through more than %d operations", role,
              LARGEST_EXTENT_FORMULA);
  return tx_convert(l->graph, value.expr, TX_I64);
}

tx_expr tx_lower_integer(tx_lowering *l, const tx_syntax *node, const char *role) {
  return tx_integer_of(l, node, tx_lower_whole(l, node, role), role);
}

tx_expr tx_extent_of(tx_lowering *l, const tx_syntax *node, tx_expr extent, const char *role) {
  if (extent->range.high < 0)
    tx_reject(l, node->span, NULL, "%s cannot be negative, and this is %s", role,
              tx_expr_text(l->graph, extent));
  return extent;
}

tx_expr tx_lower_extent(tx_lowering *l, const tx_syntax *node, const char *role) {
  return tx_extent_of(l, node, tx_lower_integer(l, node, role), role);
}

static int64_t constant_of(tx_lowering *l, const tx_syntax *node, tx_value number, const char *role) {
  tx_expr value = tx_integer_of(l, node, number, role);
  if (!tx_is_constant(value))
    tx_reject(l, node->span, "a bounded size is known only when running",
              "%s cannot depend on a bounded size, and this is %s", role, tx_expr_text(l->graph, value));
  return value->value.integer;
}

int64_t tx_lower_constant(tx_lowering *l, const tx_syntax *node, const char *role) {
  return constant_of(l, node, tx_lower_whole(l, node, role), role);
}

const char *tx_lower_string(tx_lowering *l, const tx_syntax *node, const char *role) {
  tx_value value = tx_lower_whole(l, node, role);
  if (!value.text)
    tx_reject(l, node->span, "a string stands in double quotes", "%s must be a string, and `%s` is not one",
              role, tx_quote(l, node));
  return value.text;
}

const char *tx_lower_key(tx_lowering *l, const tx_syntax *node, const char *role) {
  tx_value value = tx_lower_whole(l, node, role);
  return value.text ? value.text : tx_format(l->context, "%" PRId64, constant_of(l, node, value, role));
}
