// Puts a reduction's term in terms of the scores' own indices, with the maps between them inlined, so that
// the terms of different reductions can be compared.
#include "ir/analysis/logic.h"
#include "ir/analysis/solve.h"
#include "passes/attention/match.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/gemm/operands.h"
#include <string.h>

enum { MOST_NODES = 400, CHEAP_MAP = 8 /* instructions */ };

// A map for all pairs must not reach memory, and a cheap one may hide a mask.
static bool belongs_in_scores(const tx_attention_match *match, tx_expr read) {
  tx_graph *graph = match->graph;
  if (!tx_mentions(graph, read, match->key) ||
      (match->value_axis && tx_mentions(graph, read, match->value_axis)))
    return false;
  return read->indices & ~match->operands[TX_KEYS]->indices & tx_output_indices(match->scores) ||
         tx_nodes_cost(tx_stage_nodes(graph, read->stage)) <= CHEAP_MAP;
}

static tx_expr expand_between(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const tx_attention_match *match = state;
  return node->op == TX_OP_READ && tx_map_get(&match->between, node->stage)
             ? tx_expand_read(match->graph, node)
             : node;
}

static bool is_derived_condition(const tx_stage *stage) {
  return stage->is_derived && stage->type == TX_BOOL;
}

static tx_expr expand_others(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const tx_attention_match *match = state;
  if (node->op == TX_OP_READ && tx_is_pair_liveness(match, node->stage))
    return tx_boolean(match->graph, true);
  bool expands = node->op == TX_OP_READ && node->stage->kind == TX_STAGE_MAP && !node->stage->owner &&
                 (belongs_in_scores(match, node) || is_derived_condition(node->stage) ||
                  (match->value_axis && tx_reads_scaled_bytes(match->graph, node, match->value_axis)));
  return expands ? tx_expand_read(match->graph, node) : node;
}

static tx_expr expand(tx_attention_match *match, tx_expr expr, tx_rule *rule) {
  return tx_expand(match->graph, expr, rule, match, TX_MOST_JOINED_MAPS + 1, MOST_NODES);
}

// NULL unless there is just one, and no other way to the scores.
static tx_expr only_read_of_scores(const tx_attention_match *match, tx_expr term) {
  tx_expr read = NULL;
  tx_exprs reads = tx_find_nodes(match->graph, term, TX_OP_READ);
  TX_EACH (other, reads) {
    if (tx_map_get(&match->between, (*other)->stage) || (read && (*other)->stage == match->scores))
      return NULL;
    read = (*other)->stage == match->scores ? *other : read;
  }
  return read;
}

// Scaling the queries first is the same as scaling the scores, and needs no kernel.
static tx_expr without_scaling_map(const tx_attention_match *match, tx_expr value, tx_expr depth) {
  tx_expr read = tx_operand_of(match->graph, match->scores, value).value;
  if (read->op != TX_OP_READ || read->stage->kind != TX_STAGE_MAP)
    return value;
  if (tx_reads_scaled_bytes(match->graph, read, depth))
    return tx_expand_read(match->graph, read);
  tx_expr body = read->stage->body;
  if (body->op != TX_OP_MULTIPLY && body->op != TX_OP_DIVIDE)
    return value;
  int side = body->op == TX_OP_MULTIPLY && tx_is_constant(body->operands[0]);
  bool scales = body->operands[side]->op == TX_OP_READ && tx_is_constant(body->operands[1 - side]);
  return scales ? tx_expand_read(match->graph, read) : value;
}

// A range check that counts only under the mask would make the keys differ from query to query, so it is made
// on the scores. A subscript from data would have to be loaded for each score, so its check counts where any
// query needs it.
static tx_expr move_masked_check(void *state, tx_expr original, tx_expr node) {
  (void)original;
  tx_attention_match *match = state;
  tx_graph *graph = match->graph;
  if (node->op != TX_OP_CHECK)
    return node;
  const tx_expr *parts = node->operands;
  bool spreads = parts[1]->indices & ~parts[0]->indices & tx_output_indices(match->scores);
  tx_expr moved = tx_check(graph, node->number, match->scaled, parts[1], parts[2], parts[3]);
  if (spreads && parts[2]->contents & TX_HAS_DATA)
    return tx_check_for_all_users(graph, node);
  if (!spreads || tx_varies_by_term(match->scores, moved))
    return node;
  match->scaled = moved;
  return parts[0];
}

