// matmul by mma.sync: a block takes one work tile (codegen/device/mma.cuh).
#include "codegen/kernels/matmul/fetch.h"

// Beyond the last step, `fetch` fills the stage with zeros, so that the loop needs no branch.
static void define_fetch(const tx_matmul_writer *writer, tx_work_tile work) {
  tx_emitter *emitter = writer->emitter;
  tx_copiers copiers = tx_define_copiers(writer, emitter->schedule->threads);
  copiers.has_shares = true;
  TX_LINE(emitter, "const int steps = %s;", tx_text(emitter, tx_count_k_tiles(writer, &work)));
  tx_locate_work_tile(&copiers, &work);
  tx_open_lambda(emitter, "fetch", "int ahead, u32 stage, int share, int shares");
  TX_LINE(emitter, "const int fetched = min(ahead, steps - 1);");
  tx_move_to_k_tile(writer, &work,
                    tx_named_index(emitter, "fetched", tx_count_k_tiles(writer, &work)->range.high));
  tx_locate_k_tile(&copiers, &work);
  tx_expr wanted = tx_named_value(emitter, TX_BOOL, "(ahead < steps)");
  TX_EACH (source, writer->sources)
    tx_fetch_source(&copiers, source, work, wanted);
  tx_close_lambda(emitter);
}

void tx_emit_mma_matmul(tx_matmul_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  int columns = writer->params->warp_columns, column = writer->tiling.form->column;
  tx_set_blocks(emitter, writer->work_tiles);
  tx_count_work_tiles(writer);
  if (writer->tiling.form->groups.index)
    TX_LINE(emitter, "if (%s >= %s) return;", tx_text(emitter, emitter->block),
            tx_text(emitter, writer->work_tiles));
  tx_work_tile work = tx_decode_work_tile(writer, emitter->block);
  tx_expr warp = tx_define_index(emitter, "warp", tx_quotient(graph, emitter->thread, 32)),
          left = tx_times(graph, tx_remainder(graph, warp, writer->params->tile.columns / columns), columns);
  define_fetch(writer, work);
  tx_open_matmul_config(writer);
  TX_LINE(emitter, "RUN_DISTANCE = %d,",
          writer->params->b_bytes / TX_SWIZZLE_BYTES * TX_SUBTILE_COLUMNS / columns);
  const char *arguments = tx_close_matmul_config(writer);
  writer->member = warp;
  tx_declare_accumulators(writer, " = {}");
  const char *top_text = tx_text(emitter, writer->accumulators.top), *left_text = tx_text(emitter, left);
  TX_LINE(emitter, "MmaMainloop<%s>(shared_array<char>(0), %s, %s).run(%s, steps, fetch);", arguments,
          top_text, left_text, writer->accumulators.array);

  work.origin[column] = tx_add(graph, work.origin[column], left);
  tx_epilogue_writer epilogue = tx_begin_epilogues(&writer->tiling, &writer->matmul->epilogue, warp);
  tx_merge_and_store(writer, &epilogue, work);
}
