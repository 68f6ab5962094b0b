#include "passes/schedule/schedule.h"
#include "passes/passes.h"
#include "passes/plan/traffic.h"

enum { QUICK_SCHEDULES = 8, MOST_SCHEDULES = 40 };

// Of equally fast skeletons, the earlier is taken.
static const tx_skeleton_rules *const skeletons[] = {
    [TX_SKELETON_MAP] = &tx_map_rules,         [TX_SKELETON_ROW] = &tx_row_rules,
    [TX_SKELETON_COLUMN] = &tx_column_rules,   [TX_SKELETON_SCAN] = &tx_scan_rules,
    [TX_SKELETON_PAIRS] = &tx_pairs_rules,     [TX_SKELETON_GEMV] = &tx_gemv_rules,
    [TX_SKELETON_MATMUL] = &tx_matmul_rules,   [TX_SKELETON_ATTENTION] = &tx_attention_rules,
    [TX_SKELETON_GENERIC] = &tx_generic_rules,
};

// The others know only rows and columns, with one element of each stage at each.
static bool may_take(tx_skeleton skeleton, const tx_kernel *kernel) {
  if (kernel->band)
    return skeleton == (kernel->reductions.items[0].stage->planes ? TX_SKELETON_MATMUL : TX_SKELETON_ROW);
  if (kernel->is_multi_output)
    return skeleton == TX_SKELETON_GEMV;
  return (skeleton == TX_SKELETON_ATTENTION) == (kernel->attention != NULL);
}

double tx_choose_skeleton(const tx_plan *plan, tx_kernel *kernel) {
  tx_survey survey = tx_survey_kernel(plan->graph, &plan->variant, kernel);
  double best = INFINITY;
  for (int k = 0; k < TX_COUNT(skeletons); k++) {
    double time = may_take((tx_skeleton)k, kernel) ? skeletons[k]->estimate(&survey) : INFINITY;
    if (time < best) {
      best = time;
      kernel->skeleton = (tx_skeleton)k;
      kernel->reason = skeletons[k]->reason;
    }
  }
  return best;
}

static bool same_schedule(const tx_schedule *a, const tx_schedule *b) {
  return a->threads == b->threads && a->vector == b->vector && a->unroll == b->unroll && a->team == b->team &&
         a->split == b->split && a->tile_rows == b->tile_rows && a->tile_columns == b->tile_columns &&
         a->alternates == b->alternates && a->resident == b->resident && a->cluster == b->cluster &&
         a->tall == b->tall && a->depth == b->depth && a->chained == b->chained && a->staged == b->staged &&
         a->fenced == b->fenced && a->paired == b->paired && a->defers == b->defers;
}

void tx_make_offer(const tx_survey *survey, tx_offers *offers, tx_schedule schedule, double penalty) {
  schedule.split = TX_MAX(schedule.split, 1);
  int at = 0;
  while (at < offers->count && !same_schedule(&offers->items[at].schedule, &schedule))
    at++;
  if (at == offers->count)
    TX_PUSH(survey->graph->context, *offers, (tx_offer){schedule, penalty});
  else if (offers->items[at].penalty <= penalty)
    return;
  for (; at > 0 && offers->items[at - 1].penalty > penalty; at--)
    offers->items[at] = offers->items[at - 1];
  offers->items[at] = (tx_offer){schedule, penalty};
}

// The best, and in any case one that needs no cluster, for a GPU that has no room for those.
static void keep_schedules(tx_context *context, tx_kernel *kernel, tx_offers offers) {
  bool has_plain = false;
  TX_EACH (offer, offers)
    if (kernel->schedules.count < MOST_SCHEDULES || (!has_plain && !offer->schedule.cluster)) {
      TX_PUSH(context, kernel->schedules, offer->schedule);
      has_plain |= !offer->schedule.cluster;
    }
  kernel->quick_schedules = TX_MIN(offers.count, QUICK_SCHEDULES);
}

void tx_tile(tx_plan *plan) {
  TX_EACH (kernel, plan->kernels) {
    tx_survey survey = tx_survey_kernel(plan->graph, &plan->variant, *kernel);
    tx_offers offers = {0};
    skeletons[(*kernel)->skeleton]->offer(&survey, &offers);
    (*kernel)->roundable.count = 0;
    if (offers.count == 0)
      TX_BUG(plan->graph->context, "the %s skeleton has no schedule for %s",
             tx_skeleton_name((*kernel)->skeleton), (*kernel)->name);
    keep_schedules(plan->graph->context, *kernel, offers);
    (*kernel)->bytes = tx_count_traffic(plan->graph->context, plan->graph, *kernel, NULL);
  }
}
