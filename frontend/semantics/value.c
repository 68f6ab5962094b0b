#include "frontend/semantics/value.h"
#include "base/writer.h"
#include <string.h>

enum { LARGEST_FORMULA = 64, MOST_ELEMENTS_LOG2 = 56 };

tx_value tx_number(tx_expr expr) {
  return (tx_value){.expr = expr, .type = tx_is_float(expr->type) ? TX_F32 : expr->type, .weak = true};
}

tx_expr tx_axis(tx_lowering *l, tx_value value, int dimension) {
  return tx_index(l->graph, value.rank - 1 - dimension, value.shape[dimension]);
}

tx_exprs tx_axes(tx_lowering *l, tx_value value) {
  tx_exprs axes = {TX_NEW_ARRAY(l->context, tx_expr, value.rank), value.rank, value.rank};
  for (int k = 0; k < value.rank; k++)
    axes.items[k] = tx_axis(l, value, k);
  return axes;
}

tx_exprs tx_concatenate(tx_lowering *l, tx_exprs first, tx_exprs second) {
  tx_exprs both = {0};
  for (int k = 0; k < first.count + second.count; k++)
    TX_PUSH(l->context, both, k < first.count ? first.items[k] : second.items[k - first.count]);
  return both;
}

tx_value tx_stage_value(tx_lowering *l, tx_stage *stage) {
  tx_value value = {.type = stage->type, .depends = TX_FROM_DATA, .rank = stage->rank, .shape = stage->shape};
  value.expr = tx_read(l->graph, stage, tx_axes(l, value).items);
  return value;
}

tx_expr tx_element_at(tx_lowering *l, tx_value value, const tx_expr *subscripts) {
  return tx_substitute(l->graph, value.expr, tx_axes(l, value).items, subscripts, value.rank);
}

static void check_elements(const tx_lowering *l, tx_span span, const tx_expr *extents, int count) {
  int64_t elements = 1;
  for (int k = 0; k < count; k++)
    if (__builtin_mul_overflow(elements, TX_MAX(extents[k]->range.high, 1), &elements) ||
        elements > (int64_t)1 << MOST_ELEMENTS_LOG2)
      tx_reject(l, span, NULL, "%s is too large: more than 2^%d elements", tx_shape_text(l, extents, count),
                MOST_ELEMENTS_LOG2);
}

static void check_rank(const tx_lowering *l, tx_span span, int rank) {
  if (rank > TX_MAX_RANK)
    tx_reject(l, span, NULL, "a tensor can have at most %d dimensions, not %d", TX_MAX_RANK, rank);
}

void tx_set_shape(tx_lowering *l, tx_span span, tx_value *value, const tx_expr *shape, int rank) {
  check_rank(l, span, rank);
  check_elements(l, span, shape, rank);
  value->rank = rank;
  value->shape = tx_duplicate(l->context, shape, (size_t)rank, sizeof *shape);
  if (rank > 0)
    value->depends = TX_MAX(value->depends, TX_FROM_INDICES);
}

void tx_check_domain(tx_lowering *l, tx_span span, tx_exprs indices, int rank) {
  check_rank(l, span, rank);
  if (indices.count > TX_MAX_DOMAIN)
    tx_reject(l, span, NULL, "at most %d indices can be in use at once, not %d", TX_MAX_DOMAIN,
              indices.count);
  tx_expr extents[TX_MAX_DOMAIN];
  for (int k = 0; k < indices.count; k++)
    extents[k] = tx_extent(indices.items[k]);
  check_elements(l, span, extents, indices.count);
}

tx_value tx_tabulate_value(tx_lowering *l, tx_span span, tx_value element, const tx_expr *indices, int rank) {
  tx_expr shape[TX_MAX_RANK];
  check_rank(l, span, rank);
  for (int k = 0; k < rank; k++)
    shape[k] = tx_extent(indices[k]);
  tx_set_shape(l, span, &element, shape, rank);
  element.expr = tx_substitute(l->graph, element.expr, indices, tx_axes(l, element).items, rank);
  element.part = NULL;
  return element;
}

void tx_depend_on(tx_value *value, tx_value operand) {
  value->depends = TX_MAX(value->depends, operand.depends);
  value->from_setting |= operand.from_setting;
  if (operand.outermost && (!value->outermost || operand.outermost < value->outermost))
    value->outermost = operand.outermost;
}

void tx_close_indices(tx_value *value, int level) {
  if (value->outermost >= level)
    value->outermost = 0;
}

bool tx_same_shape(tx_value a, tx_value b) {
  return a.rank == b.rank && tx_are_same(a.shape, b.shape, a.rank);
}

