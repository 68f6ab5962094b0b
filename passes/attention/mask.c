// A mask is found by its effect, wherever it is written: it is the condition of any `where` one of whose
// branches makes the whole term vanish.
#include "ir/analysis/logic.h"
#include "passes/attention/match.h"

typedef struct {
  tx_graph *graph;
  tx_expr condition;
  bool holds, folds;
} assumption;

bool tx_has_statistic(const tx_attention_match *match, tx_expr expr) {
  tx_exprs nodes = tx_nodes(match->graph, &expr, 1);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_READ && tx_is_downstream(match, (*node)->stage))
      return true;
  return false;
}

// As if all that is unknown were finite, since a term that a `where` makes zero may be skipped.
static tx_expr fold_vanishing(tx_graph *graph, tx_expr node) {
  if (!tx_is_table_op(node->op))
    return node;
  tx_expr first = node->operands[0], last = node->operands[node->count - 1];
  bool adds = node->op == TX_OP_ADD, multiplies = node->op == TX_OP_MULTIPLY;
  if (((adds || node->op == TX_OP_SUBTRACT) && tx_equals_real(first, -INFINITY)) ||
      ((multiplies || node->op == TX_OP_DIVIDE) && tx_equals_real(first, 0)))
    return first;
  if ((adds && tx_equals_real(last, -INFINITY)) || (multiplies && tx_equals_real(last, 0)))
    return last;
  return tx_apply(graph, node->op, node->operands);
}

// What is left of `s + where(c, 0, -inf)` and of `p * where(c, 1, 0)`.
static tx_expr without_identity(tx_expr node) {
  for (int side = 0; side < 2 && (node->op == TX_OP_ADD || node->op == TX_OP_MULTIPLY); side++)
    if (tx_equals_real(node->operands[side], node->op == TX_OP_MULTIPLY))
      return node->operands[1 - side];
  return node;
}

// The condition itself stays where it guards a range check.
static tx_expr assume_node(void *state, tx_expr original, tx_expr node) {
  const assumption *assumption = state;
  if (original->op == TX_OP_SELECT && node->op == TX_OP_SELECT &&
      original->operands[0] == assumption->condition)
    return node->operands[assumption->holds ? 1 : 2];
  if (original->op == TX_OP_CONVERT && original->operands[0] == assumption->condition &&
      tx_is_float(node->type))
    return tx_real(assumption->graph, node->type, assumption->holds);
  return node == original    ? node
         : assumption->folds ? fold_vanishing(assumption->graph, node)
                             : without_identity(node);
}

static tx_expr assume(assumption assumption, tx_expr expr) {
  tx_rewrite(assumption.graph, &expr, 1, assume_node, &assumption);
  return expr;
}

static bool has_value_axis(const tx_attention_match *match, tx_expr expr) {
  return match->value_axis && tx_mentions(match->graph, expr, match->value_axis);
}

// A choice among values alone is a part of those.
static bool may_mask(const tx_attention_match *match, tx_expr node) {
  if (node->op != TX_OP_SELECT || !tx_is_float(node->type))
    return false;
  tx_expr condition = node->operands[0];
  return !tx_has_statistic(match, condition) && !tx_mentions(match->graph, condition, match->raw_score) &&
         !has_value_axis(match, tx_mentions(match->graph, node, match->raw_score) ? condition : node);
}

// Finds a choice, and the value of its condition that keeps the term.
static tx_expr find_mask(const tx_attention_match *match, tx_expr expr, double nothing, bool *holds) {
  tx_exprs nodes = tx_nodes(match->graph, &expr, 1);
  TX_EACH (at, nodes) {
    tx_expr node = *at;
    if (!may_mask(match, node))
      continue;
    for (int kept = 1; kept >= 0; kept--) {
      *holds = kept;
      if (tx_equals_real(assume((assumption){match->graph, node->operands[0], !kept, true}, expr), nothing))
        return node;
    }
  }
  return NULL;
}

static bool has_zero_branch(const tx_attention_match *match, tx_expr expr, tx_expr condition, bool holds) {
  tx_exprs nodes = tx_nodes(match->graph, &expr, 1);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_SELECT && (*node)->operands[0] == condition &&
        tx_equals_real((*node)->operands[holds ? 2 : 1], 0) &&
        tx_mentions(match->graph, (*node)->operands[holds ? 1 : 2], match->raw_score))
      return true;
  return false;
}

