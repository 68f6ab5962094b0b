#include "passes/roundings.h"
#include "ir/analysis/rounding.h"
#include "passes/edit.h"
#include "passes/gemm/operands.h"

typedef struct {
  tx_graph *graph;
  tx_rounder *round;
  void *state;
} applier;

// One that is read as it is stored was rounded there, if at all.
static tx_expr round_factor(const applier *applier, const tx_stage *product, tx_gemm_operand factor) {
  tx_expr value = factor.value;
  if (!tx_is_narrow_float(factor.type) || (value->op == TX_OP_READ && !value->stage->unrounded))
    return value;
  tx_rounding rounding = {
      .span = product->span, .is_factor = true, .type = factor.type, .keeps_range = factor.keeps_range};
  return applier->round(applier->state, applier->graph, &rounding, value);
}

static tx_expr as_f32(tx_graph *graph, tx_expr value) {
  return value->type == TX_F32 ? value : tx_convert(graph, value, TX_F32);
}

static void round_factors(const applier *applier, tx_stage *product, const tx_gemm_operands *found) {
  tx_graph *graph = applier->graph;
  tx_expr a = round_factor(applier, product, found->sides[0]),
          b = round_factor(applier, product, found->sides[1]);
  if (a == found->sides[0].value && b == found->sides[1].value)
    return;
  tx_expr term = tx_multiply(graph, as_f32(graph, a), as_f32(graph, b));
  product->body = found->scale ? tx_multiply(graph, term, found->scale) : term;
}

// The stage keeps its readers, and becomes a map of a copy of itself.
static void round_stage(const applier *applier, tx_stage *stage) {
  tx_graph *graph = applier->graph;
  tx_stage *exact = tx_duplicate(graph->context, stage, 1, sizeof *stage);
  tx_put_stage(graph, exact);
  tx_become_map(graph, stage, NULL);
  tx_rounding rounding = {.name = stage->name, .span = stage->span, .type = stage->type};
  stage->body = applier->round(applier->state, graph, &rounding, tx_read(graph, exact, stage->domain));
}

void tx_apply_roundings(tx_graph *graph, tx_rounder *round, void *state) {
  const applier applier = {graph, round, state};
  const tx_usage *usage = tx_find_uses(graph);
  // Finding a product's factors looks into the stages before it, so that comes before any change.
  tx_gemm_operands *factors = TX_NEW_ARRAY(graph->context, tx_gemm_operands, graph->stages.count);
  bool *multiplies = TX_NEW_ARRAY(graph->context, bool, graph->stages.count);
  TX_EACH (stage, graph->stages)
    multiplies[(*stage)->id] =
        tx_is_narrow_float((*stage)->type) && tx_find_gemm_operands(graph, *stage, &factors[(*stage)->id]);
  tx_stages stages = tx_take_stages(graph);
  for (int k = 0; k < stages.count; k++) {
    tx_stage *stage = stages.items[k];
    if (multiplies[k])
      round_factors(&applier, stage, &factors[k]);
    if (usage[k].uses.count > 0 && tx_rounding_shows(stage))
      round_stage(&applier, stage);
    tx_put_stage(graph, stage);
  }
}
