// Keeps the NaNs of excluded keys out of the terms of masked reductions, and of the maps on the way to them.
#include "ir/loop/loop.h"
#include "ir/mask/mask.h"
#include "ir/mask/masker.h"

typedef struct {
  const tx_masker *masker;
  const tx_stage *stage;
  const tx_masking *masking;
  unsigned keys;
  tx_key_demand demand;
} guard;

static bool follows_keys(const guard *guard, tx_expr expr) { return expr->indices & guard->keys; }

static bool is_made_of_weights(const tx_masker *masker, tx_expr expr) {
  tx_exprs reads = tx_find_nodes(masker->graph, expr, TX_OP_READ);
  TX_EACH (read, reads)
    if (!masker->stages[(*read)->stage->id].is_weights)
      return false;
  return reads.count > 0;
}

// Without a softmax, a product with `weights` is a layer, and they are no values of keys.
static bool may_spoil(const guard *guard, tx_expr other, tx_vanishing vanishing) {
  bool is_finite =
      tx_is_constant(other) || (other->op == TX_OP_CONVERT && !tx_is_float(other->operands[0]->type));
  return !is_finite && follows_keys(guard, other) &&
         (vanishing.is_score || !is_made_of_weights(guard->masker, other));
}

// Values must stay the same for all the queries that share them, or the sum would be no product. The weight
// itself is left alone: in a row with no keys it is NaN, which must show.
static tx_expr guard_operand(const guard *guard, tx_expr original, tx_expr node, int side) {
  tx_graph *graph = guard->masker->graph;
  tx_expr weight = original->operands[side], other = original->operands[1 - side],
          operands[] = {node->operands[0], node->operands[1]};
  tx_vanishing vanishing = tx_vanishing_of(guard->masking, weight),
               own = tx_vanishing_of(guard->masking, other);
  if (!vanishing.kept || !tx_absorbs(original->op, side, vanishing.value) ||
      !may_spoil(guard, other, vanishing))
    return node;
  tx_expr kept = own.kept && isfinite(own.value) && original->op != TX_OP_DIVIDE
                     ? tx_other_conjuncts(graph, vanishing.kept, own.kept)
                     : vanishing.kept;
  if (follows_keys(guard, kept) && other->indices & ~weight->indices)
    kept = tx_for_some_user(graph, kept, other);
  if (!follows_keys(guard, kept))
    return node;
  operands[1 - side] =
      tx_select(graph, kept, operands[1 - side], tx_real(graph, node->type, original->op == TX_OP_DIVIDE));
  return tx_rebuild(graph, node, operands);
}

// x + where(c, 0, -inf) => where(c, x + where(c, 0, -inf), -inf)
static tx_expr guard_sum(const guard *guard, tx_expr original, tx_expr node) {
  tx_graph *graph = guard->masker->graph;
  tx_vanishing vanishing = tx_vanishing_of(guard->masking, original);
  if (!vanishing.kept || !isinf(vanishing.value) || !follows_keys(guard, vanishing.kept))
    return node;
  for (int side = 0; side < 2; side++)
    if (tx_vanishing_of(guard->masking, original->operands[side]).kept != vanishing.kept &&
        may_spoil(guard, original->operands[side], vanishing))
      return tx_select(graph, vanishing.kept, node, tx_real(graph, node->type, vanishing.value));
  return node;
}

static tx_expr guard_node(void *state, tx_expr original, tx_expr node) {
  const guard *guard = state;
  if (node->op != original->op)
    return node;
  switch (node->op) {
  case TX_OP_CHECK: return tx_guard_check(guard->masker, guard->stage, node, guard->demand);
  case TX_OP_ADD:
  case TX_OP_SUBTRACT: return guard_sum(guard, original, node);
  case TX_OP_MULTIPLY:
  case TX_OP_DIVIDE: return guard_operand(guard, original, guard_operand(guard, original, node, 0), 1);
  default: return node;
  }
}

static void describe(tx_masker *masker, const tx_stage *stage) {
  tx_graph *graph = masker->graph;
  tx_masking *masking = &masker->stages[stage->id];
  if (!stage->body) {
    masking->is_weights = stage->kind == TX_STAGE_PARAMETER &&
                          graph->parameters.items[stage->parameter].kind == TX_PARAMETER_WEIGHTS;
    return;
  }
  masking->is_weights = !stage->base && is_made_of_weights(masker, stage->body);
  masking->has_checks = stage->body->contents & TX_HAS_CHECK;
  tx_stages inputs = tx_stage_inputs(graph, stage);
  TX_EACH (input, inputs)
    masking->has_checks |= masker->stages[(*input)->id].has_checks;
  graph->span = stage->span; // the stages that are added for a stage belong to its line
  tx_find_vanishing(masker, stage);
}

static void guard_stage(const tx_masker *masker, tx_stage *stage) {
  masker->graph->span = stage->span;
  guard guard = {masker, stage, &masker->stages[stage->id], tx_masked_keys(masker, stage),
                 tx_find_demand(masker, stage)};
  tx_pass_demand(masker, stage, guard.demand);
  if (guard.demand.keys)
    tx_stage_rewrite(masker->graph, stage, guard_node, &guard);
}

static void guard_stages(const tx_masker *masker) {
  tx_graph *graph = masker->graph;
  TX_EACH (result, graph->results)
    masker->stages[result->stage->id].needed = tx_boolean(graph, true);
  TX_EACH (loop, graph->loops)
    TX_EACH (exit, (*loop)->exits) {
      masker->stages[(*exit)->id].needed = masker->stages[(*loop)->counter->id].needed =
          tx_boolean(graph, true);
      if ((*exit)->twin)
        masker->stages[(*exit)->twin->id].needed = tx_boolean(graph, true);
    }
  if (graph->requirement)
    masker->stages[graph->requirement->id].needed = tx_boolean(graph, true);
  for (int id = masker->count - 1; id >= 0; id--)
    if (masker->stages[id].needed)
      guard_stage(masker, graph->stages.items[id]);
  tx_restore_order(graph); // a guard may read a stage that comes later
}

const bool *tx_apply_masks(tx_graph *graph) {
  tx_masker masker = {.graph = graph,
                      .stages = TX_NEW_ARRAY(graph->context, tx_masking, graph->stages.count),
                      .count = graph->stages.count,
                      .is_masked = TX_NEW_ARRAY(graph->context, bool, graph->sites.count)};
  tx_find_nesting(graph);
  for (int id = 0; id < masker.count; id++)
    describe(&masker, graph->stages.items[id]);
  if (tx_find_keys(&masker))
    guard_stages(&masker);
  graph->span = (tx_span){0};
  return masker.is_masked;
}
