// Settles what each stage is stored as, should it reach memory: from here on that is its type. A stage that
// may be rounded (ir/analysis/rounding.h) is, if that saves time. Also gives every result a computed stage of
// its own.
#include "ir/analysis/factors.h"
#include "ir/analysis/rounding.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"

static bool is_factor(tx_graph *graph, tx_expr term, tx_expr read) {
  tx_factors factors = tx_list_factors(graph, term, NULL, NULL);
  TX_EACH (factor, factors)
    if (factor->value == read)
      return true;
  return false;
}

// A product with few rows reads its small input again for each few of its outputs. What is subtracted or
// divided by is no such input but a statistic, which needs its precision and its range.
static bool is_read_over_and_over(tx_graph *graph, const tx_usage *usage) {
  TX_EACH (use, usage->uses) {
    const tx_stage *sum = use->reader;
    if (tx_is_plain_sum(sum) && tx_is_worth_narrowing(graph, tx_stage_points(sum)) &&
        is_factor(graph, sum->body, use->read) && use->read->indices >> (sum->depth - 1))
      return true;
  }
  return false;
}

static bool is_pinned(const tx_usage *usage) {
  TX_EACH (use, usage->uses)
    if (tx_needs_memory(use))
      return true;
  return false;
}

static bool stays_narrow(tx_graph *graph, const tx_stage *stage, const tx_usage *usage) {
  if (stage->operand) // all ranks must see the same bits
    return stage->operand->type == stage->type;
  if (stage->kind == TX_STAGE_UPDATE || stage->kind == TX_STAGE_PARAMETER || stage->loop)
    return !stage->unrounded;
  if (usage->uses.count == 0)
    return true;
  if (!tx_may_round(stage))
    return stage->table && is_pinned(usage);
  bool is_rounded =
      stage->kind == TX_STAGE_MAP && stage->body->op == TX_OP_CONVERT && stage->body->target == stage->type;
  return is_rounded || is_pinned(usage) || tx_is_worth_narrowing(graph, (double)tx_stage_elements(stage)) ||
         is_read_over_and_over(graph, usage);
}

// Results, and the operands of the tensor cores, become narrow copies.
static void widen(tx_graph *graph, tx_stage *stage, const tx_usage *usage) {
  tx_dtype narrow = stage->type;
  stage->type = TX_F32;
  TX_EACH (result, graph->results)
    if (result->stage == stage)
      result->stage = tx_copy_stage(graph, stage, narrow);
  tx_stage *copy = NULL;
  TX_EACH (use, usage->uses)
    if (use->reader->precision_parts) {
      copy = copy ? copy : tx_copy_stage(graph, stage, narrow);
      copy->pitch = stage->pitch;
      tx_replace_use(graph, use, tx_read(graph, copy, use->read->operands));
    }
}

// There are atomics only from 32 bits up, and narrow floats are summed in f32 anyway.
static void merge_in_wider_type(tx_graph *graph, tx_stage *update) {
  tx_dtype wide = tx_is_float(update->type) ? TX_F32 : TX_I32;
  tx_expr body = update->body->type == wide ? update->body : tx_convert(graph, update->body, wide);
  tx_stage *base = tx_copy_stage(graph, update->base, wide);
  tx_stage *merged = tx_update_like(graph, update, base, update->combine, body);
  tx_become_map(graph, update, tx_copy_stage(graph, tx_placed_like(merged, update), update->type)->body);
  update->unrounded = tx_is_narrow_float(update->type);
}

// States choose first, since they may be updated in place.
static void separate_results(tx_graph *graph) {
  tx_map taken = {0};
  for (int states = 1; states >= 0; states--)
    TX_EACH (result, graph->results) {
      if ((result->state >= 0) != states ||
          (states && result->stage == graph->parameters.items[result->state].stage))
        continue;
      if (!(result->stage->body || result->stage->loop) || tx_map_get(&taken, result->stage))
        result->stage = tx_copy_stage(graph, result->stage, result->stage->type);
      result->stage->name = result->name;
      tx_map_put(graph->context, &taken, result->stage, result);
    }
}

static void store_stage(tx_graph *graph, tx_stage *stage, const tx_usage *usage) {
  if (tx_merges_writes(stage) && tx_type_bytes(stage->type) < 4)
    merge_in_wider_type(graph, stage);
  bool widens = tx_is_narrow_float(stage->type) && !stays_narrow(graph, stage, usage);
  tx_dtype type = widens ? TX_F32 : stage->type;
  if (stage->base && stage->base->type != type) {
    tx_expr body = stage->base->kind == TX_STAGE_MAP ? stage->base->body : NULL;
    stage->base = tx_copy_stage(graph, stage->base, type);
    if (stage->loop && body == tx_zero(graph, TX_F32)) // a loop's kernel can then start from it at once
      stage->base->body = body;
  }
  stage->unrounded = stage->operand ? widens : stage->unrounded;
  tx_put_stage(graph, stage);
  if (widens)
    widen(graph, stage, usage);
  stage->unrounded &= usage->uses.count > 0;
}

void tx_choose_storage(tx_graph *graph) {
  const tx_usage *usage = tx_find_uses(graph);
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages)
    store_stage(graph, *stage, &usage[(*stage)->id]);
  separate_results(graph);
}
