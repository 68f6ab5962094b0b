// An attention's epilogue. Its output leaves as a product's does, and what a query has just one of, such as
// its log-sum-exp, is stored from the registers.
#include "codegen/kernels/attention/attention.h"

enum { STATISTICS = 4 }; // floats that a thread adds to its accumulators when they are merged

int64_t tx_count_merging_groups(const tx_attention_writer *writer) {
  const tx_tile_params *tile = &writer->params->tile;
  return tile->splits > 1 ? writer->qk.batches->range.high * writer->qk.row_tiles->range.high * tile->warps
                          : 0;
}

// Rows that do not exist need no merging.
static const char *merge_splits(const tx_attention_writer *writer, const tx_subtile *subtile) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_tile_params *tile = &writer->params->tile;
  tx_expr zero = tx_integer(graph, 0), point[TX_MAX_DOMAIN];
  int half = TX_ACCUMULATOR_ROWS / 2;
  tx_expr lower_row = tx_plus(graph, tx_fresh_index(graph, tx_integer(graph, half)), half);
  int halves = tx_equals(tx_locate_in_subtile(subtile, lower_row, zero, point), 0) ? 1 : 2;
  tx_expr group = tx_add(graph, tx_times(graph, writer->work.number, tile->warps), writer->warp);
  const char *exists = tx_text(emitter, tx_locate_in_subtile(subtile, zero, zero, point)),
             *arguments =
                 tx_merging_arguments(&writer->pv, group, tx_count_merging_groups(writer), writer->work.split,
                                      tx_output_columns(writer->lowered) / 2 + STATISTICS);
  return tx_format(emitter->context, "if (%s < %s.parts && %s && merge_split_kv<%d, %d>(%s, %s.parts, %s))",
                   tx_text(emitter, writer->work.split), writer->key_tiles, exists, tile->splits, halves,
                   writer->rows, writer->key_tiles, arguments);
}

// All slices have these results, and the first stores them.
static void store_per_query(const tx_attention_writer *writer, const tx_subtile *subtile,
                            const tx_accumulators *output) {
  tx_emitter *emitter = writer->emitter;
  tx_open_if(emitter, tx_below(emitter->graph, tx_slice_of_warp(writer), tx_integer(emitter->graph, 1)));
  tx_store_row_results(subtile, writer->lowered->per_query, output);
  tx_close(emitter);
}

void tx_emit_attention_epilogue(const tx_attention_writer *writer) {
  const char *rows = writer->rows;
  tx_emitter *emitter = writer->emitter;
  tx_context *context = emitter->context;
  const tx_kernel *kernel = emitter->kernel;
  tx_accumulators output = {tx_format(context, "%s.output", rows), 1, tx_output_columns(writer->lowered),
                            .top = tx_top_of_warp(writer)};
  tx_expr row_max = tx_result_of(kernel, kernel->composite->attention->row_max),
          row_sum = tx_result_of(kernel, kernel->composite->attention->row_sum);
  if (row_max)
    TX_PUSH(context, output.row_results, (tx_row_result){row_max, tx_format(context, "%s.row_max", rows)});
  if (row_sum) {
    TX_PUSH(context, output.row_results, (tx_row_result){row_sum, tx_format(context, "%s.row_sum", rows)});
    TX_LINE(emitter, "%s.finish_row_sum();", rows);
  }
  if (kernel->composite->attention->has_wide_weights)
    TX_LINE(emitter, "%s.finish_output();", rows);
  tx_work_tile slice = writer->work;
  slice.origin[writer->pv.form->column] = tx_times(emitter->graph, tx_slice_of_warp(writer), output.columns);
  tx_subtile subtile = {&writer->pv, &slice, output.top, tx_integer(emitter->graph, 0)};
  tx_open(emitter, writer->params->tile.splits > 1 ? merge_splits(writer, &subtile) : NULL);
  if (writer->lowered->per_query.stores.count > 0)
    store_per_query(writer, &subtile, &output);
  tx_emit_epilogue(&writer->epilogue, &slice, &output);
  tx_close(emitter);
}
