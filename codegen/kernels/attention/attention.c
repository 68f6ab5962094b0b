#include "codegen/kernels/attention/attention.h"
#include "codegen/tensor_core/copy.h"

tx_expr tx_top_of_warp(const tx_attention_writer *writer) {
  tx_graph *graph = writer->emitter->graph;
  return tx_times(graph, tx_remainder(graph, writer->warp, writer->params->tile.rows / TX_ACCUMULATOR_ROWS),
                  TX_ACCUMULATOR_ROWS);
}

tx_expr tx_slice_of_warp(const tx_attention_writer *writer) {
  return tx_quotient(writer->emitter->graph, writer->warp, writer->params->tile.rows / TX_ACCUMULATOR_ROWS);
}

// The tiles of queries, or their pairs.
static tx_expr count_turns(const tx_attention_writer *writer) {
  return tx_quotient_up(writer->emitter->graph, writer->qk.row_tiles, writer->params->paired ? 2 : 1);
}

// Of an odd number of tiles, the middle one is a pair by itself.
static tx_expr open_row_tile(const tx_attention_writer *writer, tx_expr turn) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  tx_expr tile = tx_subtract(graph, tx_plus(graph, writer->qk.row_tiles, -1), turn),
          one = tx_integer(graph, 1);
  if (writer->params->paired) {
    tx_expr sides = tx_select(graph, tx_below(graph, turn, tile), tx_integer(graph, 2), one),
            side = tx_open_range(emitter, "side", tx_integer(graph, 0), sides, 1);
    tile = tx_select(graph, tx_below(graph, side, one), tile, turn);
  } else {
    tx_open(emitter, NULL);
  }
  return tx_define_below(emitter, "row_tile", tile, writer->qk.row_tiles);
}

void tx_open_query_tile(tx_attention_writer *writer, tx_expr number) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_tiling *tiling = &writer->qk;
  tx_work_tile work = {.number = number};
  int interleaved = writer->params->interleaved_heads;
  tx_expr member = tx_take_digit(emitter, "member", &number, tx_integer(graph, interleaved)),
          turn = tx_take_digit(emitter, "turn", &number, count_turns(writer));
  number = tx_add(graph, tx_times(graph, number, interleaved), member);
  tx_take_batch(tiling, "head", &number, &work);
  work.split = tx_define_below(emitter, "split", number, tx_integer(graph, tiling->tile->splits));
  work.number =
      tx_subtract(graph, work.number,
                  tx_multiply(graph, work.split, tx_multiply(graph, tiling->batches, tiling->row_tiles)));
  tx_expr tile = open_row_tile(writer, turn);
  for (int k = 0; k < tiling->form->row_count; k++) {
    int axis = tiling->form->rows[k];
    tx_expr digit =
        tiling->form->row_count == 1 ? tile : tx_take_digit(emitter, "along", &tile, tiling->counts[axis]);
    work.origin[axis] = tx_times(graph, digit, tiling->sizes[axis]);
  }
  writer->work = work;
}

void tx_load_operand_choices(const tx_attention_writer *writer) {
  for (const tx_head_tile *each = writer->sources; each < writer->sources + TX_ATTENTION_OPERANDS; each++)
    tx_load_choices(each->tiling, each->view, &writer->work);
}

// The keys are the columns of the first product, and the depth of the second.
tx_work_tile tx_open_key_lambda(const tx_attention_writer *writer, const char *name, const char *parameters) {
  tx_emitter *emitter = writer->emitter;
  const tx_product_form *form = writer->qk.form;
  tx_open_lambda(emitter, name, tx_format(emitter->context, "int tile%s", parameters));
  tx_expr tile = tx_named_index(emitter, "tile", writer->qk.counts[form->column]->range.high);
  tx_work_tile at_keys = writer->work;
  at_keys.origin[form->column] = at_keys.origin[form->depth] =
      tx_times(emitter->graph, tile, writer->params->tile.columns);
  return at_keys;
}

const char *tx_define_loaders(const tx_attention_writer *writer, const char *parameters, tx_loader *body) {
  static const char *const names[] = {"load_queries", "load_keys", "load_values"};
  for (int which = 0; which < TX_ATTENTION_OPERANDS; which++) {
    tx_work_tile at = tx_open_key_lambda(writer, names[which], parameters);
    if (tx_is_loaded(writer, which))
      body(writer, which, at);
    tx_close_lambda(writer->emitter);
  }
  return tx_format(writer->emitter->context, ", %s, %s, %s", names[0], names[1], names[2]);
}