static bool guards_values(const tx_attention_match *match, tx_expr expr, tx_expr condition) {
  tx_exprs nodes = tx_nodes(match->graph, &expr, 1);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_SELECT && (*node)->operands[0] == condition && has_value_axis(match, *node))
      return true;
  return false;
}

// A query with no keys has NaN for weights, unless a `where` puts 0 in their place.
static void note_zero_weights(const tx_attention_match *match, tx_expr mask, tx_expr dropout,
                              tx_key_reduction *reduction) {
  tx_graph *graph = match->graph;
  tx_expr by_key = tx_varying_conjuncts(graph, dropout, (tx_exprs){(tx_expr[]){match->key}, 1, 1});
  reduction->masks_weight |= !tx_equals(mask, 1);
  reduction->row_mask =
      tx_all_conjuncts(graph, reduction->row_mask, tx_other_conjuncts(graph, dropout, by_key));
}

tx_expr tx_strip_masks(const tx_attention_match *match, tx_expr expr, double nothing,
                       tx_key_reduction *reduction) {
  tx_graph *graph = match->graph;
  reduction->mask = reduction->row_mask = tx_boolean(graph, true);
  bool holds = true;
  for (tx_expr choice; (choice = find_mask(match, expr, nothing, &holds));) {
    tx_expr condition = choice->operands[0], kept = holds ? condition : tx_unary(graph, TX_OP_NOT, condition);
    if (guards_values(match, expr, condition))
      reduction->guard = reduction->guard ? tx_and(graph, reduction->guard, kept) : kept;
    tx_expr shared = nothing == 0 && match->row_max_mask
                         ? tx_common_conjuncts(graph, kept, match->row_max_mask)
                         : kept,
            dropout = tx_other_conjuncts(graph, kept, shared);
    if (!tx_equals(dropout, 1))
      reduction->dropout =
          tx_all_conjuncts(graph, reduction->dropout ? reduction->dropout : dropout, dropout);
    if (has_zero_branch(match, expr, condition, holds))
      note_zero_weights(match, shared, dropout, reduction);
    reduction->mask = tx_all_conjuncts(graph, reduction->mask, shared);
    expr = assume((assumption){graph, condition, holds, false}, expr);
  }
  return expr;
}

static tx_expr fold_assumed(void *state, tx_expr original, tx_expr node) {
  const assumption *assumption = state;
  tx_graph *graph = assumption->graph;
  if (original == assumption->condition || original == tx_unary(graph, TX_OP_NOT, assumption->condition))
    return tx_boolean(graph, (original == assumption->condition) == assumption->holds);
  if (node->op == TX_OP_CONVERT && tx_is_constant(node->operands[0]))
    return tx_convert(graph, node->operands[0], node->target);
  if (node->op == TX_OP_SELECT && tx_equals_real(node->operands[1], 0) &&
      tx_equals_real(node->operands[2], 0))
    return node->operands[1];
  return node == original ? node : assumption->folds ? fold_vanishing(graph, node) : without_identity(node);
}

// A derivative has its conditions within larger ones, so this replaces them wherever they stand.
static tx_expr assume_everywhere(assumption assumption, tx_expr expr) {
  tx_rewrite(assumption.graph, &expr, 1, fold_assumed, &assumption);
  return expr;
}

tx_expr tx_within_mask(tx_graph *graph, tx_expr expr, tx_expr mask) {
  tx_exprs conjuncts = tx_conjuncts(graph, mask);
  TX_EACH (conjunct, conjuncts)
    expr = assume_everywhere((assumption){graph, *conjunct, true, false}, expr);
  return expr;
}

static bool masks_all(tx_graph *graph, tx_exprs terms, tx_expr condition) {
  TX_EACH (term, terms)
    if (!tx_equals_real(assume_everywhere((assumption){graph, condition, false, true}, *term), 0))
      return false;
  return true;
}

tx_expr tx_masking_conjuncts(tx_graph *graph, tx_exprs terms, tx_expr condition) {
  tx_expr mask = tx_boolean(graph, true);
  tx_exprs conjuncts = tx_conjuncts(graph, tx_without_checks(graph, condition));
  TX_EACH (conjunct, conjuncts)
    if (masks_all(graph, terms, *conjunct))
      mask = tx_all_conjuncts(graph, mask, *conjunct);
  return mask;
}

tx_expr tx_strip_common_mask(const tx_attention_match *match, tx_exprs terms) {
  tx_graph *graph = match->graph;
  tx_expr mask = tx_masking_conjuncts(graph, terms, match->output->mask);
  TX_EACH (term, terms)
    *term = tx_within_mask(graph, *term, mask);
  return mask;
}
