// Attention by wgmma: persistent blocks, in which one warp has the copy engine fetch the operands.
#include "codegen/tensor_core/wgmma.h"
#include "codegen/kernels/attention/work_tile.h"

enum { GROUP_ROWS = 64, GROUP_WARPS = 4 };

// Even a lone block asks for its number: where NVRTC can see that the loop runs once, it takes thirty times
// as long.
static tx_job open_jobs(const tx_attending *attending) {
  tx_emitter *emitter = attending->emitter;
  tx_expr first = emitter->block;
  if (first->range.high == 0) {
    first = tx_fresh_index(emitter->graph, tx_integer(emitter->graph, 2));
    tx_name_as(emitter, first, "int(blockIdx.x)", 0);
  }
  return tx_open_query_job(attending, tx_open_range(emitter, "job", first, tx_count_query_jobs(attending),
                                                    emitter->plan->variant.target.multiprocessors));
}

static void close_jobs(tx_emitter *emitter) {
  tx_close(emitter);
  tx_close(emitter);
}

static void define_load(const tx_attending *attending, tx_attention_operand which, const tx_job *job,
                        const char *map) {
  tx_emitter *emitter = attending->emitter;
  const char *name = tx_format(emitter->context, "load_%s", tx_attended_operand(attending, which, NULL).name);
  tx_job at_tile = tx_open_tile_lambda(attending, job, name, ", u32 stage, u32 full");
  tx_attended operand = tx_attended_operand(attending, which, &at_tile);
  for (int slab = 0; slab < operand.slabs; slab++) {
    operand.origin.origin[operand.view->dimensions[0].axis] =
        tx_integer(emitter->graph, (int64_t)slab * TX_SWIZZLE_COLUMNS);
    const char *box = tx_box_at(operand.tiling, operand.view, operand.origin.origin);
    TX_LINE(emitter, "load_box(stage + %d, full, %s, %s);", slab * operand.rows * TX_SWIZZLE_BYTES, map, box);
  }
  tx_close_lambda(emitter);
}

static void produce(const tx_attending *attending, const char *const *maps) {
  tx_job job = open_jobs(attending);
  for (int which = 0; which < TX_ATTENTION_OPERANDS; which++)
    define_load(attending, which, &job, maps[which]);
  TX_LINE(attending->emitter, "sweep.feed(tiles, load_queries, load_keys, load_values);");
  close_jobs(attending->emitter);
}

static void clear(const tx_attending *attending) {
  tx_emitter *emitter = attending->emitter;
  tx_job job = open_jobs(attending),
         at_tile = tx_open_tile_lambda(attending, &job, "is_counted", ", int key");
  tx_expr key = tx_fresh_index(emitter->graph, tx_integer(emitter->graph, emitter->schedule->tile_columns));
  tx_name_as(emitter, key, "key", 0);
  TX_LINE(emitter, "return %s;", tx_text(emitter, tx_is_counted(attending, &at_tile, key)));
  tx_close_lambda(emitter);
  TX_LINE(emitter, "sweep.clear(tiles, is_counted);");
  close_jobs(emitter);
}

static void consume(const tx_attending *attending, int groups) {
  tx_emitter *emitter = attending->emitter;
  tx_expr warp = tx_fresh_index(emitter->graph, tx_integer(emitter->graph, (int64_t)groups * GROUP_WARPS));
  tx_name_as(emitter, warp, "warp", 0);
  tx_outlet outlet = tx_open_attention_outlet(attending, warp);
  TX_LINE(emitter, "sweep.start();");
  tx_job job = open_jobs(attending);
  tx_define_weighing(attending, &job, warp);
  TX_LINE(emitter, "sweep.attend(rows, tiles, weigh);");
  tx_finish_queries(attending, &outlet, &job, warp);
  close_jobs(emitter);
  tx_close_outlet(&attending->tilings[TX_MIXING], &outlet);
}

static void declare_sweep(const tx_attending *attending, const char **maps, int groups) {
  tx_emitter *emitter = attending->emitter;
  const tx_schedule *schedule = emitter->schedule;
  int64_t rows = 0;
  for (int which = 0; which < TX_ATTENTION_OPERANDS; which++) {
    tx_attended operand = tx_attended_operand(attending, which, NULL);
    maps[which] = tx_map_argument(operand.tiling, operand.view, 0, operand.sizes, false);
    rows += (int64_t)operand.rows * operand.slabs * (which == TX_QUERIES ? 1 : schedule->stages);
  }
  tx_prefetch_maps(emitter);
  const tx_tiling *mixing = &attending->tilings[TX_MIXING];
  tx_define_wgmma(emitter, attending->tilings[TX_SCORING].form, schedule->tile_columns, false);
  tx_define_wgmma(emitter, mixing->form, mixing->warp_columns, true);
  const char *slabs = tx_shared_array(emitter, "char", TX_SWIZZLE_BYTES, rows);
  TX_LINE(emitter, "char *const outlets = %s;",
          tx_shared_array(emitter, "char", TX_WARP_OUTLET_BYTES, (int64_t)groups * GROUP_WARPS));
  TX_LINE(emitter, "const int warp = warp_index() - 4;");
  bool clears = emitter->kernel->counted;
  TX_LINE(emitter, "HopperSweep<Shape%s> sweep(%s, %s, warp);", clears ? ", /* clears */ true" : "", slabs,
          tx_shared_array(emitter, "u64", sizeof(uint64_t), 2 + (clears ? 6 : 4) * schedule->stages));
}

// With a single group, all threads have as many registers as any may.
void tx_attend_by_wgmma(const tx_attending *attending) {
  tx_emitter *emitter = attending->emitter;
  tx_graph *graph = emitter->graph;
  int groups = emitter->schedule->tile_rows / GROUP_ROWS;
  const char *maps[TX_ATTENTION_OPERANDS];
  tx_set_blocks(emitter, tx_binary(graph, TX_OP_MIN, tx_count_query_jobs(attending),
                                   tx_integer(graph, emitter->plan->variant.target.multiprocessors)));
  declare_sweep(attending, maps, groups);
  tx_await_inputs(emitter);
  tx_open(emitter, "if (warp < 0)");
  if (groups > 1)
    TX_LINE(emitter, "give_registers<%d>();", groups == 2 ? 40 : 32);
  tx_open(emitter, "if (warp == -4)");
  produce(attending, maps);
  tx_close(emitter);
  if (emitter->kernel->counted) {
    tx_open(emitter, "else if (warp == -3)");
    clear(attending);
    tx_close(emitter);
  }
  tx_close(emitter);
  tx_open(emitter, "else");
  if (groups > 1)
    TX_LINE(emitter, "take_registers<%d>();", groups == 2 ? 232 : 160);
  consume(attending, groups);
  tx_close(emitter);
}
