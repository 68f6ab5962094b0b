#include "passes/schedule/matmul.h"
#include "ir/affine.h"
#include "passes/cost.h"
#include "passes/schedule/handoff.h"
#include "passes/schedule/mma.h"

enum { MOST_SIBLINGS = 2, THREADS = 384, BARRIER_BYTES = 256, MOST_STAGES = 8, MOST_SUMS = 192 };
// The tile that a Backlog holds (codegen/device/matmul.cuh), and the cycles that setting it aside takes.
enum { DEFERRED_ROWS = 128, DEFERRED_COLUMNS = 256, DEFERRING_CYCLES = 500 };

// Bytes a cycle: into one multiprocessor, and out of the GPU's memory.
static const double FEED_RATE = 52, MEMORY_RATE = 1650;

static bool has_same_dimensions(const tx_view *a, const tx_view *b) {
  for (int k = 0; k < a->rank && a->rank == b->rank; k++)
    if (a->dimensions[k].coordinate != b->dimensions[k].coordinate ||
        a->dimensions[k].stride != b->dimensions[k].stride)
      return false;
  return a->rank == b->rank;
}

static bool are_siblings(const tx_product_form *first, const tx_product_form *other) {
  for (int k = 0; k < first->count; k++)
    if (first->count != other->count || first->axes[k] != other->axes[k])
      return false;
  return first->a.parts[0] == other->a.parts[0] && tx_precision_parts(first) == 1 &&
         has_same_dimensions(&first->a, &other->a) && first->column == other->column &&
         first->depth == other->depth && first->b.transposed == other->b.transposed;
}

// A warp can sum 16 rows down each column if the product's rows and columns are those of the bands.
static bool can_sum_bands(const tx_kernel *kernel, const tx_product_form *form) {
  TX_EACH (store, kernel->stores)
    if (store->is_summed && (form->outputs != 2 || form->column != 1 || form->row_count != 1 ||
                             tx_extent(form->axes[1]) != store->stage->shape[1]))
      return false;
  return true;
}

static tx_product_form *find_forms(const tx_access_analysis *analysis) {
  const tx_kernel *kernel = analysis->kernel;
  if (!analysis->reduces || kernel->reductions.count > MOST_SIBLINGS ||
      !kernel->reductions.items[0].stage->precision_parts)
    return NULL;
  TX_EACH (store, kernel->stores)
    if (!store->per_row)
      return NULL;
  tx_product_form *forms = TX_NEW_ARRAY(analysis->graph->context, tx_product_form, kernel->reductions.count);
  for (int k = 0; k < kernel->reductions.count; k++)
    if (!tx_form_of_product(analysis->graph, kernel->reductions.items[k].stage, &forms[k]) ||
        (k > 0 && !are_siblings(&forms[0], &forms[k])))
      return NULL;
  // An operand must come from memory.
  TX_EACH (stage, kernel->stages)
    for (int k = 0; k < kernel->reductions.count; k++)
      for (int part = 0; part < TX_PRECISION_PARTS; part++)
        if (*stage == forms[k].a.parts[part] || *stage == forms[k].b.parts[part])
          return NULL;
  return can_sum_bands(kernel, forms) ? forms : NULL;
}

static bool stores_whole_strips(const tx_access_analysis *analysis, const tx_product_form *form) {
  tx_expr column = form->axes[form->column];
  int64_t stride = 0;
  TX_EACH (store, analysis->kernel->stores)
    if (!tx_stride_along(analysis->graph, store->offset, column, &stride) || stride != 1)
      return false;
  return !analysis->variant->unaligned && tx_known_divisor(tx_extent(column)) % TX_STRIP_LANES == 0;
}

static bool suits_deferring(const tx_access_analysis *analysis, const tx_product_form *form) {
  bool has_next_tile = analysis->rows > (int64_t)DEFERRED_ROWS * DEFERRED_COLUMNS /
                                            analysis->kernel->reductions.count *
                                            analysis->variant->target.multiprocessors;
  return has_next_tile && tx_is_half(tx_operand_type(form)) && !tx_accumulates_in_two_levels(form) &&
         stores_whole_strips(analysis, form);
}

static int passes_of(const tx_product_form *form) { return tx_precision_parts(form) > 1 ? 6 : 1; }

double tx_estimate_matmul(const tx_access_analysis *analysis) {
  const tx_product_form *form = find_forms(analysis);
  if (!form)
    return INFINITY;
  double work = (double)analysis->rows * (double)analysis->columns * analysis->kernel->reductions.count *
                tx_type_bytes(tx_operand_type(form)) * passes_of(form);
  return tx_launch_time(analysis->graph) + tx_tensor_time(work) +
         tx_memory_time(analysis->read_bytes + analysis->written_bytes);
}

