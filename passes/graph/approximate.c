// exp, sqrt and division may be approximated where all that they feed is next rounded to 16 bits or fewer.
// The demand for an exact value flows backwards, from wide results and from whatever has a step in it, such
// as a comparison or `floor`, where the last bit can decide.
#include "ir/analysis/exponential.h"
#include "ir/analysis/rounding.h"
#include "passes/edit.h"
#include "passes/graph/online_reduction.h"
#include "passes/passes.h"

typedef struct {
  tx_graph *graph;
  bool *exact_stages; // by id
  tx_map exact;       // nodes, of all stages at once: what is written twice must come out the same twice
} approximator;

static bool has_step(tx_expr node) {
  return tx_is_step(node->op) || node->op == TX_OP_MODULO || node->type != TX_F32;
}

// The mean of equal elements must be that element, or their deviations would not be zero.
static bool is_mean(tx_graph *graph, tx_expr quotient) {
  tx_expr sum = quotient->operands[0];
  return tx_is_constant(quotient->operands[1]) && sum->op == TX_OP_READ && tx_is_plain_sum(sum->stage) &&
         !tx_is_product(graph, sum->stage);
}

static tx_expr approximate_node(void *state, tx_expr original, tx_expr node) {
  const approximator *approximator = state;
  tx_graph *graph = approximator->graph;
  if (node->type != TX_F32 || node->op != original->op || tx_map_get(&approximator->exact, original))
    return node;
  if (node->op == TX_OP_EXP || node->op == TX_OP_SQRT)
    return tx_apply(graph, node->op == TX_OP_EXP ? TX_OP_FAST_EXP : TX_OP_FAST_SQRT, node->operands);
  if (node->op != TX_OP_DIVIDE || is_mean(graph, node))
    return node;
  tx_expr divisor = node->operands[1];
  if (tx_is_constant(divisor) && isnormal((float)divisor->value.real) &&
      isnormal((float)(1 / divisor->value.real)))
    return tx_multiply(graph, node->operands[0], tx_real(graph, TX_F32, 1 / divisor->value.real));
  tx_expr least = tx_match_offset_exponential(divisor, TX_OP_FAST_EXP).offset;
  if (least && least->value.real >= 1) // then the reciprocal cannot overflow
    return tx_multiply(graph, node->operands[0], tx_unary(graph, TX_OP_FAST_RECIPROCAL, divisor));
  return tx_apply(graph, TX_OP_FAST_DIVIDE, node->operands);
}

// The tensor cores take it in its own type, whatever they sum in.
static bool is_rounded_operand(const tx_stage *reader, tx_expr read) {
  return reader->precision_parts == 1 && !read->stage->owner && tx_is_narrow_float(read->stage->type);
}

// Then all its readers see it rounded, such as the sum that is a bias's gradient.
static bool is_surely_rounded(const tx_stage *stage, const tx_usage *usage) {
  TX_EACH (use, usage->uses)
    if (use->read && is_rounded_operand(use->reader, use->read))
      return tx_may_round(stage);
  return false;
}

// The terms of a softmax's sum take the fast `exp` in any case, so that asks nothing of an equal one
// elsewhere.
static tx_expr demanded_part(tx_graph *graph, tx_stage *stage) {
  return stage->body->op == TX_OP_EXP && tx_is_softmax_sum(graph, stage) ? stage->body->operands[0]
                                                                         : stage->body;
}

static void spread_demand(approximator *approximator, tx_stage *stage) {
  tx_graph *graph = approximator->graph;
  bool *exact_stages = approximator->exact_stages;
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  if (exact_stages[stage->id] || tx_compute_type(stage->type) != TX_F32)
    tx_map_put(graph->context, &approximator->exact, demanded_part(graph, stage), stage);
  if (stage->base)
    exact_stages[stage->base->id] |= exact_stages[stage->id];
  for (int at = nodes.count - 1; at >= 0; at--) {
    tx_expr node = nodes.items[at];
    bool rounds = node->op == TX_OP_CONVERT && tx_is_narrow_float(node->target);
    if (rounds || !(has_step(node) || tx_map_get(&approximator->exact, node)))
      continue;
    if (node->op == TX_OP_READ && !is_rounded_operand(stage, node))
      exact_stages[node->stage->id] = true;
    for (int k = 0; k < node->count; k++)
      tx_map_put(graph->context, &approximator->exact, node->operands[k], stage);
  }
}

void tx_approximate(tx_graph *graph) {
  approximator approximator = {.graph = graph,
                               .exact_stages = TX_NEW_ARRAY(graph->context, bool, graph->stages.count)};
  TX_EACH (result, graph->results)
    approximator.exact_stages[result->stage->id] = !tx_is_narrow_float(result->stage->type);
  const tx_usage *usage = tx_find_uses(graph);
  for (int k = graph->stages.count - 1; k >= 0; k--) {
    tx_stage *stage = graph->stages.items[k];
    approximator.exact_stages[k] &= !is_surely_rounded(stage, &usage[k]);
    if (stage->body)
      spread_demand(&approximator, stage);
    else if (stage->operand)
      approximator.exact_stages[stage->operand->id] |= approximator.exact_stages[k];
    else if (stage->base) // the errors of a loop's rounds would add up
      approximator.exact_stages[stage->base->id] = true;
  }
  TX_EACH (stage, graph->stages)
    tx_stage_rewrite(graph, *stage, approximate_node, &approximator);
}
