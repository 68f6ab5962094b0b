// A short reduction that is made for all pairs, only to be reduced again, is written out: the squared
// distance under an argmin. As a map it can then go into its readers, and never reaches memory.
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"

// A thread must hold a row's operands in registers. Readers may have a few components for each pair.
enum { MOST_TERMS = 64, MOST_NODES = 1024, MOST_COMPONENTS = 4, LEAST_REUSE = 8, FEWEST_PAIRS = 1 << 14 };

static bool is_for_all_pairs(tx_graph *graph, const tx_stage *stage) {
  int64_t pairs = tx_stage_elements(stage);
  tx_stages inputs = tx_stage_inputs(graph, stage);
  TX_EACH (input, inputs)
    if (tx_stage_elements(*input) > pairs / 2)
      return false;
  return tx_is_at_least(graph, (double)pairs, FEWEST_PAIRS);
}

// Whether all readers reduce it by far, or are maps of which that is known.
static bool is_only_reduced(const tx_stage *stage, const tx_usage *usage, const bool *only_reduced) {
  double pairs = (double)tx_stage_elements(stage);
  TX_EACH (use, usage->uses) {
    const tx_stage *reader = use->reader;
    bool reduces =
        reader->kind == TX_STAGE_REDUCE && (double)tx_stage_elements(reader) * LEAST_REUSE <= pairs;
    if (tx_stage_points(reader) > pairs * MOST_COMPONENTS ||
        !(reduces || (reader->kind == TX_STAGE_MAP && only_reduced[reader->id])))
      return false;
  }
  return !usage->is_result;
}

void tx_unroll_all_pairs(tx_graph *graph) {
  const tx_usage *usage = tx_find_uses(graph);
  bool *only_reduced = TX_NEW_ARRAY(graph->context, bool, graph->stages.count);
  for (int k = graph->stages.count - 1; k >= 0; k--)
    only_reduced[k] = is_only_reduced(graph->stages.items[k], &usage[k], only_reduced);
  for (int k = 0; k < graph->stages.count; k++) {
    tx_stage *stage = graph->stages.items[k];
    if (only_reduced[k] && stage->kind == TX_STAGE_REDUCE && !stage->attention &&
        is_for_all_pairs(graph, stage)) {
      tx_unroll_reduction(graph, stage, MOST_TERMS, MOST_NODES);
      stage->must_inline = stage->kind == TX_STAGE_MAP;
    }
    TX_EACH (use, usage[k].uses)
      use->reader->must_inline |= stage->must_inline && use->reader->kind == TX_STAGE_MAP;
  }
}
