// matmul by mma.sync: a block takes one work tile (codegen/device/mma.cuh). This writes the threads' copies,
// which do by hand what TMA does with a view.
#include "codegen/kernels/matmul/matmul.h"
#include "codegen/tensor_core/copy.h"

// Moves a point from the tile's origin to the first element of this thread's chunk of a row. Transposed tiles
// are square.
static void locate_chunk(const tx_tiling *tiling, const tx_matmul_source *source, tx_expr row,
                         tx_expr *point) {
  tx_graph *graph = tiling->emitter->graph;
  const tx_product_form *form = tiling->form;
  tx_expr deep = tx_times(graph, tx_remainder(graph, tiling->emitter->thread, TX_ROW_CHUNKS),
                          tx_tile_depth(form) / TX_ROW_CHUNKS);
  tx_expr across = row;
  if (source->view->transposed) {
    across =
        tx_add(graph, tx_times(graph, tx_quotient(graph, row, TX_SWIZZLE_COLUMNS), TX_SWIZZLE_COLUMNS), deep);
    deep = tx_remainder(graph, row, TX_SWIZZLE_COLUMNS);
  }
  point[form->depth] = tx_add(graph, point[form->depth], deep);
  tx_move_along(tiling, source->axes, source->count, across, point);
}

static void copy_source(const tx_matmul_writer *writer, const tx_matmul_source *source, tx_work_tile work,
                        tx_expr wanted, tx_expr own) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  int at_once = emitter->schedule->threads / TX_ROW_CHUNKS,
      rounds = source->bytes / TX_SWIZZLE_BYTES / at_once;
  tx_expr round = tx_loop_index(emitter, TX_LOOP_STEP, rounds), skipped = tx_times(graph, round, at_once);
  tx_open_loop(emitter, round);
  tx_open(emitter,
          tx_format(emitter->context, "if (%s * shares / %d == share)", tx_text(emitter, round), rounds));
  locate_chunk(&writer->tiling, source,
               tx_add(graph, skipped, tx_quotient(graph, emitter->thread, TX_ROW_CHUNKS)), work.origin);
  tx_expr offset =
      tx_add(graph, own, tx_plus(graph, tx_times(graph, skipped, TX_SWIZZLE_BYTES), source->offset));
  tx_copy_chunk(&writer->tiling, source->view, work.origin, wanted, "stage", offset,
                writer->params->part_bytes);
  tx_close(emitter);
  tx_close(emitter);
}

// Beyond the last step, `fetch` fills the stage with zeros, so that the loop needs no branch.
static void define_fetch(const tx_matmul_writer *writer, tx_work_tile work) {
  tx_emitter *emitter = writer->emitter;
  tx_expr own = tx_define_own_chunk(emitter);
  TX_LINE(emitter, "const int steps = %s;", tx_text(emitter, writer->k_tiles));
  TX_EACH (source, writer->sources)
    tx_load_choices(&writer->tiling, source->view, &work);
  tx_open_lambda(emitter, "fetch", "int ahead, u32 stage, int share, int shares");
  TX_LINE(emitter, "const int fetched = min(ahead, steps - 1);");
  tx_move_to_k_tile(writer, &work, tx_named_index(emitter, "fetched", writer->k_tiles->range.high));
  tx_expr wanted = tx_named_value(emitter, TX_BOOL, "(ahead < steps)");
  TX_EACH (source, writer->sources)
    copy_source(writer, source, work, wanted, own);
  tx_close_lambda(emitter);
}

void tx_emit_mma_matmul(tx_matmul_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  int columns = writer->params->warp_columns, column = writer->tiling.form->column;
  tx_set_blocks(emitter, writer->work_tiles);
  tx_work_tile work = tx_decode_work_tile(writer, emitter->block);
  tx_expr warp = tx_define_index(emitter, "warp", tx_quotient(graph, emitter->thread, 32)),
          left = tx_times(graph, tx_remainder(graph, warp, writer->params->tile.columns / columns), columns);
  define_fetch(writer, work);
  tx_open_matmul_config(writer);
  const char *mainloop = tx_close_matmul_config(writer, "MmaMainloop");
  writer->member = warp;
  tx_declare_accumulators(writer, " = {}");
  const char *top_text = tx_text(emitter, writer->accumulators.top), *left_text = tx_text(emitter, left);
  TX_LINE(emitter, "%s(shared_array<char>(0), %s, %s).run(%s, steps, fetch);", mainloop, top_text, left_text,
          writer->accumulators.array);

  work.origin[column] = tx_add(graph, work.origin[column], left);
  tx_epilogue_writer epilogue = tx_begin_epilogues(&writer->tiling, &writer->matmul->epilogue, warp);
  tx_merge_and_store(writer, &epilogue, work);
}
