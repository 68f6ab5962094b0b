// Tiles for wgmma, which two consumer warpgroups multiply in persistent blocks.
#include "ir/affine.h"
#include "passes/schedule/matmul/handoff.h"
#include "passes/schedule/matmul/split.h"

enum {
  CONSUMERS = 2,
  FEWEST_COLUMNS = 8,
  MOST_COLUMNS = 256,
  MOST_ACCUMULATORS = 128,
  MOST_IN_PING_PONG = 192,
  MOST_WITH_FRAGMENTS = 192 // registers for accumulators of both levels, and for a converted A
};
// Each block of a cluster loads a multiple of eight of B's columns.
enum { TRIMMED_UNIT = 16, WIDE_CLUSTER = 4, WIDELY_SHARED_UNIT = 8 * WIDE_CLUSTER };
// The tile that a StashedTile holds (codegen/device/epilogue.cuh).
enum { STASHED_ROWS = 128, STASHED_COLUMNS = 256 };
enum { EPILOGUE_CYCLES = 500, STASHING_CYCLES = 500, CLUSTER_START_CYCLES = 1500 };
enum { STORING_INSTRUCTIONS = 3 /* for an accumulator */, RELAYED_BYTES_PER_CYCLE = 30 };

// Factors on the cycles; tensor_core.h has their source.
static const double SHARED_ROW_CYCLES = 0.92; // to move a swizzled row through shared memory
static const double TWO_LEVEL_PING_PONG_FACTOR = 1.4, PING_PONG_EPILOGUE_FACTOR = 1.5;
static const double FEW_STAGES_FACTOR = 1.03, TRIMMED_EPILOGUE_FACTOR = 1.5;
// These were fitted on an H200. A consumer waits while it splits a block of A, and the converters split so
// many elements of B in a cycle.
static const double SPLITTING_CYCLES = 1200, SPLIT_PER_CYCLE = 1.45;
static const double THREAD_ACCESS_FACTOR = 2, STRADDLING_FACTOR = 2; // on bytes
// To decode 64 rows of 16 levels, on an H200.
static const double AFFINE_SLICE_CYCLES = 30, SLICE_CYCLES = 55, EXPOSED_DECODING = 0.3,
                    LONE_DECODER_FACTOR = 1.4;
// A cluster is slower to start, but asks less of the L2 cache, and so of the power that the clock depends on.
static const double CLUSTER_FACTOR = 0.97;

static bool holds_pairs(const tx_kernel *kernel, const tx_tile_params *tile) {
  if (tx_count_skipped_columns(kernel, tile))
    return tile->columns >= 2 * FEWEST_COLUMNS;
  return !kernel->partner_distance || tile->columns % (2 * kernel->partner_distance) == 0;
}

// From the cycles of one tile's two parts. An epilogue is slower between products than on its own.
static double over_waves(tx_consumer_mode mode, double waves, double mainloop, double epilogue) {
  if (mode == TX_PING_PONG)
    return waves * TX_MAX(mainloop, epilogue / 2) + epilogue;
  if (mode == TX_OVERLAPPED)
    return mainloop + (waves - 1) * TX_MAX(mainloop, 2 * epilogue) + STASHING_CYCLES * waves + epilogue;
  return waves * (mainloop + epilogue);
}

// In shared memory, each row of a stage is written once, and the columns are read for every 64 rows.
static double count_moved_rows(const tx_matmul *matmul, const tx_matmul_params *params, double passes) {
  const tx_product_form *form = matmul->forms;
  double rows = params->tile.rows, columns = params->tile.columns * matmul->siblings, by_threads = 0;
  if (tx_converts(form))
    by_threads += params->b_offset;
  if (tx_converts_b(form))
    by_threads += params->b_bytes + columns * tx_depth_bytes(form) * tx_precision_parts(form);
  return passes * rows / 64 * (columns + (tx_converts(form) ? 0 : 64)) +
         (params->stage_bytes + THREAD_ACCESS_FACTOR * by_threads) / TX_SWIZZLE_BYTES;
}

