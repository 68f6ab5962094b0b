// gemv: a thread takes tiles of a few rows by a run of columns, and keeps the sums of each row. Its lanes lie
// in the matrix's contiguous direction and its steps in the other. Several threads share the rows. No load
// needs a condition: a tile that would reach past the last row is moved back, and its repeated rows are not
// stored.
#include "passes/schedule/gemv.h"
#include "codegen/partial.h"
#include "codegen/small_integer.h"
#include "ir/affine.h"

typedef struct {
  tx_emitter *emitter;
  const tx_gemv_params *params;
  bool column_major;
  tx_partial partial; // with a total for each of the thread's rows
  int groups;         // of rows, in a block
  tx_expr tile, part; // which rows the block has, and which it is among those that split them
  tx_expr group;      // which rows the thread has
  tx_expr first_row, member;
} gemv_layout;

static tx_expr first_row_of(tx_emitter *emitter, int height, tx_expr group) {
  tx_graph *graph = emitter->graph;
  tx_expr rows = tx_extent(emitter->kernel->row);
  if (!tx_is_multiple(rows, height))
    return tx_define_index(emitter, "first_row",
                           tx_min(graph, tx_times(graph, group, height), tx_plus(graph, rows, -height)));
  tx_expr last = tx_plus(graph, tx_quotient(graph, rows, height), -1);
  return tx_times(graph, tx_define_index(emitter, "group", tx_min(graph, group, last)), height);
}

static void assign_rows(gemv_layout *layout) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  int64_t height = (int64_t)layout->groups * layout->params->rows;
  tx_expr tiles = tx_quotient_up(graph, tx_extent(emitter->kernel->row), height);
  layout->tile = tx_set_split_blocks(emitter, tiles, &layout->part);
  int neighbours = layout->column_major ? layout->groups : layout->params->threads_per_row;
  tx_expr near = tx_remainder(graph, emitter->thread, neighbours),
          far = tx_quotient(graph, emitter->thread, neighbours);
  layout->member = layout->column_major ? far : near;
  layout->group =
      tx_add(graph, tx_times(graph, layout->tile, layout->groups), layout->column_major ? near : far);
  layout->first_row = first_row_of(emitter, layout->params->rows, layout->group);
}

static void add_run(const gemv_layout *layout, const tx_loaded_fragment *loaded, tx_expr along,
                    const char *into) {
  tx_emitter *emitter = layout->emitter;
  if (!tx_is_constant(along))
    tx_declare_invariant(emitter, loaded->elements.values);
  tx_open_loop(emitter, along);
  tx_declare_small_integers(emitter, loaded->elements.values);
  tx_declare_shared(emitter, loaded->elements.values);
  tx_accumulate(emitter, &layout->partial, loaded, into);
  tx_close(emitter);
}

static void add_scaled_run(const gemv_layout *layout, tx_loaded_fragment *loaded, tx_expr along,
                           const char *into) {
  tx_emitter *emitter = layout->emitter;
  const tx_scaled_term *terms = layout->params->scaled_terms;
  tx_reduction *sums = loaded->kernel.reductions.items;
  for (int k = 0; k < loaded->kernel.reductions.count; k++)
    loaded->elements.values.items[k] = sums[k].term =
        tx_expr_on(emitter, loaded->elements.fragment, terms[k].term);
  const char *run = tx_unique_name(emitter, "run");
  TX_LINE(emitter, "%s %s;", layout->partial.type, run);
  add_run(layout, loaded, along, run);
  tx_bind_results(emitter, &layout->partial, run, tx_open_loops(emitter));
  for (int k = 0; k < loaded->kernel.reductions.count; k++)
    sums[k].term = tx_expr_on(emitter, loaded->elements.fragment, terms[k].scaled_sum);
  tx_accumulate(emitter, &layout->partial, loaded, into);
}

static void add_tile(const gemv_layout *layout, tx_expr first_column, int columns) {
  tx_emitter *emitter = layout->emitter;
  int rows = layout->params->rows;
  tx_fragment fragment = layout->column_major ? tx_new_fragment(emitter, columns, rows)
                                              : tx_new_fragment(emitter, rows, columns);
  tx_expr down = layout->column_major ? fragment.lane : fragment.step;
  tx_expr along = layout->column_major ? fragment.step : fragment.lane;
  fragment.row = tx_add(emitter->graph, layout->first_row, down);
  fragment.column = tx_add(emitter->graph, first_column, along);
  fragment.interleaves = true;
  tx_loaded_fragment loaded = tx_load_fragment(emitter, &layout->partial, &fragment);
  if (layout->params->loads_first)
    TX_LINE(emitter, "keep_order();");
  tx_open_loop(emitter, down);
  const char *into = tx_format(emitter->context, "%s[%s]", layout->partial.total, tx_text(emitter, down));
  if (layout->params->scaled_terms && columns > 1)
    add_scaled_run(layout, &loaded, along, into);
  else
    add_run(layout, &loaded, along, into);
  tx_close(emitter);
}

