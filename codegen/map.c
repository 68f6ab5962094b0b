// map: every element on its own, as one flat run or in tiles.
#include "codegen/piece.h"
#include "codegen/skeletons.h"

// The piece whose elements are at these places in the run, as far as its first `count`.
static tx_piece flat_piece(tx_emitter *emitter, tx_expr step, tx_expr lane, tx_expr first, tx_expr count) {
  tx_graph *graph = emitter->graph;
  tx_expr extents[] = {tx_extent(emitter->kernel->row), tx_extent(emitter->kernel->column)}, point[2];
  tx_unflatten(graph, tx_add(graph, first, lane), extents, 2, point);
  tx_expr valid = tx_below(graph, first, count);
  return (tx_piece){.step = step, .lane = lane, .row = point[0], .column = point[1], .row_valid = valid, .valid = valid};
}

static void emit_flat(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  int threads = emitter->schedule->threads, width = emitter->schedule->vector, unroll = emitter->schedule->unroll;
  tx_expr count = tx_multiply(graph, tx_extent(emitter->kernel->row), tx_extent(emitter->kernel->column));
  tx_expr whole = tx_times(graph, tx_quotient(graph, count, width), width), zero = tx_integer(graph, 0);
  tx_set_blocks(emitter, tx_quotient_up(graph, count, (int64_t)threads * unroll * width));

  tx_expr start = tx_add(graph, tx_times(graph, emitter->block, (int64_t)threads * unroll), emitter->thread);
  tx_expr step = tx_loop_index(emitter, TX_LOOP_STEP, unroll), lane = tx_loop_index(emitter, TX_LOOP_LANE, width);
  tx_expr vector = tx_add(graph, tx_define_index(emitter, "vector", start), tx_times(graph, step, threads));
  tx_piece vectors = flat_piece(emitter, step, lane, tx_times(graph, vector, width), whole);
  tx_emit_stores(emitter, &vectors, 0);
  if (whole == count)
    return;

  TX_LINE(emitter, "// The few elements after the last whole vector.");
  tx_open_if(emitter, tx_below(graph, emitter->block, tx_integer(graph, 1)));
  tx_piece rest = flat_piece(emitter, zero, zero, tx_add(graph, whole, emitter->thread), count);
  tx_emit_stores(emitter, &rest, 0);
  tx_close(emitter);
}

// Rows are whole vectors.
static void emit_tiles(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_schedule *schedule = emitter->schedule;
  int team = schedule->team, teams = schedule->threads / team;
  tx_expr rows = tx_extent(emitter->kernel->row), vectors = tx_quotient(graph, tx_extent(emitter->kernel->column), schedule->vector);
  tx_expr tiles[] = {tx_quotient_up(graph, rows, (int64_t)teams * schedule->unroll), tx_quotient_up(graph, vectors, team)}, tile[2];
  tx_set_blocks(emitter, tx_product(graph, tiles, 2));
  tx_unflatten(graph, emitter->block, tiles, 2, tile);

  tx_expr band = tx_define_index(emitter, "band", tx_add(graph, tx_times(graph, tile[0], teams), tx_quotient(graph, emitter->thread, team)));
  tx_expr vector = tx_define_index(emitter, "vector", tx_add(graph, tx_times(graph, tile[1], team), tx_remainder(graph, emitter->thread, team)));
  tx_piece piece = {.step = tx_loop_index(emitter, TX_LOOP_STEP, schedule->unroll), .lane = tx_loop_index(emitter, TX_LOOP_LANE, schedule->vector), .steps_are_vectors = true};
  piece.row = tx_add(graph, tx_times(graph, band, schedule->unroll), piece.step);
  piece.column = tx_add(graph, tx_times(graph, vector, schedule->vector), piece.lane);
  piece.row_valid = tx_below(graph, piece.row, rows);
  piece.valid = tx_and(graph, piece.row_valid, tx_below(graph, vector, vectors));
  tx_emit_stores(emitter, &piece, 0);
}

void tx_emit_map(tx_emitter *emitter) {
  if (emitter->schedule->team > 0)
    emit_tiles(emitter);
  else
    emit_flat(emitter);
}
