#include "codegen/kernels/matmul/matmul.h"
#include "ir/affine.h"
#include "ir/analysis/logic.h"

// The tile scheduler walks down a group of this many rows before it moves right, so that the tiles in work
// together share operands in the L2 cache.
enum { RASTER_ROWS = 2048 };

static tx_expr count_cluster_rows(const tx_matmul_writer *writer) {
  return tx_quotient_up(writer->emitter->graph, writer->tiling.row_tiles, writer->params->cluster);
}

// The columns that a tile skips are the first runs of the next tiles.
static tx_expr first_column(const tx_tiling *tiling, tx_expr across) {
  tx_graph *graph = tiling->emitter->graph;
  int run = tiling->tile->columns / 2;
  tx_expr earlier = tx_remainder(graph, across, tiling->skipped_columns / run + 1);
  return tx_subtract(graph, tx_times(graph, across, tiling->tile->columns), tx_times(graph, earlier, run));
}

static void rasterize(const tx_matmul_writer *writer, tx_expr tile, tx_work_tile *work) {
  const tx_tiling *tiling = &writer->tiling;
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = tiling->form;
  tx_expr rows = count_cluster_rows(writer), columns = tiling->counts[form->column];
  int cluster = writer->params->cluster, group = TX_MAX(RASTER_ROWS / tiling->tile->rows / cluster, 1);
  tx_expr within = tx_take_digit(emitter, "within", &tile, tx_times(graph, columns, group));
  tx_expr top = tx_times(graph, rows->range.high <= group ? tx_integer(graph, 0) : tile, group);
  tx_expr height = tx_min(graph, tx_subtract(graph, rows, top), tx_integer(graph, group)),
          down = tx_take_digit(emitter, "down", &within, height);
  work->origin[form->column] = first_column(tiling, tx_define_below(emitter, "across", within, columns));
  tx_expr row = tx_add(graph, tx_times(graph, tx_add(graph, top, down), cluster),
                       tx_remainder(graph, emitter->block, cluster));
  row = tx_define_below(emitter, "row_tile", row, tx_times(graph, rows, cluster));
  // With an odd number of tiles, a cluster's last lies beyond the outermost axis.
  for (int k = 0; k < form->row_count; k++) {
    int axis = form->rows[k];
    tx_expr digit =
        k == form->row_count - 1 ? row : tx_take_digit(emitter, "along", &row, tiling->counts[axis]);
    work->origin[axis] = tx_times(graph, digit, tiling->sizes[axis]);
  }
}

static tx_expr count_tiles_of_a_batch(const tx_matmul_writer *writer) {
  const tx_tiling *tiling = &writer->tiling;
  return tx_multiply(tiling->emitter->graph, count_cluster_rows(writer),
                     tiling->counts[tiling->form->column]);
}

static tx_expr *count_along_groups(tx_tiling *tiling) {
  return tx_decodes(tiling->form) ? &tiling->counts[tiling->form->column] : &tiling->row_tiles;
}

static void set_work_tiles(tx_matmul_writer *writer, tx_expr grouped_tiles) {
  tx_graph *graph = writer->emitter->graph;
  *count_along_groups(&writer->tiling) = grouped_tiles;
  tx_expr tiles = tx_multiply(graph, count_tiles_of_a_batch(writer), writer->tiling.batches);
  int64_t wave = writer->emitter->plan->variant.target.multiprocessors / writer->params->cluster;
  writer->whole_tiles = tx_integer(graph, wave * writer->params->whole_waves);
  writer->split_tiles =
      tx_binary(graph, TX_OP_MAX, tx_subtract(graph, tiles, writer->whole_tiles), tx_integer(graph, 0));
  writer->work_tiles = tx_add(graph, tx_min(graph, tiles, writer->whole_tiles),
                              tx_times(graph, writer->split_tiles, writer->params->tile.splits));
}

void tx_count_work_tiles(tx_matmul_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  const tx_row_groups *groups = &writer->tiling.form->groups;
  if (!groups->index)
    return;
  TX_LINE(emitter, "const GroupedTiles<%d, %d> grouped(%s);", (int)groups->index->range.high + 1,
          writer->tiling.sizes[tx_grouped_axis(writer->tiling.form)],
          tx_pointer_to(emitter, groups->starts, false));
  TX_LINE(emitter, "const int row_tiles = min(grouped.count(), %s);",
          tx_text(emitter, writer->grouped_tiles));
  set_work_tiles(writer, tx_named_index(emitter, "row_tiles", writer->grouped_tiles->range.high + 1));
}

