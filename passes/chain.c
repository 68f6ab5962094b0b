// A sum that needs an earlier reduction over the same elements, its leader, is put into a form that can be carried
// along with the leader, so that the data is read once. With c anything that the summed indices do not move:
//
//   rescale     sum(w * exp(x - c)) => sum(w * exp(x - m)) * exp(m - c)     m = max(x), or 0 if that is infinite
//   deviation   sum((x - c) ** 2)   => sum((x - m) ** 2) + n * (m - c) ** 2     m = sum(x) / n
//
// The new sums are ordinary stages. But two partial results of one, each about its own m, can be merged: the first
// by rescaling, which is online softmax, and the second by Chan's form of Welford's update.
#include "passes/chain.h"
#include "passes/edit.h"
#include "passes/passes.h"
#include <string.h>

// How many maps may stand between a leader and the sum that reads it.
enum { LEADER_REACH = 4 };

typedef struct {
  tx_graph *graph;
  tx_stage *sum;
  tx_map indices;
  // The parts of a match.
  tx_chain chain;
  tx_stage *leader;
  tx_expr x, c, weight;
} chainer;

tx_expr tx_chain_center(tx_graph *graph, tx_chain chain, tx_expr leader, tx_expr count) {
  if (chain == TX_CHAIN_DEVIATION)
    return tx_binary(graph, TX_OP_DIVIDE, leader, tx_convert(graph, count, leader->type));
  return tx_select(graph, tx_unary(graph, TX_OP_IS_INF, leader), tx_zero(graph, leader->type), leader);
}

static bool leads(const chainer *chainer, const tx_stage *stage, tx_combine combine, tx_expr x) {
  const tx_stage *sum = chainer->sum;
  return stage->kind == TX_STAGE_REDUCE && stage->combine == combine && stage->body == x && !stage->chain && stage->rank == sum->rank &&
         stage->depth == sum->depth && memcmp(stage->domain, sum->domain, (size_t)sum->depth * sizeof(tx_expr)) == 0;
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
    tx_stage *found = stage->kind == TX_STAGE_MAP && reach > 0 ? find_leader(chainer, stage->body, combine, x, reach - 1) : NULL;
    if (found)
      return found;
  }
  return NULL;
}

static bool match_difference(chainer *chainer, tx_expr x, tx_expr c, tx_chain chain) {
  if (tx_bits_at(&chainer->indices, c) >> chainer->sum->rank)
    return false;
  chainer->x = x;
  chainer->c = c;
  chainer->chain = chain;
  chainer->leader = find_leader(chainer, c, chain == TX_CHAIN_RESCALE ? TX_COMBINE_MAX : TX_COMBINE_SUM, x, LEADER_REACH);
  return chainer->leader;
}

static bool match_exponential(chainer *chainer, tx_expr term) {
  if ((term->op != TX_OP_EXP && term->op != TX_OP_FAST_EXP) || term->operands[0]->op != TX_OP_SUBTRACT)
    return false;
  return match_difference(chainer, term->operands[0]->operands[0], term->operands[0]->operands[1], TX_CHAIN_RESCALE);
}

static bool match(chainer *chainer) {
  tx_expr body = chainer->sum->body;
  if (body->op != TX_OP_MULTIPLY)
    return match_exponential(chainer, body);
  tx_expr a = body->operands[0], b = body->operands[1];
  if (a == b && a->op == TX_OP_SUBTRACT)
    return match_difference(chainer, a->operands[0], a->operands[1], TX_CHAIN_DEVIATION) ||
           match_difference(chainer, a->operands[1], a->operands[0], TX_CHAIN_DEVIATION);
  chainer->weight = match_exponential(chainer, a) ? b : match_exponential(chainer, b) ? a : NULL;
  return chainer->weight && !find_leader(chainer, chainer->weight, TX_COMBINE_MAX, chainer->x, LEADER_REACH);
}

static tx_expr term_about(const chainer *chainer, tx_expr center) {
  tx_graph *graph = chainer->graph;
  tx_expr difference = tx_subtract(graph, chainer->x, center);
  if (chainer->chain == TX_CHAIN_DEVIATION)
    return tx_multiply(graph, difference, difference);
  // The fast form adds an error like that of rounding the difference, in terms that are at most 1.
  tx_expr power = tx_unary(graph, difference->type == TX_F32 ? TX_OP_FAST_EXP : TX_OP_EXP, difference);
  return chainer->weight ? tx_multiply(graph, power, chainer->weight) : power;
}

static tx_expr move_center(const chainer *chainer, tx_expr total, tx_expr center, tx_expr count) {
  tx_graph *graph = chainer->graph;
  tx_expr shift = tx_subtract(graph, center, chainer->c);
  if (chainer->chain == TX_CHAIN_RESCALE)
    return tx_multiply(graph, total, tx_unary(graph, total->type == TX_F32 ? TX_OP_FAST_EXP : TX_OP_EXP, shift));
  return tx_add(graph, total, tx_multiply(graph, tx_convert(graph, count, total->type), tx_multiply(graph, shift, shift)));
}

static void chain_sum(const chainer *chainer) {
  tx_graph *graph = chainer->graph;
  tx_stage *sum = chainer->sum;
  tx_expr count = tx_integer(graph, 1);
  for (int k = sum->rank; k < sum->depth; k++)
    count = tx_multiply(graph, count, tx_extent(sum->domain[k]));
  tx_expr center = tx_chain_center(graph, chainer->chain, tx_read(graph, chainer->leader, sum->domain), count);
  tx_stage *carried = tx_stage_reduce(graph, sum->body->type, TX_COMBINE_SUM, sum->domain, sum->rank, sum->depth, term_about(chainer, center));
  carried->chain = chainer->chain;
  carried->leader = chainer->leader;
  tx_expr total = tx_read(graph, tx_placed_like(carried, sum), sum->domain);
  tx_become_map(graph, sum, tx_select(graph, tx_below(graph, tx_integer(graph, 0), count), move_center(chainer, total, center, count), total));
}

void tx_chain_reductions(tx_graph *graph) {
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    if ((*stage)->kind == TX_STAGE_REDUCE && (*stage)->combine == TX_COMBINE_SUM && tx_is_float((*stage)->type)) {
      chainer chainer = {.graph = graph, .sum = *stage, .indices = tx_indices_used(graph, *stage)};
      if (match(&chainer))
        chain_sum(&chainer);
    }
    tx_put_stage(graph, *stage);
  }
}
