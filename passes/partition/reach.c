// Subscripts are judged by their intervals, so a reshape or a group of heads needs no rule of its own.
#include "passes/partition/cuts.h"

tx_expr tx_block_extent(const tx_axis_cuts *axis, tx_expr extent) {
  return tx_quotient(axis->graph, extent, axis->ranks);
}

tx_expr tx_block_start(const tx_axis_cuts *axis, tx_expr extent) {
  return tx_multiply(axis->graph, axis->coordinate, tx_block_extent(axis, extent));
}

tx_expr tx_index_in_block(const tx_axis_cuts *axis, tx_expr index) {
  return tx_index(axis->graph, (int)index->number, tx_block_extent(axis, tx_extent(index)));
}

tx_expr tx_within_block(const tx_axis_cuts *axis, tx_expr expr, tx_expr index) {
  tx_expr whole = tx_add(axis->graph, tx_block_start(axis, tx_extent(index)), tx_index_in_block(axis, index));
  return tx_substitute(axis->graph, expr, &index, &whole, 1);
}

// Rank by rank, since a clamped subscript has no one offset. What lies outside the tensor is zero on any
// rank.
static tx_interval offsets_by_rank(const tx_axis_cuts *axis, tx_expr subscript, int64_t extent) {
  int64_t block = extent / axis->ranks;
  tx_interval offsets = {0, block - 1};
  for (int rank = 0; rank < axis->ranks; rank++) {
    tx_expr number = tx_integer(axis->graph, rank);
    tx_interval own = tx_substitute(axis->graph, subscript, &axis->coordinate, &number, 1)->range;
    own = (tx_interval){TX_MAX(own.low, 0), TX_MIN(own.high, extent - 1)};
    if (own.low <= own.high)
      offsets = tx_hull(offsets, (tx_interval){own.low - rank * block, own.high - rank * block});
  }
  return offsets;
}

tx_reach tx_reach_of(const tx_axis_cuts *axis, const tx_stage *stage, int index, tx_expr subscript,
                     tx_expr extent) {
  if (index == TX_WHOLE || !(subscript->indices >> index & 1) || !tx_is_constant(extent) ||
      extent->value.integer % axis->ranks != 0)
    return (tx_reach){0};
  if (subscript == stage->domain[index] && extent == tx_extent(subscript))
    return (tx_reach){.is_near = true};
  bool is_plain = !(subscript->contents & (TX_HAS_DATA | TX_HAS_CHECK)),
       wraps = is_plain && subscript->op == TX_OP_MODULO && subscript->operands[1] == extent;
  tx_expr own = tx_within_block(axis, wraps ? subscript->operands[0] : subscript, stage->domain[index]);
  int64_t whole = extent->value.integer, block = whole / axis->ranks;
  if (wraps && own->range.low >= whole / 2) // as in `(i + N - 1) % N`
    own = tx_plus(axis->graph, own, -whole);
  tx_interval offsets = tx_subtract(axis->graph, own, tx_block_start(axis, extent))->range;
  if (!wraps && (offsets.low < 0 || offsets.high >= block))
    offsets = offsets_by_rank(axis, own, whole);
  if (offsets.low < -block || offsets.high >= 2 * block)
    return (tx_reach){0};
  return (tx_reach){true, TX_MAX(-offsets.low, 0), TX_MAX(offsets.high - (block - 1), 0), wraps ? own : NULL};
}

// Dimensions correspond from the right, since only the first says which rank an element is from or for.
int tx_dimension_through(const tx_stage *collective, int dimension) {
  int own = dimension + collective->rank - collective->operand->rank;
  return dimension != TX_WHOLE && own >= 0 && collective->shape[own] == collective->operand->shape[dimension]
             ? own
             : TX_WHOLE;
}
