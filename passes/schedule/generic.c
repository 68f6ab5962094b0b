// One thread takes a whole row. This accepts every reduction and scan, so that a missed fast path costs time
// and never an answer.
#include "passes/schedule/schedule.h"

static double estimate(const tx_access_analysis *analysis) {
  if (analysis->kernel->reductions.count == 0)
    return INFINITY;
  return tx_estimate(analysis, analysis->kernel->row, (double)analysis->rows,
                     analysis->kernel->sweeps.chained);
}

static void list_schedules(const tx_access_analysis *analysis, tx_candidates *candidates) {
  for (int threads = 64; threads <= 256; threads *= 2)
    for (int unroll = 1; unroll <= 16; unroll *= 4)
      tx_add_candidate(
          analysis, candidates,
          (tx_schedule){
              .threads = threads, .vector = 1, .unroll = unroll, .threads_per_row = 1, .chained = true},
          0.5 * tx_distance(threads, 128) + tx_distance(unroll, TX_MIN((double)analysis->columns, 4)));
}

const tx_template_rules tx_generic_rules = {"one thread a row, as no faster template suits its accesses",
                                            estimate, list_schedules};
