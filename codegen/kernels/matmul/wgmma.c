// matmul: persistent blocks walk the tiles of a product (codegen/device/matmul.cuh). This writes the tile's
// shape, the producer's copies and the consumers' loop.
#include "codegen/tensor_core/wgmma.h"
#include "codegen/kernels/matmul/mma.h"
#include "codegen/tensor_core/tile.h"
#include "passes/schedule/matmul.h"

enum { BAND_ROWS = 64, CONSUMER_WARPS = 8, PROMOTED_COLUMNS = 128 };

static int all_columns(const tx_emitter *emitter) {
  return emitter->schedule->tile_columns * emitter->kernel->reductions.count;
}

static void declare_pipeline(const tx_tiling *tiling) {
  tx_emitter *emitter = tiling->emitter;
  const tx_schedule *schedule = emitter->schedule;
  const tx_product_form *form = tiling->form;
  int columns = all_columns(emitter);
  tx_define_wgmma(emitter, form,
                  tx_accumulates_in_two_levels(form) ? TX_MIN(columns, PROMOTED_COLUMNS) : columns, false);
  TX_LINE(emitter,
          "using Shape = TileShape<Operand::of_%s, %s, %d, %d, /* stages */ %d, /* parts */ %d, /* blocks "
          "*/ %d,",
          tx_operand_name(tx_operand_type(form)), tx_is_float(tx_operand_type(form)) ? "float" : "int",
          schedule->tile_rows, columns, schedule->stages, tx_precision_parts(form), tiling->blocks);
  TX_LINE(emitter, "    /* transposed */ %s, %s, /* alternates */ %s, /* promotes */ %s>;",
          tx_truth(form->a.transposed), tx_truth(form->b.transposed), tx_truth(schedule->alternates),
          tx_truth(tx_accumulates_in_two_levels(form)));
  const char *stages =
      tx_shared_array(emitter, "char", TX_SWIZZLE_BYTES,
                      (int64_t)(schedule->tile_rows + columns) * tx_precision_parts(form) * schedule->stages);
  TX_LINE(emitter, "char *const outlets = %s;", tx_shared_array(emitter, "char", 1, TX_OUTLET_BYTES));
  TX_LINE(emitter, "const int warp = warp_index() - 4;");
  TX_LINE(emitter, "Pipeline<Shape> pipeline(%s, %s, warp);", stages,
          tx_shared_array(emitter, "u64", sizeof(uint64_t), 2 * schedule->stages));
}

// One operand's part of a stage.
typedef struct {
  const tx_view *view;
  int axis, size; // its first axis in the tile, and its elements along that
  int offset;     // in a part of the stage
  int blocks;     // that share it, each of which loads a part of every slab for all
  const char *maps[TX_PRECISION_PARTS];
} source;

static source make_source(const tx_tiling *tiling, source made) {
  const tx_product_form *form = tiling->form;
  int sizes[TX_MAX_DOMAIN] = {0};
  for (int k = 0; k < form->row_count; k++)
    sizes[form->rows[k]] = tiling->box[k];
  sizes[form->depth] = tx_tile_depth(form) / (made.view->transposed ? made.blocks : 1);
  sizes[made.axis] = made.view->transposed ? BAND_ROWS : made.size / made.blocks;
  for (int part = 0; part < tx_precision_parts(form); part++)
    made.maps[part] = tx_map_argument(tiling, made.view, part, sizes, false);
  return made;
}

static void load_source(const tx_tiling *tiling, const source *source, const tx_expr *origin) {
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = tiling->form;
  bool transposed = source->view->transposed;
  int plane_bytes = (emitter->schedule->tile_rows + all_columns(emitter)) * TX_SWIZZLE_BYTES,
      shared_axis = transposed ? form->depth : source->axis;
  tx_expr skipped = tx_times(graph, tx_remainder(graph, emitter->block, source->blocks),
                             (transposed ? tx_tile_depth(form) : source->size) / source->blocks);
  for (int first = 0; first < source->size; first += transposed ? BAND_ROWS : source->size) {
    tx_expr point[TX_MAX_DOMAIN];
    for (int axis = 0; axis < form->count; axis++)
      point[axis] = tx_plus(graph, axis == shared_axis ? tx_add(graph, origin[axis], skipped) : origin[axis],
                            axis == source->axis ? first : 0);
    const char *box = tx_box_at(tiling, source->view, point);
    for (int part = 0; part < tx_precision_parts(form); part++) {
      const char *place =
          tx_text(emitter, tx_plus(graph, tx_times(graph, skipped, TX_SWIZZLE_BYTES),
                                   part * plane_bytes + source->offset + first * TX_SWIZZLE_BYTES));
      TX_LINE(emitter, "load_box<%d>(pipeline.stage() + %s, pipeline.ring.full(), %s, %s);", source->blocks,
              place, source->maps[part], box);
    }
  }
}

static int64_t most_clusters(const tx_tiling *tiling) {
  return tiling->emitter->plan->variant.target.multiprocessors / tiling->blocks;
}

static tx_expr open_jobs(const tx_tiling *tiling, tx_expr turn, int turns) {
  tx_emitter *emitter = tiling->emitter;
  int64_t clusters = most_clusters(tiling);
  tx_expr first = tx_add(emitter->graph, tx_quotient(emitter->graph, emitter->block, tiling->blocks),
                         tx_times(emitter->graph, turn, clusters));
  return tx_open_range(emitter, "job", first, tiling->jobs, clusters * turns);
}

