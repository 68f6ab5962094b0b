// generic: one thread walks a whole row, and shares nothing with any other.
#include "passes/schedule/generic.h"
#include "codegen/partial.h"

static void emit(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_kernel *kernel = emitter->kernel;
  const tx_thread_params *params = emitter->params;
  tx_expr columns = tx_extent(kernel->column), zero = tx_integer(graph, 0);
  tx_set_blocks(emitter, tx_quotient_up(graph, tx_extent(kernel->row), params->threads));
  tx_fragment fragment = tx_new_fragment(emitter, params->unroll, 1);
  fragment.row = tx_define_index(
      emitter, "row", tx_add(graph, tx_times(graph, emitter->block, params->threads), emitter->thread));
  tx_open_if(emitter, tx_below(graph, fragment.row, tx_extent(kernel->row)));
  for (int pass = 0; pass < tx_pass_under(kernel->passes, emitter->schedule); pass++) {
    tx_partial partial = tx_declare_partial(emitter, pass);
    tx_declare_total(emitter, &partial, "total", 0);
    fragment.column =
        tx_add(graph, tx_open_range(emitter, "first", zero, columns, params->unroll), fragment.step);
    fragment.valid = tx_below(graph, fragment.column, columns);
    if (kernel->reductions.items[0].stage->kind == TX_STAGE_SCAN) {
      tx_loaded_fragment loaded = tx_load_fragment(emitter, &partial, &fragment);
      tx_scan_fragment(emitter, &partial, &loaded, partial.total);
    } else {
      tx_reduce_fragments(emitter, &partial, &fragment, 1);
    }
    tx_close(emitter);
    tx_finish_total(emitter, &partial);
  }
  tx_emit_row_stores(emitter, fragment.row, NULL, tx_boolean(graph, true));
  tx_close(emitter);
}

const tx_template tx_generic_template = {
    .name = "generic",
    .reason = "one thread a row, as no faster template suits its accesses",
    .takes_batches = true,
    .estimate = tx_estimate_generic,
    .list_schedules = tx_list_generic,
    .describe = tx_describe_threads,
    .emit = emit,
};