static void find_group(const tx_matmul_writer *writer, tx_work_tile *work) {
  tx_emitter *emitter = writer->emitter;
  const tx_product_form *form = writer->tiling.form;
  int axis = tx_grouped_axis(form);
  TX_LINE(emitter, "const auto rows = grouped.find(%s);",
          tx_text(emitter, tx_quotient(emitter->graph, work->origin[axis], writer->tiling.sizes[axis])));
  tx_name_as(emitter, form->groups.index, "rows.group", 0);
  work->origin[axis] = tx_named_index(emitter, "rows.first", tx_axis_size(form, axis));
  work->row_end = tx_named_index(emitter, "rows.end", tx_axis_size(form, axis) + 1);
}

static void find_length(const tx_matmul_writer *writer, tx_work_tile *work) {
  tx_graph *graph = writer->emitter->graph;
  const tx_product_form *form = writer->tiling.form;
  tx_expr length = tx_binary(graph, TX_OP_MAX, tx_at_point(&writer->tiling, form->length, work->origin),
                             tx_integer(graph, 0));
  work->depth_end =
      tx_define_index(writer->emitter, "length", tx_min(graph, length, tx_extent(form->axes[form->depth])));
}

static void judge_mask(const tx_matmul_writer *writer, tx_work_tile *work) {
  tx_emitter *emitter = writer->emitter;
  const char *text = tx_text(emitter, tx_judge_tile(&writer->tiling, work, writer->matmul->mask).sometimes);
  TX_LINE(emitter, "const bool is_needed = %s;", text);
  work->is_needed = tx_named_value(emitter, TX_BOOL, "is_needed");
}

// Gives the tile's own number.
static tx_expr take_split(const tx_matmul_writer *writer, tx_expr number, tx_work_tile *work) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  tx_expr splits = tx_integer(graph, writer->params->tile.splits),
          rest = tx_binary(graph, TX_OP_MAX, tx_subtract(graph, number, writer->whole_tiles),
                           tx_integer(graph, 0));
  if (writer->params->whole_waves)
    work->is_whole = tx_below(graph, number, writer->whole_tiles);
  if (writer->params->merging == TX_RELAYED) {
    work->number = tx_take_digit(emitter, "number", &rest, writer->split_tiles);
    work->split = tx_define_below(emitter, "split", rest, splits);
  } else {
    work->split = tx_take_digit(emitter, "split", &rest, splits);
    work->number = rest;
  }
  return tx_add(graph, tx_min(graph, number, writer->whole_tiles), work->number);
}

tx_work_tile tx_decode_work_tile(const tx_matmul_writer *writer, tx_expr number) {
  tx_emitter *emitter = writer->emitter;
  tx_work_tile work = {0};
  number = take_split(writer, number, &work);
  tx_expr tile = tx_take_digit(emitter, "tile", &number, count_tiles_of_a_batch(writer));
  tx_take_batch(&writer->tiling, "batch", &number, &work);
  rasterize(writer, tile, &work);
  if (writer->tiling.form->groups.index)
    find_group(writer, &work);
  if (writer->tiling.form->length)
    find_length(writer, &work);
  if (writer->params->skips)
    judge_mask(writer, &work);
  return work;
}

tx_work_tile tx_decode_batch(const tx_matmul_writer *writer, tx_expr number) {
  tx_graph *graph = writer->emitter->graph;
  tx_work_tile work = {0};
  tx_expr tiles = tx_binary(graph, TX_OP_MAX, count_tiles_of_a_batch(writer), tx_integer(graph, 1)),
          batch = tx_binary(graph, TX_OP_FLOOR_DIVIDE, number, tiles);
  tx_take_batch(&writer->tiling, "batch", &batch, &work);
  return work;
}

// How many values of a summed index pass a test that bounds it from above.
static tx_expr count_passing(tx_graph *graph, tx_expr test, tx_expr index) {
  tx_expr room = tx_subtract(graph, test->operands[1], test->operands[0]);
  int64_t step = -tx_stride_along(graph, room, index);
  room = tx_binary(graph, TX_OP_MAX, tx_add(graph, room, tx_times(graph, index, step)), tx_integer(graph, 0));
  return tx_min(graph, tx_quotient_up(graph, room, step), tx_extent(index));
}

