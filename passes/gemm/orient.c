// A product that is read only with its dimensions in another order takes that order, so that its readers can
// follow it in its kernel. The gradient of a transposed matrix is one.
#include "ir/plan/product.h"
#include "passes/edit.h"
#include "passes/passes.h"

// Whether all its readers are maps that only permute their own indices, and all alike. `order` gets the old
// dimension at each new place.
static bool all_transpose_it(const tx_stage *product, const tx_usage *usage, int *order) {
  bool transposes = false;
  TX_EACH (use, usage->uses) {
    if (use->reader->kind != TX_STAGE_MAP || use->reader->rank != product->rank ||
        use->read->indices != tx_output_indices(product))
      return false;
    for (int k = 0; k < product->rank; k++) {
      tx_expr index = use->read->operands[k];
      if (index->op != TX_OP_INDEX || index->number != usage->uses.items->read->operands[k]->number)
        return false;
      order[index->number] = k;
      transposes |= index->number != k;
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