// The tensor cores and the decoding overlap, the better if both consumers work at once.
static double count_decoded_step(const tx_matmul *matmul, const tx_matmul_params *params) {
  const tx_product_form *form = matmul->forms;
  double slices = (double)params->tile.rows / 64 * matmul->siblings * tx_tile_depth(form) / 16,
         decoding = form->a.conversion.decoded->decoding->is_affine ? AFFINE_SLICE_CYCLES : SLICE_CYCLES,
         multiplying = 16 * params->tile.columns / tx_wgmma.outputs_per_cycle;
  decoding *= params->mode == TX_PING_PONG ? LONE_DECODER_FACTOR : 1;
  return slices * (TX_MAX(decoding, multiplying) + EXPOSED_DECODING * TX_MIN(decoding, multiplying));
}

// Of one tile of K, where its loads keep up.
static double count_step(const tx_matmul *matmul, const tx_matmul_params *params) {
  const tx_product_form *form = matmul->forms;
  if (tx_decodes(form))
    return count_decoded_step(matmul, params);
  double columns = params->tile.columns * matmul->siblings,
         passes = (double)tx_depth_bytes(form) / TX_SWIZZLE_BYTES * tx_count_partial_products(form);
  double cycles = TX_MAX(params->tile.rows * columns / tx_wgmma.outputs_per_cycle * passes,
                         SHARED_ROW_CYCLES * count_moved_rows(matmul, params, passes));
  if (params->mode == TX_PING_PONG && tx_accumulates_in_two_levels(form))
    cycles *= TWO_LEVEL_PING_PONG_FACTOR;
  if (!tx_converts(form) || tx_precision_parts(form) == 1)
    return cycles;
  return TX_MAX(cycles + SPLITTING_CYCLES * params->warp_rows / TX_ACCUMULATOR_ROWS,
                tx_converts_b(form) ? columns * tx_tile_depth(form) / SPLIT_PER_CYCLE : 0);
}

static double count_loaded_bytes(const tx_view *view, double bytes) {
  return bytes * tx_count_parts(view) * (tx_straddles_lines(view) ? STRADDLING_FACTOR : 1);
}

// Of one tile of K, with so many rows that exist.
static double count_loading(const tx_matmul *matmul, const tx_matmul_params *params, double rows) {
  double a_bytes = count_loaded_bytes(&matmul->forms->a, rows / params->tile.rows * params->b_offset),
         b_bytes = count_loaded_bytes(&matmul->forms->b,
                                      params->b_bytes * (tx_decodes(matmul->forms) ? 1 : matmul->siblings));
  return (a_bytes + b_bytes / params->cluster) / tx_wgmma.load_bytes_per_cycle;
}

static double count_epilogue(const tx_matmul *matmul, const tx_matmul_params *params) {
  double work = (double)params->tile.rows * params->tile.columns * matmul->siblings / 128 *
                (STORING_INSTRUCTIONS + matmul->epilogue_instructions);
  return (EPILOGUE_CYCLES + work * (params->mode == TX_PING_PONG ? PING_PONG_EPILOGUE_FACTOR : 1)) *
         (tx_is_trimmed(&params->tile) ? TRIMMED_EPILOGUE_FACTOR : 1);
}

// That go to the workspace and come back, for work tiles whose sums take so many.
static double count_merged_bytes(const tx_matmul_params *params, double work_tiles, double bytes) {
  if (params->tile.splits == 1 || params->merging == TX_MAILED)
    return 0;
  return 2 * work_tiles * bytes / (params->merging == TX_RELAYED ? params->tile.splits : 1);
}

