#include "passes/conv/direct.h"
#include "passes/cost.h"
#include "passes/edit.h"

enum {
  OUTPUTS_PER_SM = 1 << 14, // that keep it busy, at a tile of them for each thread
  FEWEST_PARTS = 4,
  FEWEST_TERMS = 64, // of a partial sum, or adding those up would be much of the work
  MOST_EXCESS = 8,   // of the parts over those that are wanted, where an index cannot be cut
  RUN = 8,           // neighbouring terms that a thread takes, at most
  NEIGHBOURS = 32    // threads that take neighbouring runs, or up to twice as many
};

// The instructions that a multiply-add takes the time of, and in a partial sum, whose tiles share less;
// roughly, on an H200.
static const double INSTRUCTIONS_PER_TERM = 1.6, INSTRUCTIONS_PER_SPLIT_TERM = 3;

static double count_wanted_parts(const tx_graph *graph, const tx_target *target, const tx_stage *sum) {
  double outputs = graph->threshold_scale * OUTPUTS_PER_SM * target->multiprocessors;
  return TX_MIN(outputs / (double)tx_stage_elements(sum),
                tx_most_points(sum, tx_reduced_indices(sum)) / FEWEST_TERMS);
}

// It may take three launches, with the filter's copy and the sum of the parts.
double tx_time_directly(tx_graph *graph, const tx_target *target, const tx_stage *sum,
                        const tx_convolution *convolution) {
  double instructions = count_wanted_parts(graph, target, sum) < FEWEST_PARTS ? INSTRUCTIONS_PER_TERM
                                                                              : INSTRUCTIONS_PER_SPLIT_TERM;
  return 3 * tx_launch_time(graph) +
         TX_MAX(tx_memory_time(tx_stage_size(convolution->image->stage)),
                tx_compute_time(instructions * tx_stage_points(sum) * tx_live_share(sum)));
}

// ---- The filter

// A thread's weights for one term are then a vector.
static tx_expr with_filter_packed(tx_graph *graph, const tx_stage *sum, const tx_convolution *convolution) {
  tx_expr filter = convolution->filter, indices[TX_MAX_DOMAIN];
  int last = convolution->filters >= 0 ? convolution->filters : convolution->channel;
  if (last < 0 || last >= sum->rank || !(filter->indices >> last & 1) ||
      __builtin_popcount(filter->indices) > TX_MAX_RANK ||
      tx_most_points(sum, filter->indices) > (double)tx_stage_elements(sum))
    return sum->body;
  int rank = tx_pick_indices(sum, filter->indices & tx_reduced_indices(sum), indices);
  rank += tx_pick_indices(sum, filter->indices & tx_output_indices(sum) & ~(1U << last), indices + rank);
  indices[rank++] = sum->domain[last];
  tx_stage *packed = tx_placed_like(tx_stage_map(graph, filter->type, indices, rank, filter), sum);
  packed->name = "packed";
  packed->must_store = true;
  tx_expr read = tx_read(graph, packed, indices);
  return tx_substitute(graph, sum->body, &filter, &read, 1);
}

// ---- Few outputs, as a filter's gradient has, are too few threads. So the sum is split into partial sums.

typedef struct {
  tx_graph *graph;
  tx_expr body;
  tx_exprs before, after; // the indices of a part, around the outputs'
  tx_exprs summed;
  double wanted; // how many times more parts
} sum_splitter;

static int64_t largest_divisor(int64_t number, double most) {
  int64_t divisor = (int64_t)TX_MAX(TX_MIN((double)number, most), 1);
  while (number % divisor != 0)
    divisor--;
  return divisor;
}

// index = (outer * parts + part) * run + inner
static void split_index(sum_splitter *splitter, tx_expr index, int64_t parts, int64_t run, tx_exprs *place) {
  tx_graph *graph = splitter->graph;
  tx_expr digits[] = {tx_fresh_index(graph, tx_quotient(graph, tx_extent(index), parts * run)),
                      tx_fresh_index(graph, tx_integer(graph, parts)),
                      tx_fresh_index(graph, tx_integer(graph, run))},
          whole = tx_position(graph, digits, 3);
  splitter->body = tx_substitute(graph, splitter->body, &index, &whole, 1);
  splitter->wanted /= (double)parts;
  TX_PUSH(graph->context, *place, digits[1]);
  for (int k = 0; k < 3; k += 2)
    if (!tx_equals(tx_extent(digits[k]), 1))
      TX_PUSH(graph->context, splitter->summed, digits[k]);
}

