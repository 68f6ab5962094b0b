#include "passes/schedule/attention.h"
#include "passes/cost.h"
#include "passes/schedule/matmul.h"

enum {
  GROUP_ROWS = 64,
  WARP_ROWS = 16,
  SLAB_COLUMNS = 64,
  BARRIER_BYTES = 256,
  RESERVED_BYTES = 1024, // of shared memory, for each block
  MOST_STAGES = 4,
  MOST_PARTS = 64,
  // Registers for scores, weights and sums, where a thread has 232 or more, and where it has 160.
  MOST_VALUES = 176,
  MOST_VALUES_OF_THREE = 128
};

// Bytes a cycle: into one multiprocessor, and out of the GPU's memory.
static const double FEED_RATE = 52, MEMORY_RATE = 1650, MEMORY_LATENCY = 1500 /* cycles */;

typedef struct {
  const tx_access_analysis *analysis;
  const tx_product_form *forms;
  double heads;        // all that no tile extends along
  double instructions; // for one score
  bool is_uneven;      // the mask may leave some queries more keys than others
} model;

double tx_estimate_attention(const tx_access_analysis *analysis) {
  const tx_attention *attention = analysis->kernel->attention;
  if (!attention)
    return INFINITY;
  return tx_launch_time(analysis->graph) +
         tx_tensor_time(2 * (tx_stage_points(attention->scores) + tx_stage_points(attention->output))) +
         tx_memory_time(analysis->read_bytes + analysis->written_bytes);
}

static int count_slabs(const model *model) {
  return tx_key_slabs(model->forms) + tx_value_slabs(model->forms);
}

// One group's exponentials run under the others' products. Those are held up by shared memory where a tile
// has few keys, and with mma.sync, where each warp reads all of them.
static double count_step(const model *model, const tx_schedule *schedule) {
  double pairs = schedule->tile_rows * schedule->tile_columns, slabs = count_slabs(model);
  double multiplying = pairs * slabs /
                       (schedule->warp_rows            ? 14
                        : schedule->tile_columns < 128 ? 26
                                                       : 32),
         weighing = (pairs * model->instructions +
                     schedule->tile_rows * tx_value_slabs(model->forms) * SLAB_COLUMNS) /
                    128;
  int groups = schedule->tile_rows * schedule->blocks_per_sm / GROUP_ROWS;
  double computing =
      TX_MAX(multiplying, weighing) + TX_MIN(multiplying, weighing) * 0.9 / (groups * groups - groups + 1);
  return TX_MAX(150 + computing, schedule->tile_columns * slabs * TX_SWIZZLE_BYTES / FEED_RATE);
}

// In jobs of the mean length. Persistent blocks take them in a fixed order, so unless they are paired, one
// block may get all the longest.
static double count_waves(const model *model, const tx_schedule *schedule, double tiles) {
  double multiprocessors = model->analysis->variant->target.multiprocessors;
  if (schedule->paired)
    return 2 * ceil(model->heads * ceil(tiles / 2) / multiprocessors);
  double waves = ceil(model->heads * tiles * schedule->split / multiprocessors);
  return !model->is_uneven || tiles == 1 ? waves : schedule->warp_rows ? waves + 1 : 2 * waves;
}

// An uneven mask is taken to be a triangle, whose edge costs more where it does not run through tiles'
// corners.
static double count_steps(const model *model, const tx_schedule *schedule, double tiles) {
  double keys = (double)model->analysis->columns, edge = schedule->tile_rows % schedule->tile_columns ? 2 : 1;
  if (model->is_uneven && tiles > 1)
    keys = TX_MIN(keys, (keys + edge * schedule->tile_rows) / 2);
  return ceil(keys / schedule->tile_columns / schedule->split);
}

static double count_cycles(const model *model, const tx_schedule *schedule, double tiles) {
  const tx_access_analysis *analysis = model->analysis;
  double ends = 2500 + (schedule->split > 1 ? 3000 + 150 * schedule->split : 0);
  double cycles = count_waves(model, schedule, tiles) *
                  (count_steps(model, schedule, tiles) * count_step(model, schedule) + ends);
  double jobs = model->heads * tiles * schedule->split,
         busy = jobs / ceil(jobs / analysis->variant->target.multiprocessors);
  double in_flight = schedule->stages * schedule->tile_columns * count_slabs(model) * TX_SWIZZLE_BYTES;
  double memory =
      analysis->read_bytes / TX_MIN(MEMORY_RATE, busy * TX_MIN(in_flight / MEMORY_LATENCY, FEED_RATE) / 3);
  return 3000 + TX_MAX(cycles, memory) + 0.1 * TX_MIN(cycles, memory);
}

