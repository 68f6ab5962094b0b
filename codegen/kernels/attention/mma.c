// Attention by mma.sync: a block takes one work tile, and its threads copy the operands.
#include "codegen/kernels/attention/attention.h"
#include "codegen/tensor_core/copy.h"

static void copy_tile(const tx_attention_writer *writer, tx_attention_operand which, tx_work_tile at) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_attention_source *source = &writer->sources[which];
  int at_once = emitter->schedule->threads / TX_ROW_CHUNKS;
  tx_expr round = tx_loop_index(emitter, TX_LOOP_STEP, source->rows / at_once),
          block = tx_loop_index(emitter, TX_LOOP_LANE, writer->lowered->head_blocks[which]),
          skipped = tx_times(graph, round, at_once),
          row = tx_add(graph, skipped, tx_quotient(graph, emitter->thread, TX_ROW_CHUNKS));
  tx_expr wanted = which == TX_VALUES ? tx_is_value_wanted(writer, at, row) : tx_boolean(graph, true);
  const tx_dimension *dimensions = source->view->dimensions;
  tx_expr chunk = tx_remainder(graph, emitter->thread, TX_ROW_CHUNKS);
  at.origin[dimensions[0].axis] = tx_add(graph, tx_times(graph, block, TX_SWIZZLE_COLUMNS),
                                         tx_times(graph, chunk, TX_SWIZZLE_COLUMNS / TX_ROW_CHUNKS));
  if (which == TX_QUERIES)
    tx_move_along(source->tiling, writer->qk.form->rows, writer->qk.form->row_count, row, at.origin);
  else
    tx_move_along(source->tiling, &dimensions[1].axis, 1, row, at.origin);
  tx_open_loop(emitter, round);
  tx_open_loop(emitter, block);
  tx_expr rows_before = tx_add(graph, skipped, tx_times(graph, block, source->rows));
  tx_copy_chunk(source->tiling, source->view, at.origin, wanted, "stage",
                tx_add(graph, writer->own_chunk, tx_times(graph, rows_before, TX_SWIZZLE_BYTES)), 0);
  tx_close(emitter);
  tx_close(emitter);
}

void tx_emit_mma_attention(tx_attention_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_set_blocks(emitter, writer->work_tiles);
  writer->own_chunk = tx_define_own_chunk(emitter);
  writer->warp = tx_define_index(emitter, "warp", tx_quotient(emitter->graph, emitter->thread, 32));
  writer->epilogue = tx_begin_epilogues(&writer->pv, &writer->lowered->epilogue, writer->warp);
  writer->mainloop =
      tx_format(emitter->context, "MmaAttention<Operand::of_%s, %s>{shared_address(shared_array<char>(0))}",
                tx_type_name(tx_operand_type(writer->qk.form)), writer->config);
  tx_open_query_tile(writer, emitter->block);
  tx_emit_attention_mainloop(writer, tx_define_loaders(writer, ", u32 stage", copy_tile));
  tx_emit_attention_epilogue(writer);
  tx_close(emitter);
}
