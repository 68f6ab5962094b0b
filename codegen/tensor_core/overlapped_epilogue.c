// What follows a product, done while the tensor cores work on the next tile. The warps that issue products
// have little else to do, so between a few steps and the next few, each finishes one strip of its Backlog
// (codegen/device/matmul.cuh). A strip's loads are begun before the steps and used after them. What waits is
// each sum's handoff (passes/schedule/handoff.h), so only the work up to that is done at once.
#include "codegen/tensor_core/tile.h"

enum {
  ROW_LANES = TX_WARP_COLUMNS / TX_STRIP_LANES,
  STRIP_ROWS = 32 / ROW_LANES,
  STRIPS = TX_CHUNK_ROWS / STRIP_ROWS
};

typedef struct {
  tx_chunk chunk;
  tx_kernel rest; // in which a reduction's result stands for its handoff
  tx_expr number; // of the chunk in the tile
  int together;   // strips that are in flight at once
  bool has_next;
} finisher;

static int count_chunks(const tx_tiling *tiling) { return tiling->warp_columns / TX_WARP_COLUMNS; }

static void issue_steps(const finisher *finisher, tx_expr strip) {
  const tx_tiling *tiling = finisher->chunk.tiling;
  tx_emitter *emitter = tiling->emitter;
  const char *share = tx_text(
                 emitter, tx_add(emitter->graph, tx_times(emitter->graph, finisher->number, STRIPS), strip)),
             *steps = tx_text(emitter, tiling->steps);
  TX_LINE(emitter, "pipeline.advance_share<%d>(sums, %s, %s);", count_chunks(tiling) * STRIPS, share, steps);
}

static void read_backlog(const finisher *finisher, const tx_fragment *fragment, tx_expr strip) {
  tx_emitter *emitter = finisher->chunk.tiling->emitter;
  for (int k = 0; k < emitter->kernel->reductions.count; k++) {
    const tx_reduction *reduction = &emitter->kernel->reductions.items[k];
    const char *name = tx_users_name(emitter, reduction->stage->name, "held");
    TX_LINE(emitter, "Vector<%s, %d> %s[%d];", tx_cuda_type(reduction->handoff->target), TX_STRIP_LANES, name,
            finisher->together);
    tx_open_loop(emitter, fragment->step);
    const char *place = tx_format(emitter->context, "%s[%s]", name, tx_text(emitter, fragment->step));
    TX_LINE(emitter, "%s = backlog.read(%s, %d, %s);", place, tx_text(emitter, finisher->number), k,
            tx_text(emitter, strip));
    unsigned loops = tx_open_loops(emitter) | TX_LOOP_LANE;
    tx_close(emitter);
    tx_name_as(emitter, reduction->result, tx_format(emitter->context, "float(%s[lane])", place), loops);
  }
}

static void finish_strips(const finisher *finisher, tx_expr first) {
  const tx_chunk *chunk = &finisher->chunk;
  tx_emitter *emitter = chunk->tiling->emitter;
  tx_graph *graph = emitter->graph;
  tx_fragment fragment = {.step = tx_loop_index(emitter, TX_LOOP_STEP, finisher->together),
                          .lane = tx_loop_index(emitter, TX_LOOP_LANE, TX_STRIP_LANES)};
  tx_expr strip = tx_add(graph, first, fragment.step), point[TX_MAX_DOMAIN];
  tx_expr row = tx_add(graph, tx_times(graph, strip, STRIP_ROWS), tx_quotient(graph, chunk->lane, ROW_LANES)),
          column = tx_times(graph, tx_remainder(graph, chunk->lane, ROW_LANES), TX_STRIP_LANES);
  fragment.valid = tx_locate_in_chunk(chunk, row, column, point);
  tx_kernel placed = tx_place_in_chunk(chunk, finisher->rest, row, column, &fragment);
  tx_elements elements = {.fragment = &fragment};
  tx_add_stores(emitter, &elements, &placed, -1);
  tx_fetch_loads(emitter, &fragment, tx_element_roots(emitter, &elements));
  if (finisher->has_next)
    issue_steps(finisher, first);
  read_backlog(finisher, &fragment, strip);
  tx_begin_elements(emitter, &elements);
  tx_end_elements(emitter, &elements);
}

static void declare_column_sums(const finisher *finisher) {
  tx_emitter *emitter = finisher->chunk.tiling->emitter;
  TX_EACH (store, emitter->kernel->stores) {
    if (!store->is_summed)
      continue;
    const char *name = tx_unique_name(emitter, "strip_sums");
    tx_map_put(emitter->context, &emitter->column_sums, store->stage, name);
    TX_LINE(emitter, "float %s[%d][%d] = {};", name, finisher->together, TX_STRIP_LANES);
  }
}

