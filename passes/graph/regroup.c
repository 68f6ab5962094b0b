// In a sum's term, the factors that an output index does not move are multiplied first, so that outputs side
// by side share that product: m[j] * d[i, j, c] * r[i, j] => (m[j] * r[i, j]) * d[i, j, c]. It is the freedom
// that lets a factor leave a sum.
#include "ir/analysis/exponential.h"
#include "passes/edit.h"
#include "passes/passes.h"

enum { MOST_FACTORS = 8 };

static tx_expr times(tx_graph *graph, tx_expr product, tx_expr factor) {
  return product ? tx_multiply(graph, product, factor) : factor;
}

static void regroup_term(tx_graph *graph, tx_stage *sum) {
  tx_expr factors[MOST_FACTORS], rest = sum->body;
  int count = 0;
  for (; rest->op == TX_OP_MULTIPLY && count < MOST_FACTORS - 1; rest = rest->operands[0])
    factors[count++] = rest->operands[1];
  factors[count++] = rest;
  if (count < 3 || tx_has_raw_exponential(graph, sum->body))
    return;
  tx_map used = tx_indices_used(graph, sum);
  for (int index = sum->rank - 1; index >= 0; index--) {
    tx_expr still = NULL, moved = NULL;
    int sharing = 0;
    for (int k = count - 1; k >= 0; k--) {
      bool moves = tx_bits_at(&used, factors[k]) >> index & 1;
      *(moves ? &moved : &still) = times(graph, moves ? moved : still, factors[k]);
      sharing += !moves;
    }
    if (moved && sharing > 1) {
      sum->body = tx_multiply(graph, still, moved);
      return;
    }
  }
}

void tx_regroup(tx_graph *graph) {
  TX_EACH (stage, graph->stages)
    if (tx_is_plain_sum(*stage) && tx_is_float((*stage)->type))
      regroup_term(graph, *stage);
}
