#include "codegen/kernels/attention_backward/attention_backward.h"

static bool is_shared(const tx_backward_writer *writer, int axis) {
  return writer->backward->shared >> axis & 1;
}

tx_expr tx_key_tile_at(const tx_backward_writer *writer, tx_expr place) {
  tx_graph *graph = writer->emitter->graph;
  return writer->params->reversed
             ? tx_define_below(writer->emitter, "reversed",
                               tx_subtract(graph, tx_plus(graph, writer->key_tiles, -1), place),
                               writer->key_tiles)
             : place;
}

// The last group of interleaved heads may be short.
void tx_locate_key_tile(tx_backward_writer *writer, tx_expr number) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_tiling *tiling = writer->products;
  int key = tiling->form->rows[0], most = writer->params->interleaved_heads;
  tx_expr within = tx_take_digit(emitter, "within", &number, tx_times(graph, writer->key_tiles, most)),
          first = tx_times(graph, number, most), count = tx_integer(graph, most);
  if (!tx_equals(tx_remainder(graph, writer->heads, most), 0))
    count = tx_min(graph, count, tx_subtract(graph, writer->heads, first));
  tx_expr head = tx_add(graph, first, tx_take_digit(emitter, "member", &within, count));
  writer->key_tile = tx_define_below(emitter, "key_tile", within, writer->key_tiles);
  writer->head = head = tx_define_below(emitter, "head", head, writer->heads);
  for (int axis = tiling->form->count - 1; axis >= 0; axis--)
    writer->work.origin[axis] = axis >= key || is_shared(writer, axis)
                                    ? tx_integer(graph, 0)
                                    : tx_take_digit(emitter, "along", &head, tiling->counts[axis]);
  writer->work.origin[key] = tx_times(graph, tx_key_tile_at(writer, writer->key_tile), tiling->sizes[key]);
}

// Tiles of queries usually go from last to first, so that under a causal mask all tiles of keys start at the
// same.
tx_work_tile tx_open_step_lambda(const tx_backward_writer *writer, const char *name, const char *parameters) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_tiling *tiling = writer->products;
  int row = writer->backward->row;
  tx_open_lambda(emitter, name, tx_format(emitter->context, "int query_step%s", parameters));
  tx_expr step = tx_named_index(emitter, "query_step", writer->steps->range.high);
  tx_work_tile at = writer->work;
  for (int axis = tiling->form->rows[0] - 1; axis >= 0; axis--)
    if (axis != row && is_shared(writer, axis))
      at.origin[axis] = tx_take_digit(emitter, "sharer", &step, tiling->counts[axis]);
  tx_expr tile =
      writer->params->reversed ? step : tx_subtract(graph, tx_plus(graph, tiling->counts[row], -1), step);
  at.origin[row] =
      tx_times(graph, tx_define_below(emitter, "query_tile", tile, tiling->counts[row]), tiling->sizes[row]);
  return at;
}

// The first counter hands out the work tiles.
const char *tx_ordering_arguments(const tx_backward_writer *writer, int counters) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  tx_expr each = tx_times(graph, writer->steps, writer->lowered->terms[TX_QUERIES] ? counters : 0);
  emitter->code->counter_bytes += (size_t)(writer->heads->range.high * each->range.high) * sizeof(uint32_t);
  const char *first = tx_text(emitter, tx_plus(graph, tx_multiply(graph, writer->head, each), 1)),
             *key_tiles = tx_text(emitter, writer->key_tiles), *steps = tx_text(emitter, writer->steps);
  return tx_format(emitter->context, "%s, %s, %s, %s + (%s)", tx_text(emitter, writer->key_tile), key_tiles,
                   steps, writer->counters, first);
}

// All share one staging buffer.
void tx_begin_backward_epilogues(tx_backward_writer *writer) {
  writer->staging = tx_declare_staging(writer->products, writer->warp);
  for (int which = TX_KEYS; which <= TX_VALUES; which++)
    if (writer->lowered->terms[which])
      writer->epilogues[which] =
          tx_prepare_epilogue(&writer->results[which], &writer->lowered->epilogues[which], writer->staging);
}

void tx_emit_backward_epilogues(const tx_backward_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  const tx_lowered_attention_backward *lowered = writer->lowered;
  tx_accumulators accumulators = {.row_blocks = 1,
                                  .top = tx_times(emitter->graph, writer->warp, TX_ACCUMULATOR_ROWS)};
  for (int which = TX_KEYS; which <= TX_VALUES; which++) {
    accumulators.array = which == TX_KEYS ? "rows.by_keys" : "rows.by_values";
    accumulators.columns = lowered->head_blocks[which == TX_VALUES] * TX_SWIZZLE_COLUMNS;
    if (lowered->terms[which])
      tx_emit_epilogue(&writer->epilogues[which], &writer->work, &accumulators);
  }
  if (lowered->sums.count == 0)
    return;
  TX_LINE(emitter, "rows.finish_sums();");
  for (int k = 0; k < lowered->sums.count; k++)
    TX_PUSH(
        emitter->context, accumulators.row_results,
        (tx_row_result){lowered->sums.items[k].variable, tx_format(emitter->context, "rows.sums[%d]", k)});
  tx_subtile subtile = {&writer->results[TX_KEYS], &writer->work, accumulators.top,
                        tx_integer(emitter->graph, 0)};
  tx_store_row_results(&subtile, lowered->per_key, &accumulators);
}