// The values stay as the second product reads them.
static bool may_unscale(const tx_attention_match *match, tx_factor factor, tx_expr depth) {
  const tx_key_reduction *output = tx_find_output(match);
  bool is_values = output && !output->is_delta && depth == match->value_axis &&
                   tx_mentions(match->graph, factor.value, match->key);
  return factor.op == TX_OP_MULTIPLY && !is_values;
}

void tx_split_product(const tx_attention_match *match, tx_expr term, tx_expr depth, tx_expr *scaled,
                      tx_expr sides[2]) {
  tx_graph *graph = match->graph;
  tx_factors written = tx_list_weight_factors(match, term);
  TX_EACH (whole, written) {
    tx_factors parts = may_unscale(match, *whole, depth)
                           ? tx_list_weight_factors(match, without_scaling_map(match, whole->value, depth))
                           : (tx_factors){whole, 1, 1};
    TX_EACH (part, parts) {
      tx_expr *place = tx_mentions(graph, part->value, depth)
                           ? &sides[tx_mentions(graph, part->value, match->key)]
                           : scaled;
      *place = tx_apply_factor(graph, *place, *part);
    }
  }
}

static bool split_scores(tx_attention_match *match) {
  tx_graph *graph = match->graph;
  match->scaled = match->raw_score = tx_variable(graph, match->scores->body->type);
  tx_expr term = match->scores->body;
  tx_rewrite(graph, &term, 1, move_masked_check, match);
  tx_split_product(match, term, match->scores->domain[match->scores->rank], &match->scaled, match->operands);
  if (!match->operands[TX_QUERIES] || !match->operands[TX_KEYS])
    return false;
  match->operands[TX_KEYS] = tx_operand_of(graph, match->scores, match->operands[TX_KEYS]).value;
  return true;
}

// Where a stage's indices are among the scores'. One of its outputs may be an index of its own.
static bool line_up(const tx_attention_match *match, tx_pair_gradient *reader) {
  const tx_stage *stage = reader->stage;
  if (!tx_invert_read(match->graph, stage, reader->read, match->scores->domain, reader->point))
    return false;
  for (int k = 0; k < stage->depth; k++) {
    if (reader->point[k])
      continue;
    if (reader->own_index || k >= stage->rank)
      return false;
    reader->own_index = stage->domain[k];
    reader->point[k] = reader->own_axis = tx_fresh_index(match->graph, tx_extent(stage->domain[k]));
  }
  return true;
}

// The same where one index runs over the heads and their elements, as in sum[j](p[c // 64, i, j] * v[j, c]).
static bool line_up_flattened(const tx_attention_match *match, tx_pair_gradient *reader, tx_expr term) {
  tx_graph *graph = match->graph;
  tx_stage *stage = reader->stage;
  if (stage->rank == 0 || stage->kind != TX_STAGE_REDUCE)
    return false;
  int last = stage->rank - 1;
  tx_expr index = stage->domain[last], domain[TX_MAX_DOMAIN], read = reader->read;
  int64_t width = tx_find_group(graph, read, index);
  if (width == 1)
    return false;
  for (int k = 0; k < stage->depth; k++)
    domain[k] =
        k == last ? tx_index(graph, k, tx_quotient(graph, tx_extent(index), width)) : stage->domain[k];
  tx_expr element = tx_fresh_index(graph, tx_integer(graph, width)),
          joined = tx_add(graph, tx_times(graph, domain[last], width), element);
  *reader = (tx_pair_gradient){&(tx_stage){.rank = stage->rank, .depth = stage->depth, .domain = domain},
                               .read = tx_substitute(graph, read, &index, &joined, 1)};
  bool fits = !tx_mentions(graph, reader->read, element) && line_up(match, reader) && !reader->own_index;
  reader->stage = stage;
  reader->read = read;
  if (!fits)
    return false;
  if (tx_mentions(graph, tx_substitute(graph, term, &index, &joined, 1), element)) {
    reader->own_axis = element;
    reader->own_index = tx_remainder(graph, index, width);
  }
  reader->point[last] = tx_add(graph, tx_times(graph, reader->point[last], width), element);
  return true;
}

