// The stages that `grad` has derived from an attention are ordinary ones, and are recognised as such: each
// sums, or is, some element-wise function of the scores and of the gradients by the weights, which are a
// second product over the same pairs. So whatever the forward pass does to its scores has a backward kernel.
#include "ir/analysis/logic.h"
#include "ir/analysis/rounding.h"
#include "passes/attention/match.h"
#include <stdlib.h>

bool tx_is_pair_liveness(const tx_attention_match *match, const tx_stage *stage) {
  return stage->is_derived && stage->type == TX_BOOL && stage->kind == TX_STAGE_REDUCE &&
         stage->id > match->scores->id &&
         tx_stage_points(stage) == (double)tx_stage_elements(match->scores) &&
         stage->depth == match->scores->rank;
}

// ---- The gradients by the weights

static bool is_pair_product(const tx_attention_match *match, tx_expr read) {
  const tx_stage *stage = read->stage;
  return stage != match->scores && stage->is_derived && !stage->owner && stage->depth == stage->rank + 1 &&
         tx_mentions(match->graph, read, match->key) && read->indices & ~match->operands[TX_KEYS]->indices &&
         tx_is_product(match->graph, stage) && tx_stays_inside(match->graph, read);
}

// What a read of such a product is in terms of `raw_gradient`; NULL if that stands for another.
static tx_expr value_of_product(tx_attention_match *match, tx_expr read) {
  tx_graph *graph = match->graph;
  const tx_stage *stage = read->stage;
  tx_expr extent = tx_extent(stage->domain[stage->rank]), point[TX_MAX_DOMAIN], sides[2] = {NULL, NULL},
          axis = match->value_axis ? match->value_axis : tx_fresh_index(graph, extent);
  for (int k = 0; k < stage->depth; k++)
    point[k] = k < stage->rank ? read->operands[k] : axis;
  tx_expr raw = match->raw_gradient ? match->raw_gradient : tx_variable(graph, read->type), value = raw;
  tx_split_product(match, tx_substitute(graph, stage->body, stage->domain, point, stage->depth), axis, &value,
                   sides);
  if (!sides[0] || !sides[1] || tx_extent(axis) != extent)
    return NULL;
  if (!match->weight_gradients) {
    match->weight_gradients = stage;
    match->value_axis = axis;
    match->upstream = sides[0];
    match->upstream_values = sides[1];
    match->raw_gradient = raw;
  }
  return sides[0] == match->upstream && sides[1] == match->upstream_values ? value : NULL;
}

// NULL if the term has some other such product, as when layers share a bias.
static tx_expr with_raw_gradient(tx_attention_match *match, tx_expr term) {
  tx_exprs reads = tx_find_nodes(match->graph, term, TX_OP_READ);
  TX_EACH (read, reads) {
    tx_expr value = is_pair_product(match, *read) ? value_of_product(match, *read) : *read;
    if (!value)
      return NULL;
    term = tx_substitute(match->graph, term, read, &value, 1);
  }
  return term;
}

// ---- Deltas

static tx_expr kept_where(tx_graph *graph, const tx_key_reduction *sum) {
  return tx_without_checks(graph,
                           sum->dropout ? tx_all_conjuncts(graph, sum->mask, sum->dropout) : sum->mask);
}

static tx_expr gate_before_dropout(tx_graph *graph, const tx_key_reduction *sum) {
  return sum->gate ? tx_without_checks(graph, sum->dropout ? sum->gate->operands[1] : sum->gate) : NULL;
}

// The two passes guard their values against NaN under conditions of their own.
static tx_expr unguarded(tx_graph *graph, tx_expr values) {
  values = tx_without_checks(graph, values);
  while (values->op == TX_OP_SELECT && tx_equals_real(values->operands[2], 0))
    values = values->operands[1];
  return values;
}

// Where its mask holds, nothing else may stand between a delta's weights and the gradients by them.
static bool has_upstream_values(const tx_attention_match *match, const tx_key_reduction *delta) {
  tx_graph *graph = match->graph;
  tx_expr kept = kept_where(graph, delta);
  return tx_is_same_product(match, tx_within_mask(graph, tx_without_checks(graph, delta->values), kept),
                            tx_within_mask(graph, tx_without_checks(graph, match->upstream_values), kept));
}

// With no exponential, a weight has all the scales of its term. Those that only the delta has leave it.
static bool has_same_score(const tx_attention_match *match, tx_key_reduction *delta, tx_expr score) {
  tx_graph *graph = match->graph;
  if (delta->power)
    return delta->score == score;
  tx_factors rest = tx_list_signed_factors(match, delta->score),
             wanted = tx_list_signed_factors(match, score);
  TX_EACH (factor, wanted)
    if (!tx_cancel_factor(graph, &rest, *factor))
      return false;
  tx_expr scale = tx_apply_factors(graph, NULL, rest);
  delta->outside = tx_apply_factors(graph, delta->outside, rest);
  return !scale || !(tx_mentions(graph, scale, match->key) || tx_mentions(graph, scale, match->raw_score));
}

static bool weighs_alike(const tx_attention_match *match, tx_key_reduction *delta,
                         const tx_key_reduction *output) {
  tx_graph *graph = match->graph;
  tx_expr own = kept_where(graph, delta), wanted = kept_where(graph, output);
  delta->row_mask = tx_other_conjuncts(graph, own, wanted);
  return tx_equals(tx_other_conjuncts(graph, wanted, own), 1) &&
         !tx_mentions(graph, delta->row_mask, match->key) && !delta->power == !output->power &&
         delta->scale == output->scale &&
         has_same_score(match, delta, tx_without_checks(graph, output->score)) &&
         tx_is_same_product(match, gate_before_dropout(graph, delta), gate_before_dropout(graph, output)) &&
         tx_is_same_product(match, unguarded(graph, delta->values), unguarded(graph, output->values));
}