// Gives a work tile's steps, which under a guard may be none, and fills in how many it has along each K axis.
static tx_expr count_steps(const tx_tiling *tiling, const tx_work_tile *work, tx_expr *counts) {
  tx_graph *graph = tiling->emitter->graph;
  const tx_product_form *form = tiling->form;
  tx_expr has_any = tx_boolean(graph, true);
  for (int axis = form->outputs; axis < form->count; axis++)
    counts[axis] = tiling->counts[axis];
  tx_exprs tests = form->guard ? tx_conjuncts(graph, form->guard) : (tx_exprs){0};
  TX_EACH (test, tests) {
    int axis = form->outputs;
    while (axis < form->count && !tx_mentions(graph, *test, form->axes[axis]))
      axis++;
    if (axis < form->count)
      counts[axis] = tx_at_point(tiling, count_passing(graph, *test, form->axes[axis]), work->origin);
    else
      has_any = tx_and(graph, has_any, tx_at_point(tiling, *test, work->origin));
  }
  return tx_select(graph, has_any, tx_product(graph, counts + form->outputs, form->count - form->outputs),
                   tx_integer(graph, 0));
}

tx_expr tx_count_k_tiles(const tx_matmul_writer *writer, const tx_work_tile *work) {
  tx_graph *graph = writer->emitter->graph;
  tx_expr counts[TX_MAX_DOMAIN];
  if (writer->tiling.form->guard)
    return tx_binary(graph, TX_OP_MAX, count_steps(&writer->tiling, work, counts), tx_integer(graph, 1));
  if (work->is_whole)
    return tx_select(graph, work->is_whole, count_steps(&writer->tiling, work, counts), writer->k_tiles);
  if (work->is_needed)
    return tx_select(graph, work->is_needed, writer->k_tiles,
                     tx_min(graph, writer->k_tiles, tx_integer(graph, 1)));
  if (!work->depth_end)
    return writer->k_tiles;
  int64_t depth = (int64_t)tx_tile_depth(writer->tiling.form) * writer->params->tile.splits;
  return tx_binary(graph, TX_OP_MAX, tx_quotient_up(graph, work->depth_end, depth), tx_integer(graph, 1));
}

void tx_move_to_k_tile(const tx_matmul_writer *writer, tx_work_tile *work, tx_expr step) {
  tx_graph *graph = writer->emitter->graph;
  const tx_product_form *form = writer->tiling.form;
  step = tx_add(graph, step, tx_multiply(graph, work->split, tx_count_k_tiles(writer, work)));
  tx_expr counts[TX_MAX_DOMAIN], steps = count_steps(&writer->tiling, work, counts),
                                 *tile = &work->origin[form->depth];
  for (int axis = form->outputs; form->guard && axis < form->count; axis++)
    counts[axis] = tx_binary(graph, TX_OP_MAX, counts[axis], tx_integer(graph, 1));
  tx_unflatten(graph, step, counts + form->outputs, form->count - form->outputs,
               work->origin + form->outputs);
  // Only along the tiled axis are both operands sure to end.
  if (form->guard || (writer->params->tile.splits > 1 && form->count > form->outputs + 1))
    *tile = tx_select(graph, tx_below(graph, step, steps), *tile, counts[form->depth]);
  *tile = tx_times(graph, *tile, tx_tile_depth(form));
}

static int count_row_blocks(const tx_matmul_writer *writer) {
  return writer->params->warp_rows / TX_ACCUMULATOR_ROWS;
}

static int count_of_a_block(const tx_matmul_writer *writer) {
  return tx_count_accumulators(writer->matmul, writer->params) / count_row_blocks(writer);
}

