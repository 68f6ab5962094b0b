#include "codegen/kernels/matmul/quantised.h"
#include "codegen/kernels/matmul/convert.h"
#include "codegen/tensor_core/copy.h"
#include "ir/affine.h"

// ---- Decoded weights

enum { SHUFFLED_RANK = 3 };

static int64_t count_lines(const tx_decoded *decoded, const tx_stage *stage, int64_t depth) {
  return stage == decoded->levels ? tx_count_level_lines(decoded->decoding, depth)
                                  : tx_count_coefficient_lines(decoded->decoding, stage->type, depth);
}

// The blocks of all matrices are one dimension. A box has its sizes in the same order.
static const char *add_map(const tx_tiling *tiling, const tx_decoded *decoded, tx_stage *stage) {
  tx_graph *graph = tiling->emitter->graph;
  const tx_expr *shape = stage->shape;
  int64_t width = shape[3]->value.integer;
  tx_view view = {{stage},
                  SHUFFLED_RANK,
                  .dimensions = {{.extent = shape[3], .stride = 1, .axis = 0, .step = 1},
                                 {.extent = shape[2], .stride = width, .axis = 1, .step = 1},
                                 {.extent = tx_multiply(graph, shape[0], shape[1]),
                                  .stride = width * shape[2]->value.integer,
                                  .axis = 2,
                                  .step = 1}}};
  int sizes[SHUFFLED_RANK] = {(int)width, (int)count_lines(decoded, stage, tx_tile_depth(tiling->form)),
                              tiling->tile->rows / TX_SHUFFLED_ROWS};
  return tx_map_argument(tiling, &view, 0, sizes, false);
}

void tx_add_shuffled_maps(const tx_tiling *tiling, tx_matmul_source *source) {
  const tx_decoded *decoded = source->view->conversion.decoded;
  source->maps[0] = add_map(tiling, decoded, decoded->levels);
  source->maps[1] = decoded->coefficients ? add_map(tiling, decoded, decoded->coefficients) : NULL;
}

// The view is of the stand-in, whose rows are those of all matrices.
static tx_expr find_block(const tx_tiling *tiling, const tx_view *view, const tx_work_tile *work) {
  tx_graph *graph = tiling->emitter->graph;
  tx_expr offset = tx_integer(graph, 0);
  for (const tx_dimension *dimension = view->dimensions + 1; dimension < view->dimensions + view->rank;
       dimension++)
    offset =
        tx_add(graph, offset,
               tx_times(graph, tx_at_point(tiling, dimension->coordinate, work->origin), dimension->stride));
  return tx_quotient(graph, offset, TX_SHUFFLED_ROWS * view->parts[0]->shape[2]->value.integer);
}

void tx_load_shuffled(const tx_matmul_writer *writer, const tx_matmul_source *source,
                      const tx_work_tile *work) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = writer->tiling.form;
  const tx_decoded *decoded = source->view->conversion.decoded;
  const char *block = tx_text(emitter, find_block(&writer->tiling, source->view, work));
  for (int k = 0; k < 2 && source->maps[k]; k++) {
    int unit = k ? decoded->decoding->group : TX_SHUFFLED_DEPTH,
        offset = source->offset + (k ? tx_count_level_bytes(form, writer->params->tile.rows) : 0);
    const char *line =
        tx_text(emitter, tx_times(graph, tx_quotient(graph, work->origin[form->depth], unit),
                                  count_lines(decoded, k ? decoded->coefficients : decoded->levels, unit)));
    TX_LINE(emitter, "tma_load(%s.stage() + %d, %s.full(), %s, 0, %s, %s);", writer->mainloop, offset,
            writer->mainloop, source->maps[k], line, block);
  }
}

const char *tx_configure_decoding(const tx_matmul_writer *writer, int gathered_bytes) {
  tx_emitter *emitter = writer->emitter;
  const tx_product_form *form = writer->tiling.form;
  const tx_decoded *decoded = form->a.conversion.decoded;
  const tx_matmul_params *params = writer->params;
  int siblings = writer->matmul->siblings, levels = tx_count_level_bytes(form, params->tile.rows);
  TX_LINE(emitter, "SIBLINGS = %d, DEPTH = %d, BITS = %d, GROUP = %d, COEFFICIENTS = %d,", siblings,
          tx_tile_depth(form), decoded->decoding->bits, decoded->decoding->group,
          decoded->decoding->coefficients);
  TX_LINE(emitter, "SCALES_SUMS = %d,", tx_scales_sums(form));
  TX_LINE(emitter, "A_BYTES = %d, LEVEL_BYTES = %d, LOADED_BYTES = %d", params->b_offset / siblings, levels,
          siblings * (levels + tx_count_coefficient_bytes(form, params->tile.rows)) + params->b_bytes);
  return tx_format(emitter->context, "DecodingMainloop<%s, %s, %d>", tx_close_matmul_config(writer),
                   tx_cuda_type(decoded->coefficients ? decoded->coefficients->type : TX_F32),
                   gathered_bytes);
}