bool tx_join_shape(tx_expr *shape, int *rank, const tx_expr *other, int other_rank) {
  tx_expr joined[TX_MAX_RANK];
  int count = TX_MAX(*rank, other_rank);
  for (int back = 1; back <= count; back++) {
    tx_expr a = back <= *rank ? shape[*rank - back] : other[other_rank - back];
    tx_expr b = back <= other_rank ? other[other_rank - back] : a;
    if (a != b && !tx_equals(a, 1) && !tx_equals(b, 1))
      return false;
    joined[count - back] = tx_equals(a, 1) ? b : a;
  }
  memcpy(shape, joined, (size_t)count * sizeof *shape);
  *rank = count;
  return true;
}

tx_expr tx_broadcast_index(tx_lowering *l, tx_expr extent, tx_expr index) {
  return extent == tx_extent(index) ? index : tx_integer(l->graph, 0);
}

tx_exprs tx_free_indices(tx_lowering *l, tx_span span, const tx_expr *roots, int root_count, tx_exprs own) {
  tx_exprs nodes = tx_nodes(l->graph, roots, root_count), indices = {0};
  tx_spend(l, span, nodes.count / 2);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_INDEX && !tx_is_among(own, *node))
      TX_PUSH(l->context, indices, *node);
  return tx_oldest_first(indices);
}

tx_dtype tx_stored_type(tx_value value) { return value.weak ? value.expr->type : value.type; }

tx_stage *tx_stage_of(tx_lowering *l, tx_value value) {
  tx_expr read = value.expr;
  if (read->op != TX_OP_READ || read->count != value.rank)
    return NULL;
  for (int k = 0; k < value.rank; k++)
    if (read->stage->shape[k] != value.shape[k] || read->operands[k] != tx_axis(l, value, k))
      return NULL;
  return read->stage;
}

tx_stage *tx_store_value(tx_lowering *l, tx_span span, tx_value value, tx_exprs outer) {
  tx_exprs indices = tx_concatenate(l, outer, tx_axes(l, value));
  tx_check_domain(l, span, indices, indices.count);
  tx_stage *stage = tx_stage_map(l->graph, tx_stored_type(value), indices.items, indices.count, value.expr);
  stage->span = tx_stage_span(l, span);
  return stage;
}

static bool stays_expression(tx_lowering *l, tx_span span, tx_value value) {
  tx_expr expr = value.expr;
  if (!expr || tx_is_number(value))
    return true;
  if (expr->count == 0) // but a broadcast scalar needs elements of its own to have a derivative by each
    return expr->op != TX_OP_READ || value.rank == 0 || !tx_is_float(expr->type);
  if (value.rank == 0 && expr->contents & TX_HAS_INDEX) // an element, in a function called on elements
    return true;
  if (tx_is_float(expr->type) || expr->contents & (TX_HAS_DATA | TX_HAS_CHECK))
    return false;
  int size = tx_nodes(l->graph, &expr, 1).count;
  tx_spend(l, span, size / 2);
  return size <= LARGEST_FORMULA;
}

// In a function called on elements, a tensor may differ from element to element.
tx_value tx_in_new_stage(tx_lowering *l, tx_span span, tx_value value) {
  tx_exprs outer = tx_free_indices(l, span, &value.expr, 1, tx_axes(l, value));
  value.expr = tx_read(l->graph, tx_store_value(l, span, value, outer),
                       tx_concatenate(l, outer, tx_axes(l, value)).items);
  value.widened = false;
  return value;
}

tx_value tx_materialize(tx_lowering *l, tx_span span, tx_value value) {
  return stays_expression(l, span, value) || value.expr->op == TX_OP_READ ? value
                                                                          : tx_in_new_stage(l, span, value);
}

bool tx_note_named(tx_lowering *l, tx_value value) {
  if (!value.expr || value.expr->op != TX_OP_READ || value.expr->stage->is_named)
    return false;
  return value.expr->stage->is_named = l->frame->file != l->module->library;
}

tx_value tx_materialize_as(tx_lowering *l, const char *name, tx_span span, tx_value value) {
  if (stays_expression(l, span, value))
    return value;
  if (!tx_stage_of(l, value))
    value = tx_in_new_stage(l, span, value);
  tx_note_named(l, value);
  tx_stage *stage = value.expr->op == TX_OP_READ ? value.expr->stage : NULL;
  if (stage && !stage->name && l->frame->file != l->module->library) {
    stage->name = name;
    stage->span = span;
  }
  return value;
}

const char *tx_shape_text(const tx_lowering *l, const tx_expr *shape, int rank) {
  tx_writer text = {.context = l->context};
  tx_write(&text, "[");
  for (int k = 0; k < rank; k++)
    tx_write(&text, "%s%s", k ? ", " : "", tx_expr_text(l->graph, shape[k]));
  tx_write(&text, "]");
  return tx_written(&text);
}

const char *tx_type_text(tx_value value) {
  if (!value.weak || value.type == TX_BOOL)
    return tx_type_name(value.type);
  return tx_holds_floats(value) ? "a float" : "an integer";
}
