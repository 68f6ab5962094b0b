// A reduction in a loop that needs nothing carried, such as a recurrent layer's product with its input, is
// computed before the loop for all rounds at once. That is one large kernel in place of many small ones.
#include "ir/domain.h"
#include "ir/loop/copy.h"
#include "passes/edit.h"
#include "passes/passes.h"

// Of all rounds together.
static const double MOST_BYTES = 0x1p31;

static bool pays_to_hoist(const tx_stage *stage, const tx_loop *loop) {
  return stage->kind != TX_STAGE_MAP && tx_stage_size(stage) * (double)loop->bound->range.high <= MOST_BYTES;
}

// It would be copied for every round, as the tensor that it updates would.
static bool cannot_leave(const tx_stage *stage, const tx_loop *loop) {
  return stage->runs_in != loop || stage->base || stage->operand || !tx_has_room_for_round(stage) ||
         tx_stage_size(stage) * (double)loop->bound->range.high > MOST_BYTES;
}

static void hoist_from(tx_graph *graph, tx_loop *loop) {
  tx_expr round = tx_fresh_index(graph, loop->bound);
  tx_body_copy copy = {graph, loop, round, tx_position_of(graph, loop, round, loop->runs_backwards),
                       .copies = {0}};
  tx_expr place = tx_position_of(graph, loop, tx_round_of(graph, loop), loop->runs_backwards);
  tx_map stays = {0};
  tx_stages hoisted = {0};
  for (int id = loop->counter->id + 1; id < loop->exits.items[0]->id; id++) {
    tx_stage *stage = graph->stages.items[id];
    bool is_bound = stage->loop || cannot_leave(stage, loop);
    tx_stages inputs = tx_stage_inputs(graph, stage);
    TX_EACH (input, inputs)
      is_bound |= tx_map_get(&stays, *input) != NULL;
    if (is_bound)
      tx_map_put(graph->context, &stays, stage, stage);
    else if (pays_to_hoist(stage, loop))
      TX_PUSH(graph->context, hoisted, stage);
  }
  TX_EACH (stage, hoisted)
    tx_copy_from_body(&copy, *stage);
  TX_EACH (stage, hoisted) {
    tx_expr read = tx_read_copy(&copy, *stage, tx_indices_of_shape(graph, *stage));
    tx_become_map(graph, *stage, tx_substitute(graph, read, &round, &place, 1));
  }
}

void tx_hoist_from_loops(tx_graph *graph) {
  for (int k = graph->loops.count - 1; k >= 0; k--) {
    tx_loop *loop = graph->loops.items[k];
    int stages = graph->stages.count;
    if (tx_is_counted(loop))
      hoist_from(graph, loop);
    if (graph->stages.count > stages)
      tx_arrange_loops(graph);
  }
}
