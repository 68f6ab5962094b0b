// In a sum's term, the factors that an output index does not move are multiplied first, so that outputs side
// by side share that product: m[j] * d[i, j, c] * r[i, j] => (m[j] * r[i, j]) * d[i, j, c]. It is the freedom
// that lets a factor leave a sum.
#include "ir/analysis/exponential.h"
#include "ir/analysis/factors.h"
#include "passes/edit.h"
#include "passes/passes.h"

// Goes down the left operands. A product on the right is a power, or is in parentheses, and stays as written.
static bool is_leftmost(void *state, tx_expr node) {
  tx_expr *next = state;
  bool splits = node == *next && node->op == TX_OP_MULTIPLY;
  *next = splits ? node->operands[0] : NULL;
  return splits;
}

static void regroup_term(tx_graph *graph, tx_stage *sum) {
  tx_factors factors = tx_list_factors(graph, sum->body, is_leftmost, &(tx_expr){sum->body});
  if (factors.count < 3 || tx_has_unstabilised_exp(graph, sum->body))
    return;
  for (int index = sum->rank - 1; index >= 0; index--) {
    tx_factors shared = {0}, own = {0};
    TX_EACH (factor, factors)
      TX_PUSH(graph->context, *(factor->value->indices >> index & 1 ? &own : &shared), *factor);
    if (own.count > 0 && shared.count > 1) {
      tx_expr first = tx_apply_factors(graph, NULL, shared);
      sum->body = tx_multiply(graph, first, tx_apply_factors(graph, NULL, own));
      return;
    }
  }
}

void tx_regroup(tx_graph *graph) {
  TX_EACH (stage, graph->stages)
    if (tx_is_plain_sum(*stage) && tx_is_float((*stage)->type))
      regroup_term(graph, *stage);
}
