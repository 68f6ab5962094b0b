// matmul by wgmma: persistent blocks walk the work tiles (codegen/device/matmul.cuh). This writes the
// producer's copies and the consumers' loop.
#include "codegen/tensor_core/wgmma.h"
#include "codegen/kernels/matmul/convert.h"
#include "codegen/kernels/matmul/fetch.h"
#include "codegen/kernels/matmul/quantised.h"
#include "codegen/tensor_core/copy.h"
#include <string.h>

// A source's tile is a box for each 128 bytes of its contiguous axis. Blocks that share it divide the other.
// A tile that skips columns is a box for each of its two runs.
typedef struct {
  int contiguous, other, width;
} box_axes;

static box_axes axes_of_boxes(const tx_tiling *tiling, const tx_matmul_source *source) {
  int width = TX_SWIZZLE_BYTES / tx_type_bytes(source->view->parts[0]->type);
  return source->view->transposed ? (box_axes){source->axes[0], tiling->form->depth, width}
                                  : (box_axes){tiling->form->depth, source->axes[0], width};
}

static int count_runs(const tx_tiling *tiling, const tx_matmul_source *source) {
  return tiling->skipped_columns && source->view != &tiling->form->a ? 2 : 1;
}

static void add_maps(const tx_tiling *tiling, tx_matmul_source *source) {
  int sizes[TX_MAX_DOMAIN];
  memcpy(sizes, tiling->sizes, sizeof sizes);
  box_axes axes = axes_of_boxes(tiling, source);
  sizes[axes.other] /= count_runs(tiling, source);
  sizes[axes.contiguous] = axes.width;
  sizes[axes.other] /= source->blocks;
  if (source->view == &tiling->form->a)
    sizes[axes.other] = tx_count_loaded_rows(tiling->form, sizes[axes.other]);
  for (int part = 0; part < tx_count_parts(source->view); part++)
    source->maps[part] = tx_map_argument(tiling, source->view, part, sizes, false);
}

static void load_source(const tx_matmul_writer *writer, const tx_matmul_source *source,
                        const tx_work_tile *work) {
  const tx_tiling *tiling = &writer->tiling;
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  box_axes axes = axes_of_boxes(tiling, source);
  int runs = count_runs(tiling, source), boxes = runs * tiling->sizes[axes.contiguous] / axes.width;
  tx_expr skipped = tx_times(graph, tx_remainder(graph, emitter->block, source->blocks),
                             tiling->sizes[axes.other] / source->blocks);
  for (int number = 0; number < boxes; number++) {
    tx_work_tile at = *work;
    at.origin[axes.other] = tx_add(graph, at.origin[axes.other], skipped);
    int along = runs > 1 ? axes.other : axes.contiguous,
        distance = runs > 1 ? tiling->sizes[along] / runs + tiling->skipped_columns : axes.width;
    at.origin[along] = tx_plus(graph, at.origin[along], (int64_t)number * distance);
    const char *box = tx_box_at(tiling, source->view, at.origin);
    for (int part = 0; part < tx_count_parts(source->view); part++) {
      int offset = part * writer->params->part_bytes + source->offset + number * source->bytes / boxes;
      const char *place =
          tx_text(emitter, tx_plus(graph, tx_times(graph, skipped, TX_SWIZZLE_BYTES), offset));
      TX_LINE(emitter, "tma_load<%d>(%s.stage() + %s, %s.full(), %s, %s);", source->blocks, writer->mainloop,
              place, writer->mainloop, source->maps[part], box);
    }
  }
}

static int64_t most_clusters(const tx_matmul_writer *writer) {
  if (writer->params->skips)
    return TX_MAX(writer->work_tiles->range.high, 1);
  return writer->emitter->plan->variant.target.multiprocessors / writer->params->cluster;
}

// Of each so many `turns` of a cluster's work tiles, takes one.
static tx_expr open_work_tiles(const tx_matmul_writer *writer, tx_expr turn, int turns) {
  tx_emitter *emitter = writer->emitter;
  tx_expr first = tx_add(emitter->graph, tx_quotient(emitter->graph, emitter->block, writer->params->cluster),
                         tx_times(emitter->graph, turn, most_clusters(writer)));
  return tx_open_range(emitter, "work_tile", first, writer->work_tiles, most_clusters(writer) * turns);
}

static void load_boxes(const tx_matmul_writer *writer, const tx_work_tile *work) {
  TX_LINE(writer->emitter, "%s.producer_acquire();", writer->mainloop);
  TX_EACH (source, writer->sources)
    if (!source->view->gathered)
      (source->view->conversion.decoded ? tx_load_shuffled : load_source)(writer, source, work);
}

