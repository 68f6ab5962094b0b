// Stages that need only weights and numbers are computed once, when the weights are bound. Whether such a
// stage should exist at all was decided by the passes that inline and tabulate, which know that it costs a
// run nothing.
#include "passes/graph/prepack.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"

// From one bit to an f32. What grows by more is a table, and not an unpacked copy.
enum { LARGEST_UNPACKING = 32 };

double tx_keeping_time(const tx_graph *graph, double bytes) {
  return tx_launch_time(graph) / 20 + tx_memory_time(bytes) / 5;
}

// A range error is raised by each run that has it.
static unsigned needs_of_node(const tx_graph *graph, const tx_map *needs, tx_expr node) {
  switch (node->op) {
  case TX_OP_CHECK: return TX_NEEDS_RUN;
  case TX_OP_SIZE: return tx_is_coordinate(graph, node) ? 0 : TX_NEEDS_RUN;
  case TX_OP_INDEX: return node->contents & (TX_HAS_SIZE | TX_HAS_CHECK) ? TX_NEEDS_RUN : 0;
  case TX_OP_READ: return tx_bits_at(needs, node->stage);
  default: return 0;
  }
}

unsigned tx_needs_of(const tx_graph *graph, const tx_map *needs, tx_exprs nodes) {
  unsigned found = 0;
  TX_EACH (node, nodes)
    found |= needs_of_node(graph, needs, *node);
  return found;
}

bool tx_dequantises(tx_graph *graph, const tx_stage *stage) {
  double largest = 0;
  bool is_quantised = false;
  tx_stages inputs = tx_stage_inputs(graph, stage);
  TX_EACH (input, inputs)
    if (tx_stage_size(*input) > largest) {
      largest = tx_stage_size(*input);
      is_quantised = !tx_is_float((*input)->type) || tx_type_bytes((*input)->type) == 1;
    }
  double size = tx_stage_size(stage);
  return is_quantised && !stage->is_shuffled && size >= 2 * largest && size <= LARGEST_UNPACKING * largest;
}

static unsigned needs_of_stage(tx_graph *graph, const tx_map *needs, const tx_stage *stage) {
  if (stage->kind == TX_STAGE_PARAMETER)
    return graph->parameters.items[stage->parameter].kind == TX_PARAMETER_WEIGHTS ? TX_NEEDS_WEIGHTS
                                                                                  : TX_NEEDS_RUN;
  if (tx_is_composite(stage) || stage->loop || stage->runs_in || stage->operand)
    return TX_NEEDS_RUN;
  unsigned found = tx_needs_of(graph, needs, tx_stage_nodes(graph, stage));
  if (stage->base)
    found |= tx_bits_at(needs, stage->base);
  for (int k = 0; k < stage->depth; k++)
    found |= needs_of_node(graph, needs, stage->domain[k]);
  return found == TX_NEEDS_WEIGHTS && tx_dequantises(graph, stage) ? TX_NEEDS_RUN : found;
}

// Each run writes its results anew, since their memory is the caller's.
unsigned tx_note_needs(tx_graph *graph, tx_map *needs, const tx_stage *stage, bool is_result) {
  unsigned found = is_result && stage->body ? TX_NEEDS_RUN : needs_of_stage(graph, needs, stage);
  tx_set_bits(graph->context, needs, stage, found);
  TX_EACH (result, stage->results)
    tx_set_bits(graph->context, needs, *result, found);
  return found;
}

void tx_prepack_weights(tx_graph *graph) {
  const tx_usage *usage = tx_find_uses(graph);
  tx_map needs = {0};
  tx_stages stages = tx_outer_stages(graph);
  TX_EACH (stage, stages)
    (*stage)->prepacked =
        tx_note_needs(graph, &needs, *stage, usage[(*stage)->id].is_result) == TX_NEEDS_WEIGHTS &&
        (*stage)->body;
  // What needs only numbers goes along if it has to.
  for (int k = graph->stages.count - 1; k >= 0; k--)
    TX_EACH (use, usage[k].uses)
      graph->stages.items[k]->prepacked |= use->reader->prepacked && graph->stages.items[k]->body;
}
