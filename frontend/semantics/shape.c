// Broadcasting, `@`, `reshape` and `dim`. Extents are in normal form, so equal ones are the same pointer.
#include "frontend/semantics/lowering.h"
#include <inttypes.h>
#include <string.h>

bool tx_join_shape(tx_expr *shape, int *rank, const tx_expr *other, int other_rank) {
  tx_expr joined[TX_MAX_RANK];
  int count = TX_MAX(*rank, other_rank);
  for (int back = 1; back <= count; back++) {
    tx_expr a = back <= *rank ? shape[*rank - back] : other[other_rank - back];
    tx_expr b = back <= other_rank ? other[other_rank - back] : a;
    if (a != b && !tx_equals(a, 1) && !tx_equals(b, 1))
      return false;
    joined[count - back] = tx_equals(a, 1) ? b : a;
  }
  memcpy(shape, joined, (size_t)count * sizeof *shape);
  *rank = count;
  return true;
}

tx_expr tx_broadcast_index(tx_lowering *l, tx_expr extent, tx_expr index) {
  return extent == tx_extent(index) ? index : tx_integer(l->graph, 0);
}

static tx_value stretched(tx_lowering *l, tx_span span, tx_value value, tx_value shaped) {
  if (value.rank == 0 || tx_same_shape(value, shaped))
    return value;
  tx_expr subscripts[TX_MAX_RANK];
  for (int k = 0; k < value.rank; k++)
    subscripts[k] = tx_broadcast_index(l, value.shape[k], tx_axis(l, shaped, shaped.rank - value.rank + k));
  value.expr = tx_element_at(l, tx_settled(l, span, value), subscripts);
  return value;
}

tx_value tx_broadcast(tx_lowering *l, tx_span span, tx_value *operands, int count) {
  tx_expr shape[TX_MAX_RANK] = {0};
  int rank = 0;
  for (int k = 0; k < count; k++)
    if (!tx_join_shape(shape, &rank, operands[k].shape, operands[k].rank))
      tx_reject(l, span,
                tx_blame(l, "shapes are matched from the right, and only a dimension of 1 stretches",
                         operands, k + 1),
                "the shapes %s and %s do not broadcast", tx_shape_text(l, shape, rank),
                tx_shape_text(l, operands[k].shape, operands[k].rank));
  tx_value shaped = {0};
  tx_set_shape(l, span, &shaped, shape, rank);
  for (int k = 0; k < count; k++)
    operands[k] = stretched(l, span, operands[k], shaped);
  return shaped;
}

// One factor of a product, at the batch's indices and then its own last one or two.
static tx_value factor(tx_lowering *l, tx_span span, tx_value matrix, const tx_expr *batch, int batch_rank,
                       const tx_expr *last) {
  tx_expr subscripts[TX_MAX_RANK];
  int leading = TX_MAX(matrix.rank - 2, 0);
  for (int k = 0; k < matrix.rank; k++)
    subscripts[k] = k < leading ? tx_broadcast_index(l, matrix.shape[k], batch[batch_rank - leading + k])
                                : last[k - leading];
  matrix.expr = tx_element_at(l, tx_settled(l, span, matrix), subscripts);
  matrix.rank = 0;
  matrix.outermost = matrix.outermost ? matrix.outermost : l->levels;
  return matrix;
}

static _Noreturn void reject_product(const tx_lowering *l, tx_span span, tx_value a, tx_value b,
                                     const char *reason) {
  bool flips = a.rank > 0 && b.rank > 1 && a.shape[a.rank - 1] == b.shape[b.rank - 1] &&
               a.shape[a.rank - 1] != b.shape[b.rank - 2];
  tx_reject(l, span,
            tx_blame(l, flips ? "does the right side need `transpose`?" : NULL, (tx_value[]){a, b}, 2),
            "cannot multiply %s by %s: %s", tx_shape_text(l, a.shape, a.rank),
            tx_shape_text(l, b.shape, b.rank), reason);
}