static void store_bands(const tx_chunk *chunk) {
  tx_emitter *emitter = chunk->tiling->emitter;
  tx_graph *graph = emitter->graph;
  tx_expr column = tx_add(graph, tx_times(graph, tx_remainder(graph, chunk->lane, ROW_LANES), TX_STRIP_LANES),
                          tx_times(graph, tx_quotient(graph, chunk->lane, ROW_LANES), 2));
  TX_EACH (store, emitter->kernel->stores) {
    if (!store->is_summed)
      continue;
    const char *pair = tx_unique_name(emitter, "band_sums");
    TX_LINE(emitter, "float %s[2];", pair);
    TX_LINE(emitter, "sum_strips(%s, %s);", pair,
            (const char *)tx_map_get(&emitter->column_sums, store->stage));
    tx_store_column_sums(chunk, store, column, pair);
  }
}

static tx_expr from_backlog(void *state, tx_expr original, tx_expr node) {
  const tx_kernel *kernel = state;
  TX_EACH (sum, kernel->reductions)
    if (original == sum->handoff || original == sum->handoff->operands[0])
      return sum->result;
  return node;
}

static tx_kernel after_handoffs(const tx_emitter *emitter) {
  tx_kernel rest = *emitter->kernel;
  tx_kernel_rewrite(emitter->graph, &rest, from_backlog, (void *)emitter->kernel);
  return rest;
}

// With no next tile nothing hides the loads, but there are registers for a whole chunk's.
static void finish_chunks(tx_chunk chunk, bool has_next) {
  tx_emitter *emitter = chunk.tiling->emitter;
  tx_graph *graph = emitter->graph;
  finisher finisher = {chunk, after_handoffs(emitter),
                       tx_open_count(emitter, "ROLLED", "chunk", count_chunks(chunk.tiling)),
                       has_next ? 1 : STRIPS, has_next};
  finisher.chunk.left = tx_times(graph, finisher.number, TX_WARP_COLUMNS);
  TX_LINE(emitter, "backlog.turn_to(%s);", tx_text(emitter, finisher.number));
  declare_column_sums(&finisher);
  finish_strips(&finisher, tx_open_count(emitter, "ROLLED", "strip", STRIPS / finisher.together));
  tx_close(emitter);
  store_bands(&finisher.chunk);
  tx_close(emitter);
}

// Replaces each of a reduction's sums by its handoff, which the Backlog will round.
static void compute_handoff(tx_chunk chunk, const tx_reduction *sum, int first_sum) {
  tx_emitter *emitter = chunk.tiling->emitter;
  tx_graph *graph = emitter->graph;
  tx_expr number = tx_open_count(emitter, "UNROLL", "chunk", count_chunks(chunk.tiling));
  chunk.left = tx_times(graph, number, TX_WARP_COLUMNS);
  tx_kernel early = *emitter->kernel;
  tx_kernel_store handoff = early.stores.items[0];
  handoff.value = sum->handoff->operands[0];
  early.stores.items = &handoff;
  early.stores.count = 1;
  tx_fragment fragment;
  tx_expr value = tx_place_on_sums(&chunk, early, TX_WARP_COLUMNS, &fragment).stores.items[0].value;
  tx_elements elements = {.fragment = &fragment, .values = {&value, 1, 1}};
  tx_fetch_loads(emitter, &fragment, elements.values);
  tx_begin_elements(emitter, &elements);
  tx_expr at = tx_add(graph, tx_times(graph, number, TX_WARP_COLUMNS / 2), tx_sum_number(graph, &fragment));
  const char *place =
      tx_format(emitter->context, "sums[0][%s]", tx_text(emitter, tx_plus(graph, at, first_sum)));
  tx_name_as(emitter, sum->result, place, tx_open_loops(emitter));
  TX_LINE(emitter, "%s = %s;", place, tx_text(emitter, value));
  tx_end_elements(emitter, &elements);
  tx_close(emitter);
}

void tx_finish_under_next(const tx_tiling *tiling, const tx_job *job, tx_expr warp, tx_expr has_next) {
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_kernel *kernel = emitter->kernel;
  tx_chunk chunk = {tiling, job, tx_remainder(graph, emitter->thread, 32),
                    tx_times(graph, warp, TX_CHUNK_ROWS), NULL};
  for (int k = 0; k < kernel->reductions.count; k++) {
    const tx_reduction *sum = &kernel->reductions.items[k];
    if (sum->handoff->operands[0] != sum->result)
      compute_handoff(chunk, sum, k * tiling->warp_columns / 2);
  }
  TX_LINE(emitter, "Backlog<%s, %d> backlog{outlets + %s * %d};",
          tx_cuda_type(kernel->reductions.items[0].handoff->target), kernel->reductions.count,
          tx_text(emitter, warp), TX_WARP_OUTLET_BYTES);
  TX_LINE(emitter, "backlog.take(sums[0]);");
  tx_open_if(emitter, tx_unary(graph, TX_OP_NOT, has_next));
  finish_chunks(chunk, false);
  TX_LINE(emitter, "break;");
  tx_close(emitter);
  finish_chunks(chunk, true);
  TX_LINE(emitter, "pipeline.settle(sums);");
}
