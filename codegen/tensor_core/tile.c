#include "codegen/tensor_core/tile.h"

// Tiles are walked down a band of this many rows before moving right, so that those in work together share
// operands in the L2 cache.
enum { BAND_ROWS = 2048 };

int tx_tile_size(const tx_tiling *tiling, int axis) {
  const tx_product_form *form = tiling->form;
  for (int k = 0; k < form->row_count; k++)
    if (axis == form->rows[k])
      return tiling->box[k];
  return axis == form->column  ? tiling->emitter->schedule->tile_columns
         : axis == form->depth ? tx_tile_depth(form)
                               : 1;
}

// Clusters' worth of tiles along all M axes.
static tx_expr count_rows(const tx_tiling *tiling) {
  tx_graph *graph = tiling->emitter->graph;
  tx_expr tiles = tx_integer(graph, 1);
  for (int k = 0; k < tiling->form->row_count; k++)
    tiles = tx_multiply(graph, tiles, tiling->counts[tiling->form->rows[k]]);
  return tx_quotient_up(graph, tiles, tiling->blocks);
}

tx_tiling tx_tile_product(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = emitter->kernel->products;
  tx_tiling tiling = {.emitter = emitter, .form = form, .blocks = emitter->schedule->cluster ? 2 : 1};
  tiling.warp_columns = emitter->schedule->tile_columns;
  tiling.band_distance = 64;
  tx_shape_box(form, emitter->schedule->tile_rows, tiling.box);
  for (int axis = 0; axis < form->count; axis++)
    tiling.counts[axis] = tx_quotient_up(graph, tx_extent(form->axes[axis]), tx_tile_size(&tiling, axis));
  tiling.jobs = tx_times(graph, tx_multiply(graph, count_rows(&tiling), tiling.counts[form->column]),
                         emitter->schedule->split);
  for (int axis = 0; axis < form->outputs; axis++)
    if (!tx_is_tiled(form, axis))
      tiling.jobs = tx_multiply(graph, tiling.jobs, tiling.counts[axis]);
  tiling.steps =
      tx_quotient_up(graph, tx_product(graph, tiling.counts + form->outputs, form->count - form->outputs),
                     emitter->schedule->split);
  return tiling;
}

tx_expr tx_define_below(tx_emitter *emitter, const char *name, tx_expr value, tx_expr end) {
  tx_graph *graph = emitter->graph;
  if (end->range.high <= 1)
    return tx_integer(graph, 0);
  tx_expr index = tx_fresh_index(graph, tx_integer(graph, end->range.high));
  const char *text = tx_text(emitter, value);
  name = tx_unique_name(emitter, name);
  TX_LINE(emitter, "const int %s = %s;", name, text);
  tx_name_as(emitter, index, name, 0);
  return index;
}

tx_expr tx_take_digit(tx_emitter *emitter, const char *name, tx_expr *rest, tx_expr base) {
  tx_graph *graph = emitter->graph;
  tx_expr positive = tx_binary(graph, TX_OP_MAX, base, tx_integer(graph, 1)),
          digit = tx_binary(graph, TX_OP_MODULO, *rest, positive);
  *rest = tx_binary(graph, TX_OP_FLOOR_DIVIDE, *rest, positive);
  return tx_define_below(emitter, name, digit, base);
}

static void locate_in_matrix(const tx_tiling *tiling, tx_expr tile, tx_job *job) {
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = tiling->form;
  tx_expr rows = count_rows(tiling), columns = tiling->counts[form->column];
  int64_t band = TX_MAX(BAND_ROWS / emitter->schedule->tile_rows / tiling->blocks, 1);
  tx_expr within = tx_take_digit(emitter, "within", &tile, tx_times(graph, columns, band));
  tx_expr top = tx_times(graph, rows->range.high <= band ? tx_integer(graph, 0) : tile, band);
  tx_expr down =
      tx_take_digit(emitter, "down", &within,
                    tx_binary(graph, TX_OP_MIN, tx_subtract(graph, rows, top), tx_integer(graph, band)));
  job->origin[form->column] =
      tx_times(graph, tx_define_below(emitter, "across", within, columns), emitter->schedule->tile_columns);
  tx_expr row = tx_add(graph, tx_times(graph, tx_add(graph, top, down), tiling->blocks),
                       tx_remainder(graph, emitter->block, tiling->blocks));
  row = tx_define_below(emitter, "row_tile", row, tx_times(graph, rows, tiling->blocks));
  // With an odd number of tiles, a cluster's last lies beyond the outermost axis.
  for (int k = 0; k < form->row_count; k++) {
    tx_expr digit =
        k == form->row_count - 1 ? row : tx_take_digit(emitter, "along", &row, tiling->counts[form->rows[k]]);
    job->origin[form->rows[k]] = tx_times(graph, digit, tiling->box[k]);
  }
}