// With mma.sync, the results leave through the memory of the stages.
static int count_stages(const model *model, const tx_schedule *schedule) {
  int shared = model->analysis->variant->target.shared_bytes,
      outlets = schedule->tile_rows / WARP_ROWS * TX_WARP_OUTLET_BYTES;
  int room = schedule->warp_rows ? (shared + RESERVED_BYTES) / schedule->blocks_per_sm - RESERVED_BYTES
                                 : shared - BARRIER_BYTES - outlets;
  room -= schedule->tile_rows * tx_key_slabs(model->forms) * TX_SWIZZLE_BYTES;
  return TX_MIN(room / (schedule->tile_columns * count_slabs(model) * TX_SWIZZLE_BYTES),
                schedule->tile_rows > GROUP_ROWS ? 2 : MOST_STAGES);
}

static void list_tile(const model *model, tx_candidates *candidates, tx_schedule schedule) {
  int box[TX_MOST_ROW_AXES],
      values = schedule.tile_columns * 3 / 4 + tx_value_slabs(model->forms) * SLAB_COLUMNS / 2;
  double tiles = (double)tx_shape_box(model->forms, schedule.tile_rows, box);
  schedule.stages = count_stages(model, &schedule);
  if (schedule.stages < 2 ||
      values > (schedule.tile_rows > 2 * GROUP_ROWS ? MOST_VALUES_OF_THREE : MOST_VALUES))
    return;
  double room = (double)model->analysis->variant->target.multiprocessors * schedule.blocks_per_sm /
                (model->heads * tiles);
  int most_parts =
      (int)TX_MIN(TX_MIN(ceil(2 * room), MOST_PARTS),
                  (double)model->analysis->columns / schedule.tile_columns / TX_FEWEST_KEY_TILES);
  for (schedule.split = 1; schedule.split <= TX_MAX(most_parts, 1); schedule.split++) {
    bool fills =
        schedule.split == (int)room || schedule.split == (int)(2 * room) || schedule.split == most_parts;
    if (fills || (schedule.split & (schedule.split - 1)) == 0)
      TX_ADD_CANDIDATE(candidates, schedule, 8 * log2(count_cycles(model, &schedule, tiles)));
  }
  schedule.split = 1;
  schedule.paired = true;
  if (model->is_uneven && tiles > 1 && !schedule.warp_rows)
    TX_ADD_CANDIDATE(candidates, schedule, 8 * log2(count_cycles(model, &schedule, tiles)));
}

static model make_model(const tx_access_analysis *analysis) {
  const tx_kernel *kernel = analysis->kernel;
  const tx_product_form *form = kernel->products;
  model model = {.analysis = analysis, .forms = form, .heads = 1};
  for (int axis = 0; axis < form->column; axis++)
    model.heads *= tx_is_tiled(form, axis) ? 1 : (double)tx_axis_size(form, axis);
  model.is_uneven = kernel->mask && tx_mentions(analysis->graph, kernel->mask, form->axes[form->rows[0]]);
  model.instructions =
      8 + tx_nodes_cost(tx_nodes(analysis->graph, (tx_expr[]){kernel->score, kernel->gate}, 2));
  return model;
}

void tx_list_attention(const tx_access_analysis *analysis, tx_candidates *candidates) {
  tx_kernel *kernel = analysis->kernel;
  kernel->products = tx_forms_of_attention(analysis->graph, kernel->attention);
  kernel->tensor_flops =
      2 * (tx_stage_points(kernel->attention->scores) + tx_stage_points(kernel->attention->output));
  model model = make_model(analysis);
  bool has_wgmma = tx_tensor_core_of(&analysis->variant->target) == &tx_wgmma;
  for (int groups = 1; groups <= (has_wgmma ? 3 : 2); groups++)
    for (int keys = has_wgmma ? 64 : 32; keys <= (has_wgmma ? 128 : 64); keys *= 2)
      for (int resident = 1; resident <= (has_wgmma ? 1 : 2 / groups); resident++)
        list_tile(&model, candidates,
                  (tx_schedule){.threads = 128 * (groups + has_wgmma),
                                .blocks_per_sm = resident,
                                .tile_rows = groups * GROUP_ROWS,
                                .tile_columns = keys,
                                .warp_rows = has_wgmma ? 0 : WARP_ROWS});
  // The tuner's integers are zero, so it would time a mask like `j <= pos` with nothing to do.
  if (kernel->mask && kernel->mask->contents & TX_HAS_DATA)
    candidates->count = TX_MIN(candidates->count, 1);
}

tx_schedule tx_describe_attention(tx_writer *text, const tx_kernel *kernel, const void *params) {
  return tx_describe_matmul(text, kernel, params);
}
