// column: the kernel's rows lie side by side in memory. A thread's lanes are neighbouring rows, a block is a
// few threads wide, and the threads that share a row are stacked beneath them. generic is the case in which a
// thread walks a whole row and shares nothing, so it can scan too.
#include "passes/schedule/column.h"
#include "codegen/partial.h"
#include "ir/affine.h"

// Gives a thread's first column in a round. Counting whole rounds shows that none of their steps needs a
// test.
static tx_expr open_rounds(tx_emitter *emitter, tx_expr part, tx_expr member) {
  tx_graph *graph = emitter->graph;
  const tx_thread_params *params = emitter->params;
  tx_expr columns = tx_extent(emitter->kernel->column);
  int64_t round = (int64_t)params->threads_per_row * params->unroll;
  if (!tx_is_constant(columns) || !tx_is_multiple(columns, round))
    return tx_open_range(emitter, "first", tx_add(graph, tx_times(graph, part, round), member), columns,
                         round * params->split);
  tx_expr number = tx_open_range(emitter, "round", part, tx_quotient(graph, columns, round), params->split);
  return tx_add(graph, tx_times(graph, number, round), member);
}

static void store_own_row(tx_emitter *emitter, tx_expr tile, int width) {
  tx_graph *graph = emitter->graph;
  tx_expr row = tx_add(graph, tx_times(graph, tile, width), tx_remainder(graph, emitter->thread, width));
  tx_emit_row_stores(emitter, row, NULL,
                     tx_and(graph, tx_below(graph, emitter->thread, tx_integer(graph, width)),
                            tx_below(graph, row, tx_extent(emitter->kernel->row))));
}

static void emit(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_thread_params *params = emitter->params;
  int across = params->threads / params->threads_per_row;
  tx_expr vectors = tx_quotient(graph, tx_extent(emitter->kernel->row), params->vector),
          columns = tx_extent(emitter->kernel->column);
  tx_expr part, tile = tx_set_split_blocks(emitter, tx_quotient_up(graph, vectors, across), &part);
  tx_expr vector = tx_define_index(
      emitter, "vector",
      tx_add(graph, tx_times(graph, tile, across), tx_remainder(graph, emitter->thread, across)));
  tx_expr member = tx_quotient(graph, emitter->thread, across);

  tx_fragment fragment = tx_new_fragment(emitter, params->unroll, params->vector);
  bool is_alone = params->threads_per_row == 1 && params->split == 1; // so no barrier waits for the thread
  tx_expr exists = tx_below(graph, vector, vectors), yes = tx_boolean(graph, true);
  tx_open_if(emitter, is_alone ? exists : yes);
  fragment.row_valid = is_alone ? yes : exists;
  fragment.row = tx_add(graph, tx_times(graph, vector, params->vector), fragment.lane);
  for (int pass = 0; pass < tx_pass_under(emitter->kernel->passes, emitter->schedule); pass++) {
    TX_LINE(emitter, "%s", "");
    tx_partial partial = tx_declare_partial(emitter, pass);
    tx_declare_total(emitter, &partial, "total", params->vector > 1 ? params->vector : 0);
    tx_expr first = open_rounds(emitter, part, member);
    fragment.column = tx_add(graph, first, tx_times(graph, fragment.step, params->threads_per_row));
    fragment.valid = tx_and(graph, fragment.row_valid, tx_below(graph, fragment.column, columns));
    if (emitter->kernel->reductions.items[0].stage->kind == TX_STAGE_SCAN) {
      tx_loaded_fragment loaded = tx_load_fragment(emitter, &partial, &fragment);
      tx_scan_fragment(emitter, &partial, &loaded, partial.total);
    } else {
      tx_reduce_fragments(emitter, &partial, &fragment, 1);
    }
    tx_close(emitter);
    if (tx_column_exchanges(params))
      tx_exchange_and_merge_down(emitter, &partial, params->threads_per_row, tile, part);
    else if (partial.type && !is_alone)
      tx_merge_down(emitter, &partial, params->threads_per_row, tile, part,
                    tx_total_slots(emitter, &partial, tx_column_merge_bytes(params, partial.size)));
    tx_finish_total(emitter, &partial);
  }
  tx_expr leads = tx_below(graph, member, tx_integer(graph, 1));
  if (tx_column_exchanges(params))
    store_own_row(emitter, tile, across * params->vector);
  else
    tx_emit_row_stores(emitter, fragment.row, fragment.lane, tx_and(graph, fragment.row_valid, leads));
  tx_close(emitter);
}

const tx_template tx_column_template = {
    .name = "column",
    .reason = "it reduces across contiguous data",
    .works_in_place = true,
    .overwrites_rows = true,
    .takes_batches = true,
    .estimate = tx_estimate_column,
    .list_schedules = tx_list_column,
    .describe = tx_describe_threads,
    .emit = emit,
};

const tx_template tx_generic_template = {
    .name = "generic",
    .reason = "one thread a row, as no faster template suits its accesses",
    .takes_batches = true,
    .estimate = tx_estimate_generic,
    .list_schedules = tx_list_generic,
    .describe = tx_describe_threads,
    .emit = emit,
};
