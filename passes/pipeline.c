#include "ir/plan/verify.h"
#include "ir/verify.h"
#include "passes/memory/fit.h"
#include "passes/passes.h"
#include "passes/plan/collectives.h"
#include "passes/plan/demand.h"

static const struct {
  const char *name;
  void (*run)(tx_graph *);
  void (*run_for)(tx_graph *, const tx_variant *);
} pipeline[] = {
    // These go by how the program was written, and leave no stacks for the rest.
    {"hoist from loops", .run = tx_hoist_from_loops},
    {"roll scans", .run = tx_roll_scans},
    {"sink into loops", .run = tx_sink_into_loops},
    {"cut chains", .run = tx_cut_chains},
    {"lower stacks", .run = tx_lower_stacks},
    {"overlay edges", .run = tx_overlay_edges},
    {"join edges", .run = tx_join_edges},
    {"unroll rounds", .run = tx_unroll_rounds},
    // A sum over few channels or blocks is not yet unrolled.
    {"gather windows", .run = tx_gather_windows},
    {"join block sums", .run = tx_join_block_sums},
    {"simplify", .run = tx_simplify},
    // Before anything is decided by what a subscript is.
    {"slices", .run = tx_pass_slices},
    // The slices are arguments too. Later passes keep to the limit.
    {"limit arguments", .run = tx_limit_arguments},
    // The program's own stages still show how its products are joined.
    {"fuse attention", .run_for = tx_fuse_attention},
    // An attention has taken its own sums. The products that this makes are prepared as any others.
    {"order contractions", .run_for = tx_order_contractions},
    // A product that this unrolls needs no tensor core.
    {"unroll all pairs", .run = tx_unroll_all_pairs},
    {"group rows", .run_for = tx_group_rows},
    {"prepare convolutions", .run_for = tx_prepare_convolutions},
    // Each operand still has its own type here.
    {"prepare products", .run_for = tx_prepare_products},
    {"unroll windows", .run = tx_unroll_windows},
    {"regroup", .run = tx_regroup},
    // This makes the expressions that the next three look into. They change values, so they come before
    // anything is computed twice: a value must be one value to all its readers.
    {"inline single", .run = tx_inline_single},
    {"fold norms", .run = tx_fold_norms},
    {"approximate", .run = tx_approximate},
    {"form FMAs", .run = tx_form_fmas},
    {"inline", .run = tx_inline},
    // Masks have their last form, and equal tables are shared next.
    {"tabulate verdicts", .run = tx_tabulate_verdicts},
    // Reductions that were spelled differently are now equal.
    {"simplify again", .run = tx_simplify},
    {"online reductions", .run = tx_form_online_reductions},
    {"orient products", .run = tx_orient_products},
    {"tabulate", .run = tx_tabulate},
    {"tabulate lookups", .run = tx_tabulate_lookups},
    {"split reductions", .run_for = tx_split_reductions},
    // Its sums are arranged for their kernels, and no pass above would keep them so.
    {"order scatters", .run = tx_order_scatters},
    {"choose storage", .run = tx_choose_storage},
    // A key has the bits of the type that it is stored in.
    {"lower sorts", .run = tx_lower_sorts},
    // A pitch goes by the type.
    {"pad products", .run = tx_pad_products},
    {"prepack weights", .run = tx_prepack_weights},
    // These only arrange what has been decided, and no pass above would keep their stages as they are.
    {"split concatenations", .run = tx_split_concatenations},
    // Each part of a concatenation reads one slice at a time.
    {"slice products", .run_for = tx_slice_products},
    {"store crops", .run = tx_store_crops},
    {"gather early", .run = tx_gather_early},
    {"separate carried values", .run = tx_separate_carried},
};

tx_plan *tx_plan_with(tx_context *context, const tx_plan *model, const tx_economies *economies) {
  const tx_graph *graph = model->graph;
  const tx_variant *variant = &model->variant;
  tx_plan *plan = TX_NEW(context, tx_plan);
  plan->graph = tx_graph_clone(context, graph, variant->sizes);
  plan->graph->threshold_scale = 1.0 / TX_MAX(variant->threshold_divisor, 1);
  plan->graph->extra_limit = economies->extra_limit;
  plan->variant = *variant;
  plan->templates = model->templates;
  if (variant->sizes)
    plan->variant.sizes =
        tx_duplicate(context, variant->sizes, (size_t)graph->sizes.count, sizeof(tx_interval));
  TX_EACH (stage, graph->stages)
    plan->graph->stages.items[(*stage)->id]->origin = *stage;
  tx_make_cuts(plan, economies);
  for (int k = 0, seen = 0; k < TX_COUNT(pipeline); k++) {
    if (pipeline[k].run)
      pipeline[k].run(plan->graph);
    else
      pipeline[k].run_for(plan->graph, variant);
    // Those that recompute a value see it unrounded, so all its readers must.
    for (; seen < plan->graph->recomputed.count; seen++)
      plan->graph->recomputed.items[seen]->unrounded = true;
    tx_graph_prune(plan->graph);
    tx_verify(plan->graph, pipeline[k].name);
  }
  if (economies->never_prepacks)
    tx_give_up_prepacking(plan);
  tx_verify_storage(plan->graph);
  tx_pass_rounds(plan);
  tx_fuse(plan);
  tx_order_kernels(plan);
  tx_share_divisors(plan);
  tx_gather_batches(plan);
  tx_bucket_collectives(plan);
  tx_plan_memory(plan); // may add kernels that copy
  tx_skip_kernels(plan);
  tx_guard_rounds(plan);
  tx_make_patterns(plan);
  tx_schedule_kernels(plan);
  return plan;
}

tx_plan *tx_finish_plan(tx_plan *plan) {
  tx_arrange_steps(plan);
  tx_place_waits(plan);
  tx_verify_plan(plan);
  return plan;
}