static double count_cycles(const tx_access_analysis *analysis, const tx_matmul_params *params,
                           double work_tiles) {
  const tx_matmul *matmul = analysis->kernel->lowered;
  const tx_product_form *form = matmul->forms;
  const tx_tile_params *tile = &params->tile;
  double multiprocessors = analysis->variant->target.multiprocessors,
         busy = params->whole_waves ? multiprocessors : TX_MIN(work_tiles, multiprocessors);
  double filled = TX_MIN(tile->rows, (double)analysis->rows / tx_count_batches(form) /
                                         (double)tx_axis_size(form, form->column)),
         partial = filled * tile->columns * matmul->siblings * 4;
  double step = TX_MAX(count_step(matmul, params), count_loading(matmul, params, filled)) *
                (tile->stages < 4 ? FEW_STAGES_FACTOR : 1);
  double mainloop = ceil(matmul->k_tiles / tile->splits) * step, epilogue = count_epilogue(matmul, params),
         cycles = params->whole_waves * (matmul->k_tiles * step + epilogue);
  if (params->merging == TX_RELAYED) {
    // The running sum comes and goes by the way that the operands take. The splits of the last wave end
    // together, and one warp adds them in turn.
    mainloop += 2 * partial / tx_wgmma.load_bytes_per_cycle;
    cycles += floor(multiprocessors * tile->splits / work_tiles) *
              (TX_MERGE_CYCLES + partial / RELAYED_BYTES_PER_CYCLE);
  }
  cycles += over_waves(params->mode, ceil(work_tiles / multiprocessors), mainloop,
                       epilogue + tx_count_merging_cycles(matmul, params, partial));
  double memory =
      (analysis->read_bytes + analysis->written_bytes + count_merged_bytes(params, work_tiles, partial)) /
      TX_MIN(TX_DRAM_BYTES_PER_CYCLE, busy * TX_SM_BYTES_PER_CYCLE / TX_DRAM_SLOWDOWN);
  return tx_overlapped_cycles(params->cluster > 1 ? CLUSTER_FACTOR * cycles + CLUSTER_START_CYCLES : cycles,
                              memory);
}

static bool has_registers(const tx_matmul *matmul, const tx_matmul_params *params) {
  const tx_product_form *form = matmul->forms;
  int accumulators = tx_count_accumulators(matmul, params), columns = tx_instruction_columns(matmul, params);
  bool is_ping_pong = params->mode == TX_PING_PONG, has_two_levels = tx_accumulates_in_two_levels(form);
  if (tx_decodes(form))
    return accumulators + (tx_scales_sums(form) ? columns : 0) <= MOST_ACCUMULATORS;
  if (tx_converts(form)) {
    int fragments = tx_depth_bytes(form) / 8 *
                    (has_two_levels ? tx_precision_parts(form) : params->warp_rows / TX_ACCUMULATOR_ROWS);
    if (accumulators + (has_two_levels ? columns / 2 : 0) + fragments > MOST_WITH_FRAGMENTS)
      return false;
  }
  if (!has_two_levels)
    return accumulators <= (is_ping_pong ? MOST_IN_PING_PONG : MOST_ACCUMULATORS);
  // An instruction cannot start within a transposed tile.
  bool splits_a_square = columns % TX_SWIZZLE_COLUMNS && !tx_converts_b(form) && !form->scales.by_row;
  return accumulators <= MOST_ACCUMULATORS && !splits_a_square && !(is_ping_pong && params->tile.rows > 64);
}

// A row that straddles two cache lines takes twice as long to load, so more blocks share such a B.
static bool may_share_widely(const tx_access_analysis *analysis) {
  const tx_product_form *form = ((const tx_matmul *)analysis->kernel->lowered)->forms;
  return tx_straddles_lines(&form->b) && tx_is_half(tx_operand_type(form)) && !tx_converts(form) &&
         !form->groups.index && !form->length && analysis->variant->target.multiprocessors >= WIDE_CLUSTER;
}

static void list_tile(const tx_access_analysis *analysis, tx_candidates *candidates, int rows, int columns,
                      tx_consumer_mode mode) {
  const tx_matmul *matmul = analysis->kernel->lowered;
  int warps = CONSUMERS * tx_wgmma.warps;
  tx_matmul_params params = {{&tx_wgmma, rows, columns, .warps = warps, .blocks_per_sm = 1},
                             .mode = mode,
                             .warp_rows = rows / (mode == TX_PING_PONG ? tx_wgmma.warps : warps),
                             .warp_columns = columns};
  if (params.warp_rows < TX_ACCUMULATOR_ROWS || columns * matmul->siblings > MOST_COLUMNS ||
      !has_registers(matmul, &params))
    return;
  if (!holds_pairs(analysis->kernel, &params.tile))
    return;
  // In ping-pong, each consumer would have to know the length of the other's sum.
  if (mode == TX_PING_PONG && matmul->forms->length)
    return;
  int most_blocks = tx_gathers(matmul->forms) || tx_is_narrow(&params.tile)
                        ? 1
                        : TX_MIN(analysis->variant->target.multiprocessors, 2);
  for (params.cluster = 1; params.cluster <= most_blocks; params.cluster++)
    tx_list_matmul_tile(analysis, candidates, params, mode != TX_OVERLAPPED && !tx_is_trimmed(&params.tile),
                        count_cycles);
  params.cluster = WIDE_CLUSTER;
  if (most_blocks > 1 && columns % WIDELY_SHARED_UNIT == 0 && may_share_widely(analysis))
    tx_list_matmul_tile(analysis, candidates, params, false, count_cycles);
}

