#include "ir/plan/join.h"

static bool is_regular(const tx_product_form *form) {
  return !form->guard && !form->length && !form->groups.index && !form->converted.parts;
}

int tx_count_box_axes(const tx_product_form *form, tx_dtype type) {
  if (!tx_is_half(type) || !is_regular(form))
    return 0;
  int64_t points = 1;
  int first = form->count;
  while (first > form->outputs && points < TX_SWIZZLE_COLUMNS &&
         tx_is_constant(tx_extent(form->axes[first - 1])))
    points *= tx_axis_size(form, --first);
  return points == TX_SWIZZLE_COLUMNS ? form->count - first : 0;
}

static void renumber(int *axis, int outer) { *axis -= *axis > outer; }

// Joins an axis and the next.
static void join_axes(tx_graph *graph, tx_product_form *form, int outer) {
  int64_t inner_size = tx_axis_size(form, outer + 1);
  tx_expr joined = tx_index(graph, (int)form->axes[outer]->number,
                            tx_times(graph, tx_extent(form->axes[outer]), inner_size)),
          digits[] = {tx_quotient(graph, joined, inner_size), tx_remainder(graph, joined, inner_size)};
  tx_view *views[] = {&form->a, &form->b};
  for (tx_view **view = views; view < views + 2; view++)
    for (tx_dimension *dimension = (*view)->dimensions; dimension < (*view)->dimensions + (*view)->rank;
         dimension++) {
      dimension->coordinate = tx_substitute(graph, dimension->coordinate, &form->axes[outer], digits, 2);
      renumber(&dimension->axis, outer);
    }
  form->axes[outer] = joined;
  form->count--;
  for (int axis = outer + 1; axis < form->count; axis++)
    form->axes[axis] = form->axes[axis + 1];
  renumber(&form->outputs, outer);
  renumber(&form->column, outer);
  renumber(&form->depth, outer);
  for (int k = 0; k < form->row_count; k++)
    renumber(&form->rows[k], outer);
}

// The box's dimensions follow the first, the innermost first.
static bool mark_spans(const tx_product_form *form, tx_view *view) {
  int unit = 1;
  for (tx_dimension *dimension = view->dimensions + 1; dimension <= view->dimensions + form->box_axes;
       dimension++) {
    dimension->unit = unit;
    dimension->span = (int)tx_axis_size(form, dimension->axis);
    unit *= dimension->span;
    if (dimension->span * dimension->step > TX_TMA_LONGEST_BOX)
      return false;
  }
  return true;
}

bool tx_join_box(tx_graph *graph, tx_product_form *form) {
  if (!form->a.transposed || !form->b.transposed || tx_gathers(form) || !mark_spans(form, &form->a) ||
      !mark_spans(form, &form->b))
    return false;
  for (int k = 1; k < form->box_axes; k++)
    join_axes(graph, form, form->count - 2);
  return true;
}

// Whether an axis moves a coordinate that a summed one moves too.
static bool slides_in(tx_graph *graph, const tx_product_form *form, const tx_view *view, int axis) {
  for (int k = 0; k < view->rank; k++)
    for (int summed = form->outputs; summed < form->count; summed++)
      if (tx_mentions(graph, view->dimensions[k].coordinate, form->axes[axis]) &&
          tx_mentions(graph, view->dimensions[k].coordinate, form->axes[summed]))
        return true;
  return false;
}

static bool moves(tx_graph *graph, const tx_view *view, tx_expr index) {
  for (int k = 0; k < view->rank; k++)
    if (tx_mentions(graph, view->dimensions[k].coordinate, index))
      return true;
  return false;
}

static bool has_tap_before(tx_graph *graph, const tx_product_form *form, const tx_view *image,
                           const tx_view *other) {
  int axis = image->dimensions[0].axis;
  return image->transposed && axis > 0 && tx_is_constant(tx_extent(form->axes[axis])) &&
         tx_axis_size(form, axis) % TX_SWIZZLE_COLUMNS == 0 && slides_in(graph, form, image, axis - 1) &&
         !moves(graph, other, form->axes[axis - 1]);
}

void tx_join_taps(tx_graph *graph, tx_product_form *form) {
  if (!tx_is_half(tx_operand_type(form)) || !is_regular(form) || tx_gathers(form))
    return;
  while (has_tap_before(graph, form, &form->a, &form->b))
    join_axes(graph, form, form->rows[0] - 1);
  while (has_tap_before(graph, form, &form->b, &form->a))
    join_axes(graph, form, form->column - 1);
}
