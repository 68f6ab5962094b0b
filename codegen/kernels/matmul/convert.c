#include "codegen/kernels/matmul/convert.h"

// TMA gives zeros beyond the end of K, which must stay zeros. Other elements that do not exist reach no
// result.
static tx_expr convert_at(const tx_tiling *tiling, const tx_conversion *conversion, tx_expr *point) {
  tx_graph *graph = tiling->emitter->graph;
  const tx_product_form *form = tiling->form;
  if (conversion->value == conversion->element)
    return conversion->value;
  tx_expr exists = tx_below(graph, point[form->depth], tx_extent(form->axes[form->depth]));
  for (int axis = 0; axis < form->count; axis++)
    point[axis] = tx_min(graph, point[axis], tx_plus(graph, tx_extent(form->axes[axis]), -1));
  return tx_select(graph, exists, tx_at_point(tiling, conversion->value, point), tx_zero(graph, TX_F32));
}

const char *tx_define_conversion(const tx_matmul_writer *writer, const tx_matmul_source *source,
                                 tx_work_tile work) {
  tx_emitter *emitter = writer->emitter;
  const tx_tiling *tiling = &writer->tiling;
  const tx_conversion *conversion = &source->view->conversion;
  const tx_tile_params *tile = tiling->tile;
  const tx_decoded *decoded = conversion->decoded;
  tx_open_lambda(emitter, "convert",
                 tx_format(emitter->context, "%s element, %sint k_tile, int row_in_tile, int deep",
                           tx_cuda_type(decoded ? decoded->level->type : source->view->parts[0]->type),
                           decoded ? "const float *coefficients, " : ""));
  for (int k = 0; decoded && k < decoded->decoding->coefficients; k++)
    tx_name_as(emitter, decoded->variables[k], tx_format(emitter->context, "coefficients[%d]", k), 0);
  tx_name_as(emitter, conversion->element,
             tx_format(emitter->context, "%s(element)", tx_cuda_type(conversion->element->type)), 0);
  tx_move_to_k_tile(writer, &work,
                    tx_named_index(emitter, "k_tile", tx_count_k_tiles(writer, &work)->range.high));
  tx_move_along(tiling, &tiling->form->depth, 1, tx_named_index(emitter, "deep", tx_tile_depth(tiling->form)),
                work.origin);
  tx_move_along(
      tiling, source->axes, source->count,
      tx_named_index(emitter, "row_in_tile", source->view == &tiling->form->a ? tile->rows : tile->columns),
      work.origin);
  TX_LINE(emitter, "return %s;", tx_text(emitter, convert_at(tiling, conversion, work.origin)));
  tx_close_lambda(emitter);
  return "convert";
}

const char *tx_configure_conversions(const tx_matmul_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  const tx_product_form *form = writer->tiling.form;
  const tx_matmul_params *params = writer->params;
  TX_LINE(emitter,
          "ROWS = %d, COLUMNS = %d, DEPTH = %d, CONVERTS_B = %d, CONVERTED = %d, CONVERTED_STAGES = %d",
          params->tile.rows, params->tile.columns, tx_tile_depth(form), tx_converts_b(form),
          params->converted, TX_CONVERTED_STAGES);
  return tx_format(emitter->context, "ConvertingMainloop<%s, %s, %s, %s>", tx_close_matmul_config(writer),
                   tx_cuda_type(tx_operand_type(form)), tx_cuda_type(form->a.parts[0]->type),
                   tx_cuda_type(form->b.parts[0]->type));
}
