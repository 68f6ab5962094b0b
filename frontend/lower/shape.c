// The built-ins that make a tensor of a new shape: `reshape`, `zeros` and `concat`.
#include "frontend/lower/call.h"
#include "frontend/lower/expression.h"
#include "frontend/semantics/bounds.h"
#include "frontend/semantics/hint.h"
#include "frontend/semantics/operator.h"
#include <inttypes.h>

// Splits an extent into factors, so that those which both sides of a reshape have can cancel.
static void add_factors(tx_lowering *l, tx_exprs *factors, tx_expr extent) {
  if (extent->op != TX_OP_MULTIPLY) {
    TX_PUSH(l->context, *factors, extent);
    return;
  }
  add_factors(l, factors, extent->operands[0]);
  add_factors(l, factors, extent->operands[1]);
}

// The numbers of elements of two shapes, without the bounded sizes that are factors of both.
static void cancelled_totals(tx_lowering *l, tx_value a, tx_value b, tx_expr *totals) {
  tx_exprs first = {0}, second = {0};
  for (int k = 0; k < a.rank; k++)
    add_factors(l, &first, a.shape[k]);
  for (int k = 0; k < b.rank; k++)
    add_factors(l, &second, b.shape[k]);
  TX_EACH (one, first)
    TX_EACH (other, second)
      if (*one == *other && !tx_is_constant(*one))
        *one = *other = tx_integer(l->graph, 1);
  totals[0] = tx_product(l->graph, first.items, first.count);
  totals[1] = tx_product(l->graph, second.items, second.count);
}

// Returns the condition under which the new shape has as many elements as the old.
static tx_expr complete_shape(tx_lowering *l, const tx_syntax *call, tx_value old, tx_value *new) {
  int rank = call->items.count - 1, unknown = -1;
  tx_expr *shape = TX_NEW_ARRAY(l->context, tx_expr, rank), totals[2];
  for (int k = 0; k < rank; k++) {
    const tx_syntax *item = call->items.items[k + 1];
    shape[k] = tx_lower_integer(l, item, "a dimension");
    if (tx_equals(shape[k], -1) && unknown < 0)
      shape[unknown = k] = tx_integer(l->graph, 1);
    else if (shape[k]->range.high < 0)
      tx_reject(l, item->span, "just one may be -1", "a dimension cannot be %s",
                tx_expr_text(l->graph, shape[k]));
  }
  tx_set_shape(l, call->span, new, shape, rank);
  cancelled_totals(l, old, *new, totals);
  if (unknown < 0)
    return tx_binary(l->graph, TX_OP_EQUAL, totals[0], totals[1]);
  shape[unknown] = tx_binary(l->graph, TX_OP_FLOOR_DIVIDE, totals[0], totals[1]);
  tx_set_shape(l, call->span, new, shape, rank);
  tx_expr rest = tx_binary(l->graph, TX_OP_MODULO, totals[0], totals[1]), zero = tx_integer(l->graph, 0);
  return tx_and(l->graph, tx_below(l->graph, zero, totals[1]), tx_binary(l->graph, TX_OP_EQUAL, rest, zero));
}

// Finds the fewest first dimensions of each shape, short of all, that have the same number of elements.
static bool find_equal_runs(tx_lowering *l, tx_value a, tx_value b, int counts[2]) {
  for (counts[0] = 1; counts[0] < a.rank; counts[0]++)
    for (counts[1] = 1; counts[1] < b.rank; counts[1]++)
      if (tx_product(l->graph, a.shape, counts[0]) == tx_product(l->graph, b.shape, counts[1]))
        return true;
  return false;
}

// Run by run, since no rule would take a bounded size out of a quotient of the whole position again.
static void find_subscripts(tx_lowering *l, tx_value old, tx_value new, const tx_expr *axes,
                            tx_expr *subscripts) {
  int counts[2];
  bool cuts =
      !tx_is_constant(tx_product(l->graph, old.shape, old.rank)) && find_equal_runs(l, old, new, counts);
  int from = cuts ? counts[0] : old.rank, to = cuts ? counts[1] : new.rank;
  tx_unflatten(l->graph, tx_flatten(l->graph, axes, new.shape, to), old.shape, from, subscripts);
  if (cuts)
    find_subscripts(l, (tx_value){.rank = old.rank - from, .shape = old.shape + from},
                    (tx_value){.rank = new.rank - to, .shape = new.shape + to}, axes + to, subscripts + from);
}

// With no elements in the new shape, no read would make the check.
static void check_if_empty(tx_lowering *l, tx_span span, tx_value new, tx_expr fits, const char *error) {
  tx_graph *graph = l->graph;
  tx_expr has_elements = tx_below(graph, tx_integer(graph, 0), tx_product(graph, new.shape, new.rank));
  tx_expr holds = tx_binary(graph, TX_OP_OR, has_elements, fits);
  tx_expr checked = tx_check_holds(l, span, tx_boolean(graph, true), holds, error);
  if (!tx_is_constant(checked))
    tx_require_checks(l, span, checked);
}

