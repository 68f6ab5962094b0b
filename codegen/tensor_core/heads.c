#include "codegen/tensor_core/heads.h"
#include "codegen/tensor_core/copy.h"

static int count_blocks(const tx_head_tile *source) {
  return (int)tx_divide_up(tx_axis_size(source->tiling->form, source->view->dimensions[0].axis),
                           TX_SWIZZLE_COLUMNS);
}

void tx_load_heads(const tx_head_tile *source, tx_work_tile at) {
  tx_emitter *emitter = source->tiling->emitter;
  for (int block = 0; block < count_blocks(source); block++) {
    int first = block * TX_SWIZZLE_COLUMNS, offset = source->offset + block * source->rows * TX_SWIZZLE_BYTES;
    at.origin[source->view->dimensions[0].axis] = tx_integer(emitter->graph, first);
    const char *box = tx_box_at(source->tiling, source->view, at.origin);
    TX_LINE(emitter, "tma_load(stage + %d, full, %s, %s);", offset, source->map, box);
  }
}

void tx_copy_heads(const tx_head_tile *source, tx_work_tile at, tx_expr own_chunk, tx_row_test *is_wanted,
                   const void *state) {
  tx_emitter *emitter = source->tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = source->tiling->form;
  int at_once = emitter->schedule->threads / TX_ROW_CHUNKS;
  tx_expr round = tx_loop_index(emitter, TX_LOOP_STEP, source->rows / at_once),
          block = tx_loop_index(emitter, TX_LOOP_LANE, count_blocks(source)),
          skipped = tx_times(graph, round, at_once),
          row = tx_add(graph, skipped, tx_quotient(graph, emitter->thread, TX_ROW_CHUNKS));
  tx_expr wanted = is_wanted ? is_wanted(state, at, row) : tx_boolean(graph, true);
  const tx_dimension *dimensions = source->view->dimensions;
  tx_expr chunk = tx_remainder(graph, emitter->thread, TX_ROW_CHUNKS);
  at.origin[dimensions[0].axis] = tx_add(graph, tx_times(graph, block, TX_SWIZZLE_COLUMNS),
                                         tx_times(graph, chunk, TX_SWIZZLE_COLUMNS / TX_ROW_CHUNKS));
  if (source->view == &form->a)
    tx_move_along(source->tiling, form->rows, form->row_count, row, at.origin);
  else
    tx_move_along(source->tiling, &dimensions[1].axis, 1, row, at.origin);
  tx_open_loop(emitter, round);
  tx_open_loop(emitter, block);
  tx_expr rows_before = tx_add(graph, skipped, tx_times(graph, block, source->rows));
  tx_expr offset = tx_add(graph, own_chunk, tx_times(graph, rows_before, TX_SWIZZLE_BYTES));
  tx_copy_chunk(source->tiling, source->view, at.origin, wanted, "stage",
                tx_plus(graph, offset, source->offset),
                count_blocks(source) * source->rows * TX_SWIZZLE_BYTES);
  tx_close(emitter);
  tx_close(emitter);
}