void tx_open_matmul_config(const tx_matmul_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  const tx_product_form *form = writer->tiling.form;
  const tx_matmul_params *params = writer->params;
  tx_open_config(emitter);
  TX_LINE(emitter, "ROW_BLOCKS = %d, ACCUMULATORS = %d, A_TRANSPOSED = %d, B_TRANSPOSED = %d,",
          count_row_blocks(writer), count_of_a_block(writer), form->a.transposed, form->b.transposed);
  TX_LINE(emitter, "PRECISION_PARTS = %d, TWO_LEVELS = %d,", tx_precision_parts(form),
          tx_accumulates_in_two_levels(form));
  TX_LINE(emitter, "STAGES = %d, STAGE_BYTES = %d, PART_BYTES = %d, B_OFFSET = %d, B_BYTES = %d,",
          params->tile.stages, params->stage_bytes, params->part_bytes, params->b_offset, params->b_bytes);
}

const char *tx_close_matmul_config(const tx_matmul_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_dtype type = tx_operand_type(writer->tiling.form);
  return tx_format(emitter->context, "Operand::of_%s, %s, %s", tx_operand_name(type),
                   tx_accumulator_type(type), tx_close_config(emitter));
}

// The warps that issue an instruction together have neighbouring blocks of rows.
void tx_declare_accumulators(tx_matmul_writer *writer, const char *initializer) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_matmul_params *params = writer->params;
  int warps = params->tile.family->warps, across = params->tile.columns / params->warp_columns;
  tx_expr top = tx_add(graph,
                       tx_times(graph, tx_quotient(graph, writer->member, (int64_t)warps * across),
                                (int64_t)warps * params->warp_rows),
                       tx_times(graph, tx_remainder(graph, writer->member, warps), TX_ACCUMULATOR_ROWS));
  TX_LINE(emitter, "%s accs[%d][%d]%s;", tx_accumulator_type(tx_operand_type(writer->tiling.form)),
          count_row_blocks(writer), count_of_a_block(writer), initializer);
  writer->accumulators =
      (tx_accumulators){"accs", count_row_blocks(writer), params->warp_columns, .top = top};
}

static const char *merge_in_workspace(const tx_matmul_writer *writer, const tx_work_tile *work) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  int splits = writer->params->tile.splits, warps = (int)writer->member->range.high + 1,
      cluster = writer->params->cluster;
  tx_expr tile = tx_add(graph, tx_times(graph, work->number, cluster),
                        tx_remainder(graph, emitter->block, cluster)),
          group = tx_add(graph, tx_times(graph, tile, warps), writer->member);
  const char *arguments =
      tx_merging_arguments(&writer->tiling, group, writer->split_tiles->range.high * cluster * warps,
                           work->split, tx_accumulator_words(writer->matmul, writer->params));
  emitter->code->counter_bytes *= (size_t)splits;
  if (writer->params->merging == TX_RELAYED)
    return tx_format(emitter->context, "relay_split_k<%d>(%s, %s)", splits, writer->accumulators.array,
                     arguments);
  return tx_format(emitter->context, "merge_split_k<%d, %d>(%s, %s)", splits, tx_merged_at_once(splits),
                   writer->accumulators.array, arguments);
}

static const char *merge_by_mail(const tx_matmul_writer *writer, const tx_work_tile *work) {
  tx_emitter *emitter = writer->emitter;
  const char *warp = tx_text(emitter, writer->member), *split = tx_text(emitter, work->split);
  return tx_format(emitter->context,
                   "mail_split_k<%d>(%s, %s, %s, shared_array<u32>(%d), shared_array<Mailbox>(%d), meeting)",
                   writer->params->tile.splits, writer->accumulators.array, warp, split,
                   writer->params->slots, writer->params->mailboxes);
}

// Rows that do not exist need no merging, nor do sums that are skipped or whole.
static const char *merge_splits(const tx_matmul_writer *writer, const tx_work_tile *work) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = writer->tiling.form;
  int axis = form->rows[0];
  tx_expr exists =
      form->row_count > 1
          ? tx_boolean(graph, true)
          : tx_below(graph, tx_add(graph, work->origin[axis], writer->accumulators.top),
                     work->row_end && !tx_decodes(form) ? work->row_end : tx_extent(form->axes[axis]));
  const char *test = tx_text(emitter, exists),
             *merging =
                 (writer->params->merging == TX_MAILED ? merge_by_mail : merge_in_workspace)(writer, work);
  if (work->is_whole)
    merging = tx_format(emitter->context, "(%s || %s)", tx_text(emitter, work->is_whole), merging);
  if (work->is_needed)
    merging =
        tx_format(emitter->context, "(is_needed ? %s : %s == 0)", merging, tx_text(emitter, work->split));
  return tx_format(emitter->context, "if (%s && %s)", test, merging);
}

