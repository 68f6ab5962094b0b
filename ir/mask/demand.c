// The keys and values may be gathered in statements of their own, which know of no mask. So where a masked
// reduction needs its operands is passed on to the stages that they come from, and guards the checks there.
#include "ir/analysis/solve.h"
#include "ir/mask/masker.h"

tx_key_demand tx_find_demand(const tx_masker *masker, const tx_stage *stage) {
  const tx_masking *masking = &masker->stages[stage->id];
  unsigned keys = tx_masked_keys(masker, stage);
  tx_expr kept = keys ? tx_vanishing_of(masking, stage->body).kept : tx_boolean(masker->graph, true);
  return (tx_key_demand){tx_all_conjuncts(masker->graph, masking->needed, kept),
                         keys | (tx_equals(masking->needed, 1) ? 0 : masking->needed_keys)};
}

// What the mask itself is made of is always needed.
static bool belongs_to_keys(tx_graph *graph, tx_expr node, tx_key_demand demand) {
  return demand.keys && node->indices & demand.keys &&
         !tx_mentions(graph, demand.condition, tx_without_checks(graph, node));
}

// Over the indices of the stage that is read.
static tx_expr demand_for_elements(tx_graph *graph, const tx_stage *reader, tx_expr read, tx_expr demand) {
  tx_expr elements[TX_MAX_RANK];
  for (int k = 0; k < read->count; k++) {
    if (read->operands[k]->contents & TX_HAS_DATA)
      return tx_boolean(graph, true);
    elements[k] = tx_fresh_index(graph, read->stage->shape[k]);
  }
  tx_solution solution = tx_solve_read(graph, reader, read, elements);
  tx_exprs users = solution.free;
  for (int k = 0; k < reader->depth; k++)
    if (!(read->indices >> k & 1))
      TX_PUSH(graph->context, users, reader->domain[k]);
  demand =
      tx_for_some(graph, tx_substitute(graph, demand, reader->domain, solution.point, reader->depth), users);
  return tx_substitute(graph, demand, elements, read->stage->domain, read->count);
}

static void add_demand(tx_graph *graph, tx_masking *masking, tx_expr demand) {
  tx_expr old = masking->needed ? masking->needed : demand, common = tx_common_conjuncts(graph, old, demand),
          either = tx_binary(graph, TX_OP_OR, tx_other_conjuncts(graph, old, common),
                             tx_other_conjuncts(graph, demand, common));
  masking->needed =
      tx_nodes(graph, &either, 1).count > TX_MOST_MASK_NODES ? common : tx_and(graph, common, either);
}

void tx_pass_demand(const tx_masker *masker, const tx_stage *stage, tx_key_demand demand) {
  tx_graph *graph = masker->graph;
  tx_expr always = tx_boolean(graph, true);
  if (stage->base)
    masker->stages[stage->base->id].needed = always;
  if (stage->taken)
    masker->stages[stage->taken->id].needed = always;
  tx_exprs reads = tx_stage_reads(graph, stage);
  TX_EACH (at, reads) {
    tx_expr read = *at;
    tx_masking *source = &masker->stages[read->stage->id];
    bool follows = (read->stage->kind == TX_STAGE_MAP || read->stage->kind == TX_STAGE_REDUCE) &&
                   source->has_checks && read->stage->runs_in == stage->runs_in &&
                   belongs_to_keys(graph, read, demand);
    if (!follows) {
      source->needed = always;
      continue;
    }
    source->needed_keys |= tx_dimensions_along(read, demand.keys);
    add_demand(graph, source, demand_for_elements(graph, stage, read, demand.condition));
  }
}

// Only later stages have been changed, so no earlier one leads to it.
static bool is_computed_from(tx_graph *graph, tx_expr expr, const tx_stage *stage) {
  tx_stages pending = tx_stage_inputs(graph, &(tx_stage){.body = expr});
  tx_map seen = {0};
  while (pending.count > 0) {
    tx_stage *next = pending.items[--pending.count];
    if (next == stage)
      return true;
    if (next->id < stage->id || tx_map_get(&seen, next))
      continue;
    tx_map_put(graph->context, &seen, next, next);
    tx_stages inputs = tx_stage_dependencies(graph, next);
    TX_EACH (input, inputs)
      TX_PUSH(graph->context, pending, *input);
  }
  return false;
}

// A derivative finds the readers of an element by comparing their subscripts, which no bad one matches.
static tx_expr without_matches(tx_graph *graph, tx_expr condition, tx_expr subscript) {
  tx_exprs parts = tx_conjuncts(graph, condition);
  TX_EACH (part, parts)
    if ((*part)->op == TX_OP_EQUAL && tx_mentions(graph, *part, subscript))
      condition = tx_other_conjuncts(graph, condition, *part);
  return condition;
}

// The guard has no index that a checked read lacks, so an operand of a product stays one. A derivative has
// the check on a condition instead.
tx_expr tx_guard_check(const tx_masker *masker, const tx_stage *stage, tx_expr check, tx_key_demand demand) {
  tx_graph *graph = masker->graph;
  const tx_expr *parts = check->operands;
  bool is_on_condition = stage->is_derived && check->type == TX_BOOL;
  tx_expr guard = tx_other_conjuncts(graph, demand.condition, parts[1]);
  if (!(is_on_condition ? parts[2]->indices & demand.keys : belongs_to_keys(graph, parts[0], demand)) ||
      is_computed_from(graph, guard, stage))
    return check;
  guard = stage->is_derived ? without_matches(graph, guard, parts[2]) : guard;
  guard = is_on_condition ? guard : tx_for_some_user(graph, guard, parts[0]);
  masker->is_masked[check->number] |= !tx_equals(guard, 1);
  return tx_check(graph, (int)check->number, parts[0], tx_and(graph, parts[1], guard), parts[2], parts[3]);
}