tx_job tx_locate_job(const tx_tiling *tiling, tx_expr number) {
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = tiling->form;
  tx_job job = {.part = tx_take_digit(emitter, "part", &number, tx_integer(graph, emitter->schedule->split))};
  job.number = number;
  tx_expr tile = tx_take_digit(emitter, "tile", &number,
                               tx_multiply(graph, count_rows(tiling), tiling->counts[form->column]));
  for (int axis = form->count - 1; axis >= 0; axis--)
    if (axis >= form->outputs)
      job.origin[axis] = tx_integer(graph, 0);
    else if (!tx_is_tiled(form, axis))
      job.origin[axis] = tx_take_digit(emitter, "batch", &number, tiling->counts[axis]);
  locate_in_matrix(tiling, tile, &job);
  return job;
}

void tx_locate_step(const tx_tiling *tiling, tx_job *job, tx_expr step) {
  tx_graph *graph = tiling->emitter->graph;
  const tx_product_form *form = tiling->form;
  step = tx_add(graph, step, tx_multiply(graph, job->part, tiling->steps));
  tx_unflatten(graph, step, tiling->counts + form->outputs, form->count - form->outputs,
               job->origin + form->outputs);
  job->origin[form->depth] = tx_times(graph, job->origin[form->depth], tx_tile_depth(form));
}

// Rows that do not exist need no merging.
void tx_open_merged(const tx_tiling *tiling, const tx_job *job, tx_expr top, tx_expr member, int bands) {
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  int split = emitter->schedule->split, warps = (int)member->range.high + 1, axis = tiling->form->rows[0];
  if (split == 1) {
    tx_open(emitter, NULL);
    return;
  }
  size_t groups = (size_t)(tiling->jobs->range.high / split * warps);
  emitter->code->workspace_bytes =
      groups * (size_t)(split * bands * 16 * tiling->warp_columns * emitter->kernel->reductions.count) *
      sizeof(float);
  emitter->code->counter_bytes = groups * sizeof(uint32_t);
  tx_expr exists = tiling->form->row_count > 1 ? tx_boolean(graph, true)
                                               : tx_below(graph, tx_add(graph, job->origin[axis], top),
                                                          tx_extent(tiling->form->axes[axis]));
  const char *group = tx_text(emitter, tx_add(graph, tx_times(graph, job->number, warps), member)),
             *part = tx_text(emitter, job->part), *test = tx_text(emitter, exists);
  tx_open(emitter, tx_format(emitter->context, "if (%s && merge_sums<%d>(sums, %s, %s, %s, %s))", test, split,
                             group, part, tx_special_argument(emitter, TX_ARGUMENT_WORKSPACE),
                             tx_special_argument(emitter, TX_ARGUMENT_COUNTERS)));
}

const char *tx_map_argument(const tx_tiling *tiling, const tx_view *view, int part, const int *sizes,
                            bool to_write) {
  tx_emitter *emitter = tiling->emitter;
  const tx_stage *stage = view->parts[part];
  tx_tensor_map *map = TX_NEW(emitter->context, tx_tensor_map);
  map->is_read_once = tiling->reads_once && !to_write;
  for (int k = 0; k < TX_TMA_RANK; k++) {
    const tx_dimension *dimension = k < view->rank ? &view->dimensions[k] : NULL;
    map->extents[k] = dimension ? dimension->extent : tx_integer(emitter->graph, 1);
    map->strides[k] = dimension ? dimension->stride * tx_type_bytes(stage->type) : map->strides[k - 1];
    map->steps[k] = dimension ? dimension->step : 1;
    map->box[k] = dimension && dimension->axis >= 0 ? sizes[dimension->axis] * dimension->step : 1;
  }
  const char *name = tx_users_name(emitter, stage->name, "boxes");
  tx_add_argument(emitter,
                  (tx_argument){.kind = TX_ARGUMENT_TENSOR_MAP,
                                .buffer = emitter->plan->buffers[stage->id],
                                .read = !to_write,
                                .written = to_write,
                                .map = map},
                  name);
  return name;
}

const char *tx_box_at(const tx_tiling *tiling, const tx_view *view, const tx_expr *point) {
  tx_emitter *emitter = tiling->emitter;
  tx_writer text = {.context = emitter->context};
  for (int k = 0; k < view->rank; k++)
    tx_write(&text, "%s%s", k ? ", " : "",
             tx_text(emitter, tx_substitute(emitter->graph, view->dimensions[k].coordinate,
                                            tiling->form->axes, point, tiling->form->count)));
  return tx_written(&text);
}
