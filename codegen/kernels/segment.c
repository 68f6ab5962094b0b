// segment: a thread's lanes are neighbouring rows, and it sums each of their segments alone.
#include "passes/schedule/segment.h"
#include "codegen/partial.h"

static void reduce_segment(tx_emitter *emitter, tx_fragment fragment, int pass) {
  tx_graph *graph = emitter->graph;
  const tx_kernel *kernel = emitter->kernel;
  const tx_segment_params *params = emitter->params;
  tx_partial partial = tx_declare_partial(emitter, pass);
  tx_declare_total(emitter, &partial, "total", params->vector > 1 ? params->vector : 0);
  tx_expr zero = tx_integer(graph, 0),
          length = tx_min(graph, kernel->reductions.items[pass].length, tx_extent(kernel->column));
  length = tx_define_index(emitter, "length",
                           tx_expr_on(emitter, &fragment, tx_binary(graph, TX_OP_MAX, length, zero)));
  fragment.column =
      tx_add(graph, tx_open_range(emitter, "first", zero, length, params->unroll), fragment.step);
  fragment.valid = tx_below(graph, fragment.column, length);
  tx_reduce_fragments(emitter, &partial, &fragment, 1);
  tx_close(emitter);
  tx_finish_total(emitter, &partial);
}

static void emit(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_segment_params *params = emitter->params;
  tx_expr vectors = tx_quotient(graph, tx_extent(emitter->kernel->row), params->vector);
  tx_set_blocks(emitter, tx_quotient_up(graph, vectors, (int64_t)params->threads * params->rounds));
  tx_expr turn = tx_add(graph, tx_times(graph, emitter->block, params->rounds),
                        tx_open_count(emitter, "ROLLED", "turn", params->rounds));
  tx_expr vector = tx_define_index(emitter, "vector",
                                   tx_add(graph, tx_times(graph, turn, params->threads), emitter->thread));
  tx_open_if(emitter, tx_below(graph, vector, vectors));
  tx_fragment fragment = tx_new_fragment(emitter, params->unroll, params->vector);
  fragment.row = tx_add(graph, tx_times(graph, vector, params->vector), fragment.lane);
  for (int pass = 0; pass < emitter->kernel->reductions.count; pass++)
    reduce_segment(emitter, fragment, pass);
  tx_emit_row_stores(emitter, fragment.row, fragment.lane, tx_boolean(graph, true));
  tx_close(emitter);
  tx_close(emitter);
}

const tx_template tx_segment_template = {
    .name = "segment",
    .reason = "it sums segments whose lengths are data",
    .takes_segments = true,
    .works_in_place = true,
    .estimate = tx_estimate_segment,
    .lower = tx_lower_segment,
    .list_schedules = tx_list_segment,
    .describe = tx_describe_segment,
    .emit = emit,
};
