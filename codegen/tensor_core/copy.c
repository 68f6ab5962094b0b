#include "codegen/tensor_core/copy.h"
#include "ir/affine.h"

const char *tx_map_argument(const tx_tiling *tiling, const tx_view *view, int part, const int *sizes,
                            bool to_write) {
  tx_emitter *emitter = tiling->emitter;
  const tx_stage *stage = view->parts[part];
  tx_tensor_map *map = TX_NEW(emitter->context, tx_tensor_map);
  bool wastes_neighbours = !emitter->kernel->composite && (view->transposed || tx_straddles_lines(view));
  map->takes_single_lines = !to_write && (tiling->tile->reads_once || wastes_neighbours);
  for (int k = 0; k < TX_TMA_RANK; k++) {
    const tx_dimension *dimension = k < view->rank ? &view->dimensions[k] : NULL;
    map->extents[k] = dimension ? dimension->extent : tx_integer(emitter->graph, 1);
    map->strides[k] = dimension ? dimension->stride * tx_type_bytes(stage->type) : map->strides[k - 1];
    map->steps[k] = dimension ? dimension->step : 1;
    map->box[k] = dimension && dimension->axis >= 0
                      ? tx_places_along(dimension, sizes[dimension->axis]) * dimension->step
                      : 1;
  }
  const char *name = tx_users_name(emitter, stage->name, "map");
  tx_add_argument(emitter,
                  (tx_argument){.kind = TX_ARGUMENT_TENSOR_MAP,
                                .buffer = emitter->plan->buffers[stage->id],
                                .read = !to_write,
                                .written = to_write,
                                .map = map},
                  name);
  return name;
}

static bool varies_in_work_tile(const tx_tiling *tiling, tx_expr expr) {
  const tx_product_form *form = tiling->form;
  for (int axis = 0; axis < form->count; axis++)
    if ((axis >= form->outputs || tx_is_tiled(form, axis)) &&
        tx_mentions(tiling->emitter->graph, expr, form->axes[axis]))
      return true;
  return false;
}

void tx_load_choices(const tx_tiling *tiling, const tx_view *view, const tx_work_tile *work) {
  tx_emitter *emitter = tiling->emitter;
  for (int k = 0; k < view->rank; k++) {
    tx_exprs reads = tx_find_nodes(emitter->graph, view->dimensions[k].coordinate, TX_OP_READ);
    TX_EACH (read, reads) {
      tx_expr load = tx_at_point(tiling, *read, work->origin);
      if (varies_in_work_tile(tiling, *read) || tx_is_constant(load) || tx_declaration_of(emitter, load))
        continue;
      const char *text = tx_text(emitter, load),
                 *name = tx_users_name(emitter, (*read)->stage->name, "value");
      TX_LINE(emitter, "const %s %s = %s;", tx_cuda_type(tx_emitted_type(load)), name, text);
      tx_name_as(emitter, load, name, 0);
    }
  }
}

const char *tx_box_at(const tx_tiling *tiling, const tx_view *view, const tx_expr *point) {
  tx_emitter *emitter = tiling->emitter;
  tx_writer text = {.context = emitter->context};
  for (int k = 0; k < view->rank; k++)
    tx_write(&text, "%s%s", k ? ", " : "",
             tx_text(emitter, tx_at_point(tiling, view->dimensions[k].coordinate, point)));
  return tx_written(&text);
}

tx_expr tx_define_own_chunk(tx_emitter *emitter) {
  TX_LINE(emitter, "const int own_chunk = (thread ^ thread / 8 %% 8) * 16;");
  return tx_named_index(emitter, "own_chunk", (int64_t)emitter->schedule->threads * TX_VECTOR_BYTES);
}

void tx_copy_chunk(const tx_tiling *tiling, const tx_view *view, const tx_expr *point, tx_expr wanted,
                   const char *stage, tx_expr offset, int part_bytes) {
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_dimension *inner = &view->dimensions[0];
  tx_expr source = tx_integer(graph, 0);
  for (const tx_dimension *dimension = inner; dimension < inner + view->rank; dimension++) {
    tx_expr coordinate = tx_at_point(tiling, dimension->coordinate, point);
    source = tx_add(graph, source, tx_times(graph, coordinate, dimension->stride));
    wanted = tx_and(graph, wanted, tx_within(graph, coordinate, dimension->extent));
  }
  int bytes = tx_type_bytes(view->parts[0]->type);
  bool is_whole = tx_known_divisor(inner->extent) * bytes % TX_VECTOR_BYTES == 0;
  tx_expr left = tx_times(graph, tx_subtract(graph, inner->extent, point[inner->axis]), bytes);
  tx_expr amount = is_whole
                       ? wanted
                       : tx_select(graph, wanted, tx_min(graph, left, tx_integer(graph, TX_VECTOR_BYTES)),
                                   tx_integer(graph, 0));
  const char *from = tx_text(emitter, source), *amount_text = tx_text(emitter, amount);
  for (int part = 0; part < tx_count_parts(view); part++) {
    const char *to = tx_text(emitter, tx_plus(graph, offset, (int64_t)part * part_bytes));
    TX_LINE(emitter, "cp_async%s(%s + %s, &%s[%s], %s);", is_whole ? "" : "_partial", stage, to,
            tx_pointer_to(emitter, view->parts[part], false), from, amount_text);
  }
}