// The epilogue takes whole subtiles.
static void store_trimmed_tile(const tx_matmul_writer *writer, const tx_epilogue_writer *epilogue,
                               tx_work_tile work) {
  tx_accumulators padded = writer->accumulators;
  work.columns = padded.columns;
  padded.columns = (int)tx_divide_up(work.columns, TX_SUBTILE_COLUMNS) * TX_SUBTILE_COLUMNS;
  padded.array = "padded";
  TX_LINE(writer->emitter, "%s padded[1][%d] = {};",
          tx_accumulator_type(tx_operand_type(writer->tiling.form)), padded.columns / 2);
  TX_LINE(writer->emitter, "UNROLL for (int k = 0; k < %d; k++) padded[0][k] = %s[0][k];", work.columns / 2,
          writer->accumulators.array);
  tx_emit_epilogue(epilogue, &work, &padded);
}

void tx_merge_and_store(const tx_matmul_writer *writer, const tx_epilogue_writer *epilogue,
                        tx_work_tile work) {
  tx_open(writer->emitter, writer->params->tile.splits > 1 ? merge_splits(writer, &work) : NULL);
  if (tx_is_trimmed(&writer->params->tile))
    store_trimmed_tile(writer, epilogue, work);
  else if (epilogue)
    tx_emit_epilogue(epilogue, &work, &writer->accumulators);
  else
    tx_store_narrow_tile(writer, &work);
  tx_close(writer->emitter);
}

static void list_sources(tx_matmul_writer *writer) {
  const tx_product_form *form = writer->matmul->forms;
  const tx_matmul_params *params = writer->params;
  int siblings = writer->matmul->siblings, as = tx_decodes(form) ? siblings : 1,
      a_bytes = params->b_offset / as;
  for (int k = 0; k < as; k++)
    TX_PUSH(writer->emitter->context, writer->sources,
            (tx_matmul_source){&form[k].a, form->rows, form->row_count, k * a_bytes, a_bytes, .blocks = 1});
  for (int k = 0; k < siblings / as; k++)
    TX_PUSH(writer->emitter->context, writer->sources,
            (tx_matmul_source){&form[k].b, &form->column, 1, params->b_offset + k * params->b_bytes,
                               params->b_bytes, .blocks = params->cluster});
}

static void emit(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_matmul_params *params = emitter->params;
  tx_matmul_writer writer = {emitter, .matmul = emitter->kernel->lowered, .params = params};
  const tx_product_form *form = writer.matmul->forms;
  const tx_tile_params *tile = &params->tile;
  writer.tiling = tx_tile_product(emitter, form, tile, tile->columns, tx_tile_depth(form));
  writer.grouped_tiles = *count_along_groups(&writer.tiling);
  if (form->groups.index) // each may end in a tile that is partly empty
    writer.grouped_tiles = tx_min(graph, tx_plus(graph, writer.grouped_tiles, form->groups.index->range.high),
                                  tx_extent(form->axes[tx_grouped_axis(form)]));
  set_work_tiles(&writer, writer.grouped_tiles);
  tx_expr k_tiles = tx_product(graph, writer.tiling.counts + form->outputs, form->count - form->outputs);
  writer.k_tiles = tx_quotient_up(graph, k_tiles, tile->splits);
  list_sources(&writer);
  if (params->merging == TX_MAILED)
    TX_LINE(emitter, "ClusterMeeting meeting;");
  writer.tiling.skipped_columns = tx_count_skipped_columns(emitter->kernel, tile);
  (tile->family == &tx_wgmma ? tx_emit_wgmma_matmul : tx_emit_mma_matmul)(&writer);
  if (params->merging == TX_MAILED)
    TX_LINE(emitter, "meeting.attend();");
}

const tx_template tx_matmul_template = {
    .name = "matmul",
    .reason = "it is a product that the tensor cores take",
    .takes_split_reductions = true,
    .takes_segments = true,
    .takes_partners = true,
    .works_in_place = true,
    .estimate = tx_estimate_matmul,
    .lower = tx_lower_matmul,
    .list_schedules = tx_list_matmul,
    .describe = tx_describe_matmul,
    .emit = emit,
};
