// What follows an attention. Its sums leave as a product's do (codegen/tensor_core/epilogue.c), and what a
// query has just one of, such as its log-sum-exp, is stored by the first of the four lanes that share it.
#include "codegen/kernels/attention/work_tile.h"

enum {
  WARP_ROWS = 16,
  SHARED_BY = 4,
  STATISTICS = 4 /* floats that a thread adds to its sums when they are merged */
};

tx_outlet tx_open_attention_outlet(const tx_attending *attending, tx_expr warp) {
  tx_emitter *emitter = attending->emitter;
  const tx_kernel *kernel = emitter->kernel;
  emitter->kernel = &attending->epilogue;
  tx_outlet outlet = tx_open_outlet(&attending->tilings[TX_MIXING], warp);
  emitter->kernel = kernel;
  return outlet;
}

// Rows that do not exist need no merging.
static void open_merged(const tx_attending *attending, const tx_chunk *chunk, tx_expr warp) {
  tx_emitter *emitter = attending->emitter;
  tx_graph *graph = emitter->graph;
  int split = emitter->schedule->split, warps = emitter->schedule->tile_rows / WARP_ROWS;
  if (split == 1) {
    tx_open(emitter, NULL);
    return;
  }
  size_t groups = (size_t)(attending->heads->range.high * attending->row_tiles->range.high * warps);
  emitter->code->workspace_bytes =
      groups * (size_t)(split * (WARP_ROWS * chunk->tiling->warp_columns + 32 * STATISTICS)) * sizeof(float);
  emitter->code->counter_bytes = groups * sizeof(uint32_t);
  tx_expr zero = tx_integer(graph, 0), point[TX_MAX_DOMAIN];
  tx_expr lower_row = tx_plus(graph, tx_fresh_index(graph, tx_integer(graph, WARP_ROWS / 2)), WARP_ROWS / 2);
  int halves = tx_equals(tx_locate_in_chunk(chunk, lower_row, zero, point), 0) ? 1 : 2;
  const char *exists = tx_text(emitter, tx_locate_in_chunk(chunk, zero, zero, point)),
             *group = tx_text(emitter, tx_add(graph, tx_times(graph, chunk->job->number, warps), warp)),
             *part = tx_text(emitter, chunk->job->part);
  tx_open(emitter,
          tx_format(emitter->context,
                    "if (%s < tiles.parts && %s && merge_keys<%d, %d>(rows, %s, %s, tiles.parts, %s, %s))",
                    part, exists, split, halves, group, part,
                    tx_special_argument(emitter, TX_ARGUMENT_WORKSPACE),
                    tx_special_argument(emitter, TX_ARGUMENT_COUNTERS)));
}

static void store_for_queries(const tx_chunk *chunk) {
  tx_emitter *emitter = chunk->tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_kernel *kernel = emitter->kernel;
  const tx_product_form *form = chunk->tiling->form;
  tx_expr zero = tx_integer(graph, 0), yes = tx_boolean(graph, true),
          half = tx_loop_index(emitter, TX_LOOP_STEP, 2), point[TX_MAX_DOMAIN];
  tx_expr exists = tx_locate_in_chunk(
      chunk, tx_add(graph, tx_quotient(graph, chunk->lane, SHARED_BY), tx_times(graph, half, 8)), zero,
      point);
  tx_kernel stores = {.name = kernel->name, .row = kernel->row, .column = kernel->column};
  TX_EACH (store, kernel->stores) {
    if (tx_mentions(graph, store->offset, form->axes[form->column]))
      continue;
    tx_kernel_store placed = *store;
    placed.offset = tx_substitute(graph, store->offset, form->axes, point, form->outputs);
    placed.value = tx_substitute(graph, store->value, form->axes, point, form->outputs);
    TX_PUSH(emitter->context, stores.stores, placed);
  }
  if (stores.stores.count == 0)
    return;
  tx_open_loop(emitter, half);
  tx_open_if(emitter,
             tx_and(graph, exists,
                    tx_below(graph, tx_remainder(graph, chunk->lane, SHARED_BY), tx_integer(graph, 1))));
  tx_name_row_results(chunk->tiling, half);
  tx_elements elements = {.fragment = &(tx_fragment){zero, zero, zero, zero, .row_valid = yes, .valid = yes}};
  tx_add_stores(emitter, &elements, &stores, -1);
  tx_begin_elements(emitter, &elements);
  tx_end_elements(emitter, &elements);
  tx_close(emitter);
  tx_close(emitter);
}

void tx_finish_queries(const tx_attending *attending, const tx_outlet *outlet, const tx_job *job,
                       tx_expr warp) {
  tx_emitter *emitter = attending->emitter;
  tx_graph *graph = emitter->graph;
  const tx_kernel *kernel = emitter->kernel;
  tx_tiling tiling = attending->tilings[TX_MIXING];
  tx_expr peak = tx_result_of(kernel, kernel->attention->row_max),
          total = tx_result_of(kernel, kernel->attention->row_sum);
  if (peak)
    TX_PUSH(emitter->context, tiling.row_results, (tx_row_result){peak, "rows.peak"});
  if (total) {
    TX_PUSH(emitter->context, tiling.row_results, (tx_row_result){total, "rows.total"});
    TX_LINE(emitter, "rows.finish_total();");
  }
  if (kernel->attention->has_wide_weights)
    TX_LINE(emitter, "rows.finish_sums();");
  tx_chunk chunk = {&tiling, job, tx_remainder(graph, emitter->thread, 32), tx_times(graph, warp, WARP_ROWS),
                    tx_integer(graph, 0)};
  open_merged(attending, &chunk, warp);
  store_for_queries(&chunk);
  TX_LINE(emitter, "auto &sums = rows.sums;");
  emitter->kernel = &attending->epilogue;
  tx_finish_tile(&tiling, outlet, job, chunk.top, 1);
  emitter->kernel = kernel;
  tx_close(emitter);
}
