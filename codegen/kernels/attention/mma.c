// Attention by mma.sync: a block takes one job, and its threads copy the operands.
#include "codegen/kernels/attention/work_tile.h"

enum { ROW_CHUNKS = 8, CHUNK_BYTES = TX_SWIZZLE_BYTES / ROW_CHUNKS };

// Eight threads take a row of a slab, so a thread's rows are all swizzled alike.
static void define_copy(const tx_attending *attending, tx_attention_operand which, const tx_job *job,
                        tx_expr own) {
  tx_emitter *emitter = attending->emitter;
  tx_graph *graph = emitter->graph;
  const char *name = tx_format(emitter->context, "copy_%s", tx_attended_operand(attending, which, NULL).name);
  tx_job at_tile = tx_open_tile_lambda(attending, job, name, ", u32 stage");
  tx_attended operand = tx_attended_operand(attending, which, &at_tile);
  int at_once = emitter->schedule->threads / ROW_CHUNKS;
  tx_expr round = tx_loop_index(emitter, TX_LOOP_STEP, operand.rows / at_once),
          slab = tx_loop_index(emitter, TX_LOOP_LANE, operand.slabs),
          skipped = tx_times(graph, round, at_once),
          row = tx_add(graph, skipped, tx_quotient(graph, emitter->thread, ROW_CHUNKS)),
          *point = operand.origin.origin;
  const tx_view *view = operand.view;
  tx_expr wanted = which == TX_VALUES ? tx_is_counted(attending, &at_tile, row) : tx_boolean(graph, true);
  point[view->dimensions[0].axis] = tx_add(
      graph, tx_times(graph, slab, TX_SWIZZLE_COLUMNS),
      tx_times(graph, tx_remainder(graph, emitter->thread, ROW_CHUNKS), TX_SWIZZLE_COLUMNS / ROW_CHUNKS));
  for (int k = 1; k < view->rank && view->dimensions[k].axis >= 0; k++) {
    int axis = view->dimensions[k].axis;
    point[axis] = tx_add(graph, point[axis], tx_remainder(graph, row, operand.sizes[axis]));
    row = tx_quotient(graph, row, operand.sizes[axis]);
  }
  tx_open_loop(emitter, round);
  tx_open_loop(emitter, slab);
  tx_copy_chunk(
      operand.tiling, view, point, wanted,
      tx_add(graph, own,
             tx_times(graph, tx_add(graph, skipped, tx_times(graph, slab, operand.rows)), TX_SWIZZLE_BYTES)));
  tx_close(emitter);
  tx_close(emitter);
  tx_close_lambda(emitter);
}

void tx_attend_by_mma(const tx_attending *attending) {
  tx_emitter *emitter = attending->emitter;
  tx_graph *graph = emitter->graph;
  const tx_schedule *schedule = emitter->schedule;
  const tx_product_form *forms = emitter->kernel->products;
  tx_set_blocks(emitter, tx_count_query_jobs(attending));
  int rows = schedule->tile_rows * tx_key_slabs(forms) +
             schedule->stages * schedule->tile_columns * (tx_key_slabs(forms) + tx_value_slabs(forms));
  TX_LINE(emitter, "char *const outlets = %s;", tx_shared_array(emitter, "char", TX_SWIZZLE_BYTES, rows));
  TX_LINE(emitter, "const int own_chunk = (thread ^ thread / 8 %% 8) * 16;");
  tx_expr warp = tx_define_index(emitter, "warp", tx_quotient(graph, emitter->thread, 32)),
          own = tx_fresh_index(graph, tx_integer(graph, (int64_t)schedule->threads * CHUNK_BYTES));
  tx_name_as(emitter, own, "own_chunk", 0);
  tx_outlet outlet = tx_open_attention_outlet(attending, warp);
  tx_job job = tx_open_query_job(attending, emitter->block);
  for (int which = 0; which < TX_ATTENTION_OPERANDS; which++)
    define_copy(attending, which, &job, own);
  tx_define_weighing(attending, &job, warp);
  TX_LINE(emitter, "WarpSweep<Shape>{shared_address(outlets)}.attend(rows, tiles, weigh, copy_queries, "
                   "copy_keys, copy_values);");
  tx_finish_queries(attending, &outlet, &job, warp);
  tx_close(emitter);
}
