#include "frontend/lower/expression.h"
#include "frontend/lower/call.h"
#include "frontend/lower/reduction.h"
#include "frontend/lower/subscript.h"
#include "frontend/lower/table.h"
#include "frontend/semantics/group.h"
#include "frontend/semantics/operator.h"
#include "frontend/semantics/reduce.h"
#include "frontend/semantics/scope.h"
#include <inttypes.h>
#include <string.h>

// tx_evaluate_size walks an extent as a tree, at every launch.
enum { LARGEST_EXTENT_FORMULA = 32 };

static tx_value lower_unary(tx_lowering *l, const tx_syntax *node) {
  tx_value operand = tx_lower_operand(l, node->right);
  return node->name[0] == '+' ? operand : tx_operate(l, node->name_span, node->name, &operand, 1);
}

// An operand of `node`, which may be a string if that tests equality.
static tx_value lower_side(tx_lowering *l, const tx_syntax *node, const tx_syntax *side) {
  tx_value value = tx_lower_any(l, side);
  if (!value.text || (strcmp(node->name, "==") != 0 && strcmp(node->name, "!=") != 0))
    tx_require_tensor(l, side, value);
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
  if (left.type != TX_BOOL || (!is_and && strcmp(node->name, "or") != 0))
    return lower_side(l, node, node->right);
  return tx_lower_guarded(l, node->right, is_and ? left.expr : tx_unary(l->graph, TX_OP_NOT, left.expr));
}

// A long sum leans to the left, so that side is a loop and uses no stack.
static tx_value lower_binary(tx_lowering *l, const tx_syntax *node) {
  TX_VECTOR(const tx_syntax *) spine = {0};
  const tx_syntax *first = node;
  for (; first->left->kind == TX_SYNTAX_BINARY; first = first->left)
    TX_PUSH(l->context, spine, first->left);
  tx_value operands[2] = {lower_side(l, first, first->left)};
  for (int k = spine.count; k >= 0; k--) {
    const tx_syntax *step = k ? spine.items[k - 1] : node;
    operands[1] = lower_right_operand(l, step, operands[0]);
    operands[0] = operands[0].text || operands[1].text ? compare_strings(l, step, operands[0], operands[1])
                  : step->name[0] == '@' ? tx_matmul(l, step->name_span, operands[0], operands[1])
                                         : tx_operate(l, step->name_span, step->name, operands, 2);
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
  return tx_member(l, node->name_span, group.part, node->name);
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
  case TX_SYNTAX_INTEGER: return tx_lower_integer_literal(l, node);
  case TX_SYNTAX_REAL: return tx_number(tx_constant(l->graph, TX_F64, node->value));
  case TX_SYNTAX_STRING: return (tx_value){.text = node->name};
  case TX_SYNTAX_NAME: return tx_look_up(l, node);
  case TX_SYNTAX_LIST: return tx_lower_list(l, node);
  case TX_SYNTAX_UNARY: return lower_unary(l, node);
  case TX_SYNTAX_BINARY: return lower_binary(l, node);
  case TX_SYNTAX_FALLBACK: return tx_lower_fallback(l, node);
  case TX_SYNTAX_MEMBER: return lower_member(l, node);
  case TX_SYNTAX_SUBSCRIPT: return tx_lower_subscript(l, node);
  case TX_SYNTAX_CALL: return lower_single_result(l, node);
  case TX_SYNTAX_REDUCTION: return tx_lower_reduction(l, node);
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

void tx_require_tensor(const tx_lowering *l, const tx_syntax *node, tx_value value) {
  if (value.text)
    tx_reject(l, node->span, "a string exists only when compiling, where `==` and `!=` compare it",
              "`%s` is a string, not a tensor", tx_quote(l, node));
  if (!value.expr)
    tx_reject(l, node->span, tx_part_hint(l, value.part), "`%s` is a group, not a tensor", tx_quote(l, node));
}

tx_value tx_lower_operand(tx_lowering *l, const tx_syntax *node) {
  tx_value value = tx_lower_any(l, node);
  tx_require_tensor(l, node, value);
  return value;
}

tx_value tx_lower_guarded(tx_lowering *l, const tx_syntax *node, tx_expr condition) {
  tx_expr outer = l->frame->at.guard;
  l->frame->at.guard = tx_and(l->graph, outer, condition);
  tx_value value = tx_lower_operand(l, node);
  l->frame->at.guard = outer;
  return value;
}

tx_value tx_lower_whole(tx_lowering *l, const tx_syntax *node, const char *role) {
  tx_position outer = l->frame->at;
  l->frame->at = (tx_position){
      .binders = outer.binders, .hidden = outer.binders, .why_hidden = role, .guard = outer.guard};
  tx_value value = tx_lower_any(l, node);
  l->frame->at = outer;
  return value;
}

static tx_value as_integer(tx_lowering *l, const tx_syntax *node, tx_value setting, const char *role) {
  double real = setting.expr->value.real;
  if (real != trunc(real) || fabs(real) >= 0x1p63)
    tx_reject(l, node->span, NULL, "%s must be a whole number of 64 bits, and `%s` is %.9g", role,
              tx_quote(l, node), real);
  return tx_number(tx_integer(l->graph, (int64_t)real));
}

static tx_expr integer_of(tx_lowering *l, const tx_syntax *node, tx_value value, const char *role) {
  if (value.from_setting && tx_is_known(value) && tx_holds_floats(value))
    value = as_integer(l, node, value, role);
  if (!tx_is_number(value))
    tx_reject(l, node->span, "such a number is built from literals, sizes, loop counters and `dim(x, k)`",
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
  return integer_of(l, node, tx_lower_whole(l, node, role), role);
}

tx_expr tx_lower_extent(tx_lowering *l, const tx_syntax *node, const char *role) {
  tx_expr extent = tx_lower_integer(l, node, role);
  if (extent->range.high < 0)
    tx_reject(l, node->span, NULL, "%s cannot be negative, and this is %s", role, tx_extent_text(l, extent));
  return extent;
}

static int64_t constant_of(tx_lowering *l, const tx_syntax *node, tx_value number, const char *role) {
  tx_expr value = integer_of(l, node, number, role);
  if (!tx_is_constant(value))
    tx_reject(l, node->span, "a bounded size is known only when running",
              "%s cannot depend on a bounded size, and this is %s", role, tx_extent_text(l, value));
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
