// A team takes a row tile by tile, carrying the total along. Where rows are few, each tile is a block of its
// own, which looks back at the totals of those before it.
#include "ir/affine.h"
#include "passes/schedule/schedule.h"

static double estimate(const tx_survey *survey) {
  if (!survey->scans)
    return INFINITY;
  return tx_estimate(survey, survey->kernel->column,
                     (double)survey->rows * TX_MAX((double)survey->columns / 4, 1), 1);
}

static void offer_team(const tx_survey *survey, tx_offers *offers, tx_schedule schedule) {
  int64_t vectors = tx_divide_up(survey->columns, schedule.vector),
          tile = (int64_t)schedule.team * schedule.unroll;
  int64_t tiles = tx_divide_up(vectors, tile);
  double elements = (double)schedule.unroll * schedule.vector * tx_count_major_loads(survey);
  double penalty =
      0.6 * tx_distance(elements, schedule.vector > 1 ? 16 : 8) +
      0.4 * tx_distance(schedule.threads, TX_MAX(TX_MIN((double)vectors / 8, 512), 128)) +
      0.7 * tx_distance(schedule.team, TX_MIN((double)vectors / schedule.unroll, schedule.threads)) +
      2 * log2((double)(tiles * tile) / (double)vectors);
  tx_make_offer(survey, offers, schedule,
                penalty + 1.5 * tx_shortfall(survey, (double)survey->rows * schedule.team));
  if (schedule.team < schedule.threads || tiles < 2 || tiles > INT32_MAX / survey->rows)
    return;
  schedule.split = (int)tiles;
  tx_make_offer(survey, offers, schedule,
                penalty + 1.5 * tx_shortfall(survey, (double)(survey->rows * tiles) * schedule.team) +
                    (tiles < 8 ? 5 : 0.9));
}

static void offer(const tx_survey *survey, tx_offers *offers) {
  int vector = tx_natural_vector(survey, survey->kernel->column);
  while (tx_known_divisor(tx_extent(survey->kernel->column)) % vector != 0)
    vector /= 2;
  for (int threads = 128; threads <= 1024; threads *= 2)
    for (int team = threads > 256 ? threads : 1; team <= threads; team *= 2)
      for (int unroll = 1; unroll <= 8 && unroll * vector <= 32; unroll *= 2)
        offer_team(survey, offers,
                   (tx_schedule){.threads = threads, .vector = vector, .unroll = unroll, .team = team});
}

const tx_skeleton_rules tx_scan_rules = {"it scans along contiguous data", estimate, offer};