static void list_overlapped(const tx_access_analysis *analysis, tx_candidates *candidates) {
  list_tile(analysis, candidates, STASHED_ROWS, STASHED_COLUMNS / analysis->kernel->reductions.count,
            TX_OVERLAPPED);
}

static bool sums_columns(const tx_kernel *kernel) {
  TX_EACH (store, kernel->stores)
    if (store->is_summed)
      return true;
  return false;
}

// They read A more often, so they are only for filling one wave.
static void list_narrow_tiles(const tx_access_analysis *analysis, tx_candidates *candidates) {
  const tx_matmul *matmul = analysis->kernel->lowered;
  const tx_target *target = &analysis->variant->target;
  bool has_few_tiles = matmul->siblings > 1 || analysis->kernel->partner_distance >= TX_SUBTILE_COLUMNS;
  if (!has_few_tiles || !tx_has_narrow_tiles(target, matmul->forms) || sums_columns(analysis->kernel))
    return;
  for (int rows = 64; rows <= 128; rows *= 2)
    for (int columns = FEWEST_COLUMNS; columns < TX_SUBTILE_COLUMNS; columns *= 2)
      if (analysis->rows <= (int64_t)rows * columns * target->multiprocessors)
        list_tile(analysis, candidates, rows, columns, rows == 64 ? TX_PING_PONG : TX_COOPERATIVE);
}

static bool may_trim(const tx_access_analysis *analysis) {
  const tx_matmul *matmul = analysis->kernel->lowered;
  const tx_product_form *form = matmul->forms;
  return matmul->siblings == 1 && !sums_columns(analysis->kernel) && !form->b.transposed &&
         !tx_converts_b(form) && !tx_gathers(form) && !form->groups.index &&
         (!tx_accumulates_in_two_levels(form) || form->scales.by_row);
}

// The narrowest tiles that are no more than `most`, if those are no whole subtiles; otherwise 0.
static int trim_columns(const tx_access_analysis *analysis, int rows, int most, int unit) {
  const tx_product_form *form = ((const tx_matmul *)analysis->kernel->lowered)->forms;
  int box[TX_MOST_ROW_AXES];
  int64_t across =
              (int64_t)(most / TX_MAX(tx_count_batches(form) * (double)tx_shape_box(form, rows, box), 1)),
          columns = across ? tx_divide_up(tx_axis_size(form, form->column), across * unit) * unit : 0;
  return columns > TX_SUBTILE_COLUMNS && columns < MOST_COLUMNS && columns % TX_SUBTILE_COLUMNS ? (int)columns
                                                                                                : 0;
}

// For one wave or two, and for one of wide clusters.
static void list_trimmed_tiles(const tx_access_analysis *analysis, tx_candidates *candidates) {
  const tx_target *target = &analysis->variant->target;
  const tx_product_form *form = ((const tx_matmul *)analysis->kernel->lowered)->forms;
  int one = trim_columns(analysis, 128, target->multiprocessors, TRIMMED_UNIT),
      two = trim_columns(analysis, 128, 2 * target->multiprocessors, TRIMMED_UNIT),
      resident = WIDE_CLUSTER * tx_count_resident_clusters(target, WIDE_CLUSTER, CONSUMERS * tx_wgmma.warps);
  if (one)
    list_tile(analysis, candidates, 128, one, TX_COOPERATIVE);
  if (one && form->scales.by_row && tx_axis_size(form, form->rows[0]) <= 64)
    list_tile(analysis, candidates, 64, one, TX_PING_PONG);
  if (two)
    list_tile(analysis, candidates, 128, two, TX_COOPERATIVE);
  for (int rows = 64; rows <= 128 && may_share_widely(analysis); rows *= 2) {
    int columns = trim_columns(analysis, rows, resident, WIDELY_SHARED_UNIT);
    if (columns && (rows == 64 || (columns != one && columns != two)))
      list_tile(analysis, candidates, rows, columns, rows == 64 ? TX_PING_PONG : TX_COOPERATIVE);
  }
}

