#include "passes/conv/direct.h"
#include "ir/affine.h"
#include "ir/plan/tensor_core.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/gemm/operands.h"
#include "passes/schedule/direct/direct.h"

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
// How far warps fall short of the tensor cores' peak, and how much further for each filter that a pixel does
// not serve; likewise.
static const double WARP_FACTOR = 3.4, FILTERS_TO_HIDE_LOADS = 8;
// What a filter adds to that if the L1 cache cannot hold it.
static const double CACHED_BYTES = 128 << 10, UNCACHED_FACTOR = 1.3;
// Few warps fit an SM, so their products hide only a part of their stores.
static const double EXPOSED_STORES = 0.5;

static double count_wanted_parts(const tx_graph *graph, const tx_target *target, const tx_stage *sum) {
  double outputs = graph->threshold_scale * OUTPUTS_PER_SM * target->multiprocessors;
  return TX_MIN(outputs / (double)tx_stage_elements(sum),
                tx_most_points(sum, tx_reduced_indices(sum)) / FEWEST_TERMS);
}

// The long summed index along which the image is contiguous, or -1.
static int find_run(const tx_stage *sum, const tx_convolution *convolution) {
  int run = convolution->taps ? convolution->tap : convolution->channel;
  bool is_last = convolution->taps ? convolution->channel < 0 : run >= sum->rank;
  return is_last && tx_is_filter_gradient(sum, convolution) && tx_is_constant(tx_extent(sum->domain[run]))
             ? run
             : -1;
}

// ---- By threads or by warps

static double time_by_threads(tx_graph *graph, const tx_target *target, const tx_stage *sum) {
  double instructions = count_wanted_parts(graph, target, sum) < FEWEST_PARTS ? INSTRUCTIONS_PER_TERM
                                                                              : INSTRUCTIONS_PER_SPLIT_TERM;
  return tx_compute_time(instructions * tx_stage_points(sum) * tx_live_share(sum));
}

// False if the tensor cores may not take the operands in one type.
static bool find_operand_type(tx_graph *graph, const tx_variant *variant, const tx_stage *sum,
                              tx_dtype *type) {
  int recomputed = graph->recomputed.count;
  tx_gemm_operand a = tx_operand_of(graph, sum, tx_guarded_term(sum)->operands[0]),
                  b = tx_operand_of(graph, sum, tx_guarded_term(sum)->operands[1]);
  tx_gemm_operands whole;
  bool has_scale =
      !tx_find_gemm_operands(graph, sum, &whole) || whole.scale; // which might underflow in an operand
  graph->recomputed.count = recomputed;
  *type = a.type;
  return !has_scale && tx_target_can(&variant->target, TX_CAN_MMA_SYNC) && a.type == b.type &&
         !a.keeps_range && !b.keeps_range && (tx_is_half(a.type) || (a.type == TX_F32 && variant->tf32));
}

static double padding(double count, int unit) { return ceil(count / unit) * unit / count; }

// By how much the terms grow, where four lanes share the index that suits them best.
static double pad_terms(const tx_stage *sum, const tx_warp_product *product) {
  unsigned guarded = tx_guard_of(sum) ? tx_guard_of(sum)->indices : 0;
  double least = INFINITY,
         terms = TX_MAX(tx_most_points(sum, tx_reduced_indices(sum)) * tx_live_share(sum), 1);
  for (int k = sum->rank; k < sum->depth; k++)
    if (!(guarded >> k & 1))
      least = TX_MIN(least, padding((double)tx_size_along(sum, k), TX_DEPTH_LANES));
  return least * padding(ceil(terms * least / TX_DEPTH_LANES), tx_lane_depth(product));
}

static double time_by_warps(const tx_stage *sum, const tx_convolution *convolution) {
  tx_warp_product product;
  if (!tx_find_warp_product(sum, &product))
    return INFINITY;
  double rows = tx_most_points(sum, product.rows), columns = tx_most_points(sum, product.columns),
         work = tx_stage_points(sum) * tx_live_share(sum) * padding(rows, 2 * TX_ROW_LANES) *
                padding(columns, 2 * TX_COLUMN_LANES) * pad_terms(sum, &product);
  bool overflows =
      !tx_is_filter_gradient(sum, convolution) && tx_stage_size(convolution->filter->stage) > CACHED_BYTES;
  return tx_tensor_time(work * tx_tensor_weight(product.type)) * (overflows ? UNCACHED_FACTOR : 1) *
             (WARP_FACTOR + FILTERS_TO_HIDE_LOADS / TX_MAX(columns, 2 * TX_COLUMN_LANES)) +
         EXPOSED_STORES * tx_memory_time(tx_stage_size(sum));
}