// The whole warpgroup copies what is gathered, and one of its threads has TMA load the rest.
static void gather(const tx_copiers *copiers, const tx_work_tile *work) {
  const tx_matmul_writer *writer = copiers->writer;
  tx_emitter *emitter = writer->emitter;
  tx_locate_k_tile(copiers, work);
  TX_LINE(emitter, "const u32 stage = %s.gatherer_acquire();", writer->mainloop);
  tx_open(emitter, tx_format(emitter->context, "if (warp == %d && elect_one())", -tx_wgmma.producer_warps));
  load_boxes(writer, work);
  tx_close(emitter);
  TX_EACH (source, writer->sources)
    if (source->view->gathered)
      tx_fetch_source(copiers, source, *work, tx_boolean(emitter->graph, true));
}

static void produce(tx_matmul_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_expr zero = tx_integer(emitter->graph, 0);
  bool gathers = tx_gathers(writer->tiling.form);
  if (gathers)
    tx_open(emitter, NULL);
  else
    tx_open_producer_warp(emitter, 0, true);
  tx_copiers copiers =
      gathers ? tx_define_copiers(writer, 32 * tx_wgmma.producer_warps) : (tx_copiers){.writer = writer};
  tx_count_work_tiles(writer);
  tx_work_tile work = tx_decode_work_tile(writer, open_work_tiles(writer, zero, 1));
  tx_locate_work_tile(&copiers, &work);
  tx_move_to_k_tile(
      writer, &work,
      tx_open_range(emitter, gathers ? "k_tile" : "step", zero, tx_count_k_tiles(writer, &work), 1));
  if (gathers)
    gather(&copiers, &work);
  else
    load_boxes(writer, &work);
  TX_LINE(emitter, "%s.producer_advance();", writer->mainloop);
  tx_close(emitter);
  tx_close(emitter);
  TX_LINE(emitter, "%s.producer_tail();", writer->mainloop);
}

// The producer's other warps.
static void convert_b(const tx_matmul_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_close(emitter);
  tx_open(emitter, tx_format(emitter->context, "else if (warp > %d)", -tx_wgmma.producer_warps));
  tx_work_tile work = tx_decode_work_tile(writer, open_work_tiles(writer, tx_integer(emitter->graph, 0), 1));
  const char *convert = tx_define_conversion(writer, &writer->sources.items[1], work);
  TX_LINE(emitter, "%s.convert_b(-1 - warp, %s, %s);", writer->mainloop,
          tx_text(emitter, tx_count_k_tiles(writer, &work)), convert);
  tx_close(emitter);
}

// What the main loop calls back, or NULL.
static const char *define_callback(const tx_matmul_writer *writer, tx_work_tile work) {
  const tx_product_form *form = writer->tiling.form;
  if (tx_decodes(form))
    return tx_define_decoder(writer, work);
  if (form->scales.by_row)
    return tx_define_scales(writer, work);
  return tx_converts(form) ? tx_define_conversion(writer, &writer->sources.items[0], work) : NULL;
}

static void emit_mainloop(tx_matmul_writer *writer, const tx_work_tile *work) {
  tx_emitter *emitter = writer->emitter;
  const char *arguments = tx_text(emitter, work ? tx_count_k_tiles(writer, work) : writer->k_tiles);
  const char *callback = work ? define_callback(writer, *work) : NULL;
  if (callback)
    arguments = tx_format(emitter->context, "%s, %s", arguments, callback);
  TX_LINE(emitter, "%s.consume(%s, %s);", writer->mainloop, writer->accumulators.array, arguments);
}

// A group's last tile may have no rows for the second consumer, which then leaves the tensor cores to the
// first.
static void skip_empty_half(const tx_matmul_writer *writer, const tx_work_tile *work) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  tx_expr top =
      tx_times(graph, tx_quotient(graph, writer->member, tx_wgmma.warps), writer->params->tile.rows / 2);
  tx_open_if(emitter, tx_binary(graph, TX_OP_LESS_EQUAL, work->row_end,
                                tx_add(graph, work->origin[writer->tiling.form->rows[0]], top)));
  TX_LINE(emitter, "%s.skip(%s);", writer->mainloop, tx_text(emitter, writer->k_tiles));
  TX_LINE(emitter, "continue;");
  tx_close(emitter);
}

// Every block has a first work tile, since no more blocks are launched than there are of those.
static void consume_overlapped(tx_matmul_writer *writer, tx_expr warp) {
  tx_graph *graph = writer->emitter->graph;
  writer->member = warp;
  tx_declare_accumulators(writer, "");
  emit_mainloop(writer, NULL);
  tx_expr number = open_work_tiles(writer, tx_integer(graph, 0), 1);
  tx_work_tile work = tx_decode_work_tile(writer, number);
  tx_expr has_next = tx_below(graph, tx_plus(graph, number, most_clusters(writer)), writer->work_tiles);
  tx_emit_overlapped_epilogue(writer, work, has_next);
  tx_close(writer->emitter);
}

