#include "passes/plan/liveness.h"

static int id_of(tx_stage *const *owners, const tx_stage *stage) {
  return owners ? owners[stage->id]->id : stage->id;
}

const tx_liveness *tx_trace_liveness(const tx_plan *plan, tx_stage *const *owners) {
  tx_liveness *liveness = TX_NEW_ARRAY(plan->graph->context, tx_liveness, plan->graph->stages.count);
  TX_EACH (stage, plan->graph->stages)
    liveness[(*stage)->id] = (tx_liveness){-1, -1};
  for (int k = 0; k < plan->kernels.count; k++) {
    tx_exprs nodes = tx_kernel_nodes(plan->graph, plan->kernels.items[k]);
    TX_EACH (node, nodes)
      if ((*node)->op == TX_OP_LOAD)
        liveness[id_of(owners, (*node)->stage)].last_read = k;
    TX_EACH (store, plan->kernels.items[k]->stores) {
      tx_liveness *stored = &liveness[id_of(owners, store->stage)];
      stored->first_store = stored->first_store < 0 ? k : stored->first_store;
      if (store->stage->base)
        liveness[id_of(owners, store->stage->base)].last_read = k;
    }
  }
  return liveness;
}
