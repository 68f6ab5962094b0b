#include "passes/plan/liveness.h"

static int id_of(tx_stage *const *owners, const tx_stage *stage) {
  return owners ? owners[stage->id]->id : stage->id;
}

static void note_read(tx_liveness *liveness, int position) {
  liveness->last_read = TX_MAX(liveness->last_read, position);
}

// What a loop reads from outside it is read again in the next round.
static int last_chance(const tx_stage *stage, tx_loop *reader, const int *ends, int position) {
  const tx_loop *loop = tx_outlasts(stage, reader);
  return loop ? ends[loop->number] : position;
}

// A loop's every kernel may test its count and its condition, and what a round leaves must last until it
// ends.
static void note_marks(const tx_loop *loop, tx_liveness *liveness, tx_stage *const *owners, int end) {
  if (loop->counter->base)
    note_read(&liveness[id_of(owners, loop->counter->base)], end);
  if (loop->condition)
    note_read(&liveness[id_of(owners, loop->condition)], end);
  TX_EACH (exit, loop->exits) {
    note_read(&liveness[id_of(owners, (*exit)->base)], end);
    note_read(&liveness[id_of(owners, (*exit)->twin->base)], end);
  }
}

const tx_liveness *tx_trace_liveness(const tx_plan *plan, tx_stage *const *owners) {
  tx_liveness *liveness = TX_NEW_ARRAY(plan->graph->context, tx_liveness, plan->graph->stages.count);
  TX_EACH (stage, plan->graph->stages)
    liveness[(*stage)->id] = (tx_liveness){-1, -1};
  int *ends = TX_NEW_ARRAY(plan->graph->context, int, plan->graph->loops.count);
  TX_EACH (loop, plan->graph->loops) {
    ends[(*loop)->number] = (int)tx_kernels_in(plan, *loop).high;
    note_marks(*loop, liveness, owners, ends[(*loop)->number]);
  }
  for (int k = 0; k < plan->kernels.count; k++) {
    tx_loop *loop = tx_loop_around(plan->kernels.items[k]);
    tx_exprs nodes = tx_kernel_nodes(plan->graph, plan->kernels.items[k]);
    TX_EACH (node, nodes)
      if ((*node)->op == TX_OP_LOAD)
        note_read(&liveness[id_of(owners, (*node)->stage)], last_chance((*node)->stage, loop, ends, k));
    TX_EACH (store, plan->kernels.items[k]->stores) {
      tx_liveness *stored = &liveness[id_of(owners, store->stage)];
      stored->first_store = stored->first_store < 0 ? k : stored->first_store;
      if (store->stage->base)
        note_read(&liveness[id_of(owners, store->stage->base)],
                  last_chance(store->stage->base, loop, ends, k));
    }
  }
  return liveness;
}
