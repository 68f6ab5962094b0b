// scan: a tile of a row is read once and held. Each vector is totalled, the totals are scanned across the
// threads that share the row, and each vector is then run through again from what precedes it.
#include "passes/schedule/scan.h"
#include "codegen/partial.h"

// A warp's vectors are contiguous, so that only the warps' totals go through shared memory.
static tx_fragment tile_fragment(tx_emitter *emitter, tx_expr row, tx_expr first) {
  tx_graph *graph = emitter->graph;
  const tx_thread_params *params = emitter->params;
  int lanes = TX_MIN(params->threads_per_row, 32);
  tx_expr member = tx_remainder(graph, emitter->thread, params->threads_per_row);
  tx_expr own =
      tx_add(graph, tx_times(graph, tx_quotient(graph, member, lanes), (int64_t)lanes * params->unroll),
             tx_remainder(graph, member, lanes));
  tx_fragment fragment = tx_new_fragment(emitter, params->unroll, params->vector);
  tx_expr vector = tx_add(graph, tx_define_index(emitter, "vector", tx_add(graph, first, own)),
                          tx_times(graph, fragment.step, lanes));
  tx_place_fragment(emitter, &fragment, row, tx_times(graph, vector, params->vector), false);
  return fragment;
}

static void look_back(tx_emitter *emitter, const tx_partial *partial) {
  const tx_thread_params *params = emitter->params;
  // As in look_back: a note for each tile, and one for each group of tiles.
  size_t notes = (size_t)tx_extent(emitter->kernel->row)->range.high *
                 (size_t)(params->split + params->split / params->threads);
  emitter->code->workspace_bytes = notes * (size_t)partial->size;
  emitter->code->counter_bytes = (2 + notes) * sizeof(uint32_t);
  TX_LINE(emitter, "const %s before = look_back<%d, %d>(whole, ticket, %s, %s, %s);", partial->type,
          params->threads, params->split, tx_special_argument(emitter, TX_ARGUMENT_WORKSPACE),
          tx_special_argument(emitter, TX_ARGUMENT_COUNTERS),
          tx_total_slots(emitter, partial, params->threads / 32 * partial->size));
}

static void scan_tile(tx_emitter *emitter, const tx_partial *partial, tx_expr row, tx_expr first) {
  const tx_thread_params *params = emitter->params;
  tx_fragment fragment = tile_fragment(emitter, row, first);
  tx_loaded_fragment loaded = tx_load_fragment(emitter, partial, &fragment);
  tx_elements totalling = {.fragment = &fragment, .values = loaded.elements.values};

  const char *running = params->unroll > 1 ? "running[step]" : "running[0]";
  TX_LINE(emitter, "%s running[%d];", partial->type, params->unroll);
  tx_begin_elements(emitter, &totalling);
  tx_accumulate(emitter, partial, &loaded, running);
  tx_end_elements(emitter, &totalling);
  TX_LINE(emitter, "const %s whole = scan_tile<%d>(running, %s);", partial->type, params->threads_per_row,
          tx_total_slots(emitter, partial, params->threads / 32 * partial->size));
  if (params->split > 1)
    look_back(emitter, partial);
  TX_LINE(emitter, "UNROLL for (%s &sum : running) sum.merge(before);", partial->type);
  tx_scan_fragment(emitter, partial, &loaded, running);
}

// A block may wait only for tiles that have been started, so tiles are taken by ticket.
static tx_expr take_ticket(tx_emitter *emitter) {
  TX_LINE(emitter, "const int ticket = take_ticket(%s, %s);",
          tx_special_argument(emitter, TX_ARGUMENT_COUNTERS), tx_shared_array(emitter, "int", sizeof(int)));
  return tx_named_index(emitter, "ticket", emitter->code->blocks->range.high);
}

static void emit(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_thread_params *params = emitter->params;
  int rows = params->threads / params->threads_per_row, tile = params->threads_per_row * params->unroll;
  tx_set_blocks(emitter,
                tx_times(graph, tx_quotient_up(graph, tx_extent(emitter->kernel->row), rows), params->split));
  tx_partial partial = tx_declare_partial(emitter, 0);
  if (params->split > 1) {
    tx_expr ticket = take_ticket(emitter);
    tx_expr row = tx_define_index(emitter, "row", tx_quotient(graph, ticket, params->split));
    scan_tile(emitter, &partial, row, tx_times(graph, tx_remainder(graph, ticket, params->split), tile));
    return;
  }
  tx_expr row = tx_define_index(emitter, "row",
                                tx_add(graph, tx_times(graph, emitter->block, rows),
                                       tx_quotient(graph, emitter->thread, params->threads_per_row)));
  TX_LINE(emitter, "%s before;", partial.type);
  tx_expr vectors = tx_quotient(graph, tx_extent(emitter->kernel->column), params->vector);
  scan_tile(emitter, &partial, row, tx_open_range(emitter, "first", tx_integer(graph, 0), vectors, tile));
  TX_LINE(emitter, "before.merge(whole);");
  tx_close(emitter);
}

const tx_template tx_scan_template = {
    .name = "scan",
    .reason = "it scans along contiguous data",
    .estimate = tx_estimate_scan,
    .list_schedules = tx_list_scan,
    .describe = tx_describe_threads,
    .emit = emit,
};
