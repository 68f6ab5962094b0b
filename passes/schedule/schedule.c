#include "passes/schedule/schedule.h"
#include "passes/passes.h"
#include "passes/plan/traffic.h"

enum { QUICK_SCHEDULES = 8, MOST_SCHEDULES = 40 };

// Of equally fast templates, the earlier is taken.
static const tx_template_rules *const templates[] = {
    [TX_TEMPLATE_MAP] = &tx_map_rules,         [TX_TEMPLATE_ROW] = &tx_row_rules,
    [TX_TEMPLATE_COLUMN] = &tx_column_rules,   [TX_TEMPLATE_SCAN] = &tx_scan_rules,
    [TX_TEMPLATE_PAIRS] = &tx_pairs_rules,     [TX_TEMPLATE_GEMV] = &tx_gemv_rules,
    [TX_TEMPLATE_MATMUL] = &tx_matmul_rules,   [TX_TEMPLATE_ATTENTION] = &tx_attention_rules,
    [TX_TEMPLATE_GENERIC] = &tx_generic_rules,
};

// The others know only rows and columns, with one element of each stage at each.
static bool may_take(tx_template template, const tx_kernel *kernel) {
  if (kernel->split_rows)
    return template ==
           (kernel->reductions.items[0].stage->precision_parts ? TX_TEMPLATE_MATMUL : TX_TEMPLATE_ROW);
  if (kernel->is_multi_output)
    return template == TX_TEMPLATE_GEMV;
  return (template == TX_TEMPLATE_ATTENTION) == (kernel->attention != NULL);
}

double tx_choose_template(const tx_plan *plan, tx_kernel *kernel) {
  tx_access_analysis analysis = tx_analyze_accesses(plan->graph, &plan->variant, kernel);
  double best = INFINITY;
  for (int k = 0; k < TX_COUNT(templates); k++) {
    double time = may_take((tx_template)k, kernel) ? templates[k]->estimate(&analysis) : INFINITY;
    if (time < best) {
      best = time;
      kernel->template = (tx_template)k;
      kernel->reason = templates[k]->reason;
    }
  }
  return best;
}

static bool same_schedule(const tx_schedule *a, const tx_schedule *b) {
  return a->threads == b->threads && a->vector == b->vector && a->unroll == b->unroll &&
         a->threads_per_row == b->threads_per_row && a->split == b->split && a->tile_rows == b->tile_rows &&
         a->tile_columns == b->tile_columns && a->alternates == b->alternates &&
         a->blocks_per_sm == b->blocks_per_sm && a->cluster == b->cluster && a->tall == b->tall &&
         a->depth == b->depth && a->chained == b->chained && a->staged == b->staged &&
         a->fenced == b->fenced && a->paired == b->paired && a->defers == b->defers;
}

void tx_add_candidate(const tx_access_analysis *analysis, tx_candidates *candidates, tx_schedule schedule,
                      double cost) {
  schedule.split = TX_MAX(schedule.split, 1);
  int at = 0;
  while (at < candidates->count && !same_schedule(&candidates->items[at].schedule, &schedule))
    at++;
  if (at == candidates->count)
    TX_PUSH(analysis->graph->context, *candidates, (tx_candidate){schedule, cost});
  else if (candidates->items[at].cost <= cost)
    return;
  for (; at > 0 && candidates->items[at - 1].cost > cost; at--)
    candidates->items[at] = candidates->items[at - 1];
  candidates->items[at] = (tx_candidate){schedule, cost};
}

// The best, and in any case one that needs no cluster, for a GPU that has no room for those.
static void keep_schedules(tx_context *context, tx_kernel *kernel, tx_candidates candidates) {
  bool has_plain = false;
  TX_EACH (candidate, candidates)
    if (kernel->schedules.count < MOST_SCHEDULES || (!has_plain && !candidate->schedule.cluster)) {
      TX_PUSH(context, kernel->schedules, candidate->schedule);
      has_plain |= !candidate->schedule.cluster;
    }
  kernel->quick_schedules = TX_MIN(candidates.count, QUICK_SCHEDULES);
}

void tx_tile(tx_plan *plan) {
  TX_EACH (kernel, plan->kernels) {
    tx_access_analysis analysis = tx_analyze_accesses(plan->graph, &plan->variant, *kernel);
    tx_candidates candidates = {0};
    templates[(*kernel)->template]->list_schedules(&analysis, &candidates);
    (*kernel)->roundable.count = 0;
    if (candidates.count == 0)
      TX_BUG(plan->graph->context, "the %s template has no schedule for %s",
             tx_template_name((*kernel)->template), (*kernel)->name);
    keep_schedules(plan->graph->context, *kernel, candidates);
    (*kernel)->bytes = tx_count_traffic(plan->graph->context, plan->graph, *kernel, NULL);
  }
}
