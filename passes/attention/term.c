// Puts a reduction's term in terms of the dots' own indices, with the maps between them inlined, so that
// the terms of different reductions can be compared.
#include "passes/attention/joint.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/gemm/operands.h"
#include "passes/plan/invert.h"

enum { MOST_NODES = 400, CHEAP_MAP = 8 /* instructions */ };

// A map for all pairs must not reach memory, and a cheap one may hide a mask.
static bool belongs_in_scores(const tx_joint *joint, tx_expr read) {
  tx_graph *graph = joint->graph;
  if (!tx_mentions(graph, read, joint->key) ||
      (joint->value_axis && tx_mentions(graph, read, joint->value_axis)))
    return false;
  return read->indices & ~joint->operands[TX_KEYS]->indices & tx_output_indices(joint->dots) ||
         tx_nodes_cost(tx_stage_nodes(graph, read->stage)) <= CHEAP_MAP;
}

static tx_expr expand_family(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const tx_joint *joint = state;
  return node->op == TX_OP_READ && tx_map_get(&joint->family, node->stage)
             ? tx_expand_read(joint->graph, node)
             : node;
}

static tx_expr expand_others(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const tx_joint *joint = state;
  bool expands =
      node->op == TX_OP_READ && node->stage->kind == TX_STAGE_MAP && belongs_in_scores(joint, node);
  return expands ? tx_expand_read(joint->graph, node) : node;
}

static tx_expr expand(tx_joint *joint, tx_expr expr, tx_rule *rule) {
  return tx_expand(joint->graph, expr, rule, joint, TX_MOST_JOINED_MAPS + 1, MOST_NODES);
}

// NULL unless there is just one, and no other way to the dots.
static tx_expr only_read_of_dots(const tx_joint *joint, tx_expr term) {
  tx_expr read = NULL;
  tx_exprs reads = tx_find_nodes(joint->graph, term, TX_OP_READ);
  TX_EACH (other, reads) {
    if (tx_map_get(&joint->family, (*other)->stage) || (read && (*other)->stage == joint->dots))
      return NULL;
    read = (*other)->stage == joint->dots ? *other : read;
  }
  return read;
}

// Scaling the queries first is the same as scaling the dots, and needs no kernel.
static tx_expr without_scaling_map(const tx_joint *joint, tx_expr value) {
  tx_expr read = tx_operand_of(joint->graph, joint->dots, value).value;
  if (read->op != TX_OP_READ || read->stage->kind != TX_STAGE_MAP)
    return value;
  tx_expr body = read->stage->body;
  if (body->op != TX_OP_MULTIPLY && body->op != TX_OP_DIVIDE)
    return value;
  int side = body->op == TX_OP_MULTIPLY && tx_is_constant(body->operands[0]);
  bool scales = body->operands[side]->op == TX_OP_READ && tx_is_constant(body->operands[1 - side]);
  return scales ? tx_expand_read(joint->graph, read) : value;
}

// A range check that counts only under the mask would make the keys differ from query to query, so it is made
// on the dots.
static tx_expr move_masked_check(void *state, tx_expr original, tx_expr node) {
  (void)original;
  tx_joint *joint = state;
  tx_graph *graph = joint->graph;
  if (node->op != TX_OP_CHECK)
    return node;
  const tx_expr *parts = node->operands;
  bool spreads = parts[1]->indices & ~parts[0]->indices & tx_output_indices(joint->dots);
  tx_expr moved = tx_check(graph, node->number, joint->scaled, parts[1], parts[2], parts[3]);
  if (!spreads || tx_varies_by_term(joint->dots, moved))
    return node;
  joint->scaled = moved;
  return parts[0];
}

static bool split_dots(tx_joint *joint) {
  tx_graph *graph = joint->graph;
  joint->scaled = joint->dot = tx_variable(graph, joint->dots->body->type);
  tx_expr term = joint->dots->body;
  tx_rewrite(graph, &term, 1, move_masked_check, joint);
  tx_factors written = tx_list_weight_factors(joint, term);
  TX_EACH (whole, written) {
    tx_factors parts = whole->op == TX_OP_MULTIPLY
                           ? tx_list_weight_factors(joint, without_scaling_map(joint, whole->value))
                           : (tx_factors){whole, 1, 1};
    TX_EACH (part, parts) {
      tx_expr *place = !tx_varies_by_term(joint->dots, part->value)  ? &joint->scaled
                       : tx_mentions(graph, part->value, joint->key) ? &joint->operands[TX_KEYS]
                                                                     : &joint->operands[TX_QUERIES];
      *place = tx_apply_factor(graph, *place, *part);
    }
  }
  if (!joint->operands[TX_QUERIES] || !joint->operands[TX_KEYS])
    return false;
  joint->operands[TX_KEYS] = tx_operand_of(graph, joint->dots, joint->operands[TX_KEYS]).value;
  return true;
}

