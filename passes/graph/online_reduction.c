// A sum that needs an earlier reduction over the same elements, its statistic, is put into a form that can be
// carried along with the statistic, so that the data is read once. With c anything that the summed indices do
// not move:
//
//   rescale     sum(w * exp(x - c)) => sum(w * exp(x - m)) * exp(max(x) - c)   m = max(x), or 0 if infinite
//   deviation   sum((x - c) ** 2)   => sum((x - m) ** 2) + n * (m - c) ** 2    m = sum(x) / n
//   centred     sum(x - c)          => n * (m - c)
//
// Factors that the summed indices do not move come out of the sum first.
//
// The new sums are ordinary stages. But two partial results of one, each about its own m, can be merged: the
// first by rescaling, which is online softmax, and the second by Chan's form of Welford's update.
#include "passes/graph/online_reduction.h"
#include "ir/analysis/factors.h"
#include "passes/edit.h"
#include "passes/passes.h"

enum { STATISTIC_REACH = 4 }; // how many maps may stand between a statistic and the sum that reads it

typedef struct {
  tx_graph *graph;
  tx_stage *sum;
  tx_factors moving, fixed; // of a term; a match takes its own out of `moving`, which leaves the weight
  // The parts of a match.
  tx_online_form online;
  tx_stage *statistic;
  tx_expr x, c;
} matcher;

tx_expr tx_online_center(tx_graph *graph, tx_online_form online, tx_expr statistic, tx_expr count) {
  if (online == TX_ONLINE_VARIANCE)
    return tx_binary(graph, TX_OP_DIVIDE, statistic, tx_convert(graph, count, statistic->type));
  return tx_select(graph, tx_unary(graph, TX_OP_IS_INF, statistic), tx_zero(graph, statistic->type),
                   statistic);
}

static bool is_statistic(const matcher *matcher, const tx_stage *stage, tx_combine combine, tx_expr x) {
  const tx_stage *sum = matcher->sum;
  return stage->kind == TX_STAGE_REDUCE && stage->combine == combine && stage->body == x && !stage->online &&
         !stage->length && stage->rank == sum->rank && stage->depth == sum->depth &&
         tx_are_same(stage->domain, sum->domain, sum->depth);
}

// Looks for combine(x) among what `expr` reads.
static tx_stage *find_statistic(const matcher *matcher, tx_expr expr, tx_combine combine, tx_expr x,
                                int reach) {
  tx_exprs reads = tx_find_nodes(matcher->graph, expr, TX_OP_READ);
  TX_EACH (read, reads) {
    tx_stage *stage = (*read)->stage;
    if (is_statistic(matcher, stage, combine, x))
      return stage;
    tx_stage *found = stage->kind == TX_STAGE_MAP && reach > 0
                          ? find_statistic(matcher, stage->body, combine, x, reach - 1)
                          : NULL;
    if (found)
      return found;
  }
  return NULL;
}

static bool is_varying_product(void *sum, tx_expr node) {
  return (node->op == TX_OP_MULTIPLY || node->op == TX_OP_DIVIDE || node->op == TX_OP_FAST_DIVIDE) &&
         tx_varies_by_term(sum, node);
}

static void sort_factors(matcher *matcher) {
  tx_factors factors = tx_list_factors(matcher->graph, matcher->sum->body, is_varying_product, matcher->sum);
  TX_EACH (factor, factors) {
    tx_factors *kind = tx_varies_by_term(matcher->sum, factor->value) ? &matcher->moving : &matcher->fixed;
    TX_PUSH(matcher->graph->context, *kind, *factor);
  }
}

// x - c, x + -c or -c + x; where it is squared, also c - x.
static bool match_difference(matcher *matcher, tx_expr node, tx_online_form online) {
  if (node->op != TX_OP_SUBTRACT && node->op != TX_OP_ADD)
    return false;
  int side = tx_varies_by_term(matcher->sum, node->operands[1]);
  tx_expr x = node->operands[side], c = node->operands[1 - side];
  if (tx_varies_by_term(matcher->sum, c) ||
      (side == 1 && node->op == TX_OP_SUBTRACT && online == TX_ONLINE_SOFTMAX))
    return false;
  matcher->x = x;
  matcher->c = node->op == TX_OP_ADD ? tx_unary(matcher->graph, TX_OP_NEGATE, c) : c;
  matcher->online = online;
  matcher->statistic = find_statistic(
      matcher, c, online == TX_ONLINE_SOFTMAX ? TX_COMBINE_MAX : TX_COMBINE_SUM, x, STATISTIC_REACH);
  return matcher->statistic;
}

