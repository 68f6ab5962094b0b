// In each round, the threads copy as many rows of a tile as they can take whole.
#include "codegen/kernels/matmul/fetch.h"
#include "codegen/tensor_core/copy.h"

tx_copiers tx_define_copiers(const tx_matmul_writer *writer, int threads) {
  tx_emitter *emitter = writer->emitter;
  tx_expr thread =
      threads == emitter->schedule->threads ? emitter->thread : tx_named_index(emitter, "thread", threads);
  return (tx_copiers){writer, threads, thread, .own_chunk = tx_define_own_chunk(emitter)};
}

static int rows_of_a_round(const tx_copiers *copiers) { return copiers->threads / TX_ROW_CHUNKS; }

static int count_rounds(const tx_copiers *copiers, const tx_matmul_source *source) {
  return source->bytes / TX_SWIZZLE_BYTES / rows_of_a_round(copiers);
}

// Moves a point from the tile's origin to the first element of this thread's chunk in a round. Transposed
// tiles are square.
static void locate_chunk(const tx_copiers *copiers, const tx_matmul_source *source, tx_expr round,
                         tx_expr *point) {
  const tx_tiling *tiling = &copiers->writer->tiling;
  tx_graph *graph = tiling->emitter->graph;
  const tx_product_form *form = tiling->form;
  tx_expr row = tx_add(graph, tx_times(graph, round, rows_of_a_round(copiers)),
                       tx_quotient(graph, copiers->thread, TX_ROW_CHUNKS));
  int width = TX_SWIZZLE_BYTES / tx_type_bytes(source->view->parts[0]->type);
  tx_expr deep = tx_times(graph, tx_remainder(graph, copiers->thread, TX_ROW_CHUNKS), width / TX_ROW_CHUNKS);
  tx_expr across = row;
  if (tx_tile_depth(form) > width) // a deep tile is several, one after another
    deep =
        tx_add(graph, deep, tx_times(graph, tx_quotient(graph, row, tiling->sizes[source->axes[0]]), width));
  if (source->view->transposed) {
    int side = tx_tile_depth(form);
    across = tx_add(graph, tx_times(graph, tx_quotient(graph, row, side), side), deep);
    deep = tx_remainder(graph, row, side);
  }
  point[form->depth] = tx_add(graph, point[form->depth], deep);
  tx_move_along(tiling, source->axes, source->count, across, point);
}

// ---- Gathered rows

// The squares of a transposed tile all have the same rows, and so have the parts of a deep one.
static int count_distinct_rounds(const tx_copiers *copiers, const tx_matmul_source *source) {
  int side = tx_tile_depth(copiers->writer->tiling.form);
  return source->view->transposed ? TX_MAX(side / rows_of_a_round(copiers), 1)
                                  : count_rounds(copiers, source) * TX_SWIZZLE_BYTES /
                                        tx_depth_bytes(copiers->writer->tiling.form);
}

static bool moves_with_k(const tx_tiling *tiling, const tx_view *view) {
  const tx_product_form *form = tiling->form;
  for (int axis = form->outputs; axis < form->count; axis++)
    if (tx_mentions(tiling->emitter->graph, view->dimensions[view->gathered].coordinate, form->axes[axis]))
      return true;
  return false;
}

// A row that does not exist gets -1, and so zeros.
static void gather_rows(const tx_copiers *copiers, tx_matmul_source *source, tx_work_tile work) {
  const tx_tiling *tiling = &copiers->writer->tiling;
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_dimension *dimension = &source->view->dimensions[source->view->gathered];
  int axis = dimension->axis, rounds = count_distinct_rounds(copiers, source);
  source->rows = tx_users_name(emitter, source->view->parts[0]->name, "rows");
  TX_LINE(emitter, "int %s[%d];", source->rows, rounds);
  tx_expr round = tx_loop_index(emitter, TX_LOOP_STEP, rounds);
  tx_open_loop(emitter, round);
  locate_chunk(copiers, source, round, work.origin);
  tx_expr end =
      axis == tiling->form->depth && work.depth_end ? work.depth_end : tx_extent(tiling->form->axes[axis]);
  tx_expr exists = axis == tx_grouped_axis(tiling->form) && work.row_end
                       ? tx_move_to_grouped_row(tiling, &work, work.origin)
                       : tx_below(graph, work.origin[axis], end);
  tx_expr coordinate = tx_select(graph, exists, tx_at_point(tiling, dimension->coordinate, work.origin),
                                 tx_integer(graph, -1));
  const char *text = tx_text(emitter, coordinate);
  TX_LINE(emitter, "%s[%s] = %s;", source->rows, tx_text(emitter, round), text);
  tx_close(emitter);
}

void tx_locate_work_tile(const tx_copiers *copiers, const tx_work_tile *work) {
  const tx_tiling *tiling = &copiers->writer->tiling;
  TX_EACH (source, copiers->writer->sources) {
    tx_load_choices(tiling, source->view, work);
    if (source->view->gathered && !moves_with_k(tiling, source->view))
      gather_rows(copiers, source, *work);
  }
}

void tx_locate_k_tile(const tx_copiers *copiers, const tx_work_tile *work) {
  TX_EACH (source, copiers->writer->sources)
    if (source->view->gathered && moves_with_k(&copiers->writer->tiling, source->view))
      gather_rows(copiers, source, *work);
}

// The source's view, with the coordinate that gather_rows has left for a round.
static tx_view view_in_round(const tx_copiers *copiers, const tx_matmul_source *source, tx_expr round) {
  tx_emitter *emitter = copiers->writer->emitter;
  tx_view view = *source->view;
  if (!view.gathered)
    return view;
  tx_dimension *dimension = &view.dimensions[view.gathered];
  const char *at =
      tx_text(emitter, tx_remainder(emitter->graph, round, count_distinct_rounds(copiers, source)));
  dimension->coordinate = tx_convert(
      emitter->graph,
      tx_named_value(emitter, TX_I32, tx_format(emitter->context, "%s[%s]", source->rows, at)), TX_I64);
  dimension->extent = tx_integer(emitter->graph, (int64_t)INT32_MAX + 1);
  return view;
}

// ---- Copying

void tx_fetch_source(const tx_copiers *copiers, const tx_matmul_source *source, tx_work_tile work,
                     tx_expr wanted) {
  const tx_matmul_writer *writer = copiers->writer;
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  int rounds = count_rounds(copiers, source);
  tx_expr round = tx_loop_index(emitter, TX_LOOP_STEP, rounds);
  tx_open_loop(emitter, round);
  tx_open(emitter, copiers->has_shares ? tx_format(emitter->context, "if (%s * shares / %d == share)",
                                                   tx_text(emitter, round), rounds)
                                       : NULL);
  locate_chunk(copiers, source, round, work.origin);
  tx_expr skipped = tx_times(graph, round, (int64_t)rows_of_a_round(copiers) * TX_SWIZZLE_BYTES);
  tx_view view = view_in_round(copiers, source, round);
  tx_copy_chunk(&writer->tiling, &view, work.origin, wanted, "stage",
                tx_add(graph, copiers->own_chunk, tx_plus(graph, skipped, source->offset)),
                writer->params->part_bytes);
  tx_close(emitter);
  tx_close(emitter);
}
