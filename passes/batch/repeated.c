#include "passes/batch/repeated.h"

enum { FEWEST_REPEATS = 8 };

static bool is_same_hash(const void *a, const void *b) {
  return *(const uint64_t *)a == *(const uint64_t *)b;
}

// Of its arithmetic, whatever its shape. Stages that are equally far from the results are independent.
static uint64_t hash_work(tx_graph *graph, const tx_stage *stage, int height) {
  uint64_t hash = tx_hash_mix(tx_hash_mix(stage->kind, (uint64_t)stage->combine << 8), (uint64_t)height);
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  TX_EACH (node, nodes)
    if ((*node)->contents & TX_HAS_DATA)
      hash = tx_hash_mix(hash, (uint64_t)(*node)->op << 8 | (*node)->type);
  return hash;
}

static const tx_stage *largest_input(tx_graph *graph, const tx_stage *stage) {
  const tx_stage *largest = stage;
  tx_stages inputs = tx_stage_inputs(graph, stage);
  TX_EACH (input, inputs)
    if (largest == stage || tx_stage_elements(*input) > tx_stage_elements(largest))
      largest = *input;
  return largest;
}

static bool may_repeat(tx_graph *graph, const tx_stage *stage) {
  return (stage->kind == TX_STAGE_MAP || stage->kind == TX_STAGE_REDUCE) && !stage->prepacked &&
         !stage->owner && !stage->length &&
         tx_is_constant(tx_count_points(graph, stage->domain, stage->depth));
}

const bool *tx_find_repeated(tx_graph *graph, const tx_usage *usage) {
  tx_context *context = graph->context;
  int count = graph->stages.count, *heights = TX_NEW_ARRAY(context, int, count);
  uint64_t *hashes = TX_NEW_ARRAY(context, uint64_t, count);
  tx_map by_hash = {0}, **tensors = TX_NEW_ARRAY(context, tx_map *, count); // that stages like it work on
  for (int id = count - 1; id >= 0; id--) {
    const tx_stage *stage = graph->stages.items[id];
    TX_EACH (use, usage[id].uses)
      heights[id] = TX_MAX(heights[id], heights[use->reader->id] + 1);
    if (!may_repeat(graph, stage))
      continue;
    hashes[id] = hash_work(graph, stage, heights[id]);
    tensors[id] = tx_map_get_hashed(&by_hash, &hashes[id], hashes[id], is_same_hash);
    if (!tensors[id]) {
      tensors[id] = TX_NEW(context, tx_map);
      tx_map_put_hashed(context, &by_hash, &hashes[id], hashes[id], is_same_hash, tensors[id]);
    }
    tx_map_put(context, tensors[id], largest_input(graph, stage), stage);
  }
  bool *repeated = TX_NEW_ARRAY(context, bool, count);
  for (int id = 0; id < count; id++)
    repeated[id] = tensors[id] && tensors[id]->count >= FEWEST_REPEATS;
  return repeated;
}