// Whole runs first, and then what columns are left, one by one.
static void reduce_columns(const gemv_layout *layout) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  const tx_gemv_params *params = layout->params;
  tx_expr columns = tx_extent(emitter->kernel->column), runs = tx_quotient(graph, columns, params->columns);
  tx_expr first = tx_add(graph, tx_times(graph, layout->part, params->threads_per_row), layout->member);
  int64_t members = (int64_t)params->threads_per_row * params->split;
  add_tile(layout, tx_times(graph, tx_open_range(emitter, "at", first, runs, members), params->columns),
           params->columns);
  tx_close(emitter);
  if (tx_is_multiple(columns, params->columns))
    return;
  first = tx_add(graph, first, tx_times(graph, runs, params->columns));
  add_tile(layout, tx_open_range(emitter, "column", first, columns, members), 1);
  tx_close(emitter);
}

// From here on, a thread has the total of one row.
// Stores row `at` of a group's, from the total.
static void store_row(const gemv_layout *layout, tx_expr group, tx_expr first_row, tx_expr at,
                      tx_expr leads) {
  tx_graph *graph = layout->emitter->graph;
  tx_expr row = tx_define_index(layout->emitter, "row", tx_add(graph, first_row, at));
  tx_expr is_own = tx_binary(graph, TX_OP_LESS_EQUAL, tx_times(graph, group, layout->params->rows), row);
  tx_finish_total(layout->emitter, &layout->partial);
  tx_emit_row_stores(layout->emitter, row, NULL, tx_and(graph, is_own, leads));
}

// The threads that share a group of rows all get its sums, and then each finishes a row.
static void finish_row_major(gemv_layout *layout) {
  tx_emitter *emitter = layout->emitter;
  int threads = layout->params->threads_per_row;
  tx_merge_neighbours(emitter, &layout->partial, threads);
  tx_expr at =
      tx_open_range(emitter, "at", layout->member, tx_integer(emitter->graph, layout->params->rows), threads);
  tx_narrow_total(
      emitter, &layout->partial,
      tx_format(emitter->context, "pick_lane(%s, %s)", layout->partial.total, tx_text(emitter, at)));
  store_row(layout, layout->group, layout->first_row, at, tx_boolean(emitter->graph, true));
  tx_close(emitter);
}

// Once each thread has one row, the block is that of a column kernel with fewer threads per row.
static void finish_column_major(gemv_layout *layout) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  const tx_gemv_params *params = layout->params;
  int width = layout->groups * params->rows;
  tx_exchange_and_merge_down(emitter, &layout->partial, params->threads_per_row, layout->tile, layout->part);
  tx_expr group = tx_add(graph, tx_times(graph, layout->tile, layout->groups),
                         tx_quotient(graph, emitter->thread, params->rows));
  store_row(layout, group, first_row_of(emitter, params->rows, group),
            tx_remainder(graph, emitter->thread, params->rows),
            tx_below(graph, emitter->thread, tx_integer(graph, width)));
}

static void emit(tx_emitter *emitter) {
  const tx_gemv_params *params = emitter->params;
  const tx_few_rows *product = emitter->kernel->lowered;
  gemv_layout layout = {emitter, params, product->column_major,
                        .groups = params->threads / params->threads_per_row};
  assign_rows(&layout);
  layout.partial = tx_declare_partial(emitter, 0);
  TX_LINE(emitter, "%s", "");
  tx_declare_total(emitter, &layout.partial, "sums", params->rows);
  reduce_columns(&layout);
  (layout.column_major ? finish_column_major : finish_row_major)(&layout);
}

const tx_template tx_gemv_template = {
    .name = "gemv",
    .reason = "it is a product with few rows",
    .takes_multi_output = true,
    .estimate = tx_estimate_gemv,
    .lower = tx_lower_gemv,
    .list_schedules = tx_list_gemv,
    .describe = tx_describe_gemv,
    .emit = emit,
};
