// Attention by wgmma: persistent blocks, in which one warp loads the operands by TMA.
#include "codegen/tensor_core/wgmma.h"
#include "codegen/kernels/attention/attention.h"
#include "codegen/tensor_core/copy.h"

// Even a lone block asks for its number: where NVRTC can see that the loop runs once, it takes thirty times
// as long.
static tx_work_tile open_work_tiles(const tx_attention_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_expr first =
      emitter->block->range.high > 0 ? emitter->block : tx_named_index(emitter, "int(blockIdx.x)", 2);
  int stride = emitter->plan->variant.target.multiprocessors;
  return tx_open_query_tile(writer, tx_open_range(emitter, "work_tile", first, writer->work_tiles, stride));
}

static void close_work_tiles(tx_emitter *emitter) {
  tx_close(emitter);
  tx_close(emitter);
}

static const char *define_loader(const tx_attention_writer *writer, const tx_attention_source *source,
                                 const tx_work_tile *work, const char *map) {
  tx_emitter *emitter = writer->emitter;
  tx_work_tile at = tx_open_key_tile_lambda(writer, work, source->loader, ", u32 stage, u32 full");
  for (int block = 0; block < source->head_blocks; block++) {
    at.origin[source->view->dimensions[0].axis] =
        tx_integer(emitter->graph, (int64_t)block * TX_SWIZZLE_COLUMNS);
    const char *box = tx_box_at(source->tiling, source->view, at.origin);
    TX_LINE(emitter, "tma_load(stage + %d, full, %s, %s);", block * source->rows * TX_SWIZZLE_BYTES, map,
            box);
  }
  tx_close_lambda(emitter);
  return source->loader;
}

static void produce(const tx_attention_writer *writer, const char *mainloop, const char *const *maps) {
  tx_work_tile work = open_work_tiles(writer);
  const char *key_tiles = tx_declare_key_tiles(writer, &work);
  tx_writer loaders = {.context = writer->emitter->context};
  for (int which = 0; which < TX_ATTENTION_OPERANDS; which++)
    tx_write(&loaders, ", %s", define_loader(writer, &writer->sources[which], &work, maps[which]));
  TX_LINE(writer->emitter, "%s.produce(%s%s);", mainloop, key_tiles, tx_written(&loaders));
  close_work_tiles(writer->emitter);
}

static void mask_values(const tx_attention_writer *writer, const char *mainloop) {
  tx_emitter *emitter = writer->emitter;
  tx_work_tile work = open_work_tiles(writer);
  const char *key_tiles = tx_declare_key_tiles(writer, &work);
  tx_work_tile at_keys = tx_open_key_tile_lambda(writer, &work, "is_wanted", ", int key");
  tx_expr key = tx_named_index(emitter, "key", writer->params->tile.columns);
  TX_LINE(emitter, "return %s;", tx_text(emitter, tx_is_value_wanted(writer, &at_keys, key)));
  tx_close_lambda(emitter);
  TX_LINE(emitter, "%s.mask_values(%s, is_wanted);", mainloop, key_tiles);
  close_work_tiles(emitter);
}

static void consume(const tx_attention_writer *writer, const char *mainloop, tx_expr warp) {
  tx_epilogue_writer epilogue = tx_begin_epilogues(&writer->pv, &writer->lowered->epilogue, warp);
  TX_LINE(writer->emitter, "%s.start();", mainloop);
  tx_work_tile work = open_work_tiles(writer);
  const char *key_tiles = tx_declare_key_tiles(writer, &work),
             *rows = tx_emit_attention_mainloop(writer, &work, key_tiles, warp, mainloop, "");
  tx_emit_attention_epilogue(writer, &epilogue, &work, key_tiles, warp, rows);
  close_work_tiles(writer->emitter);
  tx_end_epilogues(&epilogue);
}

void tx_emit_wgmma_attention(const tx_attention_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_expr multiprocessors = tx_integer(emitter->graph, emitter->plan->variant.target.multiprocessors);
  tx_set_blocks(emitter, tx_binary(emitter->graph, TX_OP_MIN, writer->work_tiles, multiprocessors));
  const char *maps[TX_ATTENTION_OPERANDS];
  for (int which = 0; which < TX_ATTENTION_OPERANDS; which++) {
    const tx_attention_source *source = &writer->sources[which];
    maps[which] = tx_map_argument(source->tiling, source->view, 0, source->tiling->sizes, false);
  }
  tx_define_wgmma(emitter, writer->qk.form, writer->params->tile.columns, false);
  tx_define_wgmma(emitter, writer->pv.form, tx_output_columns(writer->lowered), true);
  const char *type = tx_format(emitter->context, "WgmmaAttention<Operand::of_%s, %s>",
                               tx_type_name(tx_operand_type(writer->qk.form)), writer->config),
             *mainloop = tx_declare_specialized(emitter, type);
  tx_open_producers(&writer->qk);
  tx_open_producer_warp(emitter, 0, false);
  produce(writer, mainloop, maps);
  tx_close(emitter);
  if (emitter->kernel->counted) {
    tx_open_producer_warp(emitter, 1, false);
    mask_values(writer, mainloop);
    tx_close(emitter);
  }
  consume(writer, mainloop, tx_open_consumers(&writer->qk));
  tx_close(emitter);
}
