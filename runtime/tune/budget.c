#include "runtime/tune/budget.h"
#include <stdlib.h>

// A candidate for the tensor cores takes about half a second to compile, and any other a quarter of that. The
// budget is in the latter, and for all but each kernel's first, which is compiled anyway.
enum { TENSOR_CORE_COST = 4, BUDGET_PER_THREAD = 48, LARGEST_BUDGET = 320 };

// The shortest kernels are not tuned, as far as they make up this share of a run together.
static const double NEGLIGIBLE_SHARE = 0.01;

static int longest_first(const void *first, const void *second) {
  const tx_entrant *a = first, *b = second;
  return a->microseconds == b->microseconds  ? a->number - b->number
         : a->microseconds < b->microseconds ? 1
                                             : -1;
}

tx_entrants tx_list_entrants(tx_context *context, const tx_plan *plan, const int *firsts) {
  double *times = TX_NEW_ARRAY(context, double, plan->launches);
  for (int k = 0; k < plan->launches; k++)
    times[firsts[k]] += plan->kernels.items[k]->microseconds;
  tx_entrants entrants = {0};
  for (int k = 0; k < plan->launches; k++)
    if (firsts[k] == k && !tx_is_collective(plan->kernels.items[k]))
      TX_PUSH(context, entrants, (tx_entrant){k, times[k], plan->kernels.items[k]->schedules.count});
  if (entrants.count > 1)
    qsort(entrants.items, (size_t)entrants.count, sizeof *entrants.items, longest_first);
  return entrants;
}

static tx_entrants without_the_negligible(tx_entrants entrants) {
  double spare = 0;
  TX_EACH (entrant, entrants)
    spare += NEGLIGIBLE_SHARE * entrant->microseconds;
  while (entrants.count > 0 && entrants.items[entrants.count - 1].microseconds < spare)
    spare -= entrants.items[--entrants.count].microseconds;
  return entrants;
}

// Schedules are ranked, so the more of a kernel's already race, the less is to be gained by the next.
static tx_entrant *most_promising(const tx_plan *plan, tx_entrants entrants) {
  tx_entrant *best = NULL;
  TX_EACH (entrant, entrants)
    if (entrant->candidates <
            TX_MIN(plan->kernels.items[entrant->number]->schedules.count, TX_QUICK_SCHEDULES) &&
        (!best || entrant->microseconds / entrant->candidates > best->microseconds / best->candidates))
      best = entrant;
  return best;
}

void tx_ration_candidates(const tx_plan *plan, tx_entrants entrants, int threads) {
  TX_EACH (entrant, entrants)
    entrant->candidates = 1;
  entrants = without_the_negligible(entrants);
  int budget = TX_MIN(BUDGET_PER_THREAD * threads, LARGEST_BUDGET);
  for (tx_entrant *next; budget > 0 && (next = most_promising(plan, entrants)); next->candidates++)
    budget -=
        plan->kernels.items[next->number]->schedules.items->kernel->tensor_flops > 0 ? TENSOR_CORE_COST : 1;
}
