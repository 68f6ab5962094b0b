// scan: a tile of a row is read once and held. Each vector is totalled, the totals are scanned across the
// threads that share the row, and each vector is then run through again from what precedes it.
#include "passes/schedule/scan.h"
#include "codegen/kernels/scan.h"
#include "ir/affine.h"

// A warp's vectors are contiguous, so that only the warps' totals go through shared memory. The fragment has
// the first `width` elements of each.
static tx_fragment tile_fragment(tx_emitter *emitter, tx_expr row, tx_expr first, int width) {
  tx_graph *graph = emitter->graph;
  const tx_thread_params *params = emitter->params;
  int lanes = TX_MIN(params->threads_per_row, 32);
  tx_expr member = tx_remainder(graph, emitter->thread, params->threads_per_row);
  tx_expr own =
      tx_add(graph, tx_times(graph, tx_quotient(graph, member, lanes), (int64_t)lanes * params->unroll),
             tx_remainder(graph, member, lanes));
  tx_fragment fragment = tx_new_fragment(emitter, params->unroll, width);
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

// The rows take turns, so that a tile's predecessor has had the most time.
static void place_tile(tx_emitter *emitter, tx_expr number, tx_expr *row, tx_expr *tile) {
  const tx_thread_params *params = emitter->params;
  tx_expr grid[] = {tx_integer(emitter->graph, params->split), tx_extent(emitter->kernel->row)}, place[2];
  tx_unflatten(emitter->graph, number, grid, 2, place);
  *tile = tx_define_index(emitter, "tile", place[0]);
  *row = tx_define_index(emitter, "row", place[1]);
}

static tx_expr first_vector(tx_emitter *emitter, tx_expr tile) {
  const tx_thread_params *params = emitter->params;
  return tx_times(emitter->graph, tile, (int64_t)params->threads_per_row * params->unroll);
}

// A block holds its registers while it waits for the slowest load of those before it. So it has the cache
// fetch a later block's tile.
static void prefetch_later_tile(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_thread_params *params = emitter->params;
  tx_expr later = tx_plus(graph, emitter->block, params->prefetch), row, tile;
  tx_open_if(emitter, tx_below(graph, later, emitter->code->blocks));
  place_tile(emitter, later, &row, &tile);
  tx_fragment fragment = tile_fragment(emitter, row, first_vector(emitter, tile), 1);
  tx_prefetch_fragment(emitter, &fragment);
  tx_close(emitter);
}

tx_scan_place tx_place_scan(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_thread_params *params = emitter->params;
  int rows = params->threads / params->threads_per_row;
  tx_scan_place place = {.tile = tx_integer(graph, 0)};
  tx_set_blocks(emitter,
                tx_times(graph, tx_quotient_up(graph, tx_extent(emitter->kernel->row), rows), params->split));
  if (params->prefetch)
    prefetch_later_tile(emitter);
  if (params->split > 1)
    place_tile(emitter, take_ticket(emitter), &place.row, &place.tile);
  else
    place.row = tx_define_index(emitter, "row",
                                tx_add(graph, tx_times(graph, emitter->block, rows),
                                       tx_quotient(graph, emitter->thread, params->threads_per_row)));
  return place;
}

tx_fragment tx_open_scan_tile(tx_emitter *emitter, tx_scan_place place) {
  const tx_thread_params *params = emitter->params;
  tx_expr vectors = tx_quotient(emitter->graph, tx_extent(emitter->kernel->column), params->vector),
          first = first_vector(emitter, place.tile);
  if (params->split > 1)
    tx_open(emitter, NULL);
  else
    first =
        tx_open_range(emitter, "first", first, vectors, (int64_t)params->threads_per_row * params->unroll);
  return tile_fragment(emitter, place.row, first, params->vector);
}

void tx_close_scan_tile(tx_emitter *emitter) {
  const tx_thread_params *params = emitter->params;
  if (params->split == 1)
    TX_LINE(emitter, "before.merge(whole);");
  tx_close(emitter);
}

static void look_back(tx_emitter *emitter, const tx_partial *partial, tx_scan_place place) {
  const tx_thread_params *params = emitter->params;
  int levels = tx_look_back_levels(params->split);
  size_t notes = (size_t)tx_extent(emitter->kernel->row)->range.high *
                 ((size_t)params->split + (size_t)params->split / 31); // as in Notes
  emitter->code->counter_bytes = (2 + notes * (size_t)partial->size / 2) * sizeof(uint32_t);
  const char *row = tx_text(emitter, place.row), *tile = tx_text(emitter, place.tile);
  TX_LINE(emitter, "before.merge(look_back<%d, %d>(joined(before, whole), %s, %s, ticket, %s, %s));",
          params->split, levels, row, tile, tx_special_argument(emitter, TX_ARGUMENT_COUNTERS),
          tx_total_slots(emitter, partial, levels * partial->size));
}

void tx_scan_totals(tx_emitter *emitter, const tx_partial *partial, tx_scan_place place) {
  const tx_thread_params *params = emitter->params;
  TX_LINE(emitter, "const %s whole = scan_tile<%d>(running, %s);", partial->type, params->threads_per_row,
          tx_total_slots(emitter, partial, params->threads / 32 * partial->size));
  if (params->split > 1)
    look_back(emitter, partial, place);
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

static void scan_tile(tx_emitter *emitter, const tx_partial *partial, tx_scan_place place) {
  const tx_thread_params *params = emitter->params;
  tx_fragment fragment = tx_open_scan_tile(emitter, place);
  tx_loaded_fragment loaded = tx_load_fragment(emitter, partial, &fragment);
  tx_elements totalling = {.fragment = &fragment, .values = loaded.elements.values};

  const char *running = params->unroll > 1 ? "running[step]" : "running[0]";
  TX_LINE(emitter, "%s running[%d];", partial->type, params->unroll);
  tx_begin_elements(emitter, &totalling);
  tx_accumulate(emitter, partial, &loaded, running);
  tx_end_elements(emitter, &totalling);
  tx_scan_totals(emitter, partial, place);
  (params->vector > 1 && tx_has_update(emitter->kernel) ? scan_with_updates : tx_scan_fragment)(
      emitter, partial, &loaded, running);
}

static void emit(tx_emitter *emitter) {
  tx_scan_place place = tx_place_scan(emitter);
  tx_partial partial = tx_declare_partial(emitter, 0);
  TX_LINE(emitter, "%s before;", partial.type);
  scan_tile(emitter, &partial, place);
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
