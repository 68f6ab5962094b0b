#include "passes/gemm/operands.h"
#include "ir/analysis/exponential.h"
#include "ir/analysis/factors.h"
#include "ir/analysis/rounding.h"
#include "passes/edit.h"

static bool is_byte(tx_dtype type) { return type == TX_I8 || type == TX_U8; }

static tx_expr unwidened(tx_expr value) {
  if (value->op != TX_OP_CONVERT || value->target == TX_BOOL || tx_type_bytes(value->target) < 2)
    return value;
  tx_expr inner = value->operands[0];
  bool keeps_integer = !tx_is_float(inner->type) && !tx_is_float(value->type) &&
                       inner->range.low == value->range.low && inner->range.high == value->range.high;
  return keeps_integer || (is_byte(inner->type) && tx_is_float(value->type)) ? unwidened(inner) : value;
}

// A narrow map of a wider stage may round it, and as an operand it should.
static bool only_moves(const tx_stage *map) {
  tx_expr read = unwidened(map->body);
  return read->op == TX_OP_READ &&
         !(tx_is_narrow_float(map->type) && tx_type_bytes(read->stage->type) > tx_type_bytes(map->type));
}

static tx_expr source_of(tx_graph *graph, tx_expr value) {
  for (;;) {
    tx_expr read = unwidened(value);
    if (read->op != TX_OP_READ)
      return value;
    if (!tx_reads_map(graph, read) || read->stage->must_store || !only_moves(read->stage))
      return read;
    value = tx_expand_read(graph, read);
  }
}

// A mask, or a byte less its zero point, is as exact as a byte.
static bool fits_i8(tx_expr value) {
  value = value->op == TX_OP_CONVERT && tx_is_float(value->type) && tx_type_bytes(value->target) > 1
              ? value->operands[0]
              : value;
  return !tx_is_float(value->type) && value->type != TX_U8 && value->range.low >= INT8_MIN &&
         value->range.high <= INT8_MAX;
}

static tx_dtype type_of(tx_graph *graph, const tx_stage *sum, tx_expr value) {
  if (value->op == TX_OP_READ && !value->stage->unrounded)
    return value->stage->type;
  if (value->op == TX_OP_CHECK)
    return type_of(graph, sum, value->operands[0]);
  if (value->op == TX_OP_SELECT && tx_equals_real(value->operands[2], 0) &&
      !tx_is_constant(value->operands[1]))
    return type_of(graph, sum, source_of(graph, value->operands[1]));
  if (fits_i8(value))
    return TX_I8;
  if (value->op == TX_OP_CONVERT)
    return value->target;
  return tx_factor_type(graph, sum, value);
}

tx_gemm_operand tx_operand_of(tx_graph *graph, const tx_stage *sum, tx_expr value) {
  value = source_of(graph, value);
  tx_dtype type = type_of(graph, sum, value);
  return (tx_gemm_operand){
      .value = value, .type = type, .keeps_range = type == TX_F16 && !tx_is_within_f16(graph, value)};
}

// A scale is applied to the finished sum. In an operand it would cost a copy, and might underflow there.
static bool is_scale(void *sum, tx_factor *factor) { return !tx_varies_by_term(sum, factor->value); }

static tx_expr take_scale(tx_graph *graph, const tx_stage *sum, tx_expr term, tx_expr *scale) {
  tx_factors scales = {0};
  if (tx_is_float(term->type) && tx_varies_by_term(sum, term) && !tx_has_unstabilised_exp(graph, term))
    term = tx_take_factors(graph, term, is_scale, (void *)sum, &scales);
  *scale =
      scales.count ? tx_apply_factors(graph, tx_real(graph, scales.items->value->type, 1), scales) : NULL;
  return term;
}

typedef struct {
  tx_expr term;
  unsigned outputs; // the sum's indices that it keeps
} gemm_term;

// A product that has all the term's output indices is no operand yet. Those of integers might wrap if they
// were regrouped.
static bool spans_both_sides(void *state, tx_expr node) {
  const gemm_term *whole = state;
  return node->op == TX_OP_MULTIPLY && !(whole->term->indices & ~node->indices & whole->outputs) &&
         (tx_is_float(node->type) || node == whole->term);
}

