// Each element of a sort counts those that go before it, and is written to that place.
#include "passes/edit.h"
#include "passes/passes.h"

static tx_expr goes_before(tx_graph *graph, tx_expr a, tx_expr b) {
  tx_expr below = tx_below(graph, a, b);
  if (!tx_is_float(a->type))
    return below;
  tx_expr is_number = tx_unary(graph, TX_OP_NOT, tx_unary(graph, TX_OP_IS_NAN, a));
  return tx_binary(graph, TX_OP_OR, below, tx_and(graph, is_number, tx_unary(graph, TX_OP_IS_NAN, b)));
}

static void lower_sort(tx_graph *graph, tx_stage *sort) {
  int rank = sort->rank;
  tx_expr own = sort->domain[sort->axis], other = tx_fresh_index(graph, tx_extent(own)), at[TX_MAX_DOMAIN];
  tx_expr key = sort->body, rival = tx_substitute(graph, key, &own, &other, 1);
  tx_expr precedes =
      tx_select(graph, tx_below(graph, other, own),
                tx_unary(graph, TX_OP_NOT, goes_before(graph, key, rival)), goes_before(graph, rival, key));
  for (int k = 0; k < rank; k++)
    at[k] = sort->domain[k];
  at[rank] = other;
  tx_stage *ranks =
      tx_stage_reduce(graph, TX_I64, TX_COMBINE_SUM, at, rank, rank + 1, tx_convert(graph, precedes, TX_I64));
  at[sort->axis] = tx_read(graph, ranks, sort->domain);
  tx_expr value = tx_finds_position(sort->combine) ? own : key;
  tx_stage *zeros = tx_stage_map(graph, value->type, sort->domain, rank, tx_zero(graph, value->type));
  tx_stage *sorted = tx_stage_update(graph, zeros, TX_COMBINE_REPLACE, sort->domain, rank, at, value);
  tx_become_map(graph, sort, tx_read(graph, sorted, sort->domain));
}

void tx_lower_sorts(tx_graph *graph) {
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    graph->span = (*stage)->span;
    if ((*stage)->kind == TX_STAGE_SORT)
      lower_sort(graph, *stage);
    tx_put_stage(graph, *stage);
  }
  graph->span = (tx_span){0};
}
