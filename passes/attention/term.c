// Puts a reduction's term in terms of the scores' own indices, with the maps between them inlined, so that
// the terms of different reductions can be compared.
#include "ir/analysis/solve.h"
#include "passes/attention/match.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/gemm/operands.h"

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

static tx_expr expand_others(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const tx_attention_match *match = state;
  bool expands =
      node->op == TX_OP_READ && node->stage->kind == TX_STAGE_MAP && belongs_in_scores(match, node);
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
static tx_expr without_scaling_map(const tx_attention_match *match, tx_expr value) {
  tx_expr read = tx_operand_of(match->graph, match->scores, value).value;
  if (read->op != TX_OP_READ || read->stage->kind != TX_STAGE_MAP)
    return value;
  tx_expr body = read->stage->body;
  if (body->op != TX_OP_MULTIPLY && body->op != TX_OP_DIVIDE)
    return value;
  int side = body->op == TX_OP_MULTIPLY && tx_is_constant(body->operands[0]);
  bool scales = body->operands[side]->op == TX_OP_READ && tx_is_constant(body->operands[1 - side]);
  return scales ? tx_expand_read(match->graph, read) : value;
}

// A range check that counts only under the mask would make the keys differ from query to query, so it is made
// on the scores.
static tx_expr move_masked_check(void *state, tx_expr original, tx_expr node) {
  (void)original;
  tx_attention_match *match = state;
  tx_graph *graph = match->graph;
  if (node->op != TX_OP_CHECK)
    return node;
  const tx_expr *parts = node->operands;
  bool spreads = parts[1]->indices & ~parts[0]->indices & tx_output_indices(match->scores);
  tx_expr moved = tx_check(graph, node->number, match->scaled, parts[1], parts[2], parts[3]);
  if (!spreads || tx_varies_by_term(match->scores, moved))
    return node;
  match->scaled = moved;
  return parts[0];
}

static bool split_scores(tx_attention_match *match) {
  tx_graph *graph = match->graph;
  match->scaled = match->raw_score = tx_variable(graph, match->scores->body->type);
  tx_expr term = match->scores->body;
  tx_rewrite(graph, &term, 1, move_masked_check, match);
  tx_factors written = tx_list_weight_factors(match, term);
  TX_EACH (whole, written) {
    tx_factors parts = whole->op == TX_OP_MULTIPLY
                           ? tx_list_weight_factors(match, without_scaling_map(match, whole->value))
                           : (tx_factors){whole, 1, 1};
    TX_EACH (part, parts) {
      tx_expr *place = !tx_varies_by_term(match->scores, part->value) ? &match->scaled
                       : tx_mentions(graph, part->value, match->key)  ? &match->operands[TX_KEYS]
                                                                      : &match->operands[TX_QUERIES];
      *place = tx_apply_factor(graph, *place, *part);
    }
  }
  if (!match->operands[TX_QUERIES] || !match->operands[TX_KEYS])
    return false;
  match->operands[TX_KEYS] = tx_operand_of(graph, match->scores, match->operands[TX_KEYS]).value;
  return true;
}

// Where a reduction's indices are among the axes. It must run over the key, and may have one index of its
// own.
static bool line_up(tx_attention_match *match, tx_key_reduction *reduction, tx_expr *point) {
  const tx_stage *stage = reduction->stage;
  if (!tx_invert_read(match->graph, stage, reduction->read, match->scores->domain, point))
    return false;
  for (int k = 0; k < stage->rank; k++) {
    if (point[k])
      continue;
    if (reduction->value_index || match->value_axis || stage->combine != TX_COMBINE_SUM)
      return false;
    reduction->value_index = stage->domain[k];
    point[k] = match->value_axis = tx_fresh_index(match->graph, tx_extent(stage->domain[k]));
  }
  tx_expr key = point[stage->rank];
  if (!key || key->op != TX_OP_INDEX || (match->key && key != match->key))
    return false;
  bool is_first = !match->key;
  match->key = key;
  return is_first ? split_scores(match) : match->operands[TX_QUERIES] && match->operands[TX_KEYS];
}

// The same where one index runs over the heads and their elements, as in sum[j](p[c // 64, i, j] * v[j, c]).
static bool line_up_flattened(tx_attention_match *match, tx_key_reduction *reduction, tx_expr term,
                              tx_expr *point) {
  tx_graph *graph = match->graph;
  const tx_stage *stage = reduction->stage;
  if (stage->rank == 0)
    return false;
  int last = stage->rank - 1;
  tx_expr index = stage->domain[last], domain[TX_MAX_DOMAIN];
  int64_t width = tx_find_group(graph, reduction->read, index);
  if (width == 1)
    return false;
  for (int k = 0; k < stage->depth; k++)
    domain[k] =
        k == last ? tx_index(graph, k, tx_quotient(graph, tx_extent(index), width)) : stage->domain[k];
  tx_expr element = tx_fresh_index(graph, tx_integer(graph, width)),
          joined = tx_add(graph, tx_times(graph, domain[last], width), element);
  tx_key_reduction by_head = {.stage =
                                  &(tx_stage){.rank = stage->rank, .depth = stage->depth, .domain = domain},
                              .read = tx_substitute(graph, reduction->read, &index, &joined, 1)};
  bool mixes = tx_mentions(graph, tx_substitute(graph, term, &index, &joined, 1), element);
  if ((mixes && (match->value_axis || stage->combine != TX_COMBINE_SUM)) ||
      tx_mentions(graph, by_head.read, element) || !line_up(match, &by_head, point) || by_head.value_index)
    return false;
  if (mixes) {
    match->value_axis = element;
    reduction->value_index = tx_remainder(graph, index, width);
  }
  point[last] = tx_add(graph, tx_times(graph, point[last], width), element);
  return true;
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
  tx_expr term = expand(match, stage->body, expand_between), point[TX_MAX_DOMAIN];
  reduction->read = only_read_of_scores(match, term);
  if (!reduction->read ||
      !(line_up(match, reduction, point) || line_up_flattened(match, reduction, term, point)))
    return false;
  tx_expr stand_in = tx_variable(graph, reduction->read->type);
  term = tx_substitute(graph, term, &reduction->read, &stand_in, 1);
  term = tx_substitute(graph, term, stage->domain, point, stage->depth);
  term = expand(match, tx_substitute(graph, term, &stand_in, &match->scaled, 1), expand_others);
  reduction->rounds = tx_is_narrow_float(stage->type) || reads_only_narrow_between(match, stage);
  tx_normalise_term(match, term, reduction);
  if (stage->combine == TX_COMBINE_MAX)
    match->row_max_mask = reduction->mask;
  return reduction->score && tx_mentions(graph, reduction->score, match->raw_score) &&
         (!reduction->value_index ||
          (reduction->values && !tx_mentions(graph, reduction->values, match->raw_score)));
}
