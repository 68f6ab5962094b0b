#include "passes/gemm/chosen.h"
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

static bool reads_a_copy(tx_graph *graph, tx_expr read) {
  return tx_reads_map(graph, read) && under_checks(read->stage->body)->op == TX_OP_READ &&
         under_checks(read->stage->body)->stage->type == read->stage->type && !tx_rounding_shows(read->stage);
}

tx_expr tx_behind_copies(tx_graph *graph, tx_expr value) {
  for (tx_expr read; reads_a_copy(graph, read = under_checks(value));)
    value = tx_substitute(graph, value, &read, (tx_expr[]){tx_expand_read(graph, read)}, 1);
  return value;
}

// Zero, once all the checks within a value have been made.
static tx_expr make_checks(tx_graph *graph, const tx_stage *sum, tx_expr value) {
  tx_expr zero = tx_zero(graph, TX_I32), checked = zero,
          has_terms = tx_below(graph, tx_integer(graph, 0), tx_count_points(graph, sum->domain, sum->depth));
  tx_exprs checks = tx_find_nodes(graph, value, TX_OP_CHECK);
  TX_EACH (check, checks) {
    tx_expr parts[] = {checked, tx_and(graph, has_terms, (*check)->operands[1]), (*check)->operands[2],
                       (*check)->operands[3]};
    for (int k = 1; k < TX_COUNT(parts); k++)
      parts[k] = tx_without_checks(graph, parts[k]);
    checked = tx_rebuild(graph, *check, parts);
  }
  if (checked == zero)
    return tx_integer(graph, 0);
  tx_exprs indices = tx_oldest_first(tx_find_nodes(graph, checked, TX_OP_INDEX));
  tx_stage *stage = indices.count == 0 ? tx_stage_map(graph, TX_I32, NULL, 0, checked)
                                       : tx_stage_reduce(graph, TX_I32, TX_COMBINE_SUM, indices.items, 0,
                                                         indices.count, checked);
  stage->name = "checked";
  return tx_convert(graph, tx_read(graph, tx_placed_like(stage, sum), NULL), TX_I64);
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
  value = tx_behind_copies(graph, value);
  tx_expr read = tx_without_checks(graph, value), subscripts[TX_MAX_RANK];
  int chosen = chosen_dimension(read);
  if (chosen < 0)
    return NULL;
  for (int k = 0; k < read->count; k++)
    subscripts[k] = with_offset_apart(graph, read->operands[k], read->stage->shape[k]);
  subscripts[chosen] = tx_add(graph, subscripts[chosen], make_checks(graph, sum, value));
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
