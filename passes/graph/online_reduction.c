// A sum that needs an earlier reduction over the same elements, its leader, is put into a form that can be
// carried along with the leader, so that the data is read once. With c anything that the summed indices do
// not move:
//
//   rescale     sum(w * exp(x - c)) => sum(w * exp(x - m)) * exp(max(x) - c)   m = max(x), or 0 if infinite
//   deviation   sum((x - c) ** 2)   => sum((x - m) ** 2) + n * (m - c) ** 2    m = sum(x) / n
//
// Factors that the summed indices do not move come out of the sum first.
//
// The new sums are ordinary stages. But two partial results of one, each about its own m, can be merged: the
// first by rescaling, which is online softmax, and the second by Chan's form of Welford's update.
#include "passes/graph/online_reduction.h"
#include "passes/edit.h"
#include "passes/passes.h"
#include <string.h>

enum {
  LEADER_REACH = 4, // how many maps may stand between a leader and the sum that reads it
  DEEPEST_PRODUCT = 5,
};

typedef struct {
  tx_expr value;
  tx_op op; // a multiplication, or a division by the value
} factor;

typedef TX_VECTOR(factor) factors;

typedef struct {
  tx_graph *graph;
  tx_stage *sum;
  tx_map indices;
  factors moving, fixed; // of a term; a match takes its own out of `moving`, which leaves the weight
  // The parts of a match.
  tx_chain chain;
  tx_stage *leader;
  tx_expr x, c;
} chainer;

tx_expr tx_chain_center(tx_graph *graph, tx_chain chain, tx_expr leader, tx_expr count) {
  if (chain == TX_CHAIN_DEVIATION)
    return tx_binary(graph, TX_OP_DIVIDE, leader, tx_convert(graph, count, leader->type));
  return tx_select(graph, tx_unary(graph, TX_OP_IS_INF, leader), tx_zero(graph, leader->type), leader);
}

static bool leads(const chainer *chainer, const tx_stage *stage, tx_combine combine, tx_expr x) {
  const tx_stage *sum = chainer->sum;
  return stage->kind == TX_STAGE_REDUCE && stage->combine == combine && stage->body == x && !stage->chain &&
         stage->rank == sum->rank && stage->depth == sum->depth &&
         memcmp(stage->domain, sum->domain, (size_t)sum->depth * sizeof(tx_expr)) == 0;
}

// Looks for combine(x) among what `expr` reads.
static tx_stage *find_leader(const chainer *chainer, tx_expr expr, tx_combine combine, tx_expr x, int reach) {
  tx_exprs nodes = tx_nodes(chainer->graph, &expr, 1);
  TX_EACH (node, nodes) {
    if ((*node)->op != TX_OP_READ)
      continue;
    tx_stage *stage = (*node)->stage;
    if (leads(chainer, stage, combine, x))
      return stage;
    tx_stage *found = stage->kind == TX_STAGE_MAP && reach > 0
                          ? find_leader(chainer, stage->body, combine, x, reach - 1)
                          : NULL;
    if (found)
      return found;
  }
  return NULL;
}

static bool moves(const chainer *chainer, tx_expr node) {
  return tx_bits_at(&chainer->indices, node) >> chainer->sum->rank;
}

static void find_factors(chainer *chainer, tx_expr node, tx_op op, int room) {
  bool is_product = node->op == TX_OP_MULTIPLY || node->op == TX_OP_DIVIDE || node->op == TX_OP_FAST_DIVIDE;
  if (!moves(chainer, node)) {
    TX_PUSH(chainer->graph->context, chainer->fixed, (factor){node, op});
  } else if (is_product && op == TX_OP_MULTIPLY && room > 1) {
    find_factors(chainer, node->operands[0], op, room - 1);
    find_factors(chainer, node->operands[1], node->op, room - 1);
  } else {
    TX_PUSH(chainer->graph->context, chainer->moving, (factor){node, op});
  }
}

static tx_expr apply_factors(tx_graph *graph, tx_expr value, factors factors) {
  TX_EACH (factor, factors)
    value = tx_binary(graph, factor->op, value, factor->value);
  return value;
}

// x - c, x + -c or -c + x; where it is squared, also c - x.
static bool match_difference(chainer *chainer, tx_expr node, tx_chain chain) {
  if (node->op != TX_OP_SUBTRACT && node->op != TX_OP_ADD)
    return false;
  int side = moves(chainer, node->operands[1]);
  tx_expr x = node->operands[side], c = node->operands[1 - side];
  if (moves(chainer, c) || (side == 1 && node->op == TX_OP_SUBTRACT && chain == TX_CHAIN_RESCALE))
    return false;
  chainer->x = x;
  chainer->c = node->op == TX_OP_ADD ? tx_unary(chainer->graph, TX_OP_NEGATE, c) : c;
  chainer->chain = chain;
  chainer->leader =
      find_leader(chainer, c, chain == TX_CHAIN_RESCALE ? TX_COMBINE_MAX : TX_COMBINE_SUM, x, LEADER_REACH);
  return chainer->leader;
}

