// Integers are followed back to the parameters. Floats are followed only through the kernels that those same
// integers steer, as a radix sort's counts do its passes; so a layer's router is rehearsed, but not the
// layers before it.
#include "runtime/tune/rehearsal.h"
#include "passes/memory/arena.h"

typedef struct {
  const tx_plan *plan;
  tx_graph *graph;
  tx_map needed; // buffers
} rehearsal_finder;

static bool is_needed(const rehearsal_finder *finder, const tx_stage *stage) {
  return tx_map_get(&finder->needed, finder->plan->buffers[stage->id]);
}

static void need_operands(rehearsal_finder *finder, const tx_kernel *kernel) {
  tx_stages operands = tx_loaded_stages(finder->graph, kernel);
  TX_EACH (stage, operands)
    tx_map_put(finder->graph->context, &finder->needed, finder->plan->buffers[(*stage)->id], *stage);
}

static bool is_steered(const rehearsal_finder *finder, const tx_kernel *kernel) {
  tx_stages operands = tx_loaded_stages(finder->graph, kernel);
  TX_EACH (stage, operands)
    if ((*stage)->body && !tx_is_float((*stage)->type) && is_needed(finder, *stage))
      return true;
  return false;
}

static bool takes_part(const rehearsal_finder *finder, const tx_kernel *kernel) {
  TX_EACH (store, kernel->stores)
    if (is_needed(finder, store->stage) && (!tx_is_float(store->stage->type) || is_steered(finder, kernel)))
      return true;
  return false;
}

tx_kernel_numbers tx_find_rehearsal(tx_context *context, const tx_plan *plan, int number) {
  rehearsal_finder finder = {.plan = plan, .graph = tx_graph_layer(context, plan->graph)};
  need_operands(&finder, plan->kernels.items[number]);
  // The one-time kernels are numbered last, but come first.
  int all = plan->kernels.count, earlier = all - plan->launches + number;
  int *numbers = TX_NEW_ARRAY(context, int, earlier), first = earlier;
  for (int turn = earlier - 1; turn >= 0; turn--) {
    int k = (plan->launches + turn) % all;
    if (!tx_is_collective(plan->kernels.items[k]) && takes_part(&finder, plan->kernels.items[k])) {
      need_operands(&finder, plan->kernels.items[k]);
      numbers[--first] = k;
    }
  }
  return (tx_kernel_numbers){numbers + first, earlier - first, earlier - first};
}
