// Binds indices. Their ranges must be known before the expression that uses them is lowered, so a first walk
// over it looks at the tensors in which they stand alone.
#include "frontend/lower/expression.h"
#include "frontend/lower/range.h"
#include "frontend/lower/subscript.h"
#include "frontend/semantics/hint.h"
#include <string.h>

// What the reads say about one binder.
typedef struct {
  tx_binder *binder;
  const tx_syntax *read; // the first that gave it a range
  tx_value tensor;       // of that read
  int rank;
  tx_expr extents[TX_MAX_RANK];
} index_range;

typedef TX_VECTOR(index_range) index_ranges;

static index_range *range_of(const tx_lowering *l, index_ranges ranges, const tx_syntax *subscript) {
  const tx_binder *binder = tx_lone_binder(l, subscript);
  TX_EACH (known, ranges)
    if (known->binder == binder && !tx_syntax_has_extent(binder->node))
      return known;
  return NULL;
}

static void constrain(tx_lowering *l, index_range *known, const tx_syntax *read, const tx_syntax *subscript,
                      tx_value tensor, int dimension, int rank) {
  const tx_value both[] = {known->tensor, tensor};
  if (subscript->kind == TX_SYNTAX_NAME && known->read && known->extents[0] != tensor.shape[dimension])
    tx_reject(l, subscript->span,
              tx_shape_hint(l,
                            tx_format(l->context,
                                      "to use a part of one, give the extent where it is bound: `%s < n`",
                                      subscript->name),
                            both, 2),
              "the index `%s` ranges over %s in `%s`, but over %s in `%s`", subscript->name,
              tx_expr_text(l->graph, known->extents[0]), tx_quote(l, known->read),
              tx_expr_text(l->graph, tensor.shape[dimension]), tx_quote(l, read));
  const tx_expr *extents = rank ? tensor.shape + dimension : NULL;
  if (!tx_join_shape(known->extents, &known->rank, extents, rank))
    tx_reject(l, subscript->span, tx_shape_hint(l, NULL, both, 2),
              "`...` covers %s in `%s`, which does not broadcast with %s before it",
              tx_shape_text(l, extents, rank), tx_quote(l, read),
              tx_shape_text(l, known->extents, known->rank));
  known->tensor = known->read ? known->tensor : tensor;
  known->read = known->read ? known->read : read;
}

static void infer_from_read(tx_lowering *l, index_ranges ranges, const tx_syntax *read) {
  bool relevant = false;
  TX_EACH (subscript, read->items)
    relevant |= range_of(l, ranges, *subscript) != NULL;
  if (!relevant || tx_map_get(&l->frame->forward_reads, read))
    return;
  tx_value tensor = tx_lower_base(l, read->left);
  tx_require_tensor(l, read->left, tensor);
  int covered = tx_covered_dimensions(l, read, tensor), dimension = 0;
  TX_EACH (subscript, read->items) {
    int width = (*subscript)->kind == TX_SYNTAX_ELLIPSIS ? covered : 1;
    index_range *known = range_of(l, ranges, *subscript);
    if (known)
      constrain(l, known, read, *subscript, tensor, dimension, width);
    dimension += width;
  }
}

static void infer_ranges(tx_lowering *l, index_ranges ranges, const tx_syntax *root) {
  TX_EACH_NODE (walk, l->context, root) {
    walk.skip_children = walk.node->kind == TX_SYNTAX_SUBSCRIPT || walk.node->kind == TX_SYNTAX_MEMBER;
    if (walk.node->kind != TX_SYNTAX_SUBSCRIPT)
      continue;
    infer_from_read(l, ranges, walk.node);
    tx_descend(l, walk.node->span);
    TX_EACH (subscript, walk.node->items)
      infer_ranges(l, ranges, *subscript);
    tx_ascend(l);
  }
}

static void check_new_name(const tx_lowering *l, const tx_syntax *name) {
  if (name->kind == TX_SYNTAX_BINARY && strcmp(name->name, "<=") == 0)
    tx_reject(l, name->span, "a range ends before its bound: write `k < last + 1` or `first <= k < end`",
              "`%s` does not bind an index", tx_quote(l, name));
  if (name->kind != TX_SYNTAX_NAME && name->kind != TX_SYNTAX_ELLIPSIS)
    tx_reject(l, name->span, "an index is bound as `i` or `i < n`; to write to other elements, use `:=`",
              "`%s` is not a new index", tx_quote(l, name));
  if (tx_binder_named(l, name->name))
    tx_reject(l, name->span, name->kind == TX_SYNTAX_NAME ? "give this one another name" : NULL,
              "`%s` is already an index here", name->name);
  const tx_symbol *other = tx_local(l->frame, name->name);
  if (other && other->value.expr && other->value.rank == 0)
    tx_reject(l, name->span, "rename the index; or, to write to that one element, use `:=`",
              "`%s` is a %s, so it cannot also be an index", name->name,
              other->kind == TX_SYMBOL_SIZE      ? "size"
              : other->kind == TX_SYMBOL_COUNTER ? "loop counter"
              : tx_is_number(other->value)       ? "number"
                                                 : "scalar");
}