// The threads that gather take 16 columns at a time.
static void list_decoding_tiles(const tx_access_analysis *analysis, tx_candidates *candidates) {
  const tx_product_form *form = ((const tx_matmul *)analysis->kernel->lowered)->forms;
  int fewest = tx_gathers(form) ? 2 * FEWEST_COLUMNS : FEWEST_COLUMNS,
      most = tx_groups_columns(form) ? MOST_COLUMNS / 2 : MOST_COLUMNS;
  for (int columns = fewest; columns <= most; columns += TX_MIN(columns, TX_SUBTILE_COLUMNS)) {
    for (int rows = 64; rows <= 256; rows *= 2)
      list_tile(analysis, candidates, rows, columns, rows == 64 ? TX_PING_PONG : TX_COOPERATIVE);
    if (columns >= tx_axis_size(form, form->column))
      break;
  }
}

void tx_list_wgmma_tiles(const tx_access_analysis *analysis, tx_candidates *candidates) {
  const tx_matmul *matmul = analysis->kernel->lowered;
  if (tx_decodes(matmul->forms)) {
    list_decoding_tiles(analysis, candidates);
    return;
  }
  for (int rows = 64; rows <= 256; rows *= 2)
    for (int columns = 64; columns <= MOST_COLUMNS; columns += 64) {
      list_tile(analysis, candidates, rows, columns, TX_COOPERATIVE);
      list_tile(analysis, candidates, rows, columns, TX_PING_PONG);
    }
  list_narrow_tiles(analysis, candidates);
  if (may_trim(analysis))
    list_trimmed_tiles(analysis, candidates);
  if (matmul->handoffs)
    list_overlapped(analysis, candidates);
}

static bool suits_overlap(const tx_access_analysis *analysis, const tx_product_form *form) {
  tx_expr column = form->axes[form->column];
  TX_EACH (store, analysis->kernel->stores)
    if (tx_stride_along(analysis->graph, store->offset, column) != 1 || tx_is_scattered(store) ||
        (store->is_summed && store->stage->combine != TX_COMBINE_SUM))
      return false;
  bool has_whole_strips =
      !analysis->variant->unaligned && tx_known_divisor(tx_extent(column)) % TX_STRIP_LANES == 0;
  bool has_next_tile = analysis->rows > (int64_t)STASHED_ROWS * STASHED_COLUMNS /
                                            analysis->kernel->reductions.count *
                                            analysis->variant->target.multiprocessors;
  return has_whole_strips && has_next_tile && analysis->kernel->reductions.count <= 2 &&
         tx_is_half(tx_operand_type(form)) && !tx_accumulates_in_two_levels(form) && !tx_converts(form) &&
         !form->groups.index && !form->length && !form->guard && !analysis->kernel->partner_distance;
}

static bool overlap_wins(const tx_access_analysis *analysis) {
  tx_candidates all = {.context = analysis->graph->context};
  tx_list_wgmma_tiles(analysis, &all);
  list_overlapped(analysis, &all);
  return all.count > 0 && ((const tx_matmul_params *)all.items[0].params)->mode == TX_OVERLAPPED;
}

// No schedule rounds what another does not. So where overlapping takes a rounding that the program allows but
// does not need, the kernel makes it under every schedule, and only if the model expects overlapping to win.
const tx_expr *tx_plan_overlap(const tx_access_analysis *analysis, tx_kernel *kernel) {
  const tx_product_form *form = ((const tx_matmul *)kernel->lowered)->forms;
  if (!suits_overlap(analysis, form))
    return NULL;
  const tx_expr *handoffs = tx_find_handoffs(analysis->graph, kernel, form);
  tx_kernel rounded = *kernel;
  if (handoffs || !overlap_wins(analysis) || !tx_round_early(analysis->graph, &rounded))
    return handoffs;
  if ((handoffs = tx_find_handoffs(analysis->graph, &rounded, form)))
    *kernel = rounded;
  return handoffs;
}
