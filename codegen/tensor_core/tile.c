#include "codegen/tensor_core/tile.h"
#include "ir/attention.h"
#include "passes/plan/kernel.h"

tx_tiling tx_tile_product(tx_emitter *emitter, const tx_product_form *form, const tx_tile_params *tile,
                          int columns, int depth) {
  tx_graph *graph = emitter->graph;
  tx_tiling tiling = {emitter, form, tile, .row_tiles = tx_integer(graph, 1),
                      .batches = tx_integer(graph, 1)};
  tx_size_tile(form, tile->rows, columns, depth, tiling.sizes);
  for (int axis = 0; axis < form->count; axis++) {
    tiling.counts[axis] = tx_quotient_up(graph, tx_extent(form->axes[axis]), tiling.sizes[axis]);
    tx_expr *all = tx_is_tiled(form, axis) ? &tiling.row_tiles : &tiling.batches;
    if (axis < form->outputs && axis != form->column)
      *all = tx_multiply(graph, *all, tiling.counts[axis]);
  }
  emitter->code->shared_bytes = (size_t)tile->shared_bytes;
  return tiling;
}

void tx_move_along(const tx_tiling *tiling, const int *axes, int count, tx_expr distance, tx_expr *point) {
  tx_graph *graph = tiling->emitter->graph;
  for (int k = 0; k < count; k++) {
    point[axes[k]] = tx_add(graph, point[axes[k]], tx_remainder(graph, distance, tiling->sizes[axes[k]]));
    distance = tx_quotient(graph, distance, tiling->sizes[axes[k]]);
  }
}

tx_expr tx_at_point(const tx_tiling *tiling, tx_expr expr, const tx_expr *point) {
  tx_graph *graph = tiling->emitter->graph;
  expr = tx_substitute(graph, expr, tiling->form->axes, point, tiling->form->count);
  if (expr->contents & TX_HAS_DATA)
    tx_rewrite(graph, &expr, 1, tx_read_as_load, graph);
  return expr;
}

tx_expr tx_move_to_grouped_row(const tx_tiling *tiling, const tx_work_tile *work, tx_expr *point) {
  tx_graph *graph = tiling->emitter->graph;
  const tx_product_form *form = tiling->form;
  tx_expr *row = &point[tx_grouped_axis(form)], exists = tx_below(graph, *row, work->row_end);
  *row = tx_min(graph, *row, tx_plus(graph, work->row_end, -1));
  *row = tx_binary(graph, TX_OP_MAX, tx_at_point(tiling, form->groups.row, point), tx_integer(graph, 0));
  *row = tx_min(graph, *row, tx_integer(graph, tx_axis_size(form, tx_grouped_axis(form)) - 1));
  return exists;
}

tx_expr tx_define_below(tx_emitter *emitter, const char *name, tx_expr value, tx_expr end) {
  if (end->range.high <= 1)
    return tx_integer(emitter->graph, 0);
  const char *text = tx_text(emitter, value);
  name = tx_unique_name(emitter, name);
  TX_LINE(emitter, "const int %s = %s;", name, text);
  return tx_named_index(emitter, name, end->range.high);
}

tx_expr tx_take_digit(tx_emitter *emitter, const char *name, tx_expr *rest, tx_expr base) {
  tx_graph *graph = emitter->graph;
  tx_expr positive = tx_binary(graph, TX_OP_MAX, base, tx_integer(graph, 1)),
          digit = tx_binary(graph, TX_OP_MODULO, *rest, positive);
  *rest = tx_binary(graph, TX_OP_FLOOR_DIVIDE, *rest, positive);
  return tx_define_below(emitter, name, digit, base);
}

void tx_take_batch(const tx_tiling *tiling, const char *name, tx_expr *rest, tx_work_tile *work) {
  for (int axis = tiling->form->count - 1; axis >= 0; axis--)
    work->origin[axis] = axis >= tiling->form->outputs || tx_is_tiled(tiling->form, axis)
                             ? tx_integer(tiling->emitter->graph, 0)
                             : tx_take_digit(tiling->emitter, name, rest, tiling->counts[axis]);
}