tx_value tx_matmul(tx_lowering *l, tx_span span, tx_value a, tx_value b) {
  if (a.rank == 0 || b.rank == 0)
    tx_reject(l, span, tx_blame(l, "`*` multiplies scalars and elements", (tx_value[]){a, b}, 2),
              "`@` needs tensors with at least one dimension");
  if (a.shape[a.rank - 1] != b.shape[TX_MAX(b.rank - 2, 0)])
    reject_product(l, span, a, b, "the inner dimensions differ");
  tx_expr shape[TX_MAX_RANK], indices[TX_MAX_RANK];
  int batch = 0;
  tx_join_shape(shape, &batch, a.shape, TX_MAX(a.rank - 2, 0));
  if (!tx_join_shape(shape, &batch, b.shape, TX_MAX(b.rank - 2, 0)))
    reject_product(l, span, a, b, "the leading dimensions do not broadcast");

  int rank = 0, level = ++l->levels;
  for (; rank < batch; rank++)
    indices[rank] = tx_fresh_index(l->graph, shape[rank]);
  tx_expr row = a.rank > 1 ? indices[rank++] = tx_fresh_index(l->graph, a.shape[a.rank - 2]) : NULL;
  tx_expr column = b.rank > 1 ? indices[rank++] = tx_fresh_index(l->graph, b.shape[b.rank - 1]) : NULL;
  tx_expr inner = tx_fresh_index(l->graph, a.shape[a.rank - 1]);
  tx_value factors[] = {factor(l, span, a, indices, batch, (tx_expr[]){row ? row : inner, inner}),
                        factor(l, span, b, indices, batch, (tx_expr[]){inner, column})};
  tx_value term = tx_operate(l, span, tx_operator_named("*", 2), factors);
  tx_value sum = tx_reduce(l, span, TX_COMBINE_SUM, term, (tx_exprs){&inner, 1, 1});
  tx_close_indices(&sum, level);
  return tx_abstract(l, span, sum, indices, rank);
}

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
      tx_reject(l, item->span, "just one may be -1", "a dimension cannot be %s", tx_extent_text(l, shape[k]));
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

tx_value tx_lower_reshape(tx_lowering *l, const tx_syntax *call) {
  tx_value old = tx_settled(l, call->span, tx_lower_operand(l, call->items.items[0])), new = old;
  tx_expr fits = complete_shape(l, call, old, &new), subscripts[TX_MAX_RANK];
  tx_unflatten(l->graph, tx_flatten(l->graph, tx_axes(l, new).items, new.shape, new.rank), old.shape,
               old.rank, subscripts);
  const char *complaint =
      tx_format(l->context, "the new shape does not have as many elements as `%s`, which is %s",
                tx_quote(l, call->items.items[0]), tx_shape_text(l, old.shape, old.rank));
  if (tx_equals(fits, 0))
    tx_reject(l, call->span, tx_blame(l, NULL, &old, 1), "%s", complaint);
  new.expr = tx_check_sizes_hold(l, call->span, tx_element_at(l, old, subscripts), fits, complaint);
  new.part = NULL;
  return new;
}

tx_value tx_lower_dim(tx_lowering *l, const tx_syntax *call) {
  const tx_syntax *measured = call->items.items[0], *number = call->items.items[1];
  tx_expr guard = l->frame->at.guard;
  l->frame->at.guard = tx_boolean(l->graph, false);
  tx_value tensor = tx_lower_whole(l, measured, "the tensor of `dim`");
  l->frame->at.guard = guard;
  tx_require_tensor(l, measured, tensor);
  int64_t dimension = tx_lower_constant(l, number, "the number of a dimension");
  if (dimension < -tensor.rank || dimension >= tensor.rank)
    tx_reject(l, number->span, tx_blame(l, "dimensions count from 0, or from -1 at the end", &tensor, 1),
              "`%s` is %s, so it has no dimension %" PRId64, tx_quote(l, measured),
              tx_shape_text(l, tensor.shape, tensor.rank), dimension);
  return tx_number(tensor.shape[dimension < 0 ? dimension + tensor.rank : dimension]);
}
