// A narrow tile has too few columns to fill a staging buffer's rows, so each thread stores its own
// accumulators' results. It has registers to spare, and no other tile to hide the latency of its loads, so
// those are issued before the main loop.
#include "codegen/kernels/matmul/matmul.h"

// Loads that have been issued are not issued again.
static tx_elements fetch(const tx_matmul_writer *writer, const tx_subtile *tile, tx_fragment *fragment) {
  tx_emitter *emitter = writer->emitter;
  tx_kernel placed =
      tx_place_on_accumulators(tile, writer->matmul->epilogue.kernel, writer->accumulators.columns, fragment);
  tx_elements elements = {.fragment = fragment};
  tx_add_stores(emitter, &elements, &placed, -1);
  tx_fetch_loads(emitter, fragment, tx_element_roots(emitter, &elements));
  return elements;
}

static tx_subtile own_rows(const tx_matmul_writer *writer, const tx_work_tile *work, int block) {
  tx_graph *graph = writer->emitter->graph;
  tx_expr top = tx_plus(graph, writer->accumulators.top, (int64_t)block * tx_instruction_rows(&tx_wgmma));
  return (tx_subtile){&writer->tiling, work, top, tx_integer(graph, 0)};
}

void tx_fetch_for_narrow_tile(const tx_matmul_writer *writer, const tx_work_tile *work) {
  for (int block = 0; block < writer->accumulators.row_blocks && !work->row_end; block++) {
    tx_subtile tile = own_rows(writer, work, block);
    fetch(writer, &tile, &(tx_fragment){0});
  }
}

static void store_block(const tx_matmul_writer *writer, const tx_work_tile *work, int block) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  tx_subtile tile = own_rows(writer, work, block);
  tx_fragment fragment;
  tx_elements elements = fetch(writer, &tile, &fragment);
  tx_expr at = tx_accumulator_number(graph, &fragment), point[TX_MAX_DOMAIN],
          half = tx_remainder(graph, tx_quotient(graph, tx_subtract(graph, at, fragment.lane), 2), 2);
  fragment.valid = tx_locate_in_subtile(&tile, tx_own_row(emitter, half),
                                        tx_subtract(graph, fragment.column, fragment.lane), point);
  tx_begin_elements(emitter, &elements);
  tx_name_sums(emitter, &writer->matmul->epilogue.kernel, &writer->accumulators,
               tx_format(emitter->context, "%s[%d]", writer->accumulators.array, block), tx_integer(graph, 0),
               at);
  tx_declare_shared(emitter, tx_element_roots(emitter, &elements));
  tx_end_elements(emitter, &elements);
}

void tx_store_narrow_tile(const tx_matmul_writer *writer, const tx_work_tile *work) {
  for (int block = 0; block < writer->accumulators.row_blocks; block++)
    store_block(writer, work, block);
}