// Where the image is contiguous along the taps, neighbouring threads take neighbouring runs of them.
static void split_among_neighbours(sum_splitter *splitter, tx_expr tap) {
  int64_t size = tx_extent(tap)->value.integer, run = largest_divisor(size, size % 4 ? RUN : 4);
  double most = TX_MIN(TX_MAX(splitter->wanted, NEIGHBOURS), 2 * NEIGHBOURS);
  split_index(splitter, tap, largest_divisor(size / run, most), run, &splitter->after);
}

// The outermost indices go first, as a batch does. A bounded or prime one goes whole.
static void split_outermost(sum_splitter *splitter, int most_indices) {
  tx_exprs indices = splitter->summed;
  splitter->summed = (tx_exprs){0};
  TX_EACH (index, indices) {
    tx_expr extent = tx_extent(*index);
    bool splits = splitter->wanted >= 2 && splitter->before.count < most_indices;
    int64_t parts = tx_is_constant(extent) ? largest_divisor(extent->range.high, 1.5 * splitter->wanted) : 1;
    if (splits && parts > 1) {
      split_index(splitter, *index, parts, extent->range.high / parts, &splitter->before);
    } else if (splits && (double)extent->range.high <= MOST_EXCESS * splitter->wanted &&
               index < indices.items + indices.count - 1) {
      splitter->wanted /= (double)extent->range.high;
      TX_PUSH(splitter->graph->context, splitter->before, *index);
    } else {
      TX_PUSH(splitter->graph->context, splitter->summed, *index);
    }
  }
}

static tx_stage *make_sum(tx_graph *graph, const tx_stage *model, const tx_exprs *lists, int count,
                          tx_expr body) {
  tx_exprs domain = {0};
  for (int k = 0; k < count; k++)
    TX_EACH (index, lists[k])
      TX_PUSH(graph->context, domain, *index);
  return tx_placed_like(tx_stage_reduce(graph, body->type, TX_COMBINE_SUM, domain.items,
                                        domain.count - lists[count - 1].count, domain.count, body),
                        model);
}

static tx_stage *sum_in_parts(const sum_splitter *splitter, const tx_stage *sum) {
  tx_graph *graph = splitter->graph;
  tx_exprs outputs = {(tx_expr *)sum->domain, sum->rank, sum->rank}, parts = {0}, element = {0};
  tx_exprs lists[] = {splitter->before, outputs, splitter->after, splitter->summed};
  tx_stage *partial = make_sum(graph, sum, lists, 4, splitter->body);
  partial->is_direct = true;
  for (int k = 0; k < 3; k++)
    TX_EACH (index, lists[k]) {
      TX_PUSH(graph->context, element, *index);
      if (k != 1)
        TX_PUSH(graph->context, parts, *index);
    }
  return make_sum(graph, sum, (tx_exprs[]){outputs, parts}, 2, tx_read(graph, partial, element.items));
}

// NULL if there are outputs enough, or too few terms.
static tx_stage *split_sum(tx_graph *graph, const tx_target *target, const tx_stage *sum,
                           const tx_convolution *convolution, tx_expr body) {
  sum_splitter splitter = {graph, body, .wanted = count_wanted_parts(graph, target, sum)};
  int room = TX_MIN(TX_MAX_RANK - sum->rank, TX_MAX_DOMAIN - sum->depth) - 2;
  if (splitter.wanted < FEWEST_PARTS || tx_guard_of(sum) || room < 1)
    return NULL;
  tx_expr tap = convolution->taps ? sum->domain[convolution->tap] : NULL;
  bool has_runs = tap && convolution->channel < 0 && tx_is_constant(tx_extent(tap)) &&
                  tx_size_along(sum, convolution->tap) > tx_size_along(sum, convolution->slide);
  for (int k = sum->rank; k < sum->depth; k++)
    if (!has_runs || k != convolution->tap)
      TX_PUSH(graph->context, splitter.summed, sum->domain[k]);
  if (has_runs)
    split_among_neighbours(&splitter, tap);
  split_outermost(&splitter, room);
  return splitter.summed.count && splitter.before.count + splitter.after.count ? sum_in_parts(&splitter, sum)
                                                                               : NULL;
}

tx_stage *tx_prepare_direct(tx_graph *graph, const tx_target *target, const tx_stage *sum,
                            const tx_convolution *convolution) {
  tx_expr body = with_filter_packed(graph, sum, convolution);
  tx_stage *whole = split_sum(graph, target, sum, convolution, body);
  if (whole)
    return whole;
  whole = tx_reduce_like(graph, sum, sum->type, TX_COMBINE_SUM, body);
  whole->guarded_share = sum->guarded_share;
  whole->is_direct = true;
  return tx_placed_like(whole, sum);
}
