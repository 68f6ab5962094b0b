// One thread takes a whole row. This accepts every reduction and scan, so that a missed fast path costs time
// and never an answer.
#include "passes/schedule/schedule.h"

static double estimate(const tx_survey *survey) {
  if (survey->kernel->reductions.count == 0)
    return INFINITY;
  return tx_estimate(survey, survey->kernel->row, (double)survey->rows, survey->kernel->sweeps.chained);
}

static void offer(const tx_survey *survey, tx_offers *offers) {
  for (int threads = 64; threads <= 256; threads *= 2)
    for (int unroll = 1; unroll <= 16; unroll *= 4)
      tx_make_offer(
          survey, offers,
          (tx_schedule){.threads = threads, .vector = 1, .unroll = unroll, .team = 1, .chained = true},
          0.5 * tx_distance(threads, 128) + tx_distance(unroll, TX_MIN((double)survey->columns, 4)));
}

const tx_skeleton_rules tx_generic_rules = {"one thread a row, as no faster skeleton suits its accesses",
                                            estimate, offer};
