#include "passes/schedule/sort.h"
#include "ir/affine.h"
#include "passes/cost.h"
#include "passes/sort/ranks.h"

enum {
  MOST_REGISTERS = 64,        // for the words of one thread
  MOST_IN_WARP = 32 * 32,     // words; single ranks of a longer row are selected
  LARGEST_NETWORK = 32 << 10, // bytes; about there, its steps cost as much as the passes by radix
  RADIX_REGISTERS = 32,       // beside those for words
  ALWAYS_A_NETWORK = 256,     // words, also where small programs are planned as large ones are
};
// Issue slots for one word: in a step of a network, a round of a selection, and a pass by radix. Most of
// their instructions are integer ones, which take two.
enum { STEP_COST = 4, ROUND_COST = 10, PASS_COST = 110 };

tx_sort_method tx_ranking_method(const tx_graph *graph, int64_t length, tx_dtype word, bool is_single) {
  int longest = is_single ? MOST_IN_WARP : LARGEST_NETWORK / tx_type_bytes(word);
  if (length <= ALWAYS_A_NETWORK || !tx_is_at_least(graph, (double)length, longest + 1))
    return TX_BY_NETWORK;
  return is_single ? TX_BY_SELECTION : TX_BY_RADIX;
}

static int64_t length_of(const tx_access_analysis *analysis) {
  return tx_most_values(analysis->kernel->position);
}
static int word_bytes(const tx_access_analysis *analysis) {
  return tx_type_bytes(tx_word_of(analysis->kernel));
}

static double count_digits(const tx_access_analysis *analysis, int low_bit) {
  return (double)tx_divide_up(tx_ranking_of(analysis->kernel)->bits - low_bit, TX_DIGIT_BITS);
}

// ---- Estimates

// Several stages share a kernel only to take single ranks of the same words.
static bool is_ranked_by(const tx_kernel *kernel, tx_sort_method method) {
  if (!kernel->position || kernel->reductions.count > TX_MOST_LISTED_RANKS)
    return false;
  TX_EACH (ranked, kernel->reductions)
    if (ranked->stage->ranking.method != method || ranked->term != kernel->reductions.items[0].term ||
        (kernel->reductions.count > 1 && !ranked->nth))
      return false;
  return true;
}

// With so much work and traffic for each word.
static double estimate(const tx_access_analysis *analysis, double instructions, double bytes) {
  double words = (double)analysis->rows * (double)length_of(analysis);
  return tx_estimate(analysis, NULL, words, 1) + tx_compute_time(words * instructions) +
         tx_memory_time(words * bytes);
}

double tx_estimate_network(const tx_access_analysis *analysis) {
  if (!is_ranked_by(analysis->kernel, TX_BY_NETWORK))
    return INFINITY;
  double levels = ceil(log2((double)length_of(analysis)));
  return estimate(analysis, levels * (levels + 1) / 2 * STEP_COST * word_bytes(analysis) / 4, 0);
}

double tx_estimate_select(const tx_access_analysis *analysis) {
  return is_ranked_by(analysis->kernel, TX_BY_SELECTION)
             ? estimate(analysis, count_digits(analysis, 0) * ROUND_COST, 0)
             : INFINITY;
}

double tx_estimate_radix(const tx_access_analysis *analysis) {
  if (!is_ranked_by(analysis->kernel, TX_BY_RADIX))
    return INFINITY;
  double passes = count_digits(analysis, tx_ranking_of(analysis->kernel)->low_bit);
  return estimate(analysis, passes * PASS_COST, passes * 3 * word_bytes(analysis)) +
         2 * passes * tx_launch_time(analysis->graph);
}

// ---- Schedules

void tx_lower_ranking(const tx_access_analysis *analysis, tx_kernel *kernel) {
  tx_context *context = analysis->graph->context;
  tx_kernel *words = TX_NEW(context, tx_kernel);
  *words = (tx_kernel){
      .name = kernel->name, .row = kernel->row, .column = kernel->position, .names = kernel->names};
  TX_PUSH(context, words->reductions, kernel->reductions.items[0]);
  words->reductions.items[0].nth = NULL;
  kernel->lowered = words;
}

// The order in which a network or a selection meets its words does not matter, so they can come as vectors.
static int vector_of_words(const tx_access_analysis *analysis) {
  const tx_kernel *words = analysis->kernel->lowered;
  tx_access_analysis own = tx_analyze_accesses(analysis->graph, analysis->variant, words);
  return tx_aligned_width(tx_extent(words->column), tx_natural_vector(&own, words->column));
}

// A step within a thread costs half of one across threads, and only there are single comparisons pruned.
void tx_list_network(const tx_access_analysis *analysis, tx_candidates *candidates) {
  int length = (int)length_of(analysis), vector = vector_of_words(analysis), words = word_bytes(analysis) / 4;
  bool is_single = analysis->kernel->reductions.items[0].nth;
  for (int per_row = 1; per_row <= (is_single ? 32 : 1024); per_row *= 2) {
    int items = per_row == 1 ? length : 1;
    while (items * per_row < length)
      items *= 2;
    if (items * words > (per_row > 256 ? TX_REGISTERS_PER_SM / per_row / 4 : MOST_REGISTERS) ||
        (per_row > 1 && items < 2))
      continue;
    double shortfall = tx_shortfall(analysis, (double)analysis->rows * per_row * 4);
    double cost = shortfall > 0                                ? tx_distance(items, 4)
                  : per_row == 1 && (is_single || items <= 32) ? 0
                                                               : 0.5 + tx_distance(items, 16);
    for (int threads = TX_MAX(per_row, 128); threads <= TX_MAX(per_row, 256); threads *= 2) {
      tx_sort_params params = {threads, items, (int)tx_common_divisor(vector, items),
                               .threads_per_row = per_row};
      TX_ADD_CANDIDATE(candidates, params, cost + 1.2 * tx_distance(threads, TX_MAX(per_row, 128)));
    }
  }
}

