// Subscripts are judged by their intervals, so a reshape or a group of heads needs no rule of its own.
#include "ir/analysis/logic.h"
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

// ---- Where a subscript matters. In `where(e < 64, x[128 * h + e + 64], 0)`, no head reads the next.

static tx_expr confine(tx_graph *graph, tx_expr expr, tx_expr index, tx_interval range) {
  tx_expr within = tx_plus(
      graph, tx_index(graph, (int)index->number, tx_integer(graph, range.high - range.low + 1)), range.low);
  return tx_substitute(graph, expr, &index, &within, 1);
}

// Without the values at either end of the range at which the condition fails, but never empty.
static tx_interval trim(tx_graph *graph, tx_interval range, tx_expr index, tx_expr condition) {
  for (int64_t step = INT64_C(1) << 62; step > 0; step /= 2) {
    if (step <= range.high - range.low &&
        tx_equals(confine(graph, condition, index, (tx_interval){range.low, range.low + step - 1}), 0))
      range.low += step;
    if (step <= range.high - range.low &&
        tx_equals(confine(graph, condition, index, (tx_interval){range.high - step + 1, range.high}), 0))
      range.high -= step;
  }
  return range;
}

static tx_interval range_for_operand(tx_graph *graph, tx_interval range, tx_expr index, tx_expr node,
                                     int operand) {
  if (node->op != TX_OP_SELECT || operand == 0)
    return range;
  tx_exprs conjuncts =
      tx_conjuncts(graph, operand == 1 ? node->operands[0] : tx_unary(graph, TX_OP_NOT, node->operands[0]));
  TX_EACH (conjunct, conjuncts)
    if ((*conjunct)->indices == index->indices && !((*conjunct)->contents & TX_HAS_DATA))
      range = trim(graph, range, index, *conjunct);
  return range;
}

// The values of an index at which the stage uses the subscript.
static tx_interval range_of_use(tx_graph *graph, const tx_stage *stage, tx_expr index, tx_expr subscript) {
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  tx_map ranges = {0};
  tx_expr roots[TX_MOST_STAGE_ROOTS];
  for (int k = tx_stage_roots(stage, roots) - 1; k >= 0; k--)
    if (roots[k])
      tx_map_put(graph->context, &ranges, roots[k], &index->range);
  for (int at = nodes.count - 1; at >= 0; at--) {
    tx_expr node = nodes.items[at];
    const tx_interval *own = tx_map_get(&ranges, node);
    if (node == subscript)
      return *own;
    for (int k = 0; k < node->count; k++) {
      tx_interval range = range_for_operand(graph, *own, index, node, k);
      const tx_interval *other = tx_map_get(&ranges, node->operands[k]);
      range = other ? tx_hull(range, *other) : range;
      tx_map_put(graph->context, &ranges, node->operands[k],
                 tx_duplicate(graph->context, &range, 1, sizeof range));
    }
  }
  return index->range;
}

// With its other indices confined to that.
static tx_expr as_used(tx_graph *graph, const tx_stage *stage, int cut, tx_expr subscript) {
  tx_expr confined = subscript;
  for (int k = 0; k < stage->depth; k++) {
    tx_expr index = stage->domain[k];
    if (k != cut && subscript->indices >> k & 1 && index->range.high > 0)
      confined = confine(graph, confined, index, range_of_use(graph, stage, index, subscript));
  }
  return confined;
}

// ---- How far it reaches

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
  tx_expr own =
      tx_within_block(axis, wraps ? subscript->operands[0] : as_used(axis->graph, stage, index, subscript),
                      stage->domain[index]);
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
