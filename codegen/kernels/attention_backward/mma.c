// Attention's backward pass by mma.sync: a block takes one work tile, and its threads copy the operands.
#include "codegen/kernels/attention_backward/attention_backward.h"
#include "codegen/tensor_core/copy.h"

static void copy_side(const tx_backward_writer *writer, int side, tx_work_tile at, tx_expr own_chunk) {
  for (int k = TX_QK; k <= TX_PV; k++) {
    bool is_masked = k == TX_QK && side == TX_KEY_SIDE && writer->lowered->key_mask;
    if (writer->sources[k][side].view)
      tx_copy_heads(&writer->sources[k][side], at, own_chunk, is_masked ? tx_is_key_wanted : NULL, writer);
  }
  tx_close_lambda(writer->emitter);
}

static void add_pair(const tx_backward_writer *writer, const tx_work_tile *at) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = writer->results[TX_QUERIES].form;
  const tx_kernel_store *store = writer->lowered->epilogues[TX_QUERIES].kernel.stores.items;
  tx_work_tile pair = *at;
  int row = form->rows[0], column = form->column;
  pair.origin[row] =
      tx_add(graph, at->origin[row], tx_named_index(emitter, "row", writer->params->tile.columns));
  pair.origin[column] =
      tx_named_index(emitter, "column", (int64_t)writer->lowered->head_blocks[TX_QK] * TX_SWIZZLE_COLUMNS);
  tx_open_if(emitter, tx_and(graph, tx_below(graph, pair.origin[row], tx_extent(form->axes[row])),
                             tx_below(graph, pair.origin[column], tx_extent(form->axes[column]))));
  const char *offset =
      tx_text(emitter, tx_substitute(graph, store->offset, form->axes, pair.origin, form->count));
  TX_LINE(emitter, "add_pair(&%s[%s], pair, is_first);", tx_pointer_to(emitter, store->stage, true), offset);
  tx_close(emitter);
}

void tx_emit_mma_attention_backward(tx_backward_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_set_blocks(emitter, writer->work_tiles);
  tx_expr own_chunk = tx_define_own_chunk(emitter);
  writer->warp = tx_define_index(emitter, "warp", tx_quotient(emitter->graph, emitter->thread, 32));
  tx_begin_backward_epilogues(writer);
  TX_LINE(emitter, "const MmaAttentionBackward<Operand::of_%s, %s> mainloop{shared_array<char>(0)};",
          tx_type_name(tx_operand_type(writer->products->form)), writer->config);
  TX_LINE(emitter, "const int work_tile = mainloop.take_work_tile(%s);", writer->counters);
  tx_locate_key_tile(writer, tx_named_index(emitter, "work_tile", writer->work_tiles->range.high));
  tx_define_is_needed(writer);
  tx_define_step_tests(writer);
  tx_open_lambda(emitter, "copy_keys", "u32 stage");
  copy_side(writer, TX_KEY_SIDE, writer->work, own_chunk);
  copy_side(writer, TX_QUERY_SIDE, tx_open_step_lambda(writer, "copy_queries", ", u32 stage"), own_chunk);
  tx_work_tile at =
      tx_open_step_lambda(writer, "add", ", int row, int column, const float *pair, bool is_first");
  if (writer->lowered->terms[TX_QUERIES])
    add_pair(writer, &at);
  tx_close_lambda(emitter);
  tx_define_terms(writer);
  TX_LINE(emitter,
          "mainloop.run(rows, precompute, weigh, derive, %s, is_needed, is_whole, copy_keys, copy_queries, "
          "fetch, add);",
          tx_ordering_arguments(writer, 1));
  tx_emit_backward_epilogues(writer);
}
