// A product that is read only with its dimensions in another order takes that order, so that its readers can
// follow it in its kernel. The gradient of a transposed matrix is one.
#include "ir/plan/product.h"
#include "passes/edit.h"
#include "passes/passes.h"

// For a read by a map of just its own indices.
static bool find_order(const tx_use *use, int *order) {
  const tx_stage *reader = use->reader;
  if (reader->kind != TX_STAGE_MAP || reader->rank != use->read->count)
    return false;
  for (int k = 0; k < reader->rank; k++) {
    order[k] = 0;
    while (order[k] < reader->rank && use->read->operands[order[k]] != reader->domain[k])
      order[k]++;
    if (order[k] == reader->rank)
      return false;
  }
  return true;
}

// `common` gets the old dimension at each new place.
static bool all_transpose_it(const tx_stage *product, const tx_usage *usage, int *common) {
  bool transposes = false;
  TX_EACH (use, usage->uses) {
    int order[TX_MAX_RANK] = {0};
    if (!use->read || !find_order(use, order))
      return false;
    for (int k = 0; k < product->rank; k++) {
      if (use > usage->uses.items && order[k] != common[k])
        return false;
      common[k] = order[k];
      transposes |= order[k] != k;
    }
  }
  return transposes && !usage->is_result;
}

static tx_stage transposed(tx_graph *graph, tx_stage stage, const int *order) {
  tx_expr *shape = TX_NEW_ARRAY(graph->context, tx_expr, stage.rank), before[TX_MAX_RANK],
          *domain = tx_duplicate(graph->context, stage.domain, (size_t)stage.depth, sizeof *domain);
  for (int k = 0; k < stage.rank; k++) {
    before[k] = stage.domain[order[k]];
    domain[k] = tx_index(graph, k, shape[k] = tx_extent(before[k]));
  }
  stage.body = tx_substitute(graph, stage.body, before, domain, stage.rank);
  stage.shape = shape;
  stage.domain = domain;
  return stage;
}

// Dimensions that ran on as one may no longer.
static bool fills_as_well(tx_graph *graph, const tx_stage *trial, const tx_stage *product) {
  tx_product_form before, after;
  return tx_form_of_product(graph, product, &before) && tx_form_of_product(graph, trial, &after) &&
         tx_product_fill(&after) >= tx_product_fill(&before);
}

void tx_orient_products(tx_graph *graph) {
  const tx_usage *usage = tx_find_uses(graph);
  tx_stages stages = tx_outer_stages(graph);
  TX_EACH (stage, stages) {
    int order[TX_MAX_RANK] = {0};
    const tx_usage *own = &usage[(*stage)->id];
    if (!(*stage)->precision_parts || !all_transpose_it(*stage, own, order))
      continue;
    tx_stage trial = transposed(graph, **stage, order);
    if (!fills_as_well(graph, &trial, *stage))
      continue;
    **stage = trial;
    TX_EACH (use, own->uses)
      tx_replace_use(graph, use, tx_read(graph, *stage, use->reader->domain));
  }
}
