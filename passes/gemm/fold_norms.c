// A norm before a product with few rows would be a launch that does almost nothing. Its scale leaves the sum,
// and the statistic behind the scale becomes a second sum of the product's own shape, in the same kernel:
//
//   sum[d](x[d] * rsqrt(sum[k](x[k] ** 2)) * w[n, d])  =>  sum[d](x[d] * w[n, d]) * rsqrt(sum[d](x[d] ** 2))
#include "ir/analysis/exponential.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"
#include "passes/schedule/few_rows.h"

enum { DEEPEST_FACTOR = 8 };

// What the norm then adds for each element of the matrix, in instructions; a tile's rows share it.
#define ADDED_WORK 0.75

typedef struct {
  tx_graph *graph;
  const tx_map *foldable;
  tx_stage *sum;
  tx_expr scale; // the factors that have left it, or NULL
} folder;

static bool varies_by_term(tx_graph *graph, const tx_stage *sum, tx_expr value) {
  for (int k = sum->rank; k < sum->depth; k++)
    if (tx_mentions(graph, value, sum->domain[k]))
      return true;
  return false;
}

// Whether a sum has few rows of `value`, and can afford to take their norm. Several products mostly share
// the launch that is saved.
static bool can_take(tx_graph *graph, const tx_stage *sum, tx_expr value) {
  if (!tx_is_plain_sum(sum) || !tx_is_float(sum->type))
    return false;
  double inputs = 1, outputs = 1, points = tx_stage_points(sum);
  for (int k = 0; k < sum->rank; k++)
    *(tx_mentions(graph, value, sum->domain[k]) ? &inputs : &outputs) *= (double)sum->shape[k]->range.high;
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

// One that needs another, as a variance needs its mean, cannot be had in the product's single sweep.
static bool is_statistic(const folder *folder, tx_expr node) {
  tx_graph *graph = folder->graph;
  if (node->op != TX_OP_READ || !sums_squares(node->stage) || tx_stage_elements(node->stage) > TX_FEW_ROWS ||
      !tx_equals(tx_stage_has(graph, node->stage, node->operands), 1) ||
      tx_count_terms(graph, node->stage) != tx_count_terms(graph, folder->sum))
    return false;
  tx_exprs nodes = tx_stage_nodes(graph, node->stage);
  TX_EACH (part, nodes)
    if ((*part)->op == TX_OP_READ && (*part)->stage->body && !varies_by_term(graph, node->stage, *part))
      return false;
  return true;
}

static bool is_scale(const folder *folder, tx_expr factor) {
  if (varies_by_term(folder->graph, folder->sum, factor))
    return false;
  tx_exprs nodes = tx_nodes(folder->graph, &factor, 1);
  TX_EACH (node, nodes)
    if (is_statistic(folder, *node))
      return true;
  return false;
}

static tx_expr times(tx_graph *graph, tx_expr a, tx_expr b) {
  return a && b ? tx_multiply(graph, a, b) : a ? a : b;
}

// Moves the scales among a value's factors to the folder, and returns the rest, or NULL if nothing is left.
static tx_expr take_scales(folder *folder, tx_expr value, int depth) {
  tx_graph *graph = folder->graph;
  const tx_expr *operands = value->operands, before = folder->scale;
  if (is_scale(folder, value)) {
    folder->scale = times(graph, folder->scale, value);
    return NULL;
  }
  tx_expr rest = value;
  if (depth == DEEPEST_FACTOR)
    return value;
  if (value->op == TX_OP_MULTIPLY) {
    rest = take_scales(folder, operands[0], depth + 1);
    rest = times(graph, rest, take_scales(folder, operands[1], depth + 1));
  } else if (value->op == TX_OP_DIVIDE && is_scale(folder, operands[1])) {
    tx_expr reciprocal = tx_binary(graph, TX_OP_DIVIDE, tx_real(graph, value->type, 1), operands[1]);
    rest = take_scales(folder, tx_multiply(graph, operands[0], reciprocal), depth + 1);
  } else if (value->op == TX_OP_READ && tx_map_get(folder->foldable, value->stage)) {
    rest = take_scales(folder, tx_expand_read(graph, value), depth + 1);
  }
  return folder->scale == before ? value : rest;
}

static tx_stage *sum_beside(const folder *folder, tx_expr term) {
  const tx_stage *sum = folder->sum;
  return tx_placed_like(
      tx_stage_reduce(folder->graph, term->type, TX_COMBINE_SUM, sum->domain, sum->rank, sum->depth, term),
      sum);
}

static tx_expr widen_statistic(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const folder *folder = state;
  if (!is_statistic(folder, node))
    return node;
  tx_graph *graph = folder->graph;
  const tx_stage *sum = folder->sum, *statistic = node->stage;
  tx_expr extents[TX_MAX_DOMAIN], point[TX_MAX_DOMAIN];
  for (int k = 0; k < statistic->rank; k++)
    point[k] = node->operands[k];
  for (int k = sum->rank; k < sum->depth; k++)
    extents[k - sum->rank] = tx_extent(sum->domain[k]);
  tx_expr term = tx_flatten(graph, sum->domain + sum->rank, extents, sum->depth - sum->rank);
  tx_spread(graph, statistic->domain + statistic->rank, statistic->depth - statistic->rank, term, point);
  tx_expr body = tx_substitute(graph, statistic->body, statistic->domain, point, statistic->depth);
  return tx_read(graph, sum_beside(folder, body), sum->domain);
}

static void fold(folder *folder) {
  tx_graph *graph = folder->graph;
  tx_stage *sum = folder->sum;
  int recomputed = graph->recomputed.count;
  tx_expr rest = take_scales(folder, sum->body, 0);
  if (!folder->scale || !rest || !can_take(graph, sum, folder->scale) ||
      tx_has_raw_exponential(graph, rest)) {
    graph->recomputed.count = recomputed;
    return;
  }
  tx_rewrite(graph, &folder->scale, 1, widen_statistic, folder);
  tx_become_map(graph, sum,
                tx_multiply(graph, tx_read(graph, sum_beside(folder, rest), sum->domain), folder->scale));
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
