// scatter: a block takes a stretch of an update's writes, a tile in each round, and gives them to its bins.
#include "passes/schedule/scatter.h"
#include "codegen/fragment.h"

static const char *writes_by(tx_combine combine) {
  return combine == TX_COMBINE_MAX ? "MaxWrites" : combine == TX_COMBINE_MIN ? "MinWrites" : "AddWrites";
}

// A bin that has this is left out. So a sum starts as -0, which alone changes nothing that it is added to.
static const char *identity_of(tx_emitter *emitter, tx_combine combine, tx_dtype type) {
  if (combine == TX_COMBINE_SUM)
    return "-Total(0)";
  return tx_text(emitter, tx_constant(emitter->graph, type, tx_combine_identity(combine, type)));
}

static void declare_bins(tx_emitter *emitter, const tx_stage *update) {
  const tx_scatter_params *params = emitter->params;
  const char *total = tx_cuda_type(params->total), *offset = tx_cuda_type(tx_scatter_offset_type(update));
  tx_write_open(&emitter->writer, "struct Config");
  TX_LINE(emitter, "using Writes = %s;", writes_by(update->combine));
  TX_LINE(emitter, "using Element = %s;", tx_memory_type(update->type));
  TX_LINE(emitter, "using Total = %s;", total);
  TX_LINE(emitter, "using Offset = %s;", offset);
  TX_LINE(emitter, "enum { THREADS = %d, SLOTS = %d, COPIES = %d, TAGGED = %d };", params->threads,
          params->slots, params->copies, params->is_tagged);
  TX_LINE(emitter, "static __device__ Total identity() { return %s; }",
          identity_of(emitter, update->combine, params->total));
  tx_write_close(&emitter->writer, ";");
  const char *totals = tx_shared_array(emitter, total, tx_scatter_total_bytes(params));
  TX_LINE(emitter, "%s<Config> bins(%s, %s, %s);", params->merges ? "MergingBins" : "Bins",
          tx_pointer_to(emitter, update, true), totals,
          params->is_tagged ? tx_shared_array(emitter, offset, tx_scatter_tag_bytes(params, update))
                            : "nullptr");
}

// Gives the bins the writes from `first` on, as far as the first `count`. Every thread takes every step, even
// for a write that does not exist, since a warp merges together.
static void add_writes(tx_emitter *emitter, tx_fragment fragment, tx_expr first, tx_expr count) {
  tx_graph *graph = emitter->graph;
  fragment.column = tx_add(graph, first, fragment.lane);
  fragment.valid = tx_below(graph, first, count);
  const tx_kernel_store *store = tx_kernel_on(emitter, &fragment).stores.items;
  tx_expr write[] = {tx_and(graph, fragment.valid, store->wanted), store->offset, store->value};
  tx_elements elements = {.fragment = &fragment, .values = {write, TX_COUNT(write), TX_COUNT(write)}};
  tx_fetch_loads(emitter, &fragment, elements.values);
  fragment.valid = tx_boolean(graph, true);
  tx_begin_elements(emitter, &elements);
  const char *texts[TX_COUNT(write)];
  for (int k = 0; k < TX_COUNT(write); k++)
    texts[k] = tx_text(emitter, write[k]);
  TX_LINE(emitter, "bins.add(%s, %s, %s);", texts[0], texts[1], texts[2]);
  tx_end_elements(emitter, &elements);
}

static void emit(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_scatter_params *params = emitter->params;
  int width = params->vector, per_round = params->threads * params->unroll;
  tx_expr count = tx_extent(emitter->kernel->column);
  tx_expr whole = tx_times(graph, tx_quotient(graph, count, width), width);
  tx_set_blocks(emitter, tx_quotient_up(graph, count, (int64_t)params->rounds * per_round * width));
  declare_bins(emitter, emitter->kernel->stores.items->stage);

  tx_expr tile = tx_add(graph, tx_times(graph, emitter->block, params->rounds),
                        tx_open_count(emitter, "ROLLED", "turn", params->rounds));
  tx_expr start =
      tx_define_index(emitter, "vector", tx_add(graph, tx_times(graph, tile, per_round), emitter->thread));
  tx_fragment vectors = tx_new_fragment(emitter, params->unroll, width);
  add_writes(emitter, vectors,
             tx_times(graph, tx_add(graph, start, tx_times(graph, vectors.step, params->threads)), width),
             whole);
  tx_close(emitter);
  if (whole != count) {
    TX_LINE(emitter, "// The few writes after the last whole vector.");
    tx_open_if(emitter, tx_below(graph, emitter->block, tx_integer(graph, 1)));
    add_writes(emitter, tx_new_fragment(emitter, 1, 1), tx_add(graph, whole, emitter->thread), count);
    tx_close(emitter);
  }
  TX_LINE(emitter, "bins.finish();");
}

const tx_template tx_scatter_template = {
    .name = "scatter",
    .reason = "many of its writes may have one target",
    .estimate = tx_estimate_scatter,
    .list_schedules = tx_list_scatter,
    .describe = tx_describe_scatter,
    .emit = emit,
};
