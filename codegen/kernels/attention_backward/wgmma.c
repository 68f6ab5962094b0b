// Attention's backward pass by wgmma: persistent blocks, in which one warp loads the operands by TMA.
#include "codegen/tensor_core/wgmma.h"
#include "codegen/kernels/attention_backward/attention_backward.h"
#include "codegen/tensor_core/copy.h"

static int count_consumers(const tx_backward_writer *writer) {
  return writer->params->tile.warps / tx_wgmma.warps;
}

static void load_side(const tx_backward_writer *writer, int side, tx_work_tile at) {
  for (int k = TX_QK; k <= TX_PV; k++)
    if (writer->sources[k][side].view)
      tx_load_heads(&writer->sources[k][side], at);
  tx_close_lambda(writer->emitter);
}

static void open_work_tiles(tx_backward_writer *writer, const char *next) {
  tx_emitter *emitter = writer->emitter;
  tx_open(emitter, tx_format(emitter->context, "ROLLED for (int work_tile; (work_tile = mainloop.%s) < %s;)",
                             next, tx_text(emitter, writer->work_tiles)));
  tx_locate_key_tile(writer, tx_named_index(emitter, "work_tile", writer->work_tiles->range.high));
}

static void produce(tx_backward_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  open_work_tiles(writer, tx_format(emitter->context, "take_work_tile(%s, %s)", writer->counters,
                                    tx_text(emitter, writer->work_tiles)));
  tx_define_is_needed(writer);
  tx_define_step_tests(writer);
  tx_open_lambda(emitter, "load_keys", "u32 stage, u32 full");
  load_side(writer, TX_KEY_SIDE, writer->work);
  load_side(writer, TX_QUERY_SIDE, tx_open_step_lambda(writer, "load_queries", ", u32 stage, u32 full"));
  const char *steps = tx_text(emitter, writer->steps);
  TX_LINE(emitter,
          "mainloop.produce(work_tile, %s, %s, is_needed, is_whole, load_keys, load_queries, fetch);",
          tx_text(emitter, writer->key_tile), steps);
  tx_close(emitter);
}

// The gradient is dense, with a query's own axes last, and its heads are the third dimension.
static tx_view view_by_queries(const tx_backward_writer *writer) {
  tx_graph *graph = writer->emitter->graph;
  const tx_product_form *form = writer->results[TX_QUERIES].form;
  tx_stage *gradient = writer->backward->gradients[TX_QUERIES];
  tx_expr heads[TX_MAX_DOMAIN], column = form->axes[form->column], row = form->axes[form->rows[0]];
  for (int axis = 0; axis < gradient->rank - 2; axis++)
    heads[axis] = form->axes[axis + (axis >= form->rows[0])];
  return (tx_view){
      {gradient},
      3,
      .dimensions = {{column, tx_extent(column), 1, form->column, .step = 1},
                     {row, tx_extent(row), 0, form->rows[0], .step = 1},
                     {tx_flatten(graph, heads, gradient->shape, gradient->rank - 2),
                      tx_product(graph, gradient->shape, gradient->rank - 2), 0, -1, .step = 1}}};
}

static void add_to_queries(tx_backward_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_tiling *tiling = &writer->results[TX_QUERIES];
  int row = tiling->form->rows[0], column = tiling->form->column, sizes[TX_MAX_DOMAIN] = {0};
  sizes[row] = TX_ACCUMULATOR_ROWS;
  sizes[column] = TX_SWIZZLE_BYTES / sizeof(float);
  tx_view view = view_by_queries(writer);
  const char *map = tx_map_argument(tiling, &view, 0, sizes, true);
  open_work_tiles(writer, "await_work_tile()");
  tx_define_is_needed(writer);
  tx_work_tile at = tx_open_step_lambda(writer, "add", ", int row, int column, u32 tile, bool is_first");
  at.origin[row] =
      tx_add(graph, at.origin[row], tx_named_index(emitter, "row", writer->params->tile.columns));
  at.origin[column] =
      tx_named_index(emitter, "column", (int64_t)writer->lowered->head_blocks[TX_QK] * TX_SWIZZLE_COLUMNS);
  const char *box = tx_box_at(tiling, &view, at.origin);
  TX_LINE(emitter, "is_first ? tma_store(tile, %s, %s) : tma_add(tile, %s, %s);", map, box, map, box);
  tx_close_lambda(emitter);
  TX_LINE(emitter, "mainloop.add_to_queries(%s, is_needed, add);",
          tx_ordering_arguments(writer, count_consumers(writer)));
  tx_close(emitter);
}

static void consume(tx_backward_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_begin_backward_epilogues(writer);
  open_work_tiles(writer, "await_work_tile()");
  if (writer->lowered->key_mask) {
    tx_open_lambda(emitter, "is_wanted", "int key");
    tx_expr key = tx_named_index(emitter, "key", writer->params->tile.rows);
    TX_LINE(emitter, "return %s;", tx_text(emitter, tx_is_key_wanted(writer, writer->work, key)));
    tx_close_lambda(emitter);
    TX_LINE(emitter, "mainloop.mask_keys(is_wanted);");
  }
  tx_define_terms(writer);
  TX_LINE(emitter, "%s.base = mainloop.run(rows, precompute, weigh, derive);", writer->staging);
  tx_emit_backward_epilogues(writer);
  tx_close(emitter);
  TX_LINE(emitter, "if (elect_one()) tma_store_wait<0>();");
}

static void define_products(const tx_backward_writer *writer, tx_dtype type) {
  const tx_lowered_attention_backward *lowered = writer->lowered;
  tx_define_wgmma(writer->emitter, type, writer->params->tile.columns, TX_ALONG_K, TX_ALONG_K);
  if (lowered->terms[TX_QUERIES])
    tx_define_wgmma(writer->emitter, type, TX_SWIZZLE_COLUMNS, TX_ACROSS_K, TX_ACROSS_K);
  for (int which = TX_KEYS; which <= TX_VALUES; which++)
    if (lowered->terms[which])
      tx_define_wgmma(writer->emitter, type, lowered->head_blocks[which == TX_VALUES] * TX_SWIZZLE_COLUMNS,
                      TX_IN_REGISTERS, TX_ACROSS_K);
}

void tx_emit_wgmma_attention_backward(tx_backward_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_expr multiprocessors = tx_integer(emitter->graph, emitter->plan->variant.target.multiprocessors);
  tx_set_blocks(emitter, tx_min(emitter->graph, writer->work_tiles, multiprocessors));
  for (int k = TX_QK; k <= TX_PV; k++)
    for (tx_head_tile *each = writer->sources[k]; each <= &writer->sources[k][TX_QUERY_SIDE]; each++)
      if (each->view)
        tx_map_heads(each);
  tx_dtype type = tx_operand_type(writer->products->form);
  define_products(writer, type);
  tx_open_producers(writer->products,
                    tx_format(emitter->context, "WgmmaAttentionBackward<Operand::of_%s, %s>",
                              tx_type_name(type), writer->config));
  tx_open_producer_warp(emitter, 0, false);
  produce(writer);
  if (writer->lowered->terms[TX_QUERIES]) {
    tx_close(emitter);
    tx_open(emitter, tx_format(emitter->context, "else if (warp >= %d)", -count_consumers(writer)));
    add_to_queries(writer);
  }
  writer->warp = tx_open_consumers(writer->products);
  consume(writer);
  tx_close(emitter);
}