void tx_open_config(tx_emitter *emitter) { tx_write_open(&emitter->writer, "struct Config { enum : int"); }

const char *tx_close_config(tx_emitter *emitter) {
  tx_write_close(&emitter->writer, "; };");
  return "Config";
}

void tx_open_lambda(tx_emitter *emitter, const char *name, const char *parameters) {
  tx_write_open(&emitter->writer, "const auto %s = [&](%s) INLINED", name, parameters);
  tx_open(emitter, NULL);
}

void tx_close_lambda(tx_emitter *emitter) {
  tx_close(emitter);
  tx_write_close(&emitter->writer, ";");
}

const char *tx_merging_arguments(const tx_tiling *tiling, tx_expr group, int64_t groups, tx_expr split,
                                 int words) {
  tx_emitter *emitter = tiling->emitter;
  emitter->code->workspace_bytes = (size_t)(groups * tiling->tile->splits * 32 * words) * sizeof(uint32_t);
  emitter->code->counter_bytes = (size_t)groups * sizeof(uint32_t);
  const char *group_text = tx_text(emitter, group),
             *counters = tx_special_argument(emitter, TX_ARGUMENT_COUNTERS);
  return tx_format(emitter->context, "%s, %s, %s, %s", group_text, tx_text(emitter, split),
                   tx_special_argument(emitter, TX_ARGUMENT_WORKSPACE), counters);
}

tx_verdict tx_judge_tile(const tx_tiling *tiling, const tx_work_tile *at, tx_expr condition) {
  tx_graph *graph = tiling->emitter->graph;
  return tx_judge_in_tile(graph, tiling->form, tiling->sizes, at->origin,
                          condition ? condition : tx_boolean(graph, true));
}

// The least or greatest verdict. A tile whose size does not suit the granules may end in one more.
static tx_expr join_verdicts(const tx_tiling *tiling, const tx_work_tile *at, tx_expr verdicts, tx_op join) {
  tx_graph *graph = tiling->emitter->graph;
  const tx_product_form *form = tiling->form;
  tx_expr places[TX_MAX_DOMAIN];
  for (int axis = 0; axis < form->outputs; axis++)
    places[axis] = tx_fresh_index(graph, tx_extent(form->axes[axis]));
  verdicts = tx_substitute(graph, verdicts, form->axes, places, form->outputs);
  for (int axis = 0; axis < form->outputs; axis++) {
    int size = tiling->sizes[axis], beyond = size % TX_GRANULE && TX_GRANULE % size ? TX_GRANULE - 1 : 0;
    tx_expr last = tx_plus(graph, tx_extent(form->axes[axis]), -1), joined = NULL;
    for (int offset = 0; offset < size + beyond; offset += TX_GRANULE) {
      tx_expr place = tx_min(graph, tx_plus(graph, at->origin[axis], TX_MIN(offset, size - 1)), last),
              verdict = tx_substitute(graph, verdicts, &places[axis], &place, 1);
      joined = joined && joined != verdict ? tx_binary(graph, join, joined, verdict) : verdict;
    }
    verdicts = joined;
  }
  return tx_convert(graph, verdicts, TX_I64);
}

tx_verdict tx_look_up_verdict(const tx_tiling *tiling, const tx_work_tile *at, tx_expr verdicts) {
  tx_graph *graph = tiling->emitter->graph;
  return (tx_verdict){
      tx_below(graph, tx_integer(graph, TX_HOLDS_SOMETIMES), join_verdicts(tiling, at, verdicts, TX_OP_MIN)),
      tx_below(graph, tx_integer(graph, TX_HOLDS_NEVER), join_verdicts(tiling, at, verdicts, TX_OP_MAX))};
}