static bool are_apart(const tx_stage *sum, unsigned a, unsigned b) {
  return a & ~b & tx_output_indices(sum) && b & ~a & tx_output_indices(sum);
}

static tx_expr without_group(void *graph, tx_expr original, tx_expr node) {
  return original->op == TX_OP_GROUPED ? tx_variable(graph, TX_I64) : node;
}

// A group is the same for all rows of a tile.
static unsigned indices_in_tile(tx_graph *graph, tx_expr factor) {
  tx_rewrite(graph, &factor, 1, without_group, graph);
  return factor->indices;
}

// Each factor joins a side that already has its indices.
static void sort_factors(tx_graph *graph, const tx_stage *sum, tx_expr term, tx_gemm_operand *sides) {
  tx_factors factors =
      tx_list_factors(graph, term, spans_both_sides, &(gemm_term){term, tx_output_indices(sum)});
  TX_EACH (factor, factors) {
    unsigned indices = indices_in_tile(graph, factor->value);
    tx_gemm_operand *side = &sides[are_apart(sum, sides[0].indices, indices)];
    side->value = tx_apply_factor(graph, side->value, *factor);
    side->indices |= indices;
  }
}

// The terms may have a name of their own.
static tx_expr term_of(tx_graph *graph, const tx_stage *sum) {
  tx_expr term = tx_is_float(sum->type) ? tx_guarded_term(sum) : unwidened(tx_guarded_term(sum));
  return tx_reads_map(graph, term) ? tx_expand_read(graph, term) : term;
}

bool tx_find_gemm_operands(tx_graph *graph, const tx_stage *sum, tx_gemm_operands *found) {
  if (sum->kind != TX_STAGE_REDUCE || sum->combine != TX_COMBINE_SUM)
    return false;
  int recomputed = graph->recomputed.count;
  *found = (tx_gemm_operands){0};
  tx_expr term = take_scale(graph, sum, term_of(graph, sum), &found->scale);
  sort_factors(graph, sum, term, found->sides);
  if (term->type == TX_U32 || !are_apart(sum, found->sides[0].indices, found->sides[1].indices)) {
    graph->recomputed.count = recomputed;
    return false;
  }
  for (int k = 0; k < 2; k++) {
    unsigned indices = found->sides[k].indices;
    found->sides[k] = tx_operand_of(graph, sum, found->sides[k].value);
    found->sides[k].indices = indices;
  }
  return true;
}

static tx_expr find_group(tx_graph *graph, const tx_stage *sum) {
  tx_exprs nodes = tx_find_nodes(graph, sum->body, TX_OP_FLOOR_DIVIDE);
  TX_EACH (node, nodes)
    if (tx_is_grouping(*node) && !tx_varies_by_term(sum, *node))
      return *node;
  return NULL;
}

tx_stage *tx_split_groups(tx_graph *graph, const tx_stage *sum, tx_expr *subscripts) {
  tx_expr quotient = sum->kind == TX_STAGE_REDUCE && !sum->length ? find_group(graph, sum) : NULL;
  if (!quotient || sum->rank == TX_MAX_RANK || sum->depth == TX_MAX_DOMAIN)
    return NULL;
  tx_expr index = quotient->operands[0], indices[TX_MAX_DOMAIN];
  int at = (int)index->number;
  int64_t size = quotient->operands[1]->value.integer;
  for (int k = 0; k <= sum->depth; k++)
    subscripts[k] = indices[k] = sum->domain[k - (k > at)];
  indices[at] = tx_fresh_index(graph, tx_quotient(graph, tx_extent(index), size));
  indices[at + 1] = tx_fresh_index(graph, quotient->operands[1]);
  subscripts[at] = quotient;
  subscripts[at + 1] = tx_remainder(graph, index, size);
  tx_expr whole = tx_add(graph, tx_times(graph, indices[at], size), indices[at + 1]);
  tx_stage *split = tx_stage_reduce(graph, sum->type, sum->combine, indices, sum->rank + 1, sum->depth + 1,
                                    tx_substitute(graph, sum->body, &index, &whole, 1));
  split->guarded_share = sum->guarded_share;
  return tx_placed_like(split, sum);
}
