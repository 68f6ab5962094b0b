// In lane l, sum i is of row l / 4 + i / 2 % 2 * 8 and column i / 4 * 8 + l % 4 * 2 + i % 2.
#include "codegen/tensor_core/tile.h"
#include "ir/affine.h"

tx_expr tx_locate_in_chunk(const tx_chunk *chunk, tx_expr row, tx_expr column, tx_expr *point) {
  tx_graph *graph = chunk->tiling->emitter->graph;
  const tx_product_form *form = chunk->tiling->form;
  for (int axis = 0; axis < form->count; axis++)
    point[axis] = chunk->job->origin[axis];
  point[form->column] = tx_add(graph, point[form->column], tx_add(graph, chunk->left, column));
  tx_expr exists = tx_below(graph, point[form->column], tx_extent(form->axes[form->column]));
  row = tx_add(graph, chunk->top, row);
  for (int k = 0; k < form->row_count; k++) {
    int axis = form->rows[k];
    point[axis] = tx_add(graph, point[axis], tx_remainder(graph, row, chunk->tiling->box[k]));
    row = tx_quotient(graph, row, chunk->tiling->box[k]);
    exists = tx_and(graph, exists, tx_below(graph, point[axis], tx_extent(form->axes[axis])));
  }
  return exists;
}

typedef struct {
  const tx_product_form *form;
  const tx_expr *point;
} placing;

static tx_expr place_axes(void *state, tx_expr original, tx_expr node) {
  const placing *placing = state;
  for (int axis = 0; axis < placing->form->outputs; axis++)
    if (original == placing->form->axes[axis])
      return placing->point[axis];
  return node;
}

tx_kernel tx_place_in_chunk(const tx_chunk *chunk, tx_kernel kernel, tx_expr row, tx_expr column,
                            tx_fragment *fragment) {
  tx_emitter *emitter = chunk->tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = chunk->tiling->form;
  tx_expr point[TX_MAX_DOMAIN];
  tx_locate_in_chunk(chunk, row, column, point);
  for (int axis = 0; axis < form->outputs; axis++) {
    int64_t width = axis == form->column ? fragment->lane->range.high + 1 : 1;
    tx_expr last = tx_plus(graph, tx_quotient(graph, tx_extent(form->axes[axis]), width), -1);
    if (tx_is_tiled(form, axis))
      point[axis] =
          tx_times(graph, tx_binary(graph, TX_OP_MIN, tx_quotient(graph, point[axis], width), last), width);
  }
  point[form->column] = tx_add(graph, point[form->column], fragment->lane);
  fragment->row = tx_integer(graph, 0);
  fragment->row_valid = tx_boolean(graph, true);
  fragment->column = tx_add(graph, column, fragment->lane);

  const tx_kernel *whole = emitter->kernel;
  kernel.reductions.count = 0;
  tx_kernel_rewrite(graph, &kernel, place_axes, &(placing){form, point});
  emitter->kernel = &kernel;
  tx_kernel placed = tx_kernel_on(emitter, fragment);
  emitter->kernel = whole;
  return placed;
}

tx_kernel tx_place_on_sums(const tx_chunk *chunk, tx_kernel kernel, int columns, tx_fragment *fragment) {
  tx_emitter *emitter = chunk->tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = chunk->tiling->form;
  int lanes = tx_known_divisor(tx_extent(form->axes[form->column])) % 2 == 0 ? 2 : 1;
  *fragment = (tx_fragment){.step = tx_loop_index(emitter, TX_LOOP_STEP, columns / 2 / lanes),
                            .lane = tx_loop_index(emitter, TX_LOOP_LANE, lanes),
                            .valid = tx_boolean(graph, true)};
  tx_expr at = tx_times(graph, fragment->step, lanes);
  tx_expr row = tx_add(graph, tx_quotient(graph, chunk->lane, 4),
                       tx_times(graph, tx_remainder(graph, tx_quotient(graph, at, 2), 2), 8));
  tx_expr column = tx_add(
      graph, tx_times(graph, tx_quotient(graph, at, 4), 8),
      tx_add(graph, tx_times(graph, tx_remainder(graph, chunk->lane, 4), 2), tx_remainder(graph, at, 2)));
  return tx_place_in_chunk(chunk, kernel, row, column, fragment);
}

void tx_store_column_sums(const tx_chunk *chunk, const tx_kernel_store *store, tx_expr column,
                          const char *pair) {
  tx_emitter *emitter = chunk->tiling->emitter;
  const tx_product_form *form = chunk->tiling->form;
  tx_expr point[TX_MAX_DOMAIN];
  tx_open_if(emitter, tx_locate_in_chunk(chunk, tx_integer(emitter->graph, 0), column, point));
  const char *offset =
      tx_text(emitter, tx_substitute(emitter->graph, store->offset, form->axes, point, form->outputs));
  TX_LINE(emitter, "store(%s, %s, %s);", tx_pointer_to(emitter, store->stage, true), offset, pair);
  tx_close(emitter);
}

tx_expr tx_sum_number(tx_graph *graph, const tx_fragment *fragment) {
  return tx_add(graph, tx_times(graph, fragment->step, fragment->lane->range.high + 1), fragment->lane);
}

void tx_name_row_results(const tx_tiling *tiling, tx_expr half) {
  tx_emitter *emitter = tiling->emitter;
  TX_EACH (result, tiling->row_results)
    tx_name_as(emitter, result->variable,
               tx_format(emitter->context, "%s[%s]", result->array, tx_text(emitter, half)), TX_LOOP_STEP);
}