// In ping-pong a consumer lets the other's stages pass, which under a guard are not as many as its own.
static tx_expr count_steps_of(const tx_matmul_writer *writer, tx_expr number) {
  if (!writer->tiling.form->guard || writer->params->mode != TX_PING_PONG)
    return NULL;
  tx_work_tile work = tx_decode_batch(writer, number);
  return tx_count_k_tiles(writer, &work);
}

static void consume(tx_matmul_writer *writer, tx_expr warp) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  int turns = writer->params->mode == TX_PING_PONG ? 2 : 1, members = writer->params->tile.warps / turns;
  writer->member = tx_remainder(graph, warp, members);
  bool is_narrow = tx_stores_directly(writer->tiling.form, &writer->params->tile);
  tx_epilogue plan = writer->matmul->epilogue;
  plan.by_tma &= !tx_is_trimmed(&writer->params->tile);
  tx_epilogue_writer epilogue =
      is_narrow ? (tx_epilogue_writer){0} : tx_begin_epilogues(&writer->tiling, &plan, warp);
  tx_expr first_steps = count_steps_of(writer, tx_quotient(graph, emitter->block, writer->params->cluster));
  TX_LINE(emitter, "%s.start(%s);", writer->mainloop,
          tx_text(emitter, first_steps ? first_steps : writer->k_tiles));
  tx_count_work_tiles(writer);
  tx_expr number = open_work_tiles(writer, tx_quotient(graph, warp, members), turns);
  tx_work_tile work = tx_decode_work_tile(writer, number);
  if (work.row_end && turns == 1 && !tx_decodes(writer->tiling.form))
    skip_empty_half(writer, &work);
  tx_declare_accumulators(writer, "");
  if (is_narrow)
    tx_fetch_for_narrow_tile(writer, &work);
  else
    tx_request_first_loads(&epilogue, &work, &writer->accumulators);
  emit_mainloop(writer, &work);
  tx_expr next_steps = count_steps_of(writer, tx_plus(graph, number, most_clusters(writer)));
  if (next_steps)
    TX_LINE(emitter, "%s.pipeline.count += %s;", writer->mainloop,
            tx_text(emitter, tx_subtract(graph, next_steps, tx_count_k_tiles(writer, &work))));
  tx_merge_and_store(writer, is_narrow ? NULL : &epilogue, work);
  tx_close(emitter);
  if (!is_narrow)
    tx_end_epilogues(&epilogue);
}

static const char *configure_mainloop(const tx_matmul_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  const tx_matmul_params *params = writer->params;
  const tx_product_form *form = writer->tiling.form;
  int columns = tx_instruction_columns(writer->matmul, params);
  tx_define_wgmma(emitter, tx_operand_type(form), columns,
                  tx_converts(form) ? TX_IN_REGISTERS : form->a.transposed,
                  form->b.transposed && !tx_converts_b(form));
  tx_open_matmul_config(writer);
  TX_LINE(emitter, "BARRIERS = %d, WGMMA_N = %d, CLUSTER = %d, PING_PONG = %d,", params->tile.barriers,
          columns, params->cluster, params->mode == TX_PING_PONG);
  int gathered = 0;
  TX_EACH (source, writer->sources)
    gathered += source->view->gathered ? source->bytes * tx_count_parts(source->view) : 0;
  if (tx_converts(form))
    return tx_decodes(form) ? tx_configure_decoding(writer, gathered) : tx_configure_conversions(writer);
  if (form->scales.by_row)
    return tx_configure_scaling(writer, gathered);
  return tx_format(emitter->context, gathered ? "WgmmaMainloop<%s, %d>" : "WgmmaMainloop<%s>",
                   tx_close_matmul_config(writer), gathered);
}

void tx_emit_wgmma_matmul(tx_matmul_writer *writer) {
  const tx_tiling *tiling = &writer->tiling;
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_matmul_params *params = writer->params;
  tx_expr clusters = tx_min(graph, writer->work_tiles, tx_integer(graph, most_clusters(writer)));
  tx_set_blocks(emitter, tx_times(graph, clusters, params->cluster));
  TX_EACH (source, writer->sources)
    if (!source->view->gathered)
      (source->view->conversion.decoded ? tx_add_shuffled_maps : add_maps)(tiling, source);
  writer->mainloop = tx_open_producers(tiling, configure_mainloop(writer));
  produce(writer);
  if (tx_converts_b(tiling->form))
    convert_b(writer);
  (params->mode == TX_OVERLAPPED ? consume_overlapped : consume)(writer, tx_open_consumers(tiling));
  tx_close(emitter);
}
