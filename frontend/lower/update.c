// `y[s, ...] := e if c`, `y[s, ...] += e` and their kin. The indices are not listed, so they are found among
// the subscripts.
#include "frontend/lower/call.h"
#include "frontend/lower/expression.h"
#include "frontend/lower/statement.h"
#include "frontend/lower/subscript.h"
#include "frontend/semantics/operator.h"
#include <string.h>

typedef struct {
  tx_lowering *l;
  tx_syntaxes binders;
  tx_map reduced; // the names that a reduction among the subscripts binds
} binder_collector;

// `node` is `i`, `i < n` or `...`.
static void add_binder(binder_collector *collecting, const tx_syntax *node) {
  const char *name = tx_without_extent(node)->name;
  TX_EACH (known, collecting->binders) {
    if (strcmp(tx_without_extent(*known)->name, name) != 0)
      continue;
    if (tx_syntax_has_extent(node) && tx_syntax_has_extent(*known))
      tx_reject(collecting->l, node->span, NULL, "the index `%s` is given an extent twice", name);
    if (tx_syntax_has_extent(node))
      *known = (tx_syntax *)node;
    return;
  }
  if (collecting->binders.count <= TX_MAX_DOMAIN) // one more than the limit is enough to be refused
    TX_PUSH(collecting->l->context, collecting->binders, (tx_syntax *)node);
}

static void consider_name(binder_collector *collecting, const tx_syntax *name) {
  tx_lowering *l = collecting->l;
  const tx_symbol *known = tx_visible(l, name->name);
  if (tx_map_get_text(&collecting->reduced, name->name))
    return;
  if (!known || known->value.rank > 0) {
    add_binder(collecting, name);
    return;
  }
  const tx_syntax *index = tx_map_get_text(&l->frame->index_names, name->name);
  if (index && known->kind == TX_SYMBOL_VALUE && known->value.expr)
    tx_remark_at(l, name->span, "warning",
                 tx_format(l->context, "`%s` is a scalar here, not an index as on line %d", name->name,
                           tx_span_line(index->span)),
                 "rename the scalar, or the index");
}

static void collect(binder_collector *collecting, const tx_syntax *root);

// A bound may be a function of whole tensors, so only a name that is nothing else is an index there.
static void collect_in_bound(binder_collector *collecting, const tx_syntax *range) {
  TX_EACH_NODE (walk, collecting->l->context, range) {
    walk.skip_children = walk.node->kind == TX_SYNTAX_REDUCTION;
    if (walk.node->kind != TX_SYNTAX_SUBSCRIPT)
      continue;
    TX_EACH (subscript, walk.node->items)
      if (tx_syntax_has_extent(*subscript))
        add_binder(collecting, *subscript);
      else if ((*subscript)->kind == TX_SYNTAX_NAME && !tx_visible(collecting->l, (*subscript)->name))
        consider_name(collecting, *subscript);
  }
}

static void collect_subscripts(binder_collector *collecting, const tx_syntax *read) {
  tx_descend(collecting->l, read->span);
  TX_EACH (subscript, read->items)
    if (tx_syntax_has_extent(*subscript)) {
      collect_in_bound(collecting, *subscript);
      add_binder(collecting, *subscript);
    } else {
      collect(collecting, *subscript);
    }
  tx_ascend(collecting->l);
}

static void collect(binder_collector *collecting, const tx_syntax *root) {
  tx_lowering *l = collecting->l;
  TX_EACH_NODE (walk, l->context, root) {
    const tx_syntax *node = walk.node;
    if (node->kind == TX_SYNTAX_NAME || node->kind == TX_SYNTAX_ELLIPSIS)
      consider_name(collecting, node);
    if (node->kind == TX_SYNTAX_SUBSCRIPT)
      collect_subscripts(collecting, node);
    if (node->kind == TX_SYNTAX_REDUCTION && !tx_is_scan(node->name))
      TX_EACH (item, node->items)
        if (tx_without_extent(*item)->name)
          tx_map_put_text(l->context, &collecting->reduced, tx_without_extent(*item)->name, *item);
    bool is_cast = tx_calls_builtin(l, node, "cast") && node->items.count;
    if (is_cast) // its second argument only lends a type
      collect(collecting, node->items.items[0]);
    walk.skip_children = is_cast || node->kind == TX_SYNTAX_SUBSCRIPT || node->kind == TX_SYNTAX_MEMBER ||
                         tx_calls_builtin(l, node, "dim") || tx_calls_builtin(l, node, "rank") ||
                         tx_calls_builtin(l, node, "total");
  }
}