typedef struct {
  const tx_access_analysis *analysis;
  const tx_product_form *form;
  int siblings;
  double batches, steps; // outside a tile: the output's other axes, and the tiles of the sum
  double finishing;      // instructions for an element of the output
} model;

// From the cycles of one tile's two parts. Finishing is slower between products than on its own.
static double over_waves(const tx_schedule *schedule, double waves, double summing, double finishing) {
  if (schedule->alternates)
    return waves * TX_MAX(summing, finishing / 2) + finishing;
  if (schedule->defers)
    return summing + (waves - 1) * TX_MAX(summing, 2 * finishing) + DEFERRING_CYCLES * waves + finishing;
  return waves * (summing + finishing);
}

static double count_cycles(const model *model, const tx_schedule *schedule, int64_t row_tiles) {
  const tx_access_analysis *analysis = model->analysis;
  int blocks = schedule->cluster ? 2 : 1, parts = tx_precision_parts(model->form);
  double rows = schedule->tile_rows, columns = schedule->tile_columns * model->siblings;
  double jobs = model->batches * (double)(tx_divide_up(row_tiles, blocks) * blocks) *
                (double)tx_divide_up(tx_axis_size(model->form, model->form->column), schedule->tile_columns) *
                schedule->split;
  double multiprocessors = analysis->variant->target.multiprocessors, waves = ceil(jobs / multiprocessors),
         busy = TX_MIN(jobs, multiprocessors);
  double filled = TX_MIN(rows, (double)analysis->rows / model->batches /
                                   (double)tx_axis_size(model->form, model->form->column));
  // Shared memory moves a slab's row a cycle: each is written once, and the columns are read for every 64
  // rows.
  double sharing = 0.92 * (passes_of(model->form) * rows / 64 * (64 + columns) + parts * (rows + columns));
  double computing = TX_MAX(rows * columns / 32 * passes_of(model->form), sharing) *
                     (schedule->alternates && tx_accumulates_in_two_levels(model->form) ? 1.4 : 1);
  double feeding = (filled + columns / blocks) * TX_SWIZZLE_BYTES * parts / FEED_RATE;
  double summing =
      ceil(model->steps / schedule->split) * TX_MAX(computing, feeding) * (schedule->stages < 4 ? 1.03 : 1);
  double finishing = 500 + rows * columns / 128 * (3 + model->finishing) * (schedule->alternates ? 1.5 : 1);
  if (schedule->split > 1)
    finishing += 3000 + filled * columns * 4 * (1 + schedule->split) / 30;
  double cycles = over_waves(schedule, waves, summing, finishing);
  double merged = schedule->split > 1 ? jobs * filled * columns * 8 : 0;
  double memory =
      (analysis->read_bytes + analysis->written_bytes + merged) / TX_MIN(MEMORY_RATE, busy * FEED_RATE / 3);
  // A cluster is slower to start, but asks less of the L2 cache, and so of the power that the clock depends
  // on.
  cycles = schedule->cluster ? 0.97 * cycles + 1500 : cycles;
  return 3000 + TX_MAX(cycles, memory) + 0.1 * TX_MIN(cycles, memory);
}

static void list_tile(const model *model, tx_candidates *candidates, tx_schedule schedule) {
  const tx_product_form *form = model->form;
  int box[TX_MOST_ROW_AXES], columns = schedule.tile_columns * model->siblings;
  int64_t row_tiles = tx_shape_box(form, schedule.tile_rows, box);
  int stage_bytes = (schedule.tile_rows + columns) * TX_SWIZZLE_BYTES * tx_precision_parts(form);
  schedule.threads = THREADS;
  schedule.blocks_per_sm = 1;
  schedule.stages =
      TX_MIN((model->analysis->variant->target.shared_bytes - TX_OUTLET_BYTES - BARRIER_BYTES) / stage_bytes,
             MOST_STAGES);
  int sums = schedule.tile_rows * columns / (schedule.alternates ? 128 : 256);
  bool promotes = tx_accumulates_in_two_levels(form);
  if (row_tiles == INT64_MAX || columns > 256 || schedule.stages < 2 ||
      sums > (schedule.alternates && !promotes ? MOST_SUMS : 128) ||
      (promotes && (columns == 192 || (schedule.alternates && schedule.tile_rows > 64))))
    return;
  int most_blocks = row_tiles > 1 && model->analysis->variant->target.multiprocessors > 1 ? 2 : 1;
  for (int blocks = 1; blocks <= most_blocks; blocks++)
    for (schedule.split = 1; schedule.split <= 32; schedule.split += (schedule.split + 2) / 3) {
      bool has_one_axis = form->count == form->outputs + 1;
      if (schedule.split > 1 &&
          (!has_one_axis || schedule.defers || blocks > 1 || model->steps < 4 * schedule.split || sums > 128))
        break;
      schedule.cluster = blocks > 1 ? blocks : 0;
      TX_ADD_CANDIDATE(candidates, schedule, 8 * log2(count_cycles(model, &schedule, row_tiles)));
    }
}

