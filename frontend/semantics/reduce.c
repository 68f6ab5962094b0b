#include "frontend/semantics/reduce.h"
#include "frontend/semantics/hint.h"
#include "frontend/semantics/operator.h"

tx_value tx_reduce(tx_lowering *l, tx_span span, tx_combine combine, tx_value term, tx_exprs indices) {
  if (term.widened && combine == TX_COMBINE_SUM)
    tx_remark_at(l, span, "note", "this product is computed in f32 only because one operand is f32",
                 "convert that operand to the other's type, if that is accurate enough");
  term.widened = false;
  if (indices.count == 0) // `...` may cover no dimension
    return term;
  tx_exprs domain = tx_free_indices(l, span, &term.expr, 1, indices);
  int rank = domain.count;
  TX_EACH (index, indices) {
    if (tx_extent(*index)->range.high <= 0) {
      term.expr = tx_constant(l->graph, term.expr->type, tx_combine_identity(combine, term.expr->type));
      return term;
    }
    TX_PUSH(l->context, domain, *index);
  }
  tx_check_domain(l, span, domain, rank);
  tx_stage *stage = tx_stage_reduce(l->graph, tx_finds_position(combine) ? TX_I64 : tx_stored_type(term),
                                    combine, domain.items, rank, domain.count, term.expr);
  stage->span = tx_stage_span(l, span);
  term.expr = tx_read(l->graph, stage, domain.items);
  return term;
}

// One factor of a product, at the batch's indices and then its own last one or two.
static tx_value factor(tx_lowering *l, tx_span span, tx_value matrix, const tx_expr *batch, int batch_rank,
                       const tx_expr *last) {
  tx_expr subscripts[TX_MAX_RANK];
  int leading = TX_MAX(matrix.rank - 2, 0);
  for (int k = 0; k < matrix.rank; k++)
    subscripts[k] = k < leading ? tx_broadcast_index(l, matrix.shape[k], batch[batch_rank - leading + k])
                                : last[k - leading];
  matrix.expr = tx_element_at(l, tx_materialize(l, span, matrix), subscripts);
  matrix.rank = 0;
  matrix.outermost = matrix.outermost ? matrix.outermost : l->levels;
  return matrix;
}

static _Noreturn void reject_product(const tx_lowering *l, tx_span span, tx_value a, tx_value b,
                                     const char *reason) {
  bool flips = a.rank > 0 && b.rank > 1 && a.shape[a.rank - 1] == b.shape[b.rank - 1] &&
               a.shape[a.rank - 1] != b.shape[b.rank - 2];
  tx_reject(l, span,
            tx_shape_hint(l, flips ? "does the right side need `transpose`?" : NULL, (tx_value[]){a, b}, 2),
            "cannot multiply %s by %s: %s", tx_shape_text(l, a.shape, a.rank),
            tx_shape_text(l, b.shape, b.rank), reason);
}

tx_value tx_matmul(tx_lowering *l, tx_span span, tx_value a, tx_value b) {
  if (a.rank == 0 || b.rank == 0)
    tx_reject(l, span, tx_shape_hint(l, "`*` multiplies scalars and elements", (tx_value[]){a, b}, 2),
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
  tx_value term = tx_apply_operator(l, span, "*", factors, 2);
  tx_value sum = tx_reduce(l, span, TX_COMBINE_SUM, term, (tx_exprs){&inner, 1, 1});
  tx_close_indices(&sum, level);
  return tx_tabulate_value(l, span, sum, indices, rank);
}
