#include "frontend/semantics/nesting.h"
#include "frontend/semantics/scope.h"
#include "ir/domain.h"

enum {
  MOST_TERMS = 256, // the manual states it
  MOST_NODES = 1 << 14,
  DEEPEST = 8,
  FEWEST_ROWS = 16,
  FEWEST_SCORE_TERMS = 8,
};

// The indices by which data chooses the bounds.
static tx_exprs rows_of(tx_graph *graph, const tx_range *range) {
  tx_exprs reads = tx_find_nodes(graph, range->length, TX_OP_READ), rows = {0};
  tx_exprs nodes = tx_nodes(graph, reads.items, reads.count);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_INDEX)
      TX_PUSH(graph->context, rows, *node);
  return rows;
}

// ---- Unrolling

typedef struct {
  tx_graph *graph;
  const tx_range *range;
  tx_exprs rows;
  int64_t most_terms; // of the reductions that were written out
} unroller;

static tx_expr unroll_read(void *state, tx_expr original, tx_expr node) {
  (void)original;
  unroller *nested = state;
  tx_graph *graph = nested->graph;
  const tx_stage *stage = node->op == TX_OP_READ ? node->stage : NULL;
  if (!stage || stage->id < nested->range->first_stage || stage->stops || !tx_stays_inside(graph, node) ||
      !tx_mentions(graph, node, nested->range->index) || !tx_mentions_any(graph, node, nested->rows))
    return node;
  if (stage->kind == TX_STAGE_MAP)
    return tx_at_read(graph, node, stage->body);
  tx_expr terms = stage->kind == TX_STAGE_REDUCE ? tx_count_terms(graph, stage) : node;
  if (!tx_is_constant(terms) || stage->length || tx_finds_position(stage->combine) ||
      terms->value.integer > MOST_TERMS ||
      terms->value.integer * tx_stage_nodes(graph, stage).count > MOST_NODES)
    return node;
  nested->most_terms = TX_MAX(nested->most_terms, terms->value.integer);
  return tx_unrolled(graph, stage, node->operands);
}

// Attention has scores for all pairs too. But there a key belongs to one row of the bounds, or else there are
// about as many keys as rows, none is gathered, and a score has more terms than a distance in space.
static bool is_sparse(const unroller *nested, tx_expr term) {
  tx_graph *graph = nested->graph;
  tx_expr index = nested->range->index;
  double rows = (double)tx_count_points(graph, nested->rows.items, nested->rows.count)->range.high;
  bool gathers = false;
  tx_exprs reads = tx_find_nodes(graph, term, TX_OP_READ);
  TX_EACH (read, reads) {
    bool has_entry = false, has_row = false;
    for (int k = 0; k < (*read)->count; k++) {
      tx_expr subscript = (*read)->operands[k];
      bool is_data = subscript->contents & TX_HAS_DATA, moves = tx_mentions(graph, subscript, index);
      gathers |= is_data && moves;
      has_entry |= !is_data && moves;
      has_row |= !is_data && tx_mentions_any(graph, subscript, nested->rows);
    }
    if (has_entry && has_row)
      return false;
  }
  return rows >= FEWEST_ROWS && (gathers || (double)tx_extent(index)->range.high >= 2 * rows ||
                                 nested->most_terms < FEWEST_SCORE_TERMS);
}

tx_expr tx_unroll_nested(tx_lowering *l, tx_span span, const tx_range *range, tx_expr term) {
  tx_graph *graph = l->graph;
  unroller nested = {graph, range, .rows = rows_of(graph, range)};
  int before = graph->node_count;
  tx_expr unrolled = tx_expand(graph, term, unroll_read, &nested, DEEPEST, MOST_NODES);
  tx_spend(l, span, graph->node_count - before);
  return unrolled != term && is_sparse(&nested, unrolled) ? unrolled : term;
}

// ---- Guards

static bool names_any(const tx_lowering *l, const tx_syntax *root, tx_exprs indices) {
  TX_EACH_NODE (walk, l->context, root) {
    const tx_binder *binder = tx_lone_binder(l, walk.node);
    for (int k = 0; binder && k < binder->count; k++)
      if (tx_mentions_any(l->graph, binder->range ? binder->range->value : binder->indices[k], indices))
        return true;
  }
  return false;
}

// Whether the index's value is in any of its ranges.
static tx_expr is_an_entry(tx_lowering *l, tx_span span, const tx_range *range, tx_exprs outer) {
  tx_graph *graph = l->graph;
  tx_expr step = tx_fresh_index(graph, tx_extent(range->index)), entry = tx_add(graph, range->start, step);
  TX_PUSH(l->context, outer, step);
  tx_stage *none = tx_stage_map(graph, TX_BOOL, &range->index, 1, tx_boolean(graph, false)),
           *marks = tx_stage_update(graph, none, TX_COMBINE_REPLACE, outer.items, outer.count, &entry,
                                    tx_boolean(graph, true));
  double ranges = (double)tx_count_points(graph, outer.items, outer.count - 1)->range.high;
  tx_set_length(graph, marks, outer.items, range->length, fmax((double)range->longest / ranges, 1));
  none->span = marks->span = tx_stage_span(l, span);
  return tx_read(graph, marks, &range->index);
}

static tx_expr guard_within(tx_lowering *l, const tx_syntax *reduction, const tx_range *range) {
  tx_graph *graph = l->graph;
  tx_expr guard = l->frame->at.guard, index = range->index;
  if (!names_any(l, reduction, (tx_exprs){&index, 1, 1})) {
    tx_expr has_entries = tx_below(graph, tx_integer(graph, 0), range->length),
            for_row = tx_substitute(graph, guard, &range->holds, &has_entries, 1);
    if (!tx_mentions(graph, for_row, index))
      return for_row;
  }
  if (range->value != index || rows_of(graph, range).count == 0)
    return guard;
  tx_exprs outer =
      tx_free_indices(l, reduction->span, (tx_expr[]){range->start, range->length}, 2, (tx_exprs){0});
  if (outer.count >= TX_MAX_DOMAIN || names_any(l, reduction, outer))
    return guard;
  tx_expr marked = is_an_entry(l, reduction->span, range, outer),
          for_entry = tx_substitute(graph, guard, &range->holds, &marked, 1);
  return tx_mentions_any(graph, for_entry, outer) ? guard : for_entry;
}

void tx_guard_nested(tx_lowering *l, const tx_syntax *reduction) {
  for (const tx_binder *binder = l->frame->at.binders; binder != l->frame->at.hidden;
       binder = binder->outer) {
    const tx_range *range = binder->is_bound ? binder->range : NULL;
    if (range && range->length && !tx_is_constant(range->holds))
      l->frame->at.guard = guard_within(l, reduction, range);
  }
}