// In a filter's gradient with channels first, a warp's loads touch a line for every few pixels, and more
// under a stride.
static double count_skipping(tx_graph *graph, const tx_stage *sum, const tx_convolution *convolution) {
  if (!convolution->taps || find_run(sum, convolution) < 0)
    return 1;
  tx_expr last = convolution->image->operands[convolution->image->count - 1];
  return (double)TX_MAX(TX_MIN(tx_stride_along(graph, last, sum->domain[convolution->tap]), 4), 1);
}

// The sum as the template will have it, which is not in the graph. Warps take the image for their rows.
static tx_stage choose_multipliers(tx_graph *graph, const tx_variant *variant, const tx_stage *sum,
                                   const tx_convolution *convolution, double *time) {
  tx_stage trial = *sum;
  tx_expr term = tx_guarded_term(sum);
  int image = !tx_mentions(graph, term->operands[0], convolution->image);
  tx_expr ordered = tx_multiply(graph, term->operands[image], term->operands[!image]);
  trial.body = tx_substitute(graph, sum->body, &term, &ordered, 1);
  trial.by_warps = find_operand_type(graph, variant, sum, &trial.operand_type);
  double by_threads = time_by_threads(graph, &variant->target, sum),
         by_warps = trial.by_warps ? time_by_warps(&trial, convolution) : INFINITY;
  // Where memory is the limit either way, threads store the longer runs.
  double moving = tx_memory_time(tx_stage_size(convolution->image->stage) + tx_stage_size(sum));
  bool takes_warps = by_warps < by_threads && by_threads > moving;
  *time = takes_warps ? by_warps : by_threads;
  return takes_warps ? trial : *sum;
}

// It may take three launches, with the filter's copy and the sum of the parts.
double tx_time_directly(tx_graph *graph, const tx_variant *variant, const tx_stage *sum,
                        const tx_convolution *convolution) {
  double multiplying;
  choose_multipliers(graph, variant, sum, convolution, &multiplying);
  double reading = tx_memory_time(tx_stage_size(convolution->image->stage));
  return 3 * tx_launch_time(graph) + TX_MAX(reading, multiplying) +
         (count_skipping(graph, sum, convolution) - 1) * (reading + multiplying / 2);
}

static tx_stage *mark_as_direct(tx_stage *stage, const tx_stage *model) {
  stage->is_direct = true;
  stage->by_warps = model->by_warps;
  stage->operand_type = model->operand_type;
  return stage;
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
  bool is_narrow =
      sum->by_warps && tx_is_half(sum->operand_type) && tx_guarded_term(sum)->operands[1] == filter;
  tx_stage *packed = tx_placed_like(is_narrow ? tx_stage_map(graph, sum->operand_type, indices, rank,
                                                             tx_convert(graph, filter, sum->operand_type))
                                              : tx_stage_map(graph, filter->type, indices, rank, filter),
                                    sum);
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
  tx_stage *partial = mark_as_direct(make_sum(graph, sum, lists, 4, splitter->body), sum);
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
  int run = sum->by_warps ? -1 : find_run(sum, convolution);
  for (int k = sum->rank; k < sum->depth; k++)
    if (k != run)
      TX_PUSH(graph->context, splitter.summed, sum->domain[k]);
  if (run >= 0)
    split_among_neighbours(&splitter, sum->domain[run]);
  split_outermost(&splitter, room);
  return splitter.summed.count && splitter.before.count + splitter.after.count ? sum_in_parts(&splitter, sum)
                                                                               : NULL;
}

tx_stage *tx_prepare_direct(tx_graph *graph, const tx_variant *variant, const tx_stage *sum,
                            const tx_convolution *convolution) {
  tx_stage model = choose_multipliers(graph, variant, sum, convolution, &(double){0});
  tx_expr body = with_filter_packed(graph, &model, convolution);
  tx_stage *whole = split_sum(graph, &variant->target, &model, convolution, body);
  if (whole)
    return whole;
  whole = tx_reduce_like(graph, sum, sum->type, TX_COMBINE_SUM, body);
  whole->guarded_share = sum->guarded_share;
  return tx_placed_like(mark_as_direct(whole, &model), sum);
}