// So many blocks for each row fill the GPU once, but none has less than a tile.
static int split_to_fill(const tx_access_analysis *analysis, int blocks_per_sm, int64_t tile) {
  int64_t blocks = (int64_t)blocks_per_sm * analysis->variant->target.multiprocessors;
  return (int)TX_MAX(TX_MIN(blocks / analysis->rows, tx_divide_up(length_of(analysis), tile)), 1);
}

void tx_list_select(const tx_access_analysis *analysis, tx_candidates *candidates) {
  int vector = vector_of_words(analysis);
  int64_t length = length_of(analysis);
  int room = analysis->variant->target.shared_bytes - tx_selection_bytes(analysis->kernel);
  for (int threads = 128; threads <= 1024; threads *= 2)
    for (int items = TX_MAX(vector, 4); items <= TX_MAX(vector, 16); items *= 2) {
      tx_sort_params params = {threads, items, vector, .split = 1};
      int64_t tile = (int64_t)threads * items, cached = tx_cached_row_bytes(analysis->kernel, &params);
      double cost = 0.5 * tx_distance(items, 8) + 3 * log2(tx_padding(length, tile)) +
                    0.5 * tx_distance(threads, TX_MIN((double)length / 32, 1024));
      params.caches = cached <= room;
      TX_ADD_CANDIDATE(
          candidates, params,
          cost + (params.caches ? 0 : 2 + tx_shortfall(analysis, (double)analysis->rows * threads)));
      params.caches = false;
      params.split = split_to_fill(analysis, 2048 / threads / 2, 2 * tile);
      if (params.split > 1)
        TX_ADD_CANDIDATE(candidates, params, cost + 2);
    }
}

// In cycles of the busiest multiprocessor, for one pass. Each tile also scans its digits, and each segment
// sums the counts of all in its row, some at a time.
static double radix_cycles(const tx_access_analysis *analysis, const tx_sort_params *params) {
  enum {
    SLOTS_PER_CYCLE = 128,
    TILE_CYCLES = 500,
    COUNT_CYCLES = 10,
    COUNT_LATENCY = 40,
    HALF_BUSY_THREADS = 192
  };
  int64_t tile = (int64_t)params->threads * params->items;
  double tiles = (double)tx_divide_up(length_of(analysis), tile * params->split),
         segments =
             (double)tx_divide_up(analysis->rows * params->split, analysis->variant->target.multiprocessors);
  double stalls = 1 + HALF_BUSY_THREADS / (params->threads * fmin(segments, params->blocks_per_sm));
  double each =
      tiles * ((double)tile * PASS_COST / SLOTS_PER_CYCLE + TILE_CYCLES) + COUNT_CYCLES * params->split;
  return segments * each * stalls + COUNT_LATENCY * params->split;
}

void tx_list_radix(const tx_access_analysis *analysis, tx_candidates *candidates) {
  static const struct {
    int threads, items, blocks_per_sm;
  } shapes[] = {{512, 16, 2}, {384, 20, 2}, {384, 16, 2}, {512, 12, 2}, {256, 32, 2},
                {256, 16, 3}, {512, 8, 2},  {256, 8, 4},  {256, 4, 4}};
  const tx_target *target = &analysis->variant->target;
  for (int k = 0; k < TX_COUNT(shapes); k++) {
    tx_sort_params params = {shapes[k].threads, shapes[k].items, .vector = 1,
                             .blocks_per_sm = shapes[k].blocks_per_sm};
    params.split = split_to_fill(analysis, params.blocks_per_sm, (int64_t)params.threads * params.items);
    int registers = RADIX_REGISTERS + params.items * (1 + word_bytes(analysis) / 4); // a word and its rank
    if (tx_radix_bytes(analysis->kernel, &params) <= target->shared_bytes &&
        registers * params.threads * params.blocks_per_sm <= TX_REGISTERS_PER_SM)
      TX_ADD_CANDIDATE(candidates, params, radix_cycles(analysis, &params) * (1 + 0.01 * k));
  }
}

tx_schedule tx_describe_ranking(tx_writer *text, const tx_kernel *kernel, const void *params) {
  const tx_sort_params *own = params;
  tx_write(text, "threads %d, vector %d, words per thread %d", own->threads, own->vector, own->items);
  if (own->threads_per_row > 0)
    tx_write(text, ", threads per row %d", own->threads_per_row);
  if (own->caches)
    tx_write(text, ", cached");
  return tx_describe_launch(
      text, kernel,
      (tx_schedule){.threads = own->threads, .split = own->split, .blocks_per_sm = own->blocks_per_sm});
}
