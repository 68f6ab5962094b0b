// A huge tensor can be overwritten by a map of it only if nothing reads it later. So a few elements that data
// picks from it, as a loss picks its targets' logits, are gathered beforehand by a small kernel of their own.
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"

enum { LEAST_SHRINKAGE = 64 };

static bool may_be_overwritten(tx_graph *graph, tx_stage *stage, const tx_usage *usage) {
  if (!stage->body || stage->prepacked || usage->is_result ||
      !tx_is_worth_overwriting(graph, tx_stage_size(stage)))
    return false;
  TX_EACH (use, usage->uses)
    if (use->reader->kind == TX_STAGE_MAP && use->reader->type == stage->type &&
        use->reader->rank == stage->rank && use->read == tx_read(graph, stage, use->reader->domain))
      return true;
  return false;
}

static bool picks_a_few(const tx_use *use) {
  if (!use->read || use->reader->owner || use->reader->target || use->reader->length ||
      __builtin_popcount(use->read->indices) > TX_MAX_RANK)
    return false;
  unsigned contents = 0;
  for (int k = 0; k < use->read->count; k++)
    contents |= use->read->operands[k]->contents;
  return contents & TX_HAS_DATA && !(contents & TX_HAS_CHECK) &&
         tx_stage_points(use->reader) * LEAST_SHRINKAGE <= (double)tx_stage_elements(use->read->stage);
}

// Then the gather can come right after the tensor.
static bool has_earlier_subscripts(tx_graph *graph, tx_expr read) {
  tx_exprs reads = tx_find_nodes(graph, read, TX_OP_READ);
  TX_EACH (other, reads)
    if (*other != read && (*other)->stage->id >= read->stage->id)
      return false;
  return true;
}

static void gather(tx_graph *graph, const tx_use *use) {
  tx_expr indices[TX_MAX_DOMAIN];
  int rank = tx_pick_indices(use->reader, use->read->indices, indices);
  tx_stage *picked =
      tx_placed_like(tx_stage_map(graph, use->read->stage->type, indices, rank, use->read), use->reader);
  picked->runs_alone = true;
  tx_replace_use(graph, use, tx_read(graph, picked, indices));
}

void tx_gather_early(tx_graph *graph) {
  const tx_usage *usage = tx_find_uses(graph);
  tx_map early = {0}; // by stage, a use
  TX_EACH (stage, graph->stages)
    if (!(*stage)->owner && may_be_overwritten(graph, *stage, &usage[(*stage)->id]))
      TX_EACH (use, usage[(*stage)->id].uses)
        if (picks_a_few(use) && has_earlier_subscripts(graph, use->read))
          tx_map_put(graph->context, &early, *stage, use);
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    tx_put_stage(graph, *stage);
    if (tx_map_get(&early, *stage))
      gather(graph, tx_map_get(&early, *stage));
  }
}
