// Attention by wgmma: persistent blocks, in which one warp loads the operands by TMA.
#include "codegen/tensor_core/wgmma.h"
#include "codegen/kernels/attention/attention.h"
#include <inttypes.h>

static void load_tile(const tx_attention_writer *writer, tx_attention_operand which, tx_work_tile at) {
  tx_load_heads(&writer->sources[which], at);
}

static void produce(tx_attention_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_load_operand_choices(writer);
  tx_declare_key_tiles(writer);
  const char *loaders = tx_define_loaders(writer, ", u32 stage, u32 full", load_tile);
  if (writer->lowered->is_irregular) {
    tx_define_is_whole(writer);
    TX_LINE(emitter, "%s.produce(work_tile, %s, %s, is_whole%s);", writer->mainloop,
            tx_text(emitter, writer->work.split), writer->key_tiles, loaders);
  } else {
    TX_LINE(emitter, "%s.produce(%s%s);", writer->mainloop, writer->key_tiles, loaders);
  }
}

static void mask_values(tx_attention_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_declare_key_tiles(writer);
  tx_work_tile at_keys = tx_open_key_lambda(writer, "is_wanted", ", int key");
  tx_expr key = tx_named_index(emitter, "key", writer->params->tile.columns);
  TX_LINE(emitter, "return %s;", tx_text(emitter, tx_is_value_wanted(writer, at_keys, key)));
  tx_close_lambda(emitter);
  TX_LINE(emitter, "%s.mask_values(%s, is_wanted);", writer->mainloop, writer->key_tiles);
}

static void consume(tx_attention_writer *writer) {
  if (writer->lowered->is_irregular)
    writer->key_tiles = "announced";
  else
    tx_declare_key_tiles(writer);
  tx_emit_attention_mainloop(writer, "");
  tx_emit_attention_epilogue(writer);
  if (writer->lowered->slices > 1)
    TX_LINE(writer->emitter, "%s.release_queries();", writer->mainloop);
}

// Even a lone block asks for its number: where NVRTC can see that the loop runs once, it takes thirty times
// as long.
static tx_expr first_work_tile(tx_emitter *emitter) {
  return emitter->block->range.high > 0 ? emitter->block : tx_named_index(emitter, "int(blockIdx.x)", 2);
}

static tx_expr open_in_turn(const tx_attention_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  int stride = emitter->plan->variant.target.multiprocessors;
  return tx_open_range(emitter, "work_tile", first_work_tile(emitter), writer->work_tiles, stride);
}

static tx_expr open_by_tickets(const tx_attention_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  const char *first = tx_text(emitter, first_work_tile(emitter)), *end = tx_text(emitter, writer->work_tiles);
  tx_open(emitter, tx_format(emitter->context,
                             "ROLLED for (int work_tile = %s; work_tile < (%s); "
                             "work_tile = %s.take_work_tile(%s + %" PRId64 ", %s))",
                             first, end, writer->mainloop, tx_special_argument(emitter, TX_ARGUMENT_COUNTERS),
                             tx_count_merging_groups(writer), end));
  return tx_named_index(emitter, "work_tile", writer->work_tiles->range.high);
}

static tx_expr open_as_announced(const tx_attention_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_open(emitter,
          tx_format(emitter->context, "ROLLED for (WorkNotice announced; %s.await_work_tile(announced);)",
                    writer->mainloop));
  return tx_named_index(emitter, "announced.work_tile", writer->work_tiles->range.high);
}

static void for_each_work_tile(tx_attention_writer *writer, void (*role)(tx_attention_writer *)) {
  tx_emitter *emitter = writer->emitter;
  tx_open_query_tile(writer, !writer->lowered->is_irregular ? open_in_turn(writer)
                             : role == produce              ? open_by_tickets(writer)
                                                            : open_as_announced(writer));
  role(writer);
  tx_close(emitter);
  tx_close(emitter);
}

static void produce_as_dealt(tx_attention_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_open_lambda(emitter, "count_tiles", "int work_tile");
  tx_open_query_tile(writer, tx_named_index(emitter, "work_tile", writer->work_tiles->range.high));
  tx_return_key_tile_count(writer);
  tx_close(emitter);
  tx_close_lambda(emitter);
  tx_open_lambda(emitter, "visit", "WorkNotice announced");
  TX_LINE(emitter, "const int work_tile = announced.work_tile;");
  tx_open_query_tile(writer, tx_named_index(emitter, "work_tile", writer->work_tiles->range.high));
  produce(writer);
  tx_close(emitter);
  tx_close_lambda(emitter);
  const char *heads = tx_text(emitter, writer->qk.batches), *turns = tx_text(emitter, writer->qk.row_tiles);
  TX_LINE(emitter, "deal_key_tiles<%d, %d>(%s, %s, count_tiles, visit);", writer->params->tile.splits,
          writer->params->fewest_key_tiles, heads, turns);
  TX_LINE(emitter, "%s.announce({-1});", writer->mainloop);
}

void tx_emit_wgmma_attention(tx_attention_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_expr multiprocessors = tx_integer(emitter->graph, emitter->plan->variant.target.multiprocessors);
  tx_set_blocks(emitter, tx_min(emitter->graph, writer->work_tiles, multiprocessors));
  for (int which = 0; which < TX_ATTENTION_OPERANDS; which++)
    if (tx_is_loaded(writer, which))
      tx_map_heads(&writer->sources[which]);
  tx_dtype element = tx_operand_type(writer->qk.form);
  tx_define_wgmma(emitter, element, writer->params->tile.columns, TX_ALONG_K, TX_ALONG_K);
  tx_define_wgmma(emitter, element, tx_output_columns(writer->lowered), TX_IN_REGISTERS, TX_ACROSS_K);
  const char *type =
      tx_format(emitter->context, "%sWgmmaAttention<Operand::of_%s, %s>",
                writer->lowered->slices > 1 ? "Sliced" : "", tx_type_name(element), writer->config);
  if (writer->lowered->is_irregular)
    type = tx_format(emitter->context, "IrregularWgmmaAttention<%s, %s>", type, writer->config);
  writer->mainloop = tx_open_producers(&writer->qk, type);
  tx_open_producer_warp(emitter, 0, false);
  if (writer->params->is_dealt)
    produce_as_dealt(writer);
  else
    for_each_work_tile(writer, produce);
  if (writer->lowered->value_mask) {
    tx_open_producer_warp(emitter, 1, false);
    for_each_work_tile(writer, mask_values);
  }
  writer->warp = tx_open_consumers(&writer->qk);
  writer->epilogue = tx_begin_epilogues(&writer->pv, &writer->lowered->epilogue, writer->warp);
  TX_LINE(emitter, "%s.start();", writer->mainloop);
  for_each_work_tile(writer, consume);
  tx_end_epilogues(&writer->epilogue);
  tx_close(emitter);
  if (writer->lowered->is_irregular) // the tickets' counter follows those of the splits
    emitter->code->counter_bytes += sizeof(uint32_t);
}
