// An epilogue that runs while the tensor cores work on the next tile. The warps that issue products have
// little else to do, so between a few steps and the next few, each takes one strip of its StashedTile
// (codegen/device/epilogue.cuh). A strip's loads are begun before the steps and used after them. What is
// stashed is each sum's handoff (passes/schedule/matmul/handoff.h), so only the work up to that is done at
// once.
#include "codegen/kernels/matmul/matmul.h"

enum {
  ROW_LANES = TX_SUBTILE_COLUMNS / TX_STRIP_LANES,
  STRIP_ROWS = 32 / ROW_LANES,
  STRIPS = TX_ACCUMULATOR_ROWS / STRIP_ROWS
};

typedef struct {
  tx_emitter *emitter;
  const tx_matmul_writer *writer;
  int subtiles;
  tx_subtile subtile;
  tx_expr number; // of that subtile
} overlap;

static void issue_steps(const overlap *overlap, tx_expr strip) {
  tx_emitter *emitter = overlap->emitter;
  const char *share = tx_text(
                 emitter, tx_add(emitter->graph, tx_times(emitter->graph, overlap->number, STRIPS), strip)),
             *steps = tx_text(emitter, overlap->writer->k_tiles);
  TX_LINE(emitter, "%s.advance_share<%d>(%s, %s, %s);", overlap->writer->mainloop, overlap->subtiles * STRIPS,
          overlap->writer->accumulators.array, share, steps);
}

static void read_stash(const overlap *overlap, const tx_fragment *fragment, tx_expr strip, int together) {
  tx_emitter *emitter = overlap->emitter;
  for (int k = 0; k < emitter->kernel->reductions.count; k++) {
    const tx_reduction *reduction = &emitter->kernel->reductions.items[k];
    const char *name = tx_users_name(emitter, reduction->stage->name, "held");
    TX_LINE(emitter, "Vector<%s, %d> %s[%d];", tx_cuda_type(overlap->writer->matmul->handoffs[k]->target),
            TX_STRIP_LANES, name, together);
    tx_open_loop(emitter, fragment->step);
    const char *place = tx_format(emitter->context, "%s[%s]", name, tx_text(emitter, fragment->step));
    TX_LINE(emitter, "%s = stash.read(%s, %d, %s);", place, tx_text(emitter, overlap->number), k,
            tx_text(emitter, strip));
    unsigned loops = tx_open_loops(emitter) | TX_LOOP_LANE;
    tx_close(emitter);
    tx_name_as(emitter, reduction->result, tx_format(emitter->context, "float(%s[lane])", place), loops);
  }
}

// The kernel in which a reduction's result stands for its handoff, before and after that is rounded.
static tx_kernel after_handoffs(const overlap *overlap) {
  tx_kernel rest = *overlap->emitter->kernel;
  tx_expr handoffs[2 * TX_MOST_SIBLINGS], results[2 * TX_MOST_SIBLINGS];
  for (int k = 0; k < 2 * rest.reductions.count; k++) {
    tx_expr handoff = overlap->writer->matmul->handoffs[k / 2];
    handoffs[k] = k % 2 ? handoff->operands[0] : handoff;
    results[k] = rest.reductions.items[k / 2].result;
  }
  tx_kernel_substitute(overlap->emitter->graph, &rest, handoffs, results, 2 * rest.reductions.count);
  return rest;
}

// So many are in flight together. Only one at a time has steps of the next tile to hide its loads.
static void store_strips(const overlap *overlap, int together) {
  tx_emitter *emitter = overlap->emitter;
  tx_graph *graph = emitter->graph;
  tx_kernel rest = after_handoffs(overlap);
  tx_expr first = tx_open_count(emitter, "ROLLED", "strip", STRIPS / together),
          lane = tx_lane_in_warp(emitter);
  tx_fragment fragment = tx_new_fragment(emitter, together, TX_STRIP_LANES);
  tx_expr strip = tx_add(graph, first, fragment.step), point[TX_MAX_DOMAIN];
  tx_expr row = tx_add(graph, tx_times(graph, strip, STRIP_ROWS), tx_quotient(graph, lane, ROW_LANES)),
          column = tx_times(graph, tx_remainder(graph, lane, ROW_LANES), TX_STRIP_LANES);
  fragment.valid = tx_locate_in_subtile(&overlap->subtile, row, column, point);
  tx_kernel placed = tx_place_in_subtile(&overlap->subtile, rest, row, column, &fragment);
  tx_elements elements = {.fragment = &fragment};
  tx_add_stores(emitter, &elements, &placed, -1);
  tx_fetch_loads(emitter, &fragment, tx_element_roots(emitter, &elements));
  if (together == 1)
    issue_steps(overlap, first);
  read_stash(overlap, &fragment, strip, together);
  tx_begin_elements(emitter, &elements);
  tx_end_elements(emitter, &elements);
  tx_close(emitter);
}

