// Attention by mma.sync: a block takes one work tile, and its threads copy the operands.
#include "codegen/kernels/attention/attention.h"
#include "codegen/tensor_core/copy.h"

static tx_expr is_value_wanted(const void *writer, tx_work_tile at, tx_expr key) {
  return tx_is_value_wanted(writer, at, key);
}

static void copy_tile(const tx_attention_writer *writer, tx_attention_operand which, tx_work_tile at) {
  tx_copy_heads(&writer->sources[which], at, writer->own_chunk,
                tx_holds_values(writer, which) ? is_value_wanted : NULL, writer);
}

void tx_emit_mma_attention(tx_attention_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_set_blocks(emitter, writer->work_tiles);
  writer->own_chunk = tx_define_own_chunk(emitter);
  writer->warp = tx_define_index(emitter, "warp", tx_quotient(emitter->graph, emitter->thread, 32));
  writer->epilogue = tx_begin_epilogues(&writer->pv, &writer->lowered->epilogue, writer->warp);
  writer->mainloop =
      tx_format(emitter->context, "%sMmaAttention<Operand::of_%s, %s>{shared_address(shared_array<char>(0))}",
                writer->lowered->is_irregular ? "Irregular" : "",
                tx_type_name(tx_operand_type(writer->qk.form)), writer->config);
  tx_open_query_tile(writer, emitter->block);
  tx_load_operand_choices(writer);
  tx_declare_key_tiles(writer);
  const char *arguments = tx_define_loaders(writer, ", u32 stage", copy_tile);
  if (writer->lowered->is_irregular) {
    tx_define_is_whole(writer);
    arguments = tx_format(emitter->context, ", is_whole%s", arguments);
  }
  if (emitter->kernel->composite->attention->has_byte_cache)
    arguments = tx_format(emitter->context, "%s, %s", arguments, tx_define_byte_cache(writer));
  tx_emit_attention_mainloop(writer, arguments);
  tx_emit_attention_epilogue(writer);
  tx_close(emitter);
}