const char *tx_define_decoder(const tx_matmul_writer *writer, tx_work_tile work) {
  const tx_product_form *form = writer->tiling.form;
  const tx_decoded *decoded = form->a.conversion.decoded;
  const tx_decoding *decoding = decoded->decoding;
  tx_dtype type = tx_operand_type(form);
  if (decoding->is_affine)
    return tx_format(writer->emitter->context, "AffineLevels<Operand::of_%s, %s, %d, %d, %d, %d>()",
                     tx_operand_name(type), tx_cuda_type(type), !tx_scales_sums(form), decoding->has_offset,
                     decoding->has_bias, decoding->offset);
  const char *convert = tx_define_conversion(writer, writer->sources.items, work);
  return tx_format(writer->emitter->context, "AnyLevels<%s, %s, %d, %d, decltype(%s)>{%s}",
                   tx_cuda_type(type), tx_cuda_type(decoded->levels->type), decoding->bits,
                   decoding->coefficients, convert, convert);
}

// ---- Scales for blocks

// That share a scale in every tile.
static int count_scaled_columns(const tx_matmul_writer *writer) {
  int columns = writer->params->tile.columns;
  for (int k = 0; k < writer->matmul->siblings; k++)
    columns = (int)tx_common_divisor(columns, writer->matmul->forms[k].scales.columns);
  return columns;
}

const char *tx_configure_scaling(const tx_matmul_writer *writer, int gathered_bytes) {
  const tx_matmul_params *params = writer->params;
  int spared = params->tile.rows - tx_count_loaded_rows(writer->tiling.form, params->tile.rows);
  TX_LINE(writer->emitter, "SCALED_COLUMNS = %d, LOADED_BYTES = %d", count_scaled_columns(writer),
          params->stage_bytes - spared * TX_SWIZZLE_BYTES);
  return tx_format(writer->emitter->context, "ScalingMainloop<%s, %d>", tx_close_matmul_config(writer),
                   gathered_bytes);
}

// Beyond the end of the sum, the product is zero and must stay so.
static void fetch_scale(const tx_matmul_writer *writer, const char *place, tx_expr scale,
                        const tx_expr *point) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = writer->tiling.form;
  tx_expr exists = tx_boolean(graph, true);
  for (int axis = form->outputs; axis < form->count; axis++)
    exists = tx_and(graph, exists, tx_below(graph, point[axis], tx_extent(form->axes[axis])));
  const char *text = tx_text(
      emitter, tx_select(graph, exists, tx_at_point(&writer->tiling, scale, point), tx_zero(graph, TX_F32)));
  TX_LINE(emitter, "scales.%s = %s;", place, text);
}

// One of a thread's rows, or the last that exists. It is declared, since a group's takes a load.
static tx_work_tile locate_row(const tx_matmul_writer *writer, tx_work_tile work, int block, int half) {
  const tx_tiling *tiling = &writer->tiling;
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = tiling->form;
  tx_expr top = tx_plus(graph, writer->accumulators.top, (int64_t)block * tx_instruction_rows(&tx_wgmma)),
          point[TX_MAX_DOMAIN];
  tx_locate_in_subtile(&(tx_subtile){tiling, &work, top, tx_integer(graph, 0)},
                       tx_own_row(emitter, tx_integer(graph, half)), tx_integer(graph, 0), point);
  for (const int *axis = form->rows; axis < form->rows + form->row_count; axis++) {
    tx_expr extent = tx_extent(form->axes[*axis]);
    work.origin[*axis] = tx_define_below(emitter, "scaled_row",
                                         tx_min(graph, point[*axis], tx_plus(graph, extent, -1)), extent);
  }
  return work;
}

const char *tx_define_scales(const tx_matmul_writer *writer, tx_work_tile work) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = writer->tiling.form;
  int rows = 2 * writer->accumulators.row_blocks, width = count_scaled_columns(writer),
      across = writer->params->tile.columns / width;
  tx_work_tile *at_rows = TX_NEW_ARRAY(emitter->context, tx_work_tile, rows);
  for (int k = 0; k < rows; k++)
    at_rows[k] = locate_row(writer, work, k / 2, k % 2);
  tx_open_lambda(emitter, "fetch_scales",
                 tx_format(emitter->context, "decltype(%s)::Scales &scales, int k_tile", writer->mainloop));
  tx_expr step = tx_named_index(emitter, "k_tile", tx_count_k_tiles(writer, &work)->range.high + 1);
  for (int k = 0; k < rows; k++) {
    tx_move_to_k_tile(writer, &at_rows[k], step);
    fetch_scale(writer, tx_format(emitter->context, "rows[%d][%d]", k / 2, k % 2), form->scales.by_row,
                at_rows[k].origin);
  }
  tx_move_to_k_tile(writer, &work, step);
  for (int k = 0; k < across * writer->matmul->siblings; k++) {
    tx_work_tile at = work;
    at.origin[form->column] = tx_plus(graph, at.origin[form->column], (int64_t)k % across * width);
    fetch_scale(writer, tx_format(emitter->context, "columns[%d]", k), form[k / across].scales.by_column,
                at.origin);
  }
  tx_close_lambda(emitter);
  return "fetch_scales";
}