// Where a reduction's indices are among the axes. It must run over the key, and may have one index of its
// own.
static bool line_up(tx_joint *joint, tx_weighing *weighing, tx_expr *point) {
  const tx_stage *stage = weighing->stage;
  if (!tx_invert_read(joint->graph, stage, weighing->read, joint->dots->domain, point))
    return false;
  for (int k = 0; k < stage->rank; k++) {
    if (point[k])
      continue;
    if (weighing->value_index || joint->value_axis || stage->combine != TX_COMBINE_SUM)
      return false;
    weighing->value_index = stage->domain[k];
    point[k] = joint->value_axis = tx_fresh_index(joint->graph, tx_extent(stage->domain[k]));
  }
  tx_expr key = point[stage->rank];
  if (!key || key->op != TX_OP_INDEX || (joint->key && key != joint->key))
    return false;
  bool is_first = !joint->key;
  joint->key = key;
  return is_first ? split_dots(joint) : joint->operands[TX_QUERIES] && joint->operands[TX_KEYS];
}

// The same where one index runs over the heads and their elements, as in sum[j](p[c // 64, i, j] * v[j, c]).
static bool line_up_flattened(tx_joint *joint, tx_weighing *weighing, tx_expr term, tx_expr *point) {
  tx_graph *graph = joint->graph;
  const tx_stage *stage = weighing->stage;
  if (stage->rank == 0)
    return false;
  int last = stage->rank - 1;
  tx_expr index = stage->domain[last], domain[TX_MAX_DOMAIN];
  int64_t width = tx_find_group(graph, weighing->read, index);
  if (width == 1)
    return false;
  for (int k = 0; k < stage->depth; k++)
    domain[k] =
        k == last ? tx_index(graph, k, tx_quotient(graph, tx_extent(index), width)) : stage->domain[k];
  tx_expr element = tx_fresh_index(graph, tx_integer(graph, width)),
          joined = tx_add(graph, tx_times(graph, domain[last], width), element);
  tx_weighing by_head = {.stage = &(tx_stage){.rank = stage->rank, .depth = stage->depth, .domain = domain},
                         .read = tx_substitute(graph, weighing->read, &index, &joined, 1)};
  bool mixes = tx_mentions(graph, tx_substitute(graph, term, &index, &joined, 1), element);
  if ((mixes && (joint->value_axis || stage->combine != TX_COMBINE_SUM)) ||
      tx_mentions(graph, by_head.read, element) || !line_up(joint, &by_head, point) || by_head.value_index)
    return false;
  if (mixes) {
    joint->value_axis = element;
    weighing->value_index = tx_remainder(graph, index, width);
  }
  point[last] = tx_add(graph, tx_times(graph, point[last], width), element);
  return true;
}

static bool reads_only_narrow_family(const tx_joint *joint, const tx_stage *stage) {
  tx_stages inputs = tx_stage_inputs(joint->graph, stage);
  TX_EACH (input, inputs)
    if ((*input == joint->dots || tx_map_get(&joint->family, *input)) && !tx_is_narrow_float((*input)->type))
      return false;
  return true;
}

bool tx_understand_term(tx_joint *joint, tx_weighing *weighing) {
  tx_graph *graph = joint->graph;
  const tx_stage *stage = weighing->stage;
  tx_expr term = expand(joint, stage->body, expand_family), point[TX_MAX_DOMAIN];
  weighing->read = only_read_of_dots(joint, term);
  if (!weighing->read ||
      !(line_up(joint, weighing, point) || line_up_flattened(joint, weighing, term, point)))
    return false;
  tx_expr stand_in = tx_variable(graph, weighing->read->type);
  term = tx_substitute(graph, term, &weighing->read, &stand_in, 1);
  term = tx_substitute(graph, term, stage->domain, point, stage->depth);
  term = expand(joint, tx_substitute(graph, term, &stand_in, &joint->scaled, 1), expand_others);
  weighing->rounds = tx_is_narrow_float(stage->type) || reads_only_narrow_family(joint, stage);
  tx_weigh(joint, term, weighing);
  if (stage->combine == TX_COMBINE_MAX)
    joint->peak_mask = weighing->mask;
  return weighing->score && tx_mentions(graph, weighing->score, joint->dot) &&
         (!weighing->value_index || (weighing->values && !tx_mentions(graph, weighing->values, joint->dot)));
}