typedef TX_VECTOR(source) source_list;

static source_list list_sources(const tx_tiling *tiling) {
  tx_emitter *emitter = tiling->emitter;
  const tx_schedule *schedule = emitter->schedule;
  const tx_product_form *form = tiling->form;
  source_list sources = {0};
  TX_PUSH(
      emitter->context, sources,
      make_source(tiling,
                  (source){.view = &form->a, .axis = form->rows[0], .size = tiling->box[0], .blocks = 1}));
  for (int k = 0; k < emitter->kernel->reductions.count; k++)
    TX_PUSH(emitter->context, sources,
            make_source(tiling, (source){.view = &form[k].b,
                                         .axis = form->column,
                                         .size = schedule->tile_columns,
                                         .offset = (schedule->tile_rows + k * schedule->tile_columns) *
                                                   TX_SWIZZLE_BYTES,
                                         .blocks = tiling->blocks}));
  return sources;
}

static void produce(const tx_tiling *tiling, source_list sources) {
  tx_emitter *emitter = tiling->emitter;
  tx_job job = tx_locate_job(tiling, open_jobs(tiling, tx_integer(emitter->graph, 0), 1));
  tx_locate_step(tiling, &job,
                 tx_open_range(emitter, "step", tx_integer(emitter->graph, 0), tiling->steps, 1));
  TX_LINE(emitter, "pipeline.await_room();");
  TX_EACH (source, sources)
    load_source(tiling, source, job.origin);
  TX_LINE(emitter, "pipeline.ring.count++;");
  tx_close(emitter);
  tx_close(emitter);
  TX_LINE(emitter, "pipeline.drain();");
}

// Every block has a first job, since no more are launched than there are jobs.
static void consume_ahead(const tx_tiling *tiling, tx_expr warp) {
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  TX_LINE(emitter, "Shape::Sum sums[1][%d];", all_columns(emitter) / 2);
  TX_LINE(emitter, "pipeline.multiply(sums, %s);", tx_text(emitter, tiling->steps));
  tx_expr number = open_jobs(tiling, tx_integer(graph, 0), 1);
  tx_job job = tx_locate_job(tiling, number);
  tx_finish_under_next(tiling, &job, warp,
                       tx_below(graph, tx_plus(graph, number, most_clusters(tiling)), tiling->jobs));
  tx_close(emitter);
}

static void consume(const tx_tiling *tiling, tx_expr warp) {
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_schedule *schedule = emitter->schedule;
  tx_expr group = tx_quotient(graph, warp, 4), zero = tx_integer(graph, 0);
  int bands = schedule->tile_rows / BAND_ROWS / (schedule->alternates ? 1 : 2);
  tx_expr top =
      tx_add(graph, tx_times(graph, schedule->alternates ? zero : group, (int64_t)bands * BAND_ROWS),
             tx_times(graph, tx_remainder(graph, warp, 4), 16));
  tx_outlet outlet = tx_open_outlet(tiling, warp);
  const char *steps = tx_text(emitter, tiling->steps);
  TX_LINE(emitter, "pipeline.start(%s);", steps);
  tx_expr number = open_jobs(tiling, schedule->alternates ? group : zero, schedule->alternates ? 2 : 1);
  tx_job job = tx_locate_job(tiling, number);
  TX_LINE(emitter, "Shape::Sum sums[%d][%d];", bands, all_columns(emitter) / 2);
  TX_LINE(emitter, "pipeline.multiply(sums, %s);", steps);
  tx_open_merged(tiling, &job, top, schedule->alternates ? tx_remainder(graph, warp, 4) : warp, bands);
  tx_finish_tile(tiling, &outlet, &job, top, bands);
  tx_close(emitter);
  tx_close(emitter);
  tx_close_outlet(tiling, &outlet);
}

static void emit(tx_emitter *emitter) {
  if (tx_tensor_core_of(&emitter->plan->variant.target) != &tx_wgmma) {
    tx_emit_mma(emitter);
    return;
  }
  tx_graph *graph = emitter->graph;
  tx_tiling tiling = tx_tile_product(emitter);
  tx_expr clusters = tx_integer(graph, most_clusters(&tiling));
  tx_set_blocks(emitter, tx_times(graph, tx_binary(graph, TX_OP_MIN, tiling.jobs, clusters), tiling.blocks));

  source_list sources = list_sources(&tiling);
  tx_prefetch_maps(emitter);
  declare_pipeline(&tiling);
  tx_await_inputs(emitter);
  tx_open(emitter, "if (warp < 0)");
  TX_LINE(emitter, "give_registers<40>();");
  tx_open(emitter, "if (warp == -4 && elect_one())");
  produce(&tiling, sources);
  tx_close(emitter);
  tx_close(emitter);
  tx_open(emitter, "else");
  TX_LINE(emitter, "take_registers<232>();");
  tx_expr warp = tx_fresh_index(graph, tx_integer(graph, CONSUMER_WARPS));
  tx_name_as(emitter, warp, "warp", 0);
  (emitter->schedule->defers ? consume_ahead : consume)(&tiling, warp);
  tx_close(emitter);
}

const tx_template tx_matmul_template = {
    .name = "matmul",
    .reason = "it is a product that the tensor cores take",
    .takes_split_reductions = true,
    .works_in_place = true,
    .estimate = tx_estimate_matmul,
    .list_schedules = tx_list_matmul,
    .describe = tx_describe_matmul,
    .emit = emit,
};