static const char *declare_config(const tx_backward_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  const tx_lowered_attention_backward *lowered = writer->lowered;
  const tx_attention_backward_params *params = writer->params;
  const tx_product_form *qk = &lowered->forms[TX_QK], *pv = &lowered->forms[TX_PV];
  tx_open_config(emitter);
  TX_LINE(emitter,
          "KEYS = %d, QUERIES = %d, KEY_SIZE = %d, VALUE_SIZE = %d, KEY_BLOCKS = %d, VALUE_BLOCKS = %d,",
          params->tile.rows, params->tile.columns, (int)tx_axis_size(qk, qk->depth),
          (int)tx_axis_size(pv, pv->depth), lowered->head_blocks[TX_QK], lowered->head_blocks[TX_PV]);
  TX_LINE(emitter,
          "BY_QUERIES = %d, BY_KEYS = %d, BY_VALUES = %d, READS_VALUES = %d, SUMS = %d, QUERY_VALUES = %d,",
          lowered->terms[TX_QUERIES] != NULL, lowered->terms[TX_KEYS] != NULL,
          lowered->terms[TX_VALUES] != NULL, writer->backward->weight_gradients != NULL, lowered->sums.count,
          lowered->query_values.count);
  TX_LINE(emitter,
          "PRECISION_PARTS = %d, KEY_PARTS = %d, QUERY_PARTS = %d, VALUE_PARTS = %d, UPSTREAM_PARTS = %d,",
          writer->backward->scores->precision_parts, tx_count_parts(&qk->a), tx_count_parts(&qk->b),
          tx_count_parts(&pv->a), tx_count_parts(&pv->b));
  TX_LINE(emitter, "HAS_VERDICTS = %d,", lowered->verdicts != NULL);
  TX_LINE(emitter, "KEY_STAGES = %d, KEY_STAGE_BYTES = %d, STAGES = %d, STAGE_BYTES = %d, QUERY_OFFSET = %d,",
          params->key_stages, params->key_stage_bytes, params->tile.stages, params->stage_bytes,
          params->query_offset);
  TX_LINE(emitter, "TRANSPOSED_OFFSET = %d, STAGING = %d, TABLES = %d, HEADERS = %d, BARRIERS = %d",
          params->transposed_offset, params->tile.staging, params->tables, params->headers, params->barriers);
  return tx_close_config(emitter);
}

static void tile_products(tx_backward_writer *writer) {
  const tx_lowered_attention_backward *lowered = writer->lowered;
  const tx_tile_params *tile = &writer->params->tile;
  for (int k = TX_QK; k <= TX_PV; k++) {
    const tx_product_form *form = &lowered->forms[k];
    writer->products[k] = tx_tile_product(writer->emitter, form, tile, tile->columns, TX_SWIZZLE_COLUMNS);
    for (int side = TX_KEY_SIDE; side <= TX_QUERY_SIDE; side++) {
      const tx_view *view = side == TX_KEY_SIDE ? &form->a : &form->b;
      int rows = side == TX_KEY_SIDE ? tile->rows : tile->columns;
      int parts = tx_count_parts(side == TX_KEY_SIDE ? &lowered->forms[TX_QK].a : &lowered->forms[TX_QK].b);
      writer->sources[k][side] =
          (tx_head_tile){&writer->products[k], view->rank ? view : NULL, rows,
                         .offset = k * rows * parts * lowered->head_blocks[TX_QK] * TX_SWIZZLE_BYTES};
    }
  }
  for (int which = 0; which < TX_ATTENTION_OPERANDS; which++)
    writer->results[which] =
        tx_tile_product(writer->emitter, &lowered->result_forms[which], tile, TX_SWIZZLE_COLUMNS, 1);
}

static void emit(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  tx_backward_writer writer = {emitter, emitter->kernel->composite->backward, emitter->kernel->lowered,
                               .params = emitter->params};
  tile_products(&writer);
  int key = writer.products->form->rows[0];
  writer.heads = writer.steps = tx_integer(graph, 1);
  for (int axis = 0; axis < key; axis++) {
    tx_expr *count = is_shared(&writer, axis) ? &writer.steps : &writer.heads;
    *count = tx_multiply(graph, *count, writer.products->counts[axis]);
  }
  writer.key_tiles = writer.products->counts[key];
  writer.work_tiles = tx_multiply(graph, writer.heads, writer.key_tiles);
  writer.counters = tx_special_argument(emitter, TX_ARGUMENT_COUNTERS);
  emitter->code->counter_bytes = sizeof(uint32_t);
  writer.config = declare_config(&writer);
  (writer.params->tile.family == &tx_wgmma ? tx_emit_wgmma_attention_backward
                                           : tx_emit_mma_attention_backward)(&writer);
}

const tx_template tx_attention_backward_template = {
    .name = "attention_backward",
    .reason = "it is the gradient of two products joined through their keys",
    .takes_composites = true,
    .estimate = tx_estimate_attention_backward,
    .lower = tx_lower_attention_backward,
    .list_schedules = tx_list_attention_backward,
    .describe = tx_describe_attention_backward,
    .emit = emit,
};