// A sum of the weights times the gradients by them needs no pass over the keys of its own, since the output
// has made that.
static bool take_as_delta(tx_attention_match *match, const tx_pair_gradient *gradient, tx_expr term) {
  tx_graph *graph = match->graph;
  tx_stage *stage = gradient->stage;
  if (stage->kind != TX_STAGE_REDUCE || stage->combine != TX_COMBINE_SUM || stage->depth != stage->rank + 1 ||
      gradient->point[stage->rank] != match->key || gradient->own_axis || !match->raw_gradient ||
      !tx_mentions(graph, term, match->raw_gradient))
    return false;
  tx_key_reduction delta = {stage, gradient->read, .value_index = match->value_axis, .is_delta = true,
                            .rounds = tx_is_narrow_float(match->weight_gradients->type)};
  term =
      tx_substitute(graph, tx_without_checks(graph, term), &match->raw_gradient, &match->upstream_values, 1);
  tx_normalise_term(match, term, &delta);
  const tx_key_reduction *output = tx_find_output(match);
  if (!delta.score || delta.needs_statistic || !delta.values || !has_upstream_values(match, &delta) ||
      (delta.outside && tx_mentions(graph, delta.outside, match->value_axis)) ||
      !weighs_alike(match, &delta, output ? output : &delta))
    return false;
  if (!output && (delta.guard || delta.values != match->upstream_values)) { // the forward kernel clears them
    delta.values = match->upstream_values;
    delta.guard = tx_for_some_user(graph, delta.mask, delta.values);
  }
  TX_PUSH(graph->context, match->reductions, delta);
  return true;
}

// ---- The others

static bool has_pairs(const tx_attention_match *match, tx_expr expr) {
  return tx_mentions(match->graph, expr, match->raw_score) ||
         (match->raw_gradient && tx_mentions(match->graph, expr, match->raw_gradient));
}

// Moves the factors that have the gradient's own axis to its operand. Gives the rest, or NULL if that cannot
// be done.
static tx_expr take_operand(const tx_attention_match *match, tx_pair_gradient *gradient, tx_expr term) {
  tx_graph *graph = match->graph;
  tx_factors factors = tx_list_signed_factors(match, term);
  tx_expr rest = NULL;
  TX_EACH (factor, factors) {
    tx_expr value = factor->value;
    if (tx_mentions(graph, value, gradient->own_axis) && !has_pairs(match, value)) {
      TX_PUSH(graph->context, gradient->operand, *factor);
      continue;
    }
    if (tx_mentions(graph, value, gradient->own_axis)) {
      bool is_masked = factor->op == TX_OP_MULTIPLY && value->op == TX_OP_SELECT &&
                       tx_equals_real(value->operands[2], 0) &&
                       !tx_mentions(graph, value->operands[0], gradient->own_axis);
      tx_expr inner = is_masked ? take_operand(match, gradient, value->operands[1]) : NULL;
      if (!inner)
        return NULL;
      value = tx_select(graph, value->operands[0], inner, value->operands[2]);
    }
    rest = tx_apply_factor(graph, rest, (tx_factor){value, factor->op});
  }
  return rest;
}

// As where layers share a bias: an earlier layer's gradient by it needs the results of this one's kernel.
static bool reads_later_pairs(const tx_attention_match *match, tx_expr term) {
  tx_exprs reads = tx_find_nodes(match->graph, term, TX_OP_READ);
  TX_EACH (read, reads)
    if (tx_is_downstream(match, (*read)->stage) && tx_mentions(match->graph, *read, match->key))
      return true;
  return false;
}

// A stage that does not lie over the pairs as the kernel does can still read from memory what it needs.
static bool store_inputs(tx_attention_match *match, const tx_stage *stage) {
  tx_stages inputs = tx_stage_inputs(match->graph, stage);
  TX_EACH (input, inputs) {
    bool is_between = tx_map_get(&match->between, *input), is_known = false;
    if (*input == match->scores || (is_between && !(*input)->is_derived))
      return false;
    TX_EACH (gradient, match->gradients)
      is_known |= gradient->stage == *input;
    if (is_between && !is_known)
      TX_PUSH(match->graph->context, match->gradients, (tx_pair_gradient){.stage = *input});
  }
  return true;
}

static int earlier_first(const void *a, const void *b) {
  return ((const tx_pair_gradient *)a)->stage->id - ((const tx_pair_gradient *)b)->stage->id;
}

bool tx_match_gradients(tx_attention_match *match) {
  if (match->gradients.count > 1)
    qsort(match->gradients.items, (size_t)match->gradients.count, sizeof(tx_pair_gradient), earlier_first);
  for (int k = 0; k < match->gradients.count; k++) {
    tx_pair_gradient *gradient = &match->gradients.items[k];
    tx_expr term = gradient->stage->body->type == TX_F32 ? tx_place_gradient(match, gradient) : NULL;
    term = term ? with_raw_gradient(match, term) : NULL;
    if (term && take_as_delta(match, gradient, term))
      continue;
    term = term && gradient->own_axis ? take_operand(match, gradient, term) : term;
    gradient->term = term && !reads_later_pairs(match, term) ? tx_without_checks(match->graph, term) : NULL;
    if (!gradient->term && !store_inputs(match, gradient->stage))
      return false;
  }
  int kept = 0;
  TX_EACH (gradient, match->gradients)
    if (gradient->term)
      match->gradients.items[kept++] = *gradient;
  match->gradients.count = kept;
  return true;
}