// No schedule rounds what another does not. So where deferring takes a rounding that the program allows but
// does not need, the kernel makes it under every schedule, and only if the model expects deferring to win.
static void list_deferred(const model *model, tx_candidates *candidates) {
  const tx_access_analysis *analysis = model->analysis;
  tx_candidates deferred = {.context = analysis->graph->context};
  list_tile(model, &deferred,
            (tx_schedule){.tile_rows = DEFERRED_ROWS,
                          .tile_columns = DEFERRED_COLUMNS / model->siblings,
                          .defers = true});
  bool wins = deferred.count && candidates->count && deferred.items[0].cost < candidates->items[0].cost;
  tx_kernel trial = *analysis->kernel;
  if (!tx_find_handoffs(analysis->graph, &trial) &&
      !(wins && tx_round_early(analysis->graph, &trial) && tx_find_handoffs(analysis->graph, &trial)))
    return;
  *analysis->kernel = trial;
  TX_EACH (each, deferred)
    TX_ADD_CANDIDATE(candidates, *(const tx_schedule *)each->params, each->cost);
}

static void list_wgmma(const model *model, tx_candidates *candidates) {
  for (int rows = 64; rows <= 256; rows *= 2)
    for (int columns = 64; columns <= 256; columns += 64)
      for (int alternates = rows == 64; alternates <= 1; alternates++)
        list_tile(model, candidates,
                  (tx_schedule){.tile_rows = rows, .tile_columns = columns, .alternates = alternates});
  if (suits_deferring(model->analysis, model->form))
    list_deferred(model, candidates);
}

static tx_expr onto_axes(void *state, tx_expr original, tx_expr node) {
  const tx_expr *change = state;
  return original == change[0] ? change[1] : node;
}

// From here on, the kernel's stores are in terms of the product's axes.
static void adopt_form(const tx_access_analysis *analysis, const tx_product_form *forms) {
  tx_kernel *kernel = analysis->kernel;
  tx_expr extents[TX_MAX_DOMAIN];
  for (int k = 0; k < forms->outputs; k++)
    extents[k] = tx_extent(forms->axes[k]);
  tx_kernel_rewrite(
      analysis->graph, kernel, onto_axes,
      (tx_expr[]){kernel->row, tx_flatten(analysis->graph, forms->axes, extents, forms->outputs)});
  kernel->products = forms;
  kernel->tensor_flops = tx_stage_points(kernel->reductions.items[0].stage) * kernel->reductions.count *
                         tx_type_bytes(tx_operand_type(forms)) * passes_of(forms);
}

void tx_list_matmul(const tx_access_analysis *analysis, tx_candidates *candidates) {
  const tx_product_form *form = find_forms(analysis);
  model model = {analysis, form, analysis->kernel->reductions.count, 1, 1, 0};
  for (int axis = 0; axis < form->count; axis++)
    if (axis >= form->outputs)
      model.steps *=
          (double)tx_divide_up(tx_axis_size(form, axis), axis == form->depth ? tx_tile_depth(form) : 1);
    else if (!tx_is_tiled(form, axis))
      model.batches *= (double)tx_axis_size(form, axis);
  TX_EACH (store, analysis->kernel->stores)
    model.finishing += tx_nodes_cost(tx_nodes(analysis->graph, &store->value, 1)) / model.siblings;
  adopt_form(analysis, form);
  if (tx_tensor_core_of(&analysis->variant->target) == &tx_wgmma)
    list_wgmma(&model, candidates);
  else
    tx_list_mma(analysis, candidates, form, model.batches, model.steps);
}

tx_schedule tx_describe_matmul(tx_writer *text, const tx_kernel *kernel, const void *params) {
  (void)kernel;
  tx_schedule schedule = *(const tx_schedule *)params;
  tx_write(text, "tile %d x %d, stages %d%s%s%s", schedule.tile_rows, schedule.tile_columns, schedule.stages,
           schedule.alternates ? ", by turns"
           : schedule.defers   ? ", deferred"
                               : "",
           schedule.paired ? ", paired" : "", schedule.cluster ? ", cluster 2" : "");
  if (schedule.split > 1)
    tx_write(text, ", split %d", schedule.split);
  if (schedule.warp_rows)
    tx_write(text, ", warps %d, resident %d", schedule.threads / 32, schedule.blocks_per_sm);
  schedule.awaits_inputs = !schedule.warp_rows; // wgmma's barriers are set up first
  return schedule;
}
