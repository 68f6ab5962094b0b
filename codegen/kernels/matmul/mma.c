// matmul by mma.sync: a block takes one tile (codegen/device/mma.cuh). This writes the tile's shape, and the
// threads' copies, which do by hand what the copy engine does with a view.
#include "codegen/kernels/matmul/mma.h"
#include "codegen/tensor_core/tile.h"
#include "ir/affine.h"

enum {
  BAND_ROWS = 16,
  CHUNK_BYTES = 16,
  ROW_CHUNKS = TX_SWIZZLE_BYTES / CHUNK_BYTES,
  TRANSPOSED_ROWS = 64 // of a slab
};

// One operand's part of a stage.
typedef struct {
  const tx_view *view;
  const int *axes, *box; // what it has in the tile besides K, and how much of each
  int count;
  int first_row, rows; // of 128 bytes, in a part of the stage
} source;

static int count_planes(const tx_emitter *emitter) {
  return emitter->kernel->reductions.items[0].stage->precision_parts;
}

static int plane_rows(const tx_emitter *emitter) {
  return emitter->schedule->tile_rows + emitter->schedule->tile_columns * emitter->kernel->reductions.count;
}

// Moves a point from the tile's origin to the first element of this thread's chunk of a row.
static void locate_chunk(const tx_tiling *tiling, const source *source, tx_expr row, tx_expr *point) {
  tx_graph *graph = tiling->emitter->graph;
  const tx_product_form *form = tiling->form;
  tx_expr deep = tx_times(graph, tx_remainder(graph, tiling->emitter->thread, ROW_CHUNKS),
                          tx_tile_depth(form) / ROW_CHUNKS);
  tx_expr across = row;
  if (source->view->transposed) {
    across = tx_add(graph, tx_times(graph, tx_quotient(graph, row, TRANSPOSED_ROWS), TRANSPOSED_ROWS), deep);
    deep = tx_remainder(graph, row, TRANSPOSED_ROWS);
  }
  point[form->depth] = tx_add(graph, point[form->depth], deep);
  for (int k = 0; k < source->count; k++) {
    point[source->axes[k]] =
        tx_add(graph, point[source->axes[k]], tx_remainder(graph, across, source->box[k]));
    across = tx_quotient(graph, across, source->box[k]);
  }
}

void tx_copy_chunk(const tx_tiling *tiling, const tx_view *view, const tx_expr *point, tx_expr wanted,
                   tx_expr place) {
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = tiling->form;
  tx_expr offset = tx_integer(graph, 0);
  for (const tx_dimension *dimension = view->dimensions; dimension < view->dimensions + view->rank;
       dimension++) {
    tx_expr coordinate = tx_substitute(graph, dimension->coordinate, form->axes, point, form->count);
    offset = tx_add(graph, offset, tx_times(graph, coordinate, dimension->stride));
    wanted = tx_and(graph, wanted, tx_within(graph, coordinate, dimension->extent));
  }
  int bytes = tx_type_bytes(tx_operand_type(form));
  const tx_dimension *inner = &view->dimensions[0];
  bool is_whole = tx_known_divisor(inner->extent) * bytes % CHUNK_BYTES == 0;
  tx_expr left = tx_times(graph, tx_subtract(graph, inner->extent, point[inner->axis]), bytes);
  tx_expr amount =
      is_whole ? wanted
               : tx_select(graph, wanted, tx_binary(graph, TX_OP_MIN, left, tx_integer(graph, CHUNK_BYTES)),
                           tx_integer(graph, 0));
  const char *from = tx_text(emitter, offset), *amount_text = tx_text(emitter, amount);
  for (int part = 0; part < count_planes(emitter); part++) {
    const char *to =
        tx_text(emitter, tx_plus(graph, place, (int64_t)part * plane_rows(emitter) * TX_SWIZZLE_BYTES));
    TX_LINE(emitter, "copy_chunk%s(stage + %s, &%s[%s], %s);", is_whole ? "" : "_start", to,
            tx_pointer_to(emitter, view->parts[part], false), from, amount_text);
  }
}

// Eight threads take a row, so a thread's rows are all swizzled alike.
static void copy_source(const tx_tiling *tiling, const source *source, tx_job job, tx_expr wanted,
                        tx_expr own) {
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  int at_once = emitter->schedule->threads / ROW_CHUNKS, rounds = source->rows / at_once;
  tx_expr round = tx_loop_index(emitter, TX_LOOP_STEP, rounds), skipped = tx_times(graph, round, at_once);
  tx_open_loop(emitter, round);
  tx_open(emitter,
          tx_format(emitter->context, "if (%s * shares / %d == share)", tx_text(emitter, round), rounds));
  locate_chunk(tiling, source, tx_add(graph, skipped, tx_quotient(graph, emitter->thread, ROW_CHUNKS)),
               job.origin);
  tx_copy_chunk(
      tiling, source->view, job.origin, wanted,
      tx_add(graph, own, tx_times(graph, tx_plus(graph, skipped, source->first_row), TX_SWIZZLE_BYTES)));
  tx_close(emitter);
  tx_close(emitter);
}