static bool match_square(chainer *chainer) {
  const factor *pair = chainer->moving.items;
  if (chainer->moving.count != 2 || pair[0].value != pair[1].value || pair[0].op != TX_OP_MULTIPLY ||
      pair[1].op != TX_OP_MULTIPLY)
    return false;
  tx_expr base = pair[0].value->op == TX_OP_ABS ? pair[0].value->operands[0] : pair[0].value;
  if (!match_difference(chainer, base, TX_CHAIN_DEVIATION))
    return false;
  chainer->moving.count = 0;
  return true;
}

static bool match_exponential(chainer *chainer) {
  factor *power = NULL;
  TX_EACH (factor, chainer->moving)
    if (!power && factor->op == TX_OP_MULTIPLY &&
        (factor->value->op == TX_OP_EXP || factor->value->op == TX_OP_FAST_EXP) &&
        match_difference(chainer, factor->value->operands[0], TX_CHAIN_RESCALE))
      power = factor;
  if (!power)
    return false;
  *power = chainer->moving.items[--chainer->moving.count];
  TX_EACH (weight, chainer->moving)
    if (find_leader(chainer, weight->value, TX_COMBINE_MAX, chainer->x, LEADER_REACH))
      return false;
  return true;
}

// The fast form adds an error like that of rounding the difference.
static tx_expr exponential(tx_graph *graph, tx_expr difference) {
  return tx_unary(graph, difference->type == TX_F32 ? TX_OP_FAST_EXP : TX_OP_EXP, difference);
}

static tx_expr term_about(const chainer *chainer, tx_expr center) {
  tx_graph *graph = chainer->graph;
  tx_expr difference = tx_subtract(graph, chainer->x, center);
  if (chainer->chain == TX_CHAIN_DEVIATION)
    return tx_multiply(graph, difference, difference);
  return apply_factors(graph, exponential(graph, difference), chainer->moving);
}

// Rescaling starts from the maximum itself: if that is -inf, the sum is 0 and must stay so however low c is.
// The fixed factors join the exponential first, since they may be what keeps it in range.
static tx_expr move_center(const chainer *chainer, tx_expr total, tx_expr center, tx_expr count) {
  tx_graph *graph = chainer->graph;
  if (chainer->chain == TX_CHAIN_RESCALE) {
    tx_expr peak = tx_read(graph, chainer->leader, chainer->sum->domain);
    return tx_multiply(
        graph, total,
        apply_factors(graph, exponential(graph, tx_subtract(graph, peak, chainer->c)), chainer->fixed));
  }
  tx_expr shift = tx_subtract(graph, center, chainer->c);
  tx_expr added = tx_multiply(graph, tx_convert(graph, count, total->type), tx_multiply(graph, shift, shift));
  return apply_factors(graph, tx_add(graph, total, added), chainer->fixed);
}

static void chain_sum(const chainer *chainer) {
  tx_graph *graph = chainer->graph;
  tx_stage *sum = chainer->sum;
  tx_expr count = tx_integer(graph, 1);
  for (int k = sum->rank; k < sum->depth; k++)
    count = tx_multiply(graph, count, tx_extent(sum->domain[k]));
  tx_expr center =
      tx_chain_center(graph, chainer->chain, tx_read(graph, chainer->leader, sum->domain), count);
  tx_stage *carried = tx_stage_reduce(graph, sum->body->type, TX_COMBINE_SUM, sum->domain, sum->rank,
                                      sum->depth, term_about(chainer, center));
  carried->chain = chainer->chain;
  carried->leader = chainer->leader;
  tx_expr total = tx_read(graph, tx_placed_like(carried, sum), sum->domain);
  tx_expr moved = move_center(chainer, total, center, count);
  tx_become_map(graph, sum, tx_select(graph, tx_below(graph, tx_integer(graph, 0), count), moved, total));
}

void tx_chain_reductions(tx_graph *graph) {
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    if ((*stage)->kind == TX_STAGE_REDUCE && (*stage)->combine == TX_COMBINE_SUM &&
        tx_is_float((*stage)->type) && !(*stage)->attention) {
      chainer chainer = {.graph = graph, .sum = *stage, .indices = tx_indices_used(graph, *stage)};
      find_factors(&chainer, (*stage)->body, TX_OP_MULTIPLY, DEEPEST_PRODUCT);
      if (match_square(&chainer) || match_exponential(&chainer))
        chain_sum(&chainer);
    }
    tx_put_stage(graph, *stage);
  }
}
