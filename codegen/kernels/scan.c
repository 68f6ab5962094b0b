// scan: a tile of a row is read once and held. Each vector is totalled, the totals are scanned across the
// threads that share the row, and each vector is then run through again from what precedes it.
#include "passes/schedule/scan.h"
#include "codegen/kernels/scan.h"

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

// A block may wait only for tiles that have been started, so tiles are taken by ticket.
static tx_expr take_ticket(tx_emitter *emitter) {
  TX_LINE(emitter, "const int ticket = take_ticket(%s, %s);",
          tx_special_argument(emitter, TX_ARGUMENT_COUNTERS), tx_shared_array(emitter, "int", sizeof(int)));
  return tx_named_index(emitter, "ticket", emitter->code->blocks->range.high);
}

tx_expr tx_place_scan(tx_emitter *emitter, tx_expr *first) {
  tx_graph *graph = emitter->graph;
  const tx_thread_params *params = emitter->params;
  int rows = params->threads / params->threads_per_row;
  tx_set_blocks(emitter,
                tx_times(graph, tx_quotient_up(graph, tx_extent(emitter->kernel->row), rows), params->split));
  tx_expr tile = params->split > 1 ? take_ticket(emitter) : emitter->block;
  *first = tx_times(graph, tx_remainder(graph, tile, params->split),
                    (int64_t)params->threads_per_row * params->unroll);
  return tx_define_index(emitter, "row",
                         tx_add(graph, tx_times(graph, tx_quotient(graph, tile, params->split), rows),
                                tx_quotient(graph, emitter->thread, params->threads_per_row)));
}

tx_fragment tx_open_scan_tile(tx_emitter *emitter, tx_expr row, tx_expr first) {
  const tx_thread_params *params = emitter->params;
  tx_expr vectors = tx_quotient(emitter->graph, tx_extent(emitter->kernel->column), params->vector);
  if (params->split > 1)
    tx_open(emitter, NULL);
  else
    first =
        tx_open_range(emitter, "first", first, vectors, (int64_t)params->threads_per_row * params->unroll);
  return tile_fragment(emitter, row, first);
}

void tx_close_scan_tile(tx_emitter *emitter) {
  const tx_thread_params *params = emitter->params;
  if (params->split == 1)
    TX_LINE(emitter, "before.merge(whole);");
  tx_close(emitter);
}

static void look_back(tx_emitter *emitter, const tx_partial *partial) {
  const tx_thread_params *params = emitter->params;
  // As in look_back: a note for each tile, and one for each group of tiles.
  size_t notes = (size_t)tx_extent(emitter->kernel->row)->range.high *
                 (size_t)(params->split + params->split / params->threads);
  emitter->code->counter_bytes = (2 + notes * (size_t)partial->size / 2) * sizeof(uint32_t);
  TX_LINE(emitter, "before.merge(look_back<%d, %d>(joined(before, whole), ticket, %s, %s));", params->threads,
          params->split, tx_special_argument(emitter, TX_ARGUMENT_COUNTERS),
          tx_total_slots(emitter, partial, params->threads / 32 * partial->size));
}

void tx_scan_totals(tx_emitter *emitter, const tx_partial *partial) {
  const tx_thread_params *params = emitter->params;
  TX_LINE(emitter, "const %s whole = scan_tile<%d>(running, %s);", partial->type, params->threads_per_row,
          tx_total_slots(emitter, partial, params->threads / 32 * partial->size));
  if (params->split > 1)
    look_back(emitter, partial);
  TX_LINE(emitter, "UNROLL for (%s &sum : running) sum = joined(before, sum);", partial->type);
}

// The writes of an update, for one vector of each thread.
typedef struct {
  tx_kernel_store store;
  const char *name;
} staged_writes;

static staged_writes declare_writes(tx_emitter *emitter, tx_kernel_store store) {
  const tx_thread_params *params = emitter->params;
  staged_writes writes = {store, tx_users_name(emitter, store.stage->name, "writes")};
  bool is_small = tx_stage_elements(store.stage) <= INT32_MAX;
  TX_LINE(emitter, "Writes<%s, %s, %d> %s;", tx_memory_type(store.stage->type), is_small ? "int" : "i64",
          params->vector, writes.name);
  return writes;
}

// As tx_scan_fragment, but a warp makes the writes of its updates in the order of their elements. Those of a
// compaction then go to neighbouring places.
static void scan_with_updates(tx_emitter *emitter, const tx_partial *partial, tx_loaded_fragment *loaded,
                              const char *running) {
  const tx_thread_params *params = emitter->params;
  tx_fragment vector = *loaded->elements.fragment;
  tx_elements elements = {.fragment = &vector, .values = loaded->elements.values};
  TX_VECTOR(staged_writes) updates = {0};
  tx_open_loop(emitter, vector.step);
  vector.step = tx_integer(emitter->graph, 0);
  TX_EACH (store, loaded->elements.stores)
    if (store->stage->target)
      TX_PUSH(emitter->context, updates, declare_writes(emitter, *store));
    else
      TX_PUSH(emitter->context, elements.stores, *store);
  tx_begin_elements(emitter, &elements);
  tx_accumulate(emitter, partial, loaded, running);
  tx_bind_results(emitter, partial, running, tx_open_loops(emitter));
  TX_EACH (update, updates) {
    tx_expr parts[] = {update->store.wanted, update->store.offset, tx_value_to_store(&update->store)};
    tx_declare_shared(emitter, (tx_exprs){parts, 3, 3});
    const char *wanted = tx_text(emitter, parts[0]), *offset = tx_text(emitter, parts[1]),
               *value = tx_text(emitter, parts[2]);
    TX_LINE(emitter, "%s.set(lane, %s, %s, %s);", update->name, wanted, offset, value);
  }
  tx_end_elements(emitter, &elements);
  const char *memory =
      tx_shared_array(emitter, "char", (int64_t)params->threads * params->vector * 2 * sizeof(int64_t));
  TX_EACH (update, updates)
    TX_LINE(emitter, "%s.make_in_order(%s, %s);", update->name,
            tx_pointer_to(emitter, update->store.stage, true), memory);
  tx_close(emitter);
}

static void scan_tile(tx_emitter *emitter, const tx_partial *partial, tx_fragment fragment) {
  const tx_thread_params *params = emitter->params;
  tx_loaded_fragment loaded = tx_load_fragment(emitter, partial, &fragment);
  tx_elements totalling = {.fragment = &fragment, .values = loaded.elements.values};

  const char *running = params->unroll > 1 ? "running[step]" : "running[0]";
  TX_LINE(emitter, "%s running[%d];", partial->type, params->unroll);
  tx_begin_elements(emitter, &totalling);
  tx_accumulate(emitter, partial, &loaded, running);
  tx_end_elements(emitter, &totalling);
  tx_scan_totals(emitter, partial);
  (params->vector > 1 && tx_has_update(emitter->kernel) ? scan_with_updates : tx_scan_fragment)(
      emitter, partial, &loaded, running);
}

static void emit(tx_emitter *emitter) {
  tx_expr first, row = tx_place_scan(emitter, &first);
  tx_partial partial = tx_declare_partial(emitter, 0);
  TX_LINE(emitter, "%s before;", partial.type);
  scan_tile(emitter, &partial, tx_open_scan_tile(emitter, row, first));
  tx_close_scan_tile(emitter);
}

const tx_template tx_scan_template = {
    .name = "scan",
    .reason = "it scans along contiguous data",
    .estimate = tx_estimate_scan,
    .lower = tx_lower_scan,
    .list_schedules = tx_list_scan,
    .describe = tx_describe_threads,
    .emit = emit,
};