static void open_subtiles(overlap *overlap, const char *kind) {
  overlap->number = tx_open_count(overlap->emitter, kind, "epi_n", overlap->subtiles);
  overlap->subtile.left = tx_times(overlap->emitter->graph, overlap->number, TX_SUBTILE_COLUMNS);
}

static void store_subtiles(overlap overlap, int together) {
  tx_emitter *emitter = overlap.emitter;
  tx_graph *graph = emitter->graph;
  open_subtiles(&overlap, "ROLLED");
  TX_LINE(emitter, "stash.turn_to(%s);", tx_text(emitter, overlap.number));
  TX_EACH (store, emitter->kernel->stores)
    if (store->is_summed) {
      const char *name = tx_unique_name(emitter, "strip_sums");
      tx_map_put(emitter->context, &emitter->column_sums, store->stage, name);
      TX_LINE(emitter, "float %s[%d][%d] = {};", name, together, TX_STRIP_LANES);
    }
  store_strips(&overlap, together);
  tx_expr lane = tx_lane_in_warp(emitter),
          column = tx_add(graph, tx_times(graph, tx_remainder(graph, lane, ROW_LANES), TX_STRIP_LANES),
                          tx_times(graph, tx_quotient(graph, lane, ROW_LANES), 2));
  TX_EACH (store, emitter->kernel->stores)
    if (store->is_summed)
      tx_store_column_sums(&overlap.subtile, store, column, "sum_strips",
                           tx_map_get(&emitter->column_sums, store->stage));
  tx_close(emitter);
}

// Replaces a sibling's accumulators by their handoffs, which the stash will round.
static void compute_handoff(overlap overlap, int sibling) {
  tx_emitter *emitter = overlap.emitter;
  tx_graph *graph = emitter->graph;
  tx_expr sum = emitter->kernel->reductions.items[sibling].result,
          value = overlap.writer->matmul->handoffs[sibling]->operands[0];
  if (value == sum)
    return;
  open_subtiles(&overlap, "UNROLL");
  tx_fragment fragment;
  tx_place_values(&overlap.subtile, &value, 1, TX_SUBTILE_COLUMNS, &fragment);
  tx_fetch_loads(emitter, &fragment, (tx_exprs){&value, 1, 1});
  tx_expr first = tx_times(graph, tx_plus(graph, overlap.number, (int64_t)sibling * overlap.subtiles),
                           TX_SUBTILE_COLUMNS / 2);
  tx_update_accumulators(emitter, &fragment,
                         tx_format(emitter->context, "%s[0]", overlap.writer->accumulators.array), first, sum,
                         value);
  tx_close(emitter);
}

// With no next tile nothing hides the loads, but there are registers for a whole subtile's.
void tx_emit_overlapped_epilogue(const tx_matmul_writer *writer, tx_work_tile work, tx_expr has_next) {
  const tx_accumulators *accumulators = &writer->accumulators;
  tx_emitter *emitter = writer->emitter;
  const tx_matmul *matmul = writer->matmul;
  overlap overlap = {emitter, writer, accumulators->columns / TX_SUBTILE_COLUMNS,
                     .subtile = {&writer->tiling, &work, .top = accumulators->top}};
  for (int k = 0; k < matmul->siblings; k++)
    compute_handoff(overlap, k);
  TX_LINE(emitter, "StashedTile<%s, %d> stash{%s};", tx_cuda_type(matmul->handoffs[0]->target),
          matmul->siblings, tx_staging_address(&writer->tiling, writer->member));
  TX_LINE(emitter, "stash.take(%s[0]);", accumulators->array);
  tx_open_if(emitter, tx_unary(emitter->graph, TX_OP_NOT, has_next));
  store_subtiles(overlap, STRIPS);
  TX_LINE(emitter, "break;");
  tx_close(emitter);
  store_subtiles(overlap, 1);
  TX_LINE(emitter, "%s.consumer_tail(%s);", writer->mainloop, accumulators->array);
}
