#include "passes/gemm/chosen.h"
#include "ir/analysis/logic.h"
#include "ir/analysis/rounding.h"

// The first that has data, or -1.
static int chosen_dimension(tx_expr read) {
  for (int k = 0; read->op == TX_OP_READ && k < read->count; k++)
    if (read->operands[k]->contents & TX_HAS_DATA)
      return k;
  return -1;
}

static tx_expr under_checks(tx_expr value) {
  return value->op == TX_OP_CHECK ? under_checks(value->operands[0]) : value;
}

// Data may choose what is outside a copy, which is zero. So it must be outside the source too, as it is if
// the copy is one layer of a cache, or a transpose.
static bool has_bounds_of_source(tx_graph *graph, tx_expr read) {
  tx_expr source = tx_at_read(graph, read, read->stage->body);
  return source->op == TX_OP_READ && !(read->stage->body->contents & TX_HAS_CHECK) &&
         tx_equals(tx_other_conjuncts(graph, tx_stage_has(graph, read->stage, read->operands),
                                      tx_stage_has(graph, source->stage, source->operands)),
                   1);
}

static bool reads_a_copy(tx_graph *graph, tx_expr read) {
  if (read->op != TX_OP_READ || read->stage->kind != TX_STAGE_MAP)
    return false;
  tx_expr source = under_checks(read->stage->body);
  return source->op == TX_OP_READ && source->stage->type == read->stage->type &&
         !tx_rounding_shows(read->stage) &&
         (tx_stays_inside(graph, read) || has_bounds_of_source(graph, read));
}

tx_expr tx_behind_copies(tx_graph *graph, tx_expr value) {
  for (tx_expr read; reads_a_copy(graph, read = under_checks(value));)
    value = tx_substitute(graph, value, &read, (tx_expr[]){tx_at_read(graph, read, read->stage->body)}, 1);
  return value;
}

static tx_expr show_choice(void *graph, tx_expr original, tx_expr node) {
  tx_expr source = original->op == TX_OP_READ ? tx_behind_copies(graph, node) : node;
  return chosen_dimension(under_checks(source)) >= 0 ? source : node;
}

tx_expr tx_show_choices(tx_graph *graph, tx_expr expr) {
  tx_rewrite(graph, &expr, 1, show_choice, graph);
  return expr;
}

typedef struct {
  tx_graph *graph;
  unsigned indices;
  tx_expr has_terms, checked;
} check_taker;

static tx_expr take_check(void *state, tx_expr original, tx_expr node) {
  check_taker *taker = state;
  const tx_expr *parts = node->operands;
  if (original->op != TX_OP_CHECK || node->op != TX_OP_CHECK ||
      (parts[1]->indices | parts[2]->indices) & ~taker->indices)
    return node;
  taker->checked = tx_check(taker->graph, (int)node->number, taker->checked,
                            tx_and(taker->graph, taker->has_terms, parts[1]), parts[2], parts[3]);
  return parts[0];
}

tx_expr tx_take_checks(tx_graph *graph, const tx_stage *stage, unsigned indices, tx_expr *roots, int count) {
  tx_expr zero = tx_integer(graph, 0);
  check_taker taker = {graph, indices,
                       tx_below(graph, zero, tx_count_points(graph, stage->domain, stage->depth)),
                       tx_zero(graph, TX_I32)};
  tx_rewrite(graph, roots, count, take_check, &taker);
  if (tx_is_constant(taker.checked))
    return zero;
  tx_exprs used = tx_oldest_first(tx_find_nodes(graph, taker.checked, TX_OP_INDEX));
  tx_stage *checked = used.count == 0 ? tx_stage_map(graph, TX_I32, NULL, 0, taker.checked)
                                      : tx_stage_reduce(graph, TX_I32, TX_COMBINE_SUM, used.items, 0,
                                                        used.count, taker.checked);
  checked->name = "checked";
  return tx_convert(graph, tx_read(graph, tx_placed_like(checked, stage), NULL), TX_I64);
}

// i64(start + i32(j)) => i64(start) + j, which views can follow. Where the sum would wrap, both are out of
// range.
static tx_expr with_offset_apart(tx_graph *graph, tx_expr subscript, tx_expr extent) {
  const int64_t most = 1 << 30;
  tx_expr sum = subscript->op == TX_OP_CONVERT ? subscript->operands[0] : subscript;
  for (int k = 0; sum->op == TX_OP_ADD && sum->type == TX_I32 && extent->range.high <= most && k < 2; k++) {
    tx_expr offset = sum->operands[k];
    if (offset->indices && !(offset->contents & TX_HAS_DATA) && offset->range.low >= -most)
      return tx_add(graph, tx_convert(graph, sum->operands[1 - k], TX_I64),
                    tx_convert(graph, offset, TX_I64));
  }
  return subscript;
}

tx_expr tx_as_chosen_read(tx_graph *graph, const tx_stage *sum, tx_expr value) {
  tx_expr read = tx_behind_copies(graph, value), subscripts[TX_MAX_RANK];
  int chosen = chosen_dimension(tx_without_checks(graph, read));
  if (chosen < 0)
    return NULL;
  tx_expr checked = tx_take_checks(graph, sum, ~0U, &read, 1);
  for (int k = 0; k < read->count; k++)
    subscripts[k] = with_offset_apart(graph, read->operands[k], read->stage->shape[k]);
  subscripts[chosen] = tx_add(graph, subscripts[chosen], checked);
  return tx_read(graph, read->stage, subscripts);
}

bool tx_gathers_for_products(tx_graph *graph, const tx_stage *stage, const tx_usage *usage) {
  if (stage->kind != TX_STAGE_MAP || chosen_dimension(under_checks(stage->body)) < 0 || usage->is_result)
    return false;
  TX_EACH (use, usage->uses)
    if (!tx_is_product(graph, use->reader))
      return false;
  return true;
}
