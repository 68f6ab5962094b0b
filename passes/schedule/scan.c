// A team takes a row tile by tile, carrying the total along. Where rows are few, each tile is a block of its
// own, which looks back at the totals of those before it.
#include "ir/affine.h"
#include "passes/schedule/schedule.h"

static double estimate(const tx_access_analysis *analysis) {
  if (!analysis->scans)
    return INFINITY;
  return tx_estimate(analysis, analysis->kernel->column,
                     (double)analysis->rows * TX_MAX((double)analysis->columns / 4, 1), 1);
}

static void list_team(const tx_access_analysis *analysis, tx_candidates *candidates, tx_schedule schedule) {
  int64_t vectors = tx_divide_up(analysis->columns, schedule.vector),
          tile = (int64_t)schedule.threads_per_row * schedule.unroll;
  int64_t tiles = tx_divide_up(vectors, tile);
  double elements = (double)schedule.unroll * schedule.vector * tx_count_major_loads(analysis);
  double cost = 0.6 * tx_distance(elements, schedule.vector > 1 ? 16 : 8) +
                0.4 * tx_distance(schedule.threads, TX_MAX(TX_MIN((double)vectors / 8, 512), 128)) +
                0.7 * tx_distance(schedule.threads_per_row,
                                  TX_MIN((double)vectors / schedule.unroll, schedule.threads)) +
                2 * log2((double)(tiles * tile) / (double)vectors);
  tx_add_candidate(analysis, candidates, schedule,
                   cost + 1.5 * tx_shortfall(analysis, (double)analysis->rows * schedule.threads_per_row));
  if (schedule.threads_per_row < schedule.threads || tiles < 2 || tiles > INT32_MAX / analysis->rows)
    return;
  schedule.split = (int)tiles;
  tx_add_candidate(
      analysis, candidates, schedule,
      cost + 1.5 * tx_shortfall(analysis, (double)(analysis->rows * tiles) * schedule.threads_per_row) +
          (tiles < 8 ? 5 : 0.9));
}

static void list_schedules(const tx_access_analysis *analysis, tx_candidates *candidates) {
  int vector = tx_natural_vector(analysis, analysis->kernel->column);
  while (tx_known_divisor(tx_extent(analysis->kernel->column)) % vector != 0)
    vector /= 2;
  for (int threads = 128; threads <= 1024; threads *= 2)
    for (int team = threads > 256 ? threads : 1; team <= threads; team *= 2)
      for (int unroll = 1; unroll <= 8 && unroll * vector <= 32; unroll *= 2)
        list_team(
            analysis, candidates,
            (tx_schedule){.threads = threads, .vector = vector, .unroll = unroll, .threads_per_row = team});
}

const tx_template_rules tx_scan_rules = {"it scans along contiguous data", estimate, list_schedules};
