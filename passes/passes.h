#pragma once

#include "ir/plan/plan.h"

// Optimises a copy of the graph, which must outlive the plan, and turns it into kernels.
tx_plan *tx_plan_graph(tx_context *context, const tx_graph *graph, const tx_variant *variant,
                       const tx_template *const *templates);
// Adds a remark to the context for each part of the program that the plan runs far slower than it could be.
void tx_note_misses(tx_context *context, const tx_plan *plan, const tx_graph *program);

// The passes, which docs/architecture.md describes. These go from graph to graph:
void tx_hoist_from_loops(tx_graph *graph);
void tx_roll_scans(tx_graph *graph);
void tx_sink_into_loops(tx_graph *graph);
void tx_cut_chains(tx_graph *graph);
void tx_lower_stacks(tx_graph *graph);
void tx_overlay_edges(tx_graph *graph);
void tx_join_edges(tx_graph *graph);
void tx_unroll_rounds(tx_graph *graph);
void tx_gather_windows(tx_graph *graph);
void tx_simplify(tx_graph *graph);
void tx_pass_slices(tx_graph *graph);
void tx_limit_arguments(tx_graph *graph);
void tx_fuse_attention(tx_graph *graph, const tx_variant *variant);
void tx_unroll_all_pairs(tx_graph *graph);
void tx_join_block_sums(tx_graph *graph);
void tx_order_contractions(tx_graph *graph, const tx_variant *variant);
void tx_group_rows(tx_graph *graph, const tx_variant *variant);
void tx_prepare_convolutions(tx_graph *graph, const tx_variant *variant);
void tx_prepare_products(tx_graph *graph, const tx_variant *variant);
void tx_unroll_windows(tx_graph *graph);
void tx_regroup(tx_graph *graph);
void tx_inline_single(tx_graph *graph);
void tx_fold_norms(tx_graph *graph);
void tx_approximate(tx_graph *graph);
void tx_form_fmas(tx_graph *graph);
void tx_inline(tx_graph *graph);
void tx_tabulate_verdicts(tx_graph *graph);
void tx_form_online_reductions(tx_graph *graph);
void tx_orient_products(tx_graph *graph);
void tx_tabulate(tx_graph *graph);
void tx_tabulate_lookups(tx_graph *graph);
void tx_split_reductions(tx_graph *graph, const tx_variant *variant);
void tx_order_scatters(tx_graph *graph);
void tx_lower_sorts(tx_graph *graph);
void tx_choose_storage(tx_graph *graph);
void tx_pad_products(tx_graph *graph);
void tx_prepack_weights(tx_graph *graph);
void tx_split_concatenations(tx_graph *graph);
void tx_slice_products(tx_graph *graph, const tx_variant *variant);
void tx_store_crops(tx_graph *graph);
void tx_gather_early(tx_graph *graph);
void tx_separate_carried(tx_graph *graph);

// And these fill in the plan:
void tx_pass_rounds(tx_plan *plan);
void tx_fuse(tx_plan *plan);
void tx_order_kernels(tx_plan *plan);
void tx_share_divisors(tx_plan *plan);
void tx_gather_batches(tx_plan *plan);
void tx_plan_memory(tx_plan *plan);
void tx_guard_rounds(tx_plan *plan);
void tx_make_patterns(tx_plan *plan);
void tx_schedule_kernels(tx_plan *plan);
void tx_arrange_steps(tx_plan *plan);