static tx_expr drop_single_index(void *graph, tx_expr original, tx_expr node) {
  return original->op == TX_OP_INDEX && original->range.high == 0 ? tx_integer(graph, 0) : node;
}

tx_expr tx_without_single_indices(tx_graph *graph, tx_expr expr) {
  tx_rewrite(graph, &expr, 1, drop_single_index, graph);
  return expr;
}

// Gives its body, with the maps between inlined; or NULL.
static tx_expr place_reader(tx_attention_match *match, tx_pair_gradient *reader) {
  tx_expr term = expand(match, reader->stage->body, expand_between);
  if (reader->stage->is_derived)
    term = tx_without_single_indices(match->graph, term);
  reader->read = only_read_of_scores(match, term);
  return reader->read && (line_up(match, reader) || line_up_flattened(match, reader, term)) ? term : NULL;
}

static tx_expr in_terms_of_match(tx_attention_match *match, const tx_pair_gradient *reader, tx_expr term) {
  tx_graph *graph = match->graph;
  tx_expr stand_in = tx_variable(graph, reader->read->type);
  term = tx_substitute(graph, term, &reader->read, &stand_in, 1);
  term = tx_substitute(graph, term, reader->stage->domain, reader->point, reader->stage->depth);
  return tx_substitute(graph, term, &stand_in, &match->scaled, 1);
}

// A reduction must run over the key, and only a sum may have the value axis.
static bool runs_over_keys(tx_attention_match *match, const tx_pair_gradient *reader) {
  tx_expr key = reader->point[reader->stage->rank];
  if (key->op != TX_OP_INDEX || (match->key && key != match->key) ||
      (reader->own_axis && (match->value_axis || reader->stage->combine != TX_COMBINE_SUM)))
    return false;
  bool is_first = !match->key;
  match->key = key;
  match->value_axis = reader->own_axis ? reader->own_axis : match->value_axis;
  return is_first ? split_scores(match) : match->operands[TX_QUERIES] && match->operands[TX_KEYS];
}

static bool reads_only_narrow_between(const tx_attention_match *match, const tx_stage *stage) {
  tx_stages inputs = tx_stage_inputs(match->graph, stage);
  TX_EACH (input, inputs)
    if ((*input == match->scores || tx_map_get(&match->between, *input)) &&
        !tx_is_narrow_float((*input)->type))
      return false;
  return true;
}

bool tx_match_term(tx_attention_match *match, tx_key_reduction *reduction) {
  tx_graph *graph = match->graph;
  const tx_stage *stage = reduction->stage;
  tx_pair_gradient reader = {.stage = reduction->stage};
  tx_expr term = place_reader(match, &reader);
  if (!term || !runs_over_keys(match, &reader))
    return false;
  reduction->read = reader.read;
  reduction->value_index = reader.own_index;
  memcpy(reduction->point, reader.point, sizeof reader.point);
  term = expand(match, in_terms_of_match(match, &reader, term), expand_others);
  if (reduction->value_index)
    term = tx_with_scales_apart(match, term);
  reduction->rounds = tx_is_narrow_float(stage->type) || reads_only_narrow_between(match, stage);
  tx_normalise_term(match, term, reduction);
  if (stage->combine == TX_COMBINE_MAX)
    match->row_max_mask = reduction->mask;
  return reduction->score && tx_mentions(graph, reduction->score, match->raw_score) &&
         (!reduction->value_index ||
          (reduction->values && !tx_mentions(graph, reduction->values, match->raw_score)));
}

// A map that has the stage's own index is an operand, and stays in memory.
tx_expr tx_place_gradient(tx_attention_match *match, tx_pair_gradient *gradient) {
  tx_expr term = place_reader(match, gradient), value_axis = match->value_axis;
  if (!term)
    return NULL;
  match->value_axis = gradient->own_axis;
  term = expand(match, in_terms_of_match(match, gradient, term), expand_others);
  match->value_axis = value_axis;
  return term;
}
