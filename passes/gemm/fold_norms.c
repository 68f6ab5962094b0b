// A norm before a product with few rows would be a launch that does almost nothing. Its scale leaves the sum,
// and the statistic behind the scale becomes a second sum of the product's own shape, in the same kernel:
//
//   sum[d](x[d] * rsqrt(sum[k](x[k] ** 2)) * w[n, d])  =>  sum[d](x[d] * w[n, d]) * rsqrt(sum[d](x[d] ** 2))
#include "ir/analysis/exponential.h"
#include "ir/analysis/factors.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"
#include "passes/schedule/few_rows.h"

// What the norm then adds for each element of the matrix, in instructions; a tile's rows share it.
#define ADDED_WORK 0.75

typedef struct {
  tx_graph *graph;
  const tx_map *foldable;
  tx_stage *sum;
} folder;

// Whether a sum has few rows of `value`, and can afford to take their norm. Several products mostly share
// the launch that is saved.
static bool can_take(tx_graph *graph, const tx_stage *sum, tx_expr value) {
  if (!tx_is_plain_sum(sum) || !tx_is_float(sum->type))
    return false;
  double inputs = tx_most_points(sum, tx_output_indices(sum) & value->indices),
         outputs = tx_most_points(sum, tx_output_indices(sum) & ~value->indices),
         points = tx_stage_points(sum);
  return inputs <= TX_FEW_ROWS && outputs >= TX_FEWEST_OUTPUTS &&
         points >= inputs * outputs * TX_SHORTEST_SUM &&
         tx_compute_time(points * ADDED_WORK) < tx_launch_time(graph) / 2;
}

// A norm that anything else reads would still be launched.
static tx_map find_foldable_maps(tx_graph *graph) {
  const tx_usage *usage = tx_find_uses(graph);
  tx_map foldable = {0};
  for (int id = graph->stages.count - 1; id >= 0; id--) {
    tx_stage *stage = graph->stages.items[id];
    bool may_fold = stage->kind == TX_STAGE_MAP && !usage[id].is_result;
    TX_EACH (use, usage[id].uses)
      may_fold = may_fold && use->read &&
                 (tx_map_get(&foldable, use->reader) || can_take(graph, use->reader, use->read));
    if (may_fold)
      tx_map_put(graph->context, &foldable, stage, stage);
  }
  return foldable;
}

// While such a sum is finite, what it scales is below 2^64, and can be summed before it is scaled.
static bool sums_squares(const tx_stage *stage) {
  if (!tx_is_plain_sum(stage))
    return false;
  tx_expr term = stage->body;
  while (term->op == TX_OP_READ && term->stage->kind == TX_STAGE_MAP)
    term = term->stage->body;
  return term->op == TX_OP_MULTIPLY && term->operands[0] == term->operands[1];
}

// One that needs another, as a variance needs its mean, cannot be had in the product's single pass.
static bool is_statistic(const folder *folder, tx_expr node) {
  tx_graph *graph = folder->graph;
  if (node->op != TX_OP_READ || !sums_squares(node->stage) || tx_stage_elements(node->stage) > TX_FEW_ROWS ||
      !tx_stays_inside(graph, node) ||
      tx_count_terms(graph, node->stage) != tx_count_terms(graph, folder->sum))
    return false;
  tx_exprs nodes = tx_stage_nodes(graph, node->stage);
  TX_EACH (part, nodes)
    if ((*part)->op == TX_OP_READ && (*part)->stage->body && !tx_varies_by_term(node->stage, *part))
      return false;
  return true;
}

static bool is_scale(const folder *folder, tx_expr factor) {
  if (tx_varies_by_term(folder->sum, factor))
    return false;
  tx_exprs nodes = tx_nodes(folder->graph, &factor, 1);
  TX_EACH (node, nodes)
    if (is_statistic(folder, *node))
      return true;
  return false;
}

// Looks into the maps that can be folded.
static bool leaves_sum(void *state, tx_factor *factor) {
  const folder *folder = state;
  while (factor->op == TX_OP_MULTIPLY && factor->value->op == TX_OP_READ &&
         tx_map_get(folder->foldable, factor->value->stage))
    factor->value = tx_expand_read(folder->graph, factor->value);
  return is_scale(folder, factor->value);
}

static tx_expr widen_statistic(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const folder *folder = state;
  if (!is_statistic(folder, node))
    return node;
  tx_graph *graph = folder->graph;
  const tx_stage *sum = folder->sum, *statistic = node->stage;
  tx_expr term = tx_position(graph, sum->domain + sum->rank, sum->depth - sum->rank), point[TX_MAX_DOMAIN];
  for (int k = 0; k < statistic->rank; k++)
    point[k] = node->operands[k];
  tx_spread(graph, statistic->domain + statistic->rank, statistic->depth - statistic->rank, term, point);
  tx_expr body = tx_substitute(graph, statistic->body, statistic->domain, point, statistic->depth);
  return tx_read(graph, tx_sum_beside(graph, sum, body), sum->domain);
}

static void fold(folder *folder) {
  tx_graph *graph = folder->graph;
  tx_stage *sum = folder->sum;
  int recomputed = graph->recomputed.count;
  tx_factors scales = {0};
  tx_expr rest = tx_take_factors(graph, sum->body, leaves_sum, folder, &scales),
          scale = tx_apply_factors(graph, NULL, scales);
  if (!scale || !rest || !can_take(graph, sum, scale) || tx_has_unstabilised_exp(graph, rest)) {
    graph->recomputed.count = recomputed;
    return;
  }
  tx_rewrite(graph, &scale, 1, widen_statistic, folder);
  tx_become_map(graph, sum,
                tx_multiply(graph, tx_read(graph, tx_sum_beside(graph, sum, rest), sum->domain), scale));
}

void tx_fold_norms(tx_graph *graph) {
  tx_map foldable = find_foldable_maps(graph);
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    if (tx_is_plain_sum(*stage))
      fold(&(folder){.graph = graph, .foldable = &foldable, .sum = *stage});
    tx_put_stage(graph, *stage);
  }
}
