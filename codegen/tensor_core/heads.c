#include "codegen/tensor_core/heads.h"
#include "codegen/tensor_core/copy.h"

static int count_block_columns(const tx_head_tile *source) {
  return TX_SWIZZLE_BYTES / tx_type_bytes(source->view->parts[0]->type);
}

static int count_blocks(const tx_head_tile *source) {
  int64_t size = tx_axis_size(source->tiling->form, source->view->dimensions[0].axis);
  return TX_MAX((int)tx_divide_up(size, count_block_columns(source)), source->blocks);
}

static int count_box_rows(const tx_head_tile *source) {
  return source->view->page ? TX_MIN(source->view->page, source->rows) : source->rows;
}

void tx_map_heads(tx_head_tile *source) {
  tx_tiling boxes = *source->tiling;
  if (source->view->page)
    boxes.sizes[source->view->dimensions[1].axis] = count_box_rows(source);
  source->map = tx_map_argument(source->tiling, source->view, 0, boxes.sizes, false);
}

static tx_work_tile at_row(const tx_head_tile *source, tx_work_tile at, int row) {
  tx_expr *place = &at.origin[source->view->dimensions[1].axis];
  *place = tx_plus(source->tiling->emitter->graph, *place, row);
  return at;
}

// All at once, since no load could pass a TMA instruction.
static void look_up_pages(const tx_head_tile *source, tx_work_tile at) {
  tx_emitter *emitter = source->tiling->emitter;
  tx_exprs coordinates = {0};
  for (int row = 0; row < source->rows; row += count_box_rows(source)) {
    tx_work_tile page = at_row(source, at, row);
    for (int k = 0; k < source->view->rank; k++)
      TX_PUSH(emitter->context, coordinates,
              tx_at_point(source->tiling, source->view->dimensions[k].coordinate, page.origin));
  }
  tx_fetch_loads(emitter, &(tx_fragment){0}, coordinates);
}

void tx_load_heads(const tx_head_tile *source, tx_work_tile at) {
  tx_emitter *emitter = source->tiling->emitter;
  if (source->view->page)
    look_up_pages(source, at);
  for (int row = 0; row < source->rows; row += count_box_rows(source))
    for (int block = 0; block < count_blocks(source); block++) {
      int offset = source->offset + (block * source->rows + row) * TX_SWIZZLE_BYTES;
      tx_work_tile corner = at_row(source, at, row);
      corner.origin[source->view->dimensions[0].axis] =
          tx_integer(emitter->graph, (int64_t)block * TX_SWIZZLE_COLUMNS);
      const char *box = tx_box_at(source->tiling, source->view, corner.origin);
      TX_LINE(emitter, "tma_load(stage + %d, full, %s, %s);", offset, source->map, box);
    }
}

tx_expr tx_has_paged_key(const tx_head_tile *source, const tx_work_tile *at, tx_expr key) {
  tx_graph *graph = source->tiling->emitter->graph;
  int axis = source->view->dimensions[1].axis;
  return source->view->page ? tx_below(graph, tx_add(graph, at->origin[axis], key),
                                       tx_extent(source->tiling->form->axes[axis]))
                            : tx_boolean(graph, true);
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
  at.origin[dimensions[0].axis] = tx_add(graph, tx_times(graph, block, count_block_columns(source)),
                                         tx_times(graph, chunk, count_block_columns(source) / TX_ROW_CHUNKS));
  if (source->view == &form->a)
    tx_move_along(source->tiling, form->rows, form->row_count, row, at.origin);
  else
    tx_move_along(source->tiling, &dimensions[1].axis, 1, row, at.origin);
  tx_open_loop(emitter, round);
  tx_open_loop(emitter, block);
  tx_expr rows_before = tx_add(graph, skipped, tx_times(graph, block, source->rows));
  if (at_once < TX_ROW_CHUNKS) // a round has fewer rows than the swizzle's period
    own_chunk = tx_binary(graph, TX_OP_XOR, own_chunk,
                          tx_times(graph, tx_remainder(graph, skipped, TX_ROW_CHUNKS), TX_VECTOR_BYTES));
  tx_expr offset = tx_add(graph, own_chunk, tx_times(graph, rows_before, TX_SWIZZLE_BYTES));
  tx_copy_chunk(source->tiling, source->view, at.origin, wanted, "stage",
                tx_plus(graph, offset, source->offset),
                count_blocks(source) * source->rows * TX_SWIZZLE_BYTES);
  tx_close(emitter);
  tx_close(emitter);
}