static tx_combine combine_of(const tx_statement *update) {
  return !update->operation                      ? TX_COMBINE_REPLACE
         : strcmp(update->operation, "max") == 0 ? TX_COMBINE_MAX
         : strcmp(update->operation, "min") == 0 ? TX_COMBINE_MIN
                                                 : TX_COMBINE_SUM;
}

// Returns the old tensor in the type of the result, and brings the written element to that type.
static tx_value unify_types(tx_lowering *l, const tx_statement *update, const tx_indexing *access,
                            tx_value old, tx_value *element) {
  tx_value result = old;
  if (old.weak) {
    tx_value operands[] = {old, *element};
    tx_promotion rule = combine_of(update) == TX_COMBINE_SUM ? TX_RULE_ARITHMETIC : TX_RULE_SELECT;
    result = tx_promote(l, update->span, rule, operands, 2, &access->selector);
    result.rank = old.rank;
    result.shape = old.shape;
    result.expr = operands[0].expr;
    element->expr = operands[1].expr;
  } else if (element->weak || element->type != old.type) {
    *element = tx_convert_value(l, *element, old.type);
  }
  tx_depend_on(&result, *element);
  tx_depend_on(&result, access->selector);
  result.part = NULL;
  return result;
}

static bool covers(const tx_stage *base, tx_exprs domain, tx_exprs target) {
  for (int k = 0; domain.count == base->rank && k < base->rank; k++)
    if (target.items[k] != domain.items[k] || tx_extent(domain.items[k]) != base->shape[k])
      return false;
  return domain.count == base->rank;
}

// What an update does at each point of its indices.
typedef struct {
  tx_exprs indices;
  tx_indexing access;
  tx_combine combine;
  tx_expr element;
  tx_expr condition;     // where it is false, nothing is written
  tx_range_form segment; // of the last index, if that is segmented
} element_write;

// An update of every element is a definition, so that a mask that is applied in this way is seen as one.
static tx_stage *define_all(tx_graph *graph, tx_stage *base, tx_exprs domain, const element_write *write) {
  tx_expr old = tx_read(graph, base, domain.items), element = write->element;
  if (write->combine != TX_COMBINE_REPLACE)
    element = tx_binary(graph, tx_combine_op(write->combine), old, element);
  return tx_stage_map(graph, base->type, domain.items, domain.count,
                      tx_select(graph, write->condition, element, old));
}

// A write that is out of range is dropped, so one that is not wanted, or whose branch is not taken, goes to
// -1.
static tx_stage *update_stage(tx_lowering *l, tx_stage *base, tx_exprs outer, const element_write *write) {
  tx_graph *graph = l->graph;
  int rank = write->access.count;
  tx_exprs domain = tx_concatenate(l, outer, write->indices),
           target = tx_concatenate(l, outer, (tx_exprs){(tx_expr *)write->access.subscripts, rank, rank});
  tx_check_domain(l, write->access.node->span,
                  (tx_exprs){domain.items, domain.count - (write->segment.length != NULL), 0}, base->rank);
  if (rank == 0 ||
      (!write->segment.length && covers(base, domain, target) && tx_equals(l->path_condition, 1)))
    return define_all(graph, base, domain, write);
  target.items[outer.count] = tx_select(graph, tx_and(graph, l->path_condition, write->condition),
                                        target.items[outer.count], tx_integer(graph, -1));
  tx_stage *stage =
      tx_stage_update(graph, base, write->combine, domain.items, domain.count, target.items, write->element);
  return tx_set_length(graph, stage, domain.items, write->segment.length, write->segment.mean_length);
}