static const char *declare_config(const tx_attention_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  const tx_attention *attention = emitter->kernel->composite->attention;
  const tx_attention_params *params = writer->params;
  const tx_product_form *qk = writer->qk.form, *pv = writer->pv.form;
  int slices = writer->lowered->slices, columns = tx_output_columns(writer->lowered);
  tx_open_config(emitter);
  TX_LINE(emitter, "QUERIES = %d, KEYS = %d, KEY_SIZE = %d, VALUE_SIZE = %d, ACCUMULATORS = %d,",
          params->tile.rows, params->tile.columns, (int)tx_axis_size(qk, qk->depth),
          slices > 1 ? columns : (int)tx_axis_size(pv, pv->column), columns / 2);
  TX_LINE(emitter, "SLICES = %d, VALUES_IN_KEYS = %d,", slices, attention->has_values_in_keys);
  if (attention->has_byte_cache)
    TX_LINE(emitter, "WIDENED_KEYS = %d, WIDENED_VALUES = %d, KEY_BLOCKS = %d,", params->widened[TX_KEYS],
            params->widened[TX_VALUES], writer->lowered->head_blocks[TX_KEYS]);
  TX_LINE(emitter, "SOFTMAX = %d, WIDE_WEIGHTS = %d, MASKS_VALUES = %d,", attention->row_max != NULL,
          attention->has_wide_weights, writer->lowered->value_mask != NULL);
  TX_LINE(emitter, "STAGES = %d, STAGE_BYTES = %d, KEY_OFFSET = %d, VALUE_OFFSET = %d,", params->tile.stages,
          params->stage_bytes, params->offsets[TX_KEYS], params->offsets[TX_VALUES]);
  const int *parts = writer->lowered->parts;
  TX_LINE(emitter, "PRECISION_PARTS = %d, QUERY_PARTS = %d, KEY_PARTS = %d, VALUE_PARTS = %d,",
          writer->lowered->precision_parts, parts[TX_QUERIES], parts[TX_KEYS], parts[TX_VALUES]);
  if (params->tile.family->producer_warps) {
    if (writer->lowered->is_irregular)
      TX_LINE(emitter, "NOTICES = %d, NOTICE_BYTES = %d,", params->tile.barriers + params->notices,
              TX_NOTICE_BYTES);
    if (slices > 1)
      TX_LINE(emitter, "HANDOVER = %d,", params->handover);
    TX_LINE(emitter, "QUERY_BYTES = %d, KEY_BYTES = %d, VALUE_BYTES = %d,", params->bytes[TX_QUERIES],
            params->bytes[TX_KEYS], params->bytes[TX_VALUES]);
    TX_LINE(emitter, "BARRIERS = %d, KEY_BARRIERS = %d, VALUE_BARRIERS = %d, LANDED_BARRIERS = %d",
            params->tile.barriers, params->key_barriers, params->value_barriers, params->landed_barriers);
  }
  return tx_close_config(emitter);
}

static void emit(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_lowered_attention *lowered = emitter->kernel->lowered;
  const tx_product_form *qk = &lowered->forms[TX_QK], *pv = &lowered->forms[TX_PV];
  tx_attention_writer writer = {emitter, lowered, .params = emitter->params};
  const tx_tile_params *tile = &writer.params->tile;
  writer.qk = tx_tile_product(emitter, qk, tile, tile->columns, TX_SWIZZLE_COLUMNS);
  writer.pv = tx_tile_product(emitter, pv, tile, TX_SWIZZLE_COLUMNS, tile->columns);
  writer.sources[TX_QUERIES] = (tx_head_tile){&writer.qk, &qk->a, .rows = tile->rows};
  writer.sources[TX_KEYS] = (tx_head_tile){&writer.qk, &qk->b, .rows = tile->columns};
  writer.sources[TX_VALUES] = (tx_head_tile){&writer.pv, &pv->b, .rows = tile->columns};
  for (int which = 0; which < TX_ATTENTION_OPERANDS; which++)
    writer.sources[which].blocks = tx_loaded_blocks(lowered, which);
  writer.work_tiles =
      tx_times(graph, tx_multiply(graph, writer.qk.batches, count_turns(&writer)), tile->splits);
  writer.config = declare_config(&writer);
  (tile->family == &tx_wgmma ? tx_emit_wgmma_attention : tx_emit_mma_attention)(&writer);
}

const tx_template tx_attention_template = {
    .name = "attention",
    .reason = "it is two products joined through their keys",
    .takes_composites = true,
    .estimate = tx_estimate_attention,
    .lower = tx_lower_attention,
    .list_schedules = tx_list_attention,
    .describe = tx_describe_attention,
    .emit = emit,
};
