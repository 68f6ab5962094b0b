#include "codegen/tensor_core/subtile.h"
#include "ir/affine.h"

tx_expr tx_own_row(const tx_emitter *emitter, tx_expr half) {
  tx_graph *graph = emitter->graph;
  return tx_add(graph, tx_quotient(graph, tx_lane_in_warp(emitter), 4), tx_times(graph, half, 8));
}

tx_expr tx_locate_in_subtile(const tx_subtile *subtile, tx_expr row, tx_expr column, tx_expr *point) {
  tx_graph *graph = subtile->tiling->emitter->graph;
  const tx_product_form *form = subtile->tiling->form;
  for (int axis = 0; axis < form->count; axis++)
    point[axis] = subtile->work->origin[axis];
  tx_expr place = tx_add(graph, subtile->left, column),
          half = tx_quotient(graph, place, subtile->tiling->sizes[form->column] / 2);
  point[form->column] = tx_add(graph, point[form->column],
                               tx_add(graph, place, tx_times(graph, half, subtile->tiling->skipped_columns)));
  tx_expr exists = tx_below(graph, point[form->column], tx_extent(form->axes[form->column]));
  if (subtile->work->columns)
    exists = tx_and(
        graph, exists,
        tx_below(graph, tx_add(graph, subtile->left, column), tx_integer(graph, subtile->work->columns)));
  tx_move_along(subtile->tiling, form->rows, form->row_count, tx_add(graph, subtile->top, row), point);
  if (tx_groups_columns(form))
    exists = tx_move_to_grouped_row(subtile->tiling, subtile->work, point);
  else if (subtile->work->row_end)
    return tx_and(graph, exists, tx_move_to_grouped_row(subtile->tiling, subtile->work, point));
  for (int k = 0; k < form->row_count; k++)
    exists =
        tx_and(graph, exists, tx_below(graph, point[form->rows[k]], tx_extent(form->axes[form->rows[k]])));
  return exists;
}

void tx_clamp_to_product(tx_graph *graph, const tx_product_form *form, int64_t vector, tx_expr *point) {
  for (int axis = 0; axis < form->outputs; axis++) {
    int64_t width = axis == form->column ? vector : 1;
    tx_expr last = tx_plus(graph, tx_quotient(graph, tx_extent(form->axes[axis]), width), -1);
    if (tx_is_tiled(form, axis))
      point[axis] = tx_times(graph, tx_min(graph, tx_quotient(graph, point[axis], width), last), width);
  }
}

typedef struct {
  tx_graph *graph;
  tx_expr exists;
} check_restrictor;

static tx_expr restrict_check(void *state, tx_expr original, tx_expr node) {
  const check_restrictor *restrictor = state;
  return original->op == TX_OP_CHECK && node->op == TX_OP_CHECK
             ? tx_restrict_check(restrictor->graph, node, restrictor->exists)
             : node;
}

// An element that does not exist loads what the last one does. But its sum is its own, so it is not checked.
tx_kernel tx_place_in_subtile(const tx_subtile *subtile, tx_kernel kernel, tx_expr row, tx_expr column,
                              tx_fragment *fragment) {
  tx_emitter *emitter = subtile->tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = subtile->tiling->form;
  tx_expr point[TX_MAX_DOMAIN];
  tx_expr exists = tx_locate_in_subtile(subtile, row, column, point);
  tx_clamp_to_product(graph, form, fragment->lane->range.high + 1, point);
  point[form->column] = tx_add(graph, point[form->column], fragment->lane);
  fragment->column = tx_add(graph, column, fragment->lane);

  const tx_kernel *whole = emitter->kernel;
  kernel.reductions.count = 0;
  tx_kernel_substitute(graph, &kernel, form->axes, point, form->outputs);
  tx_kernel_rewrite(graph, &kernel, restrict_check, &(check_restrictor){graph, exists});
  emitter->kernel = &kernel;
  tx_kernel placed = tx_kernel_on(emitter, fragment);
  emitter->kernel = whole;
  return placed;
}

tx_kernel tx_place_on_accumulators(const tx_subtile *subtile, tx_kernel kernel, int columns,
                                   tx_fragment *fragment) {
  tx_emitter *emitter = subtile->tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = subtile->tiling->form;
  int lanes =
      tx_known_divisor(tx_extent(form->axes[form->column])) % 2 == 0 && !tx_groups_columns(form) ? 2 : 1;
  *fragment = tx_new_fragment(emitter, columns / 2 / lanes, lanes);
  tx_expr at = tx_times(graph, fragment->step, lanes);
  tx_expr row = tx_own_row(emitter, tx_remainder(graph, tx_quotient(graph, at, 2), 2));
  tx_expr column = tx_add(graph, tx_times(graph, tx_quotient(graph, at, 4), 8),
                          tx_add(graph, tx_times(graph, tx_remainder(graph, tx_lane_in_warp(emitter), 4), 2),
                                 tx_remainder(graph, at, 2)));
  return tx_place_in_subtile(subtile, kernel, row, column, fragment);
}

void tx_place_values(const tx_subtile *subtile, tx_expr *values, int count, int columns,
                     tx_fragment *fragment) {
  tx_emitter *emitter = subtile->tiling->emitter;
  tx_kernel kernel = {
      .row = emitter->kernel->row, .column = emitter->kernel->column, .names = emitter->kernel->names};
  for (int k = 0; k < count; k++)
    TX_PUSH(emitter->context, kernel.stores, (tx_kernel_store){.value = values[k]});
  kernel = tx_place_on_accumulators(subtile, kernel, columns, fragment);
  for (int k = 0; k < count; k++)
    values[k] = kernel.stores.items[k].value;
}

tx_expr tx_accumulator_number(tx_graph *graph, const tx_fragment *fragment) {
  return tx_add(graph, tx_times(graph, fragment->step, fragment->lane->range.high + 1), fragment->lane);
}

void tx_update_accumulators(tx_emitter *emitter, const tx_fragment *fragment, const char *array,
                            tx_expr first, tx_expr old, tx_expr value) {
  tx_elements elements = {.fragment = fragment, .values = {&value, 1, 1}};
  tx_begin_elements(emitter, &elements);
  tx_expr at = tx_add(emitter->graph, first, tx_accumulator_number(emitter->graph, fragment));
  const char *place = tx_format(emitter->context, "%s[%s]", array, tx_text(emitter, at));
  tx_name_as(emitter, old, place, tx_open_loops(emitter));
  TX_LINE(emitter, "%s = %s;", place, tx_text(emitter, value));
  tx_end_elements(emitter, &elements);
}

void tx_store_column_sums(const tx_subtile *subtile, const tx_kernel_store *store, tx_expr column,
                          const char *function, const char *arguments) {
  tx_emitter *emitter = subtile->tiling->emitter;
  const tx_product_form *form = subtile->tiling->form;
  tx_expr point[TX_MAX_DOMAIN];
  const char *pair = tx_unique_name(emitter, "column_sums");
  TX_LINE(emitter, "float %s[2];", pair);
  TX_LINE(emitter, "%s(%s, %s);", function, pair, arguments);
  tx_open_if(emitter, tx_locate_in_subtile(subtile, tx_integer(emitter->graph, 0), column, point));
  const char *offset =
      tx_text(emitter, tx_substitute(emitter->graph, store->offset, form->axes, point, form->outputs));
  TX_LINE(emitter, "store(%s, %s, %s);", tx_pointer_to(emitter, store->stage, true), offset, pair);
  tx_close(emitter);
}
