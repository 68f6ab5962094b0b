#include "passes/gemm/factors.h"
#include "ir/affine.h"
#include "ir/analysis/exponential.h"
#include "ir/analysis/rounding.h"
#include "passes/edit.h"

enum { DEEPEST_FACTOR = 8 };

static bool is_byte(tx_dtype type) { return type == TX_I8 || type == TX_U8; }

static tx_expr unwidened(tx_expr value) {
  if (value->op != TX_OP_CONVERT || value->target == TX_BOOL || tx_type_bytes(value->target) < 2)
    return value;
  tx_expr inner = value->operands[0];
  bool keeps_integer = !tx_is_float(inner->type) && !tx_is_float(value->type) &&
                       inner->range.low == value->range.low && inner->range.high == value->range.high;
  return keeps_integer || (is_byte(inner->type) && tx_is_float(value->type)) ? unwidened(inner) : value;
}

static bool reads_within_map(tx_graph *graph, tx_expr value) {
  return value->op == TX_OP_READ && value->stage->kind == TX_STAGE_MAP &&
         tx_equals(tx_stage_has(graph, value->stage, value->operands), 1);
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
    if (!reads_within_map(graph, read) || !only_moves(read->stage))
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

tx_factor tx_operand_of(tx_graph *graph, const tx_stage *sum, tx_expr value) {
  value = source_of(graph, value);
  tx_dtype type = type_of(graph, sum, value);
  return (tx_factor){
      .value = value, .type = type, .keeps_range = type == TX_F16 && !tx_is_within_f16(graph, value)};
}

typedef struct {
  tx_graph *graph;
  const tx_stage *sum;
  tx_factors *found;
} sorter;

static unsigned indices_of(const sorter *sorter, tx_expr value) {
  unsigned bits = 0;
  for (int k = 0; k < sorter->sum->depth; k++)
    bits |= (unsigned)tx_mentions(sorter->graph, value, sorter->sum->domain[k]) << k;
  return bits;
}

static unsigned outputs_among(const sorter *sorter, unsigned indices) {
  return indices & ((1U << sorter->sum->rank) - 1);
}

static bool is_summed_over(const sorter *sorter, tx_expr value) {
  return indices_of(sorter, value) >> sorter->sum->rank;
}

// A scale is applied to the finished sum. In an operand it would cost a copy, and might underflow there.
static tx_expr without_scale(const sorter *sorter, tx_expr value, int depth) {
  tx_graph *graph = sorter->graph;
  tx_expr *scale = &sorter->found->scale;
  const tx_expr *operands = value->operands;
  if (depth == DEEPEST_FACTOR || !tx_is_float(value->type))
    return value;
  if (value->op == TX_OP_NEGATE) {
    *scale = tx_unary(graph, TX_OP_NEGATE, *scale);
    return without_scale(sorter, operands[0], depth + 1);
  }
  if (value->op != TX_OP_MULTIPLY && value->op != TX_OP_DIVIDE)
    return value;
  for (int k = value->op == TX_OP_DIVIDE; k < 2; k++)
    if (!is_summed_over(sorter, operands[k])) {
      *scale = tx_binary(graph, value->op, *scale, operands[k]);
      return without_scale(sorter, operands[1 - k], depth + 1);
    }
  tx_expr left = without_scale(sorter, operands[0], depth + 1);
  return tx_binary(graph, value->op, left,
                   value->op == TX_OP_DIVIDE ? operands[1] : without_scale(sorter, operands[1], depth + 1));
}

static bool are_apart(const sorter *sorter, unsigned a, unsigned b) {
  return outputs_among(sorter, a & ~b) && outputs_among(sorter, b & ~a);
}

// A product that has all the `outputs` is taken apart. Each factor joins a side that already has its own.
static void sort_factors(sorter *sorter, tx_expr value, unsigned outputs, int depth) {
  unsigned bits = indices_of(sorter, value);
  if (value->op == TX_OP_MULTIPLY && outputs_among(sorter, bits) == outputs &&
      depth < (tx_is_float(value->type) ? DEEPEST_FACTOR : 1)) {
    for (int k = 0; k < 2; k++)
      sort_factors(sorter, value->operands[k], outputs, depth + 1);
    return;
  }
  tx_factor *sides = sorter->found->sides;
  int side = sides[0].value && are_apart(sorter, sides[0].indices, bits);
  sides[side].value = sides[side].value ? tx_multiply(sorter->graph, sides[side].value, value) : value;
  sides[side].indices |= bits;
}

// The terms may have a name of their own.
static tx_expr term_of(tx_graph *graph, const tx_stage *sum) {
  tx_expr term = tx_is_float(sum->type) ? sum->body : unwidened(sum->body);
  return reads_within_map(graph, term) ? tx_expand_read(graph, term) : term;
}

bool tx_find_factors(tx_graph *graph, const tx_stage *sum, tx_factors *found) {
  if (sum->kind != TX_STAGE_REDUCE || sum->combine != TX_COMBINE_SUM)
    return false;
  int recomputed = graph->recomputed.count;
  tx_expr term = term_of(graph, sum), one = tx_is_float(term->type) ? tx_real(graph, term->type, 1) : NULL;
  *found = (tx_factors){.scale = one};
  sorter sorter = {.graph = graph, .sum = sum, .found = found};
  if (!tx_has_raw_exponential(graph, term))
    term = without_scale(&sorter, term, 0);
  found->scale = found->scale == one ? NULL : found->scale;
  sort_factors(&sorter, term, outputs_among(&sorter, indices_of(&sorter, term)), 0);
  if (term->type == TX_U32 || !are_apart(&sorter, found->sides[0].indices, found->sides[1].indices)) {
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
  tx_exprs nodes = tx_stage_nodes(graph, sum);
  TX_EACH (node, nodes) {
    if ((*node)->op != TX_OP_FLOOR_DIVIDE)
      continue;
    tx_expr index = (*node)->operands[0], size = (*node)->operands[1];
    if (index->op == TX_OP_INDEX && index->number < sum->rank && tx_is_constant(size) &&
        size->value.integer > 1 && tx_known_divisor(tx_extent(index)) % size->value.integer == 0)
      return *node;
  }
  return NULL;
}

tx_stage *tx_split_groups(tx_graph *graph, const tx_stage *sum, tx_expr *subscripts) {
  tx_expr quotient = sum->kind == TX_STAGE_REDUCE ? find_group(graph, sum) : NULL;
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
  return tx_placed_like(tx_stage_reduce(graph, sum->type, sum->combine, indices, sum->rank + 1,
                                        sum->depth + 1, tx_substitute(graph, sum->body, &index, &whole, 1)),
                        sum);
}