static bool match_square(matcher *matcher) {
  const tx_factor *pair = matcher->moving.items;
  if (matcher->moving.count != 2 || pair[0].value != pair[1].value || pair[0].op != TX_OP_MULTIPLY ||
      pair[1].op != TX_OP_MULTIPLY)
    return false;
  tx_expr base = pair[0].value->op == TX_OP_ABS ? pair[0].value->operands[0] : pair[0].value;
  if (!match_difference(matcher, base, TX_ONLINE_VARIANCE))
    return false;
  matcher->moving.count = 0;
  return true;
}

static bool match_exponential(matcher *matcher) {
  tx_factor *power = NULL;
  TX_EACH (factor, matcher->moving)
    if (!power && factor->op == TX_OP_MULTIPLY &&
        (factor->value->op == TX_OP_EXP || factor->value->op == TX_OP_FAST_EXP) &&
        match_difference(matcher, factor->value->operands[0], TX_ONLINE_SOFTMAX))
      power = factor;
  if (!power)
    return false;
  *power = matcher->moving.items[--matcher->moving.count];
  TX_EACH (weight, matcher->moving)
    if (find_statistic(matcher, weight->value, TX_COMBINE_MAX, matcher->x, STATISTIC_REACH))
      return false;
  return true;
}

bool tx_is_softmax_sum(tx_graph *graph, tx_stage *stage) {
  if (!tx_is_plain_sum(stage))
    return false;
  matcher matcher = {.graph = graph, .sum = stage};
  sort_factors(&matcher);
  return match_exponential(&matcher);
}

// The fast form adds an error like that of rounding the difference.
static tx_expr exponential(tx_graph *graph, tx_expr difference) {
  return tx_unary(graph, difference->type == TX_F32 ? TX_OP_FAST_EXP : TX_OP_EXP, difference);
}

static tx_expr term_about(const matcher *matcher, tx_expr center) {
  tx_graph *graph = matcher->graph;
  tx_expr difference = tx_subtract(graph, matcher->x, center);
  if (matcher->online == TX_ONLINE_VARIANCE)
    return tx_multiply(graph, difference, difference);
  return tx_apply_factors(graph, exponential(graph, difference), matcher->moving);
}

// Rescaling starts from the maximum itself: if that is -inf, the sum is 0 and must stay so however low c is.
// The fixed factors join the exponential first, since they may be what keeps it in range.
static tx_expr move_center(const matcher *matcher, tx_expr total, tx_expr center, tx_expr count) {
  tx_graph *graph = matcher->graph;
  if (matcher->online == TX_ONLINE_SOFTMAX) {
    tx_expr maximum = tx_read(graph, matcher->statistic, matcher->sum->domain);
    return tx_multiply(
        graph, total,
        tx_apply_factors(graph, exponential(graph, tx_subtract(graph, maximum, matcher->c)), matcher->fixed));
  }
  tx_expr shift = tx_subtract(graph, center, matcher->c);
  tx_expr added = tx_multiply(graph, tx_convert(graph, count, total->type), tx_multiply(graph, shift, shift));
  return tx_apply_factors(graph, tx_add(graph, total, added), matcher->fixed);
}

static void make_online(const matcher *matcher) {
  tx_graph *graph = matcher->graph;
  tx_stage *sum = matcher->sum;
  tx_expr count = tx_count_terms(graph, sum);
  tx_expr center =
      tx_online_center(graph, matcher->online, tx_read(graph, matcher->statistic, sum->domain), count);
  tx_stage *carried = tx_sum_beside(graph, sum, term_about(matcher, center));
  carried->online = matcher->online;
  carried->statistic = matcher->statistic;
  tx_expr total = tx_read(graph, carried, sum->domain);
  tx_expr moved = move_center(matcher, total, center, count);
  tx_become_map(graph, sum, tx_select(graph, tx_below(graph, tx_integer(graph, 0), count), moved, total));
}

// The gradient of a variance has such a sum, and this one needs no pass over the data at all.
static void center_if_possible(matcher *matcher) {
  tx_graph *graph = matcher->graph;
  tx_stage *sum = matcher->sum;
  tx_expr term = sum->body, count = tx_count_terms(graph, sum);
  if (term->op != TX_OP_SUBTRACT || count->range.low < 1 || !tx_varies_by_term(sum, term->operands[0]) ||
      !match_difference(matcher, term, TX_ONLINE_VARIANCE))
    return;
  tx_expr mean =
      tx_online_center(graph, matcher->online, tx_read(graph, matcher->statistic, sum->domain), count);
  tx_become_map(
      graph, sum,
      tx_multiply(graph, tx_convert(graph, count, term->type), tx_subtract(graph, mean, matcher->c)));
}

void tx_form_online_reductions(tx_graph *graph) {
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    if (tx_is_plain_sum(*stage) && tx_is_float((*stage)->type)) {
      matcher matcher = {.graph = graph, .sum = *stage};
      sort_factors(&matcher);
      if (match_square(&matcher) || match_exponential(&matcher))
        make_online(&matcher);
      else
        center_if_possible(&matcher);
    }
    tx_put_stage(graph, *stage);
  }
}
