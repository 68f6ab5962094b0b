// Which indices are keys, and which queries, shows only where a masked value is reduced. From there it goes
// back to the maps before the reduction, and on to their derivatives, which are summed in both directions.
#include "ir/domain.h"
#include "ir/mask/masker.h"

unsigned tx_masked_keys(const tx_masker *masker, const tx_stage *stage) {
  const tx_masking *masking = &masker->stages[stage->id];
  tx_expr kept = stage->body ? tx_vanishing_of(masking, stage->body).kept : NULL;
  if (!kept)
    return 0;
  if (stage->is_derived || stage->kind == TX_STAGE_MAP)
    return masking->keys;
  return stage->kind == TX_STAGE_REDUCE ? kept->indices & tx_reduced_indices(stage) : 0;
}

unsigned tx_dimensions_along(tx_expr read, unsigned indices) {
  unsigned dimensions = 0;
  for (int k = 0; k < read->count; k++)
    dimensions |= read->operands[k]->indices & indices ? 1U << k : 0;
  return dimensions;
}

static void pass_keys_back(const tx_masker *masker, const tx_stage *stage, unsigned keys) {
  tx_exprs reads = tx_stage_reads(masker->graph, stage);
  TX_EACH (read, reads)
    masker->stages[(*read)->stage->id].keys |= tx_dimensions_along(*read, keys);
}

static void inherit_keys(const tx_masker *masker, const tx_stage *stage) {
  tx_exprs nodes = tx_stage_nodes(masker->graph, stage);
  TX_EACH (node, nodes)
    for (int k = 0; (*node)->op == TX_OP_READ && k < (*node)->count; k++)
      if (masker->stages[(*node)->stage->id].keys >> k & 1)
        masker->stages[stage->id].keys |= (*node)->operands[k]->indices;
}

bool tx_find_keys(const tx_masker *masker) {
  tx_stage **stages = masker->graph->stages.items;
  bool has_keys = false;
  for (int id = masker->count - 1; id >= 0; id--) {
    unsigned keys = stages[id]->is_derived ? 0 : tx_masked_keys(masker, stages[id]);
    if (keys)
      pass_keys_back(masker, stages[id], keys);
    has_keys |= keys != 0;
  }
  for (int id = 0; masker->excludes_keys && id < masker->count; id++)
    if (stages[id]->is_derived)
      inherit_keys(masker, stages[id]);
  return has_keys;
}
