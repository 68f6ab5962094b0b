// generic: one thread walks a whole row, and shares nothing with any other.
#include "codegen/partial.h"
#include "codegen/skeletons.h"

static void scan_piece(tx_emitter *emitter, const tx_partial *partial, const tx_piece *piece) {
  tx_kernel placed = tx_kernel_on(emitter, piece);
  tx_elements elements = {.piece = piece, .values = tx_terms_of(emitter, partial, &placed)};
  tx_add_stores(emitter, &elements, &placed, 0);
  tx_fetch_loads(emitter, piece, tx_element_roots(emitter, &elements));
  tx_scan_elements(emitter, partial, &placed, &elements, partial->total);
}

void tx_emit_generic(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_kernel *kernel = emitter->kernel;
  const tx_schedule *schedule = emitter->schedule;
  tx_expr columns = tx_extent(kernel->column), zero = tx_integer(graph, 0), yes = tx_boolean(graph, true);
  tx_set_blocks(emitter, tx_quotient_up(graph, tx_extent(kernel->row), schedule->threads));
  tx_piece piece = {
      .step = tx_loop_index(emitter, TX_LOOP_STEP, schedule->unroll), .lane = zero, .row_valid = yes};
  piece.row = tx_define_index(
      emitter, "row", tx_add(graph, tx_times(graph, emitter->block, schedule->threads), emitter->thread));
  tx_open_if(emitter, tx_below(graph, piece.row, tx_extent(kernel->row)));
  for (int sweep = 0; sweep < tx_sweep_under(kernel->sweeps, schedule); sweep++) {
    tx_partial partial = tx_declare_partial(emitter, sweep);
    tx_declare_total(emitter, &partial, 1);
    piece.column =
        tx_add(graph, tx_open_range(emitter, "first", zero, columns, schedule->unroll), piece.step);
    piece.valid = tx_below(graph, piece.column, columns);
    if (kernel->reductions.items[0].stage->kind == TX_STAGE_SCAN)
      scan_piece(emitter, &partial, &piece);
    else
      tx_sweep_pieces(emitter, &partial, &piece, 1);
    tx_close(emitter);
    tx_finish_total(emitter, &partial);
  }
  tx_emit_row_stores(emitter, &piece, yes);
  tx_close(emitter);
}