// Beyond the last step, it fills the stage with zeros, so that the loop needs no branch.
static void define_fetch(const tx_tiling *tiling, tx_job job) {
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_schedule *schedule = emitter->schedule;
  const tx_product_form *form = tiling->form;
  tx_expr own = tx_fresh_index(graph, tx_integer(graph, (int64_t)schedule->threads * CHUNK_BYTES)),
          step = tx_fresh_index(graph, tx_integer(graph, tiling->steps->range.high));
  TX_LINE(emitter, "const int own_chunk = (thread ^ thread / 8 %% 8) * 16, steps = %s;",
          tx_text(emitter, tiling->steps));
  tx_name_as(emitter, own, "own_chunk", 0);
  tx_write_open(&emitter->writer,
                "const auto fetch = [&](int ahead, u32 stage, int share, int shares) INLINED");
  tx_open(emitter, NULL);
  TX_LINE(emitter, "const int fetched = min(ahead, steps - 1);");
  tx_name_as(emitter, step, "fetched", 0);
  tx_expr wanted = tx_named_value(emitter, TX_BOOL, "(ahead < steps)");
  tx_locate_step(tiling, &job, step);
  copy_source(tiling, &(source){&form->a, form->rows, tiling->box, form->row_count, 0, schedule->tile_rows},
              job, wanted, own);
  for (int k = 0; k < emitter->kernel->reductions.count; k++)
    copy_source(tiling,
                &(source){&form[k].b, &form->column, &schedule->tile_columns, 1,
                          schedule->tile_rows + k * schedule->tile_columns, schedule->tile_columns},
                job, wanted, own);
  tx_close(emitter);
  tx_write_close(&emitter->writer, ";");
}

static void multiply(const tx_tiling *tiling, tx_expr top, tx_expr left, int bands) {
  tx_emitter *emitter = tiling->emitter;
  const tx_schedule *schedule = emitter->schedule;
  const tx_product_form *form = tiling->form;
  int products = emitter->kernel->reductions.count;
  const char *sum = tx_is_float(tx_operand_type(form)) ? "float" : "int", *top_text = tx_text(emitter, top),
             *left_text = tx_text(emitter, left);
  TX_LINE(emitter, "char *const stages = %s;",
          tx_shared_array(emitter, "char", TX_SWIZZLE_BYTES,
                          (int64_t)plane_rows(emitter) * count_planes(emitter) * schedule->stages));
  TX_LINE(emitter, "using Tile = WarpTile<Operand::of_%s, %s, %d, %d, /* products */ %d, /* bands */ %d,",
          tx_operand_name(tx_operand_type(form)), sum, schedule->tile_rows, schedule->tile_columns, products,
          bands);
  TX_LINE(emitter, "    /* stages */ %d, /* parts */ %d, /* transposed */ %d, %d>;", schedule->stages,
          count_planes(emitter), form->a.transposed, form->b.transposed);
  TX_LINE(emitter, "%s sums[%d][Tile::SUMS] = {};", sum, bands);
  TX_LINE(emitter, "Tile(stages, %s, %s).multiply(sums, steps, fetch);", top_text, left_text);
}

void tx_emit_mma(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_schedule *schedule = emitter->schedule;
  tx_tiling tiling = tx_tile_product(emitter);
  tiling.warp_columns = TX_WARP_COLUMNS;
  tiling.band_distance = BAND_ROWS;
  tx_set_blocks(emitter, tiling.jobs);
  tx_job job = tx_locate_job(&tiling, emitter->block);
  int across = schedule->tile_columns / TX_WARP_COLUMNS, bands = schedule->warp_rows / BAND_ROWS;
  tx_expr warp = tx_define_index(emitter, "warp", tx_quotient(graph, emitter->thread, 32)),
          top = tx_times(graph, tx_quotient(graph, warp, across), schedule->warp_rows),
          left = tx_times(graph, tx_remainder(graph, warp, across), TX_WARP_COLUMNS);
  define_fetch(&tiling, job);
  multiply(&tiling, top, left, bands);

  job.origin[tiling.form->column] = tx_add(graph, job.origin[tiling.form->column], left);
  TX_LINE(emitter, "char *const outlets = stages;");
  tx_outlet outlet = tx_open_outlet(&tiling, warp);
  tx_open_merged(&tiling, &job, top, warp, bands);
  tx_finish_tile(&tiling, &outlet, &job, top, bands);
  tx_close(emitter);
}
