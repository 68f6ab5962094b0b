// Layers that each use their own slice of one tensor, as in `keys[l]`, would have kernels that differ only in
// a number. That number becomes an argument, so they are compiled and tuned once.
#include "passes/passes.h"

enum { FEWEST_SLICES = 4, SMALLEST_SLICE = 256 };

// How the stages use the first dimension of a parameter, and of all that are updates of it.
typedef struct {
  const tx_stage *last_user;
  tx_expr last_slice;
  tx_map slices;
  bool is_mixed; // one stage uses several, so they are no layers
} family;

typedef struct {
  tx_graph *graph;
  family **families; // by stage id; NULL for any other
} slicer;

static bool picks_slice(const tx_stage *stage, const tx_expr *subscripts) {
  return stage->rank > 1 && tx_is_constant(subscripts[0]) && tx_is_constant(stage->shape[0]) &&
         subscripts[0]->value.integer >= 0 &&
         subscripts[0]->value.integer < TX_MIN(stage->shape[0]->value.integer, INT32_MAX) &&
         tx_stage_elements(stage) / stage->shape[0]->value.integer >= SMALLEST_SLICE;
}

static void note_use(const slicer *slicer, const tx_stage *user, const tx_stage *used,
                     const tx_expr *subscripts) {
  family *family = slicer->families[used->id];
  if (!family || !picks_slice(used, subscripts))
    return;
  family->is_mixed |= family->last_user == user && family->last_slice != subscripts[0];
  family->last_user = user;
  family->last_slice = subscripts[0];
  tx_map_put(slicer->graph->context, &family->slices, subscripts[0], user);
}

// Makes the first subscript an argument, if it picks a layer.
static void pass_slice(const slicer *slicer, const tx_stage *used, tx_expr *subscripts) {
  const family *family = slicer->families[used->id];
  if (family && !family->is_mixed && family->slices.count >= FEWEST_SLICES && picks_slice(used, subscripts))
    subscripts[0] = tx_slice(slicer->graph, subscripts[0]->value.integer, used->shape[0]);
}

static tx_expr slice_node(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const slicer *slicer = state;
  if (node->op != TX_OP_READ || node->count < 2)
    return node;
  tx_expr subscripts[TX_MAX_RANK] = {node->operands[0]};
  for (int k = 1; k < node->count; k++)
    subscripts[k] = node->operands[k];
  pass_slice(slicer, node->stage, subscripts);
  return tx_read(slicer->graph, node->stage, subscripts);
}

void tx_pass_slices(tx_graph *graph) {
  slicer slicer = {graph, TX_NEW_ARRAY(graph->context, family *, graph->stages.count)};
  TX_EACH (at, graph->stages) {
    const tx_stage *stage = *at;
    if (stage->kind == TX_STAGE_PARAMETER)
      slicer.families[stage->id] = TX_NEW(graph->context, family);
    if (stage->target) {
      slicer.families[stage->id] = slicer.families[stage->base->id];
      note_use(&slicer, stage, stage, stage->target);
    }
    tx_exprs reads = tx_stage_reads(graph, stage);
    TX_EACH (read, reads)
      note_use(&slicer, stage, (*read)->stage, (*read)->operands);
  }
  TX_EACH (stage, graph->stages) {
    tx_stage_rewrite(graph, *stage, slice_node, &slicer);
    if ((*stage)->target)
      pass_slice(&slicer, *stage, (*stage)->target);
  }
}
