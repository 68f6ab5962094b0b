#include "passes/passes.h"
#include "ir/verify.h"

static const struct {
  const char *name;
  void (*run)(tx_graph *);
} pipeline[] = {
    {"simplify", tx_simplify},
    {"inline single", tx_inline_single}, // makes the expressions that the next two look into
    {"approximate", tx_approximate},     // these two change values, so they come before anything is computed
    {"contract", tx_contract},           // twice: a value must be one value to all its readers
    {"inline", tx_inline},
    {"simplify again", tx_simplify}, // reductions that were spelled differently are now equal
    {"chain reductions", tx_chain_reductions},
    {"tabulate", tx_tabulate},
    {"choose storage", tx_choose_storage},
};

tx_plan *tx_plan_graph(tx_context *context, const tx_graph *graph, const tx_variant *variant) {
  tx_plan *plan = TX_NEW(context, tx_plan);
  plan->graph = tx_graph_clone(context, graph, variant->sizes);
  plan->variant = *variant;
  if (variant->sizes)
    plan->variant.sizes =
        tx_duplicate(context, variant->sizes, (size_t)graph->sizes.count, sizeof(tx_interval));
  for (int k = 0; k < TX_COUNT(pipeline); k++) {
    pipeline[k].run(plan->graph);
    tx_graph_prune(plan->graph);
    tx_verify(plan->graph, pipeline[k].name);
  }
  tx_fuse(plan);
  tx_plan_memory(plan); // may add kernels that copy
  tx_share_divisors(plan);
  tx_tile(plan);
  return plan;
}
