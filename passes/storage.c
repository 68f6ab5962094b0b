// Settles what each stage is stored as, should it reach memory: from here on that is its type. And gives
// every result a computed stage of its own.
#include "passes/edit.h"
#include "passes/passes.h"

// Below this many elements, keeping a narrow float in f32 costs no time to speak of.
enum { SMALLEST_ROUNDED = 1 << 20 };

enum { DEEPEST_FACTOR = 8 };

// What is known of a value, as bits.
enum { FITS = 1, IS_EXTREME = 2 };

// FITS: storing it as `type` loses nothing. IS_EXTREME: it may be the maximum or minimum of values that do
// not fit.
static unsigned facts_of(tx_expr node, tx_dtype type, const tx_map *facts) {
  if (node->op == TX_OP_READ)
    return node->stage->type == type ? FITS : tx_bits_at(facts, node->stage);
  if (node->op == TX_OP_CONVERT || tx_is_constant(node))
    return tx_is_constant(node) || node->target == type ? FITS : 0;
  if (node->op == TX_OP_CHECK)
    return tx_bits_at(facts, node->operands[0]);
  if (node->op != TX_OP_SELECT && node->op != TX_OP_MAX && node->op != TX_OP_MIN)
    return 0;
  unsigned a = tx_bits_at(facts, node->operands[node->count - 2]),
           b = tx_bits_at(facts, node->operands[node->count - 1]);
  return a & b & FITS ? FITS : tx_is_extreme(node) ? IS_EXTREME : (a | b) & IS_EXTREME;
}

// A maximum must go on equalling one of its elements, also where it is written out or passed on by a map.
static bool holds_extreme(tx_graph *graph, const tx_stage *stage, tx_map *facts) {
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  TX_EACH (node, nodes)
    tx_set_bits(graph->context, facts, *node, facts_of(*node, stage->type, facts));
  bool holds = stage->kind == TX_STAGE_MAP ? tx_bits_at(facts, stage->body) & IS_EXTREME
                                           : stage->combine != TX_COMBINE_SUM;
  tx_set_bits(graph->context, facts, stage, holds ? IS_EXTREME : 0);
  return holds;
}

static bool is_factor(tx_expr term, tx_expr read, int depth) {
  if (term->op != TX_OP_MULTIPLY || depth == DEEPEST_FACTOR)
    return term == read;
  return is_factor(term->operands[0], read, depth + 1) || is_factor(term->operands[1], read, depth + 1);
}

// A product with few rows reads its small input again for each few of its outputs. What is subtracted or
// divided by is no such input but a statistic, which needs its precision and its range.
static bool is_read_over_and_over(tx_graph *graph, const tx_usage *usage) {
  TX_EACH (use, usage->uses) {
    const tx_stage *sum = use->reader;
    if (tx_is_plain_sum(sum) && tx_stage_points(sum) >= SMALLEST_ROUNDED &&
        is_factor(sum->body, use->read, 0) && tx_mentions(graph, use->read, sum->domain[sum->depth - 1]))
      return true;
  }
  return false;
}

static bool is_worth_rounding(tx_graph *graph, const tx_stage *stage, const tx_usage *usage, tx_map *facts) {
  if (stage->kind == TX_STAGE_PARAMETER || stage->kind == TX_STAGE_UPDATE)
    return true;
  if (stage->kind == TX_STAGE_TABLE || holds_extreme(graph, stage, facts))
    return false;
  bool is_rounded =
      stage->kind == TX_STAGE_MAP && stage->body->op == TX_OP_CONVERT && stage->body->target == stage->type;
  return is_rounded || tx_stage_elements(stage) >= SMALLEST_ROUNDED || is_read_over_and_over(graph, usage);
}

static void widen(tx_graph *graph, tx_stage *stage) {
  tx_dtype narrow = stage->type;
  stage->type = TX_F32;
  TX_EACH (result, graph->results)
    if (result->stage == stage)
      result->stage = tx_copy_stage(graph, stage, narrow);
}

static bool is_pinned(const tx_usage *usage) {
  TX_EACH (use, usage->uses)
    if (tx_needs_memory(use))
      return true;
  return false;
}

// There are atomic adds only from 32 bits up, and narrow floats are summed in f32 anyway.
static void add_in_wider_type(tx_graph *graph, tx_stage *update) {
  tx_dtype wide = tx_is_float(update->type) ? TX_F32 : TX_I32;
  tx_expr body = update->body->type == wide ? update->body : tx_convert(graph, update->body, wide);
  tx_stage *base = tx_copy_stage(graph, update->base, wide);
  tx_stage *sum =
      tx_stage_update(graph, base, TX_COMBINE_SUM, update->domain, update->depth, update->target, body);
  tx_become_map(graph, update, tx_copy_stage(graph, tx_placed_like(sum, update), update->type)->body);
}

// States choose first, since they may be updated in place.
static void separate_results(tx_graph *graph) {
  tx_map taken = {0};
  for (int states = 1; states >= 0; states--)
    TX_EACH (result, graph->results) {
      if ((result->state >= 0) != states ||
          (states && result->stage == graph->parameters.items[result->state].stage))
        continue;
      if (!result->stage->body || tx_map_get(&taken, result->stage))
        result->stage = tx_copy_stage(graph, result->stage, result->stage->type);
      result->stage->name = result->name;
      tx_map_put(graph->context, &taken, result->stage, result);
    }
}

void tx_choose_storage(tx_graph *graph) {
  const tx_usage *usage = tx_find_uses(graph);
  tx_stages stages = tx_take_stages(graph);
  tx_map facts = {0}; // of nodes and of stages
  for (int k = 0; k < stages.count; k++) {
    tx_stage *stage = stages.items[k];
    if (stage->kind == TX_STAGE_UPDATE && stage->combine == TX_COMBINE_SUM && tx_type_bytes(stage->type) < 4)
      add_in_wider_type(graph, stage);
    tx_put_stage(graph, stage);
    if (tx_is_narrow_float(stage->type) && usage[k].uses.count > 0 && !is_pinned(&usage[k]) &&
        !is_worth_rounding(graph, stage, &usage[k], &facts))
      widen(graph, stage);
  }
  separate_results(graph);
}