static tx_binder *push_binder(tx_lowering *l, const tx_syntax *node) {
  const tx_syntax *name = tx_without_extent(node);
  check_new_name(l, name);
  tx_binder *binder = TX_NEW(l->context, tx_binder);
  *binder =
      (tx_binder){.outer = l->frame->at.binders, .name = name->name, .node = node, .level = ++l->levels};
  l->frame->at.binders = binder;
  tx_map_put_text(l->context, &l->frame->index_names, name->name, name);
  return binder;
}

static void make_indices(tx_lowering *l, index_range *known) {
  tx_binder *binder = known->binder;
  if (tx_syntax_has_extent(binder->node) && tx_lower_bound_of(binder->node))
    tx_reject(l, binder->node->span, "to write to a part of a tensor that exists, use `:=`",
              "the indices of a definition start at 0");
  if (tx_syntax_has_extent(binder->node))
    known->extents[known->rank++] = tx_lower_extent(l, binder->node->right, "an extent");
  else if (!known->read && binder->node->kind == TX_SYNTAX_ELLIPSIS)
    tx_reject(l, binder->node->span, NULL, "`...` has no range, since no tensor is read with it");
  else if (!known->read)
    tx_reject(l, binder->node->span, tx_format(l->context, "give its extent, as in `%s < n`", binder->name),
              "the index `%s` has no range, since it stands alone in no subscript", binder->name);
  for (; binder->count < known->rank; binder->count++)
    binder->indices[binder->count] = tx_fresh_index(l->graph, known->extents[binder->count]);
}

static const tx_binder *unbound_in(const tx_lowering *l, const tx_syntax *root) {
  TX_EACH_NODE (walk, l->context, root) {
    const tx_syntax *node = walk.node;
    const tx_binder *binder =
        node->kind == TX_SYNTAX_NAME && !tx_local(l->frame, node->name) ? tx_lone_binder(l, node) : NULL;
    TX_EACH (item, node->items)
      if (node->kind == TX_SYNTAX_SUBSCRIPT && (!binder || binder->is_bound))
        binder = tx_lone_binder(l, *item);
    if (binder && !binder->is_bound)
      return binder;
  }
  return NULL;
}

static bool has_bounds(const tx_binder *binder, tx_index_users users) {
  return tx_syntax_has_extent(binder->node) && !users.is_definition;
}

// An index of the same list that its bounds wait for, or NULL.
static const tx_binder *awaited_by(const tx_lowering *l, const tx_binder *binder, tx_index_users users) {
  if (!has_bounds(binder, users))
    return NULL;
  const tx_binder *awaited = unbound_in(l, tx_lower_bound_of(binder->node));
  return awaited ? awaited : unbound_in(l, binder->node->right);
}

static void bind_next(tx_lowering *l, index_ranges ranges, tx_index_users users) {
  index_range *next = NULL, *waiting = NULL;
  int with_bounds = 0;
  TX_EACH (known, ranges) {
    if (known->binder->is_bound)
      continue;
    with_bounds += has_bounds(known->binder, users);
    waiting = known;
    next = next || awaited_by(l, known->binder, users) ? next : known;
  }
  if (!next && waiting)
    tx_reject(l, waiting->binder->node->span, NULL,
              "the bounds of `%s` cannot use the index `%s`, which depends on them", waiting->binder->name,
              awaited_by(l, waiting->binder, users)->name);
  if (!next)
    return;
  tx_binder *binder = next->binder;
  if (has_bounds(binder, users))
    tx_bind_range(l, binder, users, with_bounds > 1);
  else
    make_indices(l, next);
  binder->is_bound = true;
  for (int k = 0; k < binder->count; k++)
    if (tx_extent(binder->indices[k])->range.high <= 0)
      l->frame->at.guard = tx_boolean(l->graph, false);
}

tx_exprs tx_bind_indices(tx_lowering *l, tx_syntaxes nodes, tx_index_users users) {
  if (nodes.count > TX_MAX_DOMAIN)
    tx_reject(l, nodes.items[TX_MAX_DOMAIN]->span, NULL, "at most %d indices can be in use at once, not %d",
              TX_MAX_DOMAIN, nodes.count);
  index_ranges ranges = {0};
  TX_EACH (node, nodes)
    TX_PUSH(l->context, ranges, (index_range){.binder = push_binder(l, *node)});

  // Only shapes are wanted from this walk, so it checks no range.
  tx_expr guard = l->frame->at.guard;
  l->frame->at.elements = true;
  l->frame->at.guard = tx_boolean(l->graph, false);
  infer_ranges(l, ranges, users.target);
  infer_ranges(l, ranges, users.value);
  infer_ranges(l, ranges, users.guard);
  TX_EACH (node, nodes)
    infer_ranges(l, ranges, users.target || users.is_definition ? NULL : *node);
  l->frame->at.guard = guard;

  for (int k = 0; k < ranges.count; k++)
    bind_next(l, ranges, users);
  tx_exprs indices = {0};
  TX_EACH (known, ranges)
    for (int k = 0; k < known->binder->count; k++)
      TX_PUSH(l->context, indices, known->binder->indices[k]);
  return indices;
}
