#include "ir/autodiff/horizon.h"
#include "ir/domain.h"

typedef struct {
  tx_graph *graph;
  const tx_loop *loop;
  tx_map chained;        // the set of stages that depend on a carried value
  const tx_stage *model; // the first of them
  unsigned axes;
} horizon_finder;

static void keep_axes_of(horizon_finder *finder, const tx_stage *stage, tx_exprs reads) {
  finder->model = finder->model ? finder->model : stage;
  bool is_plain = stage->kind == TX_STAGE_MAP || stage->kind == TX_STAGE_REDUCE;
  for (int k = 0; k < TX_MAX_RANK; k++) {
    bool is_apart = (is_plain || stage->loop == finder->loop) && k < stage->rank && finder->axes >> k & 1 &&
                    stage->shape[k] == finder->model->shape[k];
    TX_EACH (read, reads)
      is_apart = is_apart &&
                 (!tx_map_get(&finder->chained, (*read)->stage) || (*read)->operands[k] == stage->domain[k]);
    finder->axes &= ~((unsigned)!is_apart << k);
  }
}

static void find_axes(horizon_finder *finder) {
  tx_graph *graph = finder->graph;
  for (int id = finder->loop->counter->id + 1; id < graph->stages.count; id++) {
    tx_stage *stage = graph->stages.items[id], smooth = *stage;
    if (!tx_is_within(stage->runs_in, finder->loop) || (stage->loop == finder->loop && tx_is_exit(stage)))
      continue;
    smooth.body = tx_differentiated_body(stage);
    bool is_chained = stage->kind == TX_STAGE_CARRIED && stage->twin; // a scan's placeholder has none
    tx_stages inputs = tx_stage_inputs(graph, &smooth);
    TX_EACH (input, inputs)
      is_chained |= tx_map_get(&finder->chained, *input) != NULL;
    if (!is_chained)
      continue;
    keep_axes_of(finder, stage, tx_stage_reads(graph, &smooth));
    tx_map_put(graph->context, &finder->chained, stage, stage);
  }
}

// Over `kept`, the last round whose element of an exit is live. A final value comes after all rounds.
static tx_expr last_use(const horizon_finder *finder, tx_stage *exit, const tx_adjoint *adjoint,
                        const tx_expr *kept) {
  tx_graph *graph = finder->graph;
  tx_expr round = exit->twin ? finder->loop->bound : tx_fresh_index(graph, finder->loop->bound);
  tx_expr element[TX_MAX_RANK], own[TX_MAX_DOMAIN], indices[TX_MAX_DOMAIN];
  int rank = 0, count = 0;
  for (int k = 0; k < exit->base->rank; k++)
    element[k] = finder->axes >> k & 1 ? kept[k] : tx_fresh_index(graph, exit->base->shape[k]);
  const tx_expr *at = exit->twin ? element : tx_read_stack(graph, exit, round, element)->operands;
  tx_expr live = tx_flow_at(graph, adjoint->flow, adjoint->indices, at, exit->rank).live;
  for (int k = 0; k < exit->base->rank; k++)
    if (tx_mentions(graph, live, element[k]))
      *(finder->axes >> k & 1 ? &indices[rank++] : &own[count++]) = element[k];
  if (!exit->twin)
    own[count++] = round;
  tx_expr term = tx_select(graph, live, round, tx_integer(graph, 0));
  if (count == 0)
    return term;
  for (int k = 0; k < count; k++)
    indices[rank + k] = own[k];
  return tx_read(graph, tx_stage_reduce(graph, TX_I64, TX_COMBINE_MAX, indices, rank, rank + count, term),
                 indices);
}

static bool uses_last_round(tx_graph *graph, tx_stage *exit, const tx_adjoint *adjoint) {
  const tx_expr *at = tx_indices_of_shape(graph, exit->base);
  if (!exit->twin)
    at = tx_read_stack(graph, exit, tx_plus(graph, exit->loop->bound, -1), at)->operands;
  return tx_equals(tx_flow_at(graph, adjoint->flow, adjoint->indices, at, exit->rank).live, 1);
}

static int pick_axes(unsigned axes, const tx_expr *all, tx_expr *picked) {
  int count = 0;
  for (int k = 0; k < TX_MAX_RANK; k++)
    if (axes >> k & 1)
      picked[count++] = all[k];
  return count;
}

tx_horizon tx_find_horizon(tx_graph *graph, const tx_loop *loop, const tx_adjoint *const *adjoints) {
  for (int k = 0; k < loop->exits.count; k++)
    if (adjoints[k] && uses_last_round(graph, loop->exits.items[k], adjoints[k]))
      return (tx_horizon){0};
  horizon_finder finder = {graph, loop, .axes = ~0U};
  find_axes(&finder);
  if (!finder.model)
    return (tx_horizon){0};
  tx_expr kept[TX_MAX_RANK] = {0}, indices[TX_MAX_RANK], last = tx_integer(graph, 0);
  for (int k = 0; k < finder.model->rank; k++)
    kept[k] = tx_fresh_index(graph, finder.model->shape[k]);
  for (int k = 0; k < loop->exits.count; k++) {
    tx_stage *exit = loop->exits.items[k];
    if (adjoints[k] && (exit->twin || tx_map_get(&finder.chained, exit->base)))
      last = tx_binary(graph, TX_OP_MAX, last, last_use(&finder, exit, adjoints[k], kept));
  }
  return (tx_horizon){finder.axes,
                      tx_stage_map(graph, TX_I64, indices, pick_axes(finder.axes, kept, indices), last)};
}

tx_expr tx_is_before_horizon(tx_graph *graph, tx_horizon horizon, tx_expr round, const tx_expr *element) {
  if (!horizon.last)
    return tx_boolean(graph, true);
  tx_expr subscripts[TX_MAX_RANK];
  pick_axes(horizon.axes, element, subscripts);
  return tx_below(graph, round, tx_read(graph, horizon.last, subscripts));
}