tx_value tx_lower_reshape(tx_lowering *l, const tx_syntax *call) {
  tx_value old = tx_materialize(l, call->span, tx_lower_operand(l, call->items.items[0])), new = old;
  tx_expr fits = complete_shape(l, call, old, &new), subscripts[TX_MAX_RANK];
  find_subscripts(l, old, new, tx_axes(l, new).items, subscripts);
  const char *error =
      tx_format(l->context, "the new shape does not have as many elements as `%s`, which is %s",
                tx_quote(l, call->items.items[0]), tx_shape_text(l, old.shape, old.rank));
  if (tx_equals(fits, 0))
    tx_reject(l, call->span, tx_shape_hint(l, NULL, &old, 1), "%s", error);
  check_if_empty(l, call->span, new, fits, error);
  new.expr = tx_check_holds(l, call->span, tx_element_at(l, old, subscripts), fits, error);
  new.part = NULL;
  return new;
}

tx_value tx_lower_zeros(tx_lowering *l, const tx_syntax *call) {
  tx_exprs shape = {0};
  TX_EACH (item, call->items)
    TX_PUSH(l->context, shape, tx_lower_extent(l, *item, "a dimension"));
  tx_value zeros = tx_number(tx_integer(l->graph, 0));
  tx_set_shape(l, call->span, &zeros, shape.items, shape.count);
  return zeros;
}

static int lower_axis(tx_lowering *l, const tx_syntax *call, tx_value first) {
  const tx_syntax *given = call->items.count > 2 ? call->items.items[2] : NULL;
  if (given && given->kind != TX_SYNTAX_ARGUMENT && tx_lower_operand(l, given).rank > 0)
    tx_reject(l, given->span, "nest the calls: `concat(a, concat(b, c))`",
              "`concat` joins two tensors, and its third argument is the axis");
  int64_t axis =
      given ? tx_lower_constant(l, given->kind == TX_SYNTAX_ARGUMENT ? given->right : given, "an axis") : 0;
  if (axis < -first.rank || axis >= first.rank)
    tx_reject(l, (given ? given : call)->span,
              tx_shape_hint(l, "dimensions count from 0, or from -1 at the end", &first, 1),
              "`%s` is %s, so it has no dimension %" PRId64, tx_quote(l, call->items.items[0]),
              tx_shape_text(l, first.shape, first.rank), axis);
  return (int)(axis < 0 ? axis + first.rank : axis);
}

static tx_value joined_shape(tx_lowering *l, tx_span span, const tx_value *parts, int axis) {
  tx_expr shape[TX_MAX_RANK];
  for (int k = 0; k < parts[0].rank; k++) {
    if (parts[0].rank != parts[1].rank || (k != axis && parts[0].shape[k] != parts[1].shape[k]))
      tx_reject(l, span, tx_shape_hint(l, "all other dimensions must be equal", parts, 2),
                "cannot join %s and %s along dimension %d", tx_shape_text(l, parts[0].shape, parts[0].rank),
                tx_shape_text(l, parts[1].shape, parts[1].rank), axis);
    shape[k] = k == axis ? tx_add(l->graph, parts[0].shape[k], parts[1].shape[k]) : parts[0].shape[k];
  }
  tx_value joined = {.type = TX_BOOL, .weak = true};
  tx_set_shape(l, span, &joined, shape, parts[0].rank);
  return joined;
}

// A part, over the whole's dimensions and so far along the axis.
static tx_value placed(tx_lowering *l, tx_value part, tx_value whole, int axis, tx_expr start) {
  tx_exprs subscripts = tx_axes(l, whole);
  subscripts.items[axis] = tx_subtract(l->graph, subscripts.items[axis], start);
  part.expr = tx_element_at(l, part, subscripts.items);
  part.shape = whole.shape;
  return part;
}

tx_value tx_join_values(tx_lowering *l, tx_span span, const tx_value parts[2], int axis) {
  tx_value is_first = joined_shape(l, span, parts, axis);
  tx_expr seam = parts[0].shape[axis];
  is_first.expr = tx_below(l->graph, tx_axis(l, is_first, axis), seam);
  return tx_select_value(l, span, is_first, placed(l, parts[0], is_first, axis, tx_integer(l->graph, 0)),
                         placed(l, parts[1], is_first, axis, seam));
}

tx_value tx_lower_concat(tx_lowering *l, const tx_syntax *call) {
  tx_value parts[2];
  for (int k = 0; k < 2; k++)
    parts[k] = tx_materialize(l, call->span, tx_lower_operand(l, call->items.items[k]));
  return tx_join_values(l, call->span, parts, lower_axis(l, call, parts[0]));
}
