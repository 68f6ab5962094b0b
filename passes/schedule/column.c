// The kernel's rows lie side by side in memory, so neighbouring threads take neighbouring rows, and a team's
// members are a block's width apart.
#include "ir/affine.h"
#include "passes/schedule/schedule.h"

enum { SHORTEST = 32, LARGEST_TEAM = 64, MOST_SHARED_BYTES = 40 << 10 };

static bool has_vectors(const tx_survey *survey) {
  return tx_natural_vector(survey, survey->kernel->row) > 1 &&
         tx_known_divisor(tx_extent(survey->kernel->row)) % 2 == 0;
}

// With neither vectors nor a team to offer, this would only be the generic skeleton.
static double estimate(const tx_survey *survey) {
  if (!survey->reduces || (survey->columns < SHORTEST && !has_vectors(survey)))
    return INFINITY;
  int sweeps = survey->kernel->sweeps.chained;
  double team = (double)survey->columns / 4;
  return tx_estimate(survey, survey->kernel->row,
                     (double)survey->rows * (sweeps > 1 ? TX_MIN(team, LARGEST_TEAM) : team), sweeps);
}

// At most: a position, or a count, may go with a value.
static int partial_bytes(const tx_kernel *kernel) {
  int bytes = 0;
  TX_EACH (reduction, kernel->reductions) {
    int value = TX_MAX(tx_type_bytes(reduction->term->type), 4);
    bool is_plain =
        reduction->term->type == reduction->result->type && reduction->stage->combine < TX_COMBINE_ARGMAX;
    bytes += !is_plain ? 16 : reduction->stage->chain == TX_CHAIN_DEVIATION ? 2 * value : value;
  }
  return bytes;
}

static void offer_splits(const tx_survey *survey, tx_offers *offers, tx_schedule schedule, double penalty) {
  int64_t width = schedule.threads / schedule.team * schedule.vector,
          tiles = tx_divide_up(survey->rows, width);
  int64_t rounds = tx_divide_up(survey->columns, (int64_t)schedule.team * schedule.unroll);
  penalty += 3 * log2((double)(tiles * width) / (double)survey->rows) +
             3 * log2((double)(rounds * schedule.team * schedule.unroll) / (double)survey->columns);
  for (int halves = 0; halves <= (survey->kernel->sweeps.chained > 1 ? 0 : 2); halves++) {
    int64_t split = (int64_t)(halves * tx_threads_to_fill(survey) / 2) / schedule.threads / tiles;
    schedule.split = (int)TX_MAX(TX_MIN(split, rounds / 2), 1);
    double shortfall = tx_shortfall(survey, 2.0 * (double)tiles * schedule.threads * schedule.split);
    // All blocks should be resident at once. The most that fill the GPU leave 64 registers a thread.
    bool is_tight = halves == 2 && schedule.split == split && split > 1 && schedule.threads >= 128;
    schedule.resident = is_tight ? 1024 / schedule.threads : 0;
    double crowding = is_tight ? (schedule.vector * partial_bytes(survey->kernel) > 48 ? 1 : 0) : 0.2;
    tx_make_offer(survey, offers, schedule,
                  penalty + 1.5 * shortfall + (schedule.split > 1 ? 0.5 + crowding : 0));
  }
}

static void offer(const tx_survey *survey, tx_offers *offers) {
  int natural = tx_natural_vector(survey, survey->kernel->row);
  int ideal_unroll = TX_MAX(8 / tx_count_major_loads(survey), 1);
  for (int vector = natural; vector >= 1; vector /= 2)
    for (int threads = 32; threads <= 512; threads *= 2)
      for (int across = 1; across <= TX_MIN(threads, 256); across *= 2)
        for (int unroll = TX_MAX(ideal_unroll / 4, 1); unroll <= ideal_unroll; unroll *= 2) {
          int team = threads / across;
          bool fits = threads * vector * partial_bytes(survey->kernel) <= MOST_SHARED_BYTES;
          if (!fits || tx_known_divisor(tx_extent(survey->kernel->row)) % vector != 0)
            continue;
          double penalty = 1.5 * tx_distance(vector, natural) + 0.5 * tx_distance(threads, 256) +
                           0.5 * tx_distance(unroll, ideal_unroll) +
                           (across < 8 ? 1.5 : 0.4) * tx_distance(across, vector > 1 ? 16 : 32);
          offer_splits(
              survey, offers,
              (tx_schedule){
                  .threads = threads, .vector = vector, .unroll = unroll, .team = team, .chained = true},
              penalty);
        }
}

const tx_skeleton_rules tx_column_rules = {"it reduces across contiguous data", estimate, offer};