// In a function called on elements, each of the caller's elements updates a tensor of its own.
static tx_expr updated(tx_lowering *l, tx_value old, const element_write *write) {
  const tx_syntax *node = write->access.node;
  tx_exprs axes = tx_axes(l, old), subscripts = {(tx_expr *)write->access.subscripts, old.rank, old.rank};
  tx_exprs roots = tx_concatenate(l, subscripts,
                                  (tx_exprs){(tx_expr[]){old.expr, write->element, write->condition,
                                                         l->path_condition, write->segment.length},
                                             5, 5});
  tx_exprs outer =
      tx_free_indices(l, node->span, roots.items, roots.count, tx_concatenate(l, axes, write->indices));
  tx_stage *base = tx_stage_of(l, old);
  if (!base || outer.count || base->type != tx_stored_type(old))
    base = tx_store_value(l, node->span, old, outer);
  if (!base->name)
    base->name = node->left->name;
  tx_stage *stage = update_stage(l, base, outer, write);
  stage->span = tx_stage_span(l, node->span);
  return tx_read(l->graph, stage, tx_concatenate(l, outer, axes).items);
}

// Of the indices whose ranges vary, the last may be segmented, and the others are masked.
static void apply_ranges(tx_lowering *l, element_write *write) {
  tx_ranges ranges = tx_varying_ranges(l, write->indices);
  int rank = write->access.count;
  for (int k = ranges.count - 1; k >= 0; k--) {
    tx_expr roots[TX_MAX_RANK + 3] = {write->element, write->condition, write->segment.length};
    memcpy(roots + 3, write->access.subscripts, (size_t)rank * sizeof(tx_expr));
    tx_range_form form = tx_choose_form(l, write->access.node->span, ranges.items[k],
                                        (tx_exprs){roots, rank + 3, 0}, k == ranges.count - 1);
    memcpy(write->access.subscripts, roots + 3, (size_t)rank * sizeof(tx_expr));
    write->element = roots[0];
    write->condition = form.length ? roots[1] : tx_and(l->graph, form.holds, roots[1]);
    write->segment.length = roots[2];
    tx_replace_index(&write->indices, ranges.items[k]->index, form.length ? NULL : form.index);
    if (form.length) {
      write->segment = form;
      TX_PUSH(l->context, write->indices, form.index);
    }
  }
}

tx_value tx_lower_guard(tx_lowering *l, const tx_statement *update) {
  if (!update->guard)
    return tx_number(tx_boolean(l->graph, true));
  tx_value condition = tx_lower_operand(l, update->guard);
  tx_require_bool(l, update->guard->span, condition, "the condition of an update");
  return condition;
}

// Binds the indices, and lowers the condition and then the subscripts, which count only where that holds.
static element_write locate_write(tx_lowering *l, const tx_statement *update, tx_value old) {
  binder_collector collecting = {.l = l};
  collect_subscripts(&collecting, update->target);
  element_write write = {.combine = combine_of(update)};
  write.indices =
      tx_bind_indices(l, collecting.binders,
                      (tx_index_users){update->value, update->target, update->guard, .is_definition = false});
  tx_value condition = tx_lower_guard(l, update);
  write.condition = condition.expr;
  l->frame->at.guard = tx_and(l->graph, l->frame->at.guard, condition.expr);
  tx_lower_access(l, update->target, old, &write.access);
  write.access.is_target = true;
  tx_depend_on(&write.access.selector, condition);
  write.access.selector.weak &= condition.depends != TX_FROM_DATA;
  tx_depend_on_bounds(l, &write.access.selector, write.indices);
  return write;
}

tx_value tx_lower_update(tx_lowering *l, const tx_statement *update) {
  tx_index_scope outer = l->frame->at;
  int level = l->levels + 1;
  tx_value old = tx_lower_base(l, update->target->left);
  element_write write = locate_write(l, update, old);
  tx_value element = tx_lower_operand(l, update->value);
  tx_value result = unify_types(l, update, &write.access, old, &element);
  bool subtracts = update->operation && update->operation[0] == '-';
  // Adding to a bool is `or`, as in NumPy, so the writes are counted and the count is tested.
  bool counts = result.type == TX_BOOL && write.combine == TX_COMBINE_SUM;
  if (counts && subtracts)
    tx_reject(l, update->span, "to clear elements, write `:= false`", "`-=` needs numbers, and `%s` is bool",
              update->name);
  if (counts) {
    result = tx_convert_value(l, result, TX_I64);
    element = tx_convert_value(l, element, TX_I64);
  }
  write.element = tx_check_access(l, &write.access,
                                  subtracts ? tx_unary(l->graph, TX_OP_NEGATE, element.expr) : element.expr);
  l->frame->at = outer;
  tx_close_indices(&result, level);
  apply_ranges(l, &write);
  result.expr = updated(l, result, &write);
  return counts ? tx_convert_value(l, result, TX_BOOL) : result;
}
