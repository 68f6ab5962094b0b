#include "passes/schedule/schedule.h"
#include "passes/cost.h"
#include "passes/passes.h"
#include "passes/plan/traffic.h"

enum { MOST_SCHEDULES = 40 };

static bool may_take(const tx_template *template, const tx_kernel *kernel) {
  return (!kernel->split_rows || template->takes_split_reductions) &&
         (!kernel->is_multi_output || template->takes_multi_output) &&
         (!kernel->partner_distance || template->takes_partners) &&
         (!kernel->is_segmented || template->takes_segments) &&
         (!kernel->position || template->takes_rankings) && !kernel->loop == !template->takes_loops &&
         !kernel->phases == !template->takes_phases && (!kernel->composite || template->takes_composites);
}

// After a product, a window over a large tensor is loaded tap by tap and element by element, where a map of
// its own would take vectors.
static double time_for_windows(const tx_access_analysis *analysis) {
  enum { BYTES_OF_A_TAP = 5 }; // that it takes as long as, on an H200
  if (!analysis->reduces || !analysis->kernel->reductions.items[0].stage->precision_parts)
    return 0;
  int taps = 0;
  TX_EACH (access, analysis->accesses) {
    bool is_repeated = false;
    for (const tx_access *earlier = analysis->accesses.items; earlier < access; earlier++)
      is_repeated |= earlier->load && earlier->stage == access->stage && !earlier->uses_column;
    taps += is_repeated && access->load && !access->uses_column && !tx_equals(access->wanted, 1) &&
            tx_stage_elements(access->stage) >= analysis->rows;
  }
  return tx_memory_time((double)analysis->rows * taps * BYTES_OF_A_TAP);
}

double tx_choose_template(const tx_plan *plan, tx_kernel *kernel) {
  tx_access_analysis analysis = tx_analyze_accesses(plan->graph, &plan->variant, kernel);
  double best = INFINITY;
  for (const tx_template *const *each = plan->templates; *each; each++) {
    double time = may_take(*each, kernel) ? (*each)->estimate(&analysis) : INFINITY;
    if (time < best) {
      best = time;
      kernel->template = *each;
      kernel->reason = (*each)->reason;
    }
  }
  return kernel->microseconds = best + time_for_windows(&analysis);
}

void tx_add_candidate(tx_candidates *candidates, const void *params, size_t size, double cost) {
  tx_candidate candidate = {tx_duplicate(candidates->context, params, 1, size), cost};
  TX_PUSH(candidates->context, *candidates, candidate);
  int at = candidates->count - 1;
  for (; at > 0 && candidates->items[at - 1].cost > cost; at--)
    candidates->items[at] = candidates->items[at - 1];
  candidates->items[at] = candidate;
}

tx_schedule tx_describe_launch(tx_writer *text, const tx_kernel *kernel, tx_schedule schedule) {
  if (schedule.split > 1)
    tx_write(text, ", %s %d", schedule.cluster ? "cluster" : "split", schedule.split);
  if (schedule.online && kernel->passes.online < kernel->passes.plain)
    tx_write(text, ", online");
  if (schedule.blocks_per_sm)
    tx_write(text, ", blocks per SM %d", schedule.blocks_per_sm);
  return schedule;
}

tx_schedule tx_describe_threads(tx_writer *text, const tx_kernel *kernel, const void *params) {
  const tx_thread_params *own = params;
  tx_write(text, "threads %d, vector %d, unroll %d", own->threads, own->vector, own->unroll);
  if (own->threads_per_row > 0)
    tx_write(text, ", threads per row %d", own->threads_per_row);
  if (own->prefetch > 0)
    tx_write(text, ", prefetch %d", own->prefetch);
  return tx_describe_launch(
      text, kernel,
      (tx_schedule){
          .threads = own->threads, .split = own->split, .blocks_per_sm = own->blocks_per_sm, .online = true});
}

// The best, and in any case one that needs no cluster, for a GPU that has no room for those.
static tx_schedules keep_best(tx_context *context, const tx_kernel *kernel, tx_candidates candidates) {
  tx_schedules kept = {0};
  tx_map seen = {0};
  bool has_plain = false;
  for (int k = 0; k < candidates.count && (kept.count < MOST_SCHEDULES || !has_plain); k++) {
    tx_writer text = {.context = context};
    tx_schedule schedule = kernel->template->describe(&text, kernel, candidates.items[k].params);
    schedule.kernel = kernel;
    schedule.params = candidates.items[k].params;
    schedule.text = tx_written(&text);
    if (tx_map_get_text(&seen, schedule.text) || (kept.count >= MOST_SCHEDULES && schedule.cluster))
      continue;
    tx_map_put_text(context, &seen, schedule.text, schedule.text);
    TX_PUSH(context, kept, schedule);
    has_plain |= !schedule.cluster;
  }
  return kept;
}

tx_schedules tx_list_schedules(const tx_plan *plan, const tx_kernel *kernel, const tx_template *template) {
  tx_context *context = plan->graph->context;
  tx_kernel *copy = tx_duplicate(context, kernel, 1, sizeof *kernel);
  copy->template = template;
  tx_access_analysis analysis = tx_analyze_accesses(plan->graph, &plan->variant, copy);
  tx_candidates candidates = {.context = context};
  if (template->lower)
    template->lower(&analysis, copy);
  template->list_schedules(&analysis, &candidates);
  return keep_best(context, copy, candidates);
}

void tx_schedule_kernels(tx_plan *plan) {
  tx_context *context = plan->graph->context;
  TX_EACH (at, plan->kernels) {
    tx_kernel *kernel = *at;
    if (tx_is_collective(kernel))
      continue;
    kernel->bytes = tx_count_traffic(context, plan->graph, kernel, NULL);
    if (kernel->template)
      kernel->schedules =
          tx_list_schedules(plan, kernel->pattern ? kernel->pattern->kernel : kernel, kernel->template);
    if (kernel->schedules.count == 0)
      TX_BUG(context, "no template has a schedule for %s", kernel->name);
  }
}
