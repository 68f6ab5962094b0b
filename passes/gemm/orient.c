// A product that is read only with its dimensions in another order takes that order, so that its readers can
// follow it in its kernel. The gradient of a transposed matrix is one.
#include "ir/plan/product.h"
#include "passes/edit.h"
#include "passes/passes.h"

typedef struct {
  tx_graph *graph;
  const tx_stage *product;
  int order[TX_MAX_RANK]; // the old dimension at each new place
} turner;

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

static bool all_turn_it(turner *turner, const tx_usage *usage) {
  bool turns = false;
  TX_EACH (use, usage->uses) {
    int order[TX_MAX_RANK] = {0};
    if (!use->read || !find_order(use, order))
      return false;
    for (int k = 0; k < turner->product->rank; k++) {
      if (use > usage->uses.items && order[k] != turner->order[k])
        return false;
      turner->order[k] = order[k];
      turns |= order[k] != k;
    }
  }
  return turns && !usage->is_result;
}

static tx_expr turn_read(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const turner *turner = state;
  if (node->op != TX_OP_READ || node->stage != turner->product)
    return node;
  tx_expr subscripts[TX_MAX_RANK];
  for (int k = 0; k < node->count; k++)
    subscripts[k] = node->operands[turner->order[k]];
  return tx_read(turner->graph, node->stage, subscripts);
}

static tx_stage turned(const turner *turner) {
  tx_graph *graph = turner->graph;
  tx_stage stage = *turner->product;
  tx_expr *shape = TX_NEW_ARRAY(graph->context, tx_expr, stage.rank), before[TX_MAX_RANK],
          *domain = tx_duplicate(graph->context, stage.domain, (size_t)stage.depth, sizeof *domain);
  for (int k = 0; k < stage.rank; k++) {
    before[k] = stage.domain[turner->order[k]];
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
    turner turner = {.graph = graph, .product = *stage};
    const tx_usage *own = &usage[(*stage)->id];
    if (!(*stage)->precision_parts || !all_turn_it(&turner, own))
      continue;
    tx_stage trial = turned(&turner);
    if (!fills_as_well(graph, &trial, *stage))
      continue;
    **stage = trial;
    TX_EACH (use, own->uses)
      tx_stage_rewrite(graph, use->reader, turn_read, &turner);
  }
}
