// Readies loops for the plan, where a carried value has one place in memory from its first value to its last.
#include "ir/domain.h"
#include "ir/loop/loop.h"
#include "passes/edit.h"
#include "passes/passes.h"

static tx_stage *private_copy(tx_graph *graph, tx_stage *source, tx_loop *loop) {
  tx_stage *copy = tx_copy_stage(graph, source, source->type);
  if (source->kind == TX_STAGE_MAP && tx_equals_real(source->body, 0))
    copy->body = source->body;
  copy->stays_in = loop;
  return copy;
}

// The loop overwrites it, so nothing else may need it, and an outer loop must make it anew in each round.
static void separate_first(tx_graph *graph, tx_stage *mark, const tx_usage *usage) {
  tx_stage *first = mark->base;
  bool is_own = (first->body || tx_is_exit(first)) && !first->owner && !first->prepacked &&
                !usage->is_result && usage->uses.count == 1 && tx_varies_in(first) == mark->loop->parent;
  if (mark->is_filled) {
    mark->base = tx_stage_map(graph, mark->type, tx_indices_of_shape(graph, mark), mark->rank,
                              tx_zero(graph, mark->type));
    mark->base->is_blank = true;
    mark->base->stays_in = mark->loop->parent;
  } else if (!is_own) {
    mark->base = private_copy(graph, first, mark->loop->parent);
  }
}

static bool only_writes(tx_graph *graph, const tx_stage *update, const tx_usage *usage) {
  if (update->kind != TX_STAGE_UPDATE || update->combine != TX_COMBINE_REPLACE || update->length ||
      usage[update->id].uses.count > 1)
    return false;
  tx_exprs nodes = tx_nodes(graph, update->target, update->rank);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_READ && !tx_is_round(*node))
      return false;
  return tx_writes_once(graph, update);
}

// What only fills a slice of a carried tensor can be stored by the kernel that computes it. Several are the
// rounds of one stack, and never meet.
static void mark_parts(tx_graph *graph, const tx_stage *final, const tx_usage *usage) {
  tx_stage *first = final->base;
  while (only_writes(graph, first, usage) && (first == final->base || final->twin->is_filled))
    first = first->base;
  for (tx_stage *part = final->base;
       first == final->twin && usage[first->id].uses.count == 1 && part != first; part = part->base)
    part->is_part = true;
}

static void separate_loop(tx_graph *graph, tx_loop *loop, const tx_usage *usage) {
  tx_map taken = {0};
  if (loop->counter->base)
    separate_first(graph, loop->counter, &usage[loop->counter->base->id]);
  TX_EACH (at, loop->exits) {
    tx_stage *final = *at, *next = final->base;
    separate_first(graph, final->twin, &usage[final->twin->base->id]);
    if (!next->body || next->owner || next->runs_in != loop || tx_map_get(&taken, next))
      final->base = private_copy(graph, next, loop);
    else
      mark_parts(graph, final, usage);
    tx_map_put(graph->context, &taken, next, next);
  }
}

void tx_separate_carried(tx_graph *graph) {
  const tx_usage *usage = graph->loops.count ? tx_find_uses(graph) : NULL;
  TX_EACH (loop, graph->loops)
    separate_loop(graph, *loop, usage);
}

static tx_expr as_argument(void *graph, tx_expr original, tx_expr node) {
  return tx_is_round(original)
             ? tx_counter(graph, original->stage->loop->number, original->stage->loop->bound)
             : node;
}

// Until now a counter was read, which is what tied stages to their loop.
void tx_pass_rounds(tx_plan *plan) {
  TX_EACH (stage, plan->graph->stages)
    if ((*stage)->runs_in)
      tx_stage_rewrite(plan->graph, *stage, as_argument, plan->graph);
}
