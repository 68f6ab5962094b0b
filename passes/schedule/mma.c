// A multiprocessor has eight warps, in one block or two, so that each may have all 255 registers. Schedules
// are ranked by a model in clock cycles.
#include "passes/schedule/mma.h"

enum {
  WARPS = 8,
  MOST_SUMS = 128,
  MOST_STAGES = 5,
  RESERVED_BYTES = 1024 /* of shared memory, for each block */
};

// For one multiprocessor in a cycle: elements of a tile that advance a step, and bytes that arrive.
static const double TENSOR_RATE = 20, FEED_RATE = 36;

typedef struct {
  const tx_access_analysis *analysis;
  const tx_product_form *form;
  int siblings, parts;
  double batches, steps;
} model;

// In shared memory, a stage's rows are written once, and read by each warp that needs them.
static double count_step(const model *model, const tx_schedule *schedule) {
  double rows = schedule->tile_rows, columns = schedule->tile_columns * model->siblings,
         passes = model->parts * (model->parts + 1) / 2.0, copied = (rows + columns) * model->parts;
  double computing = passes * rows * columns / TENSOR_RATE, feeding = copied * TX_SWIZZLE_BYTES / FEED_RATE;
  double sharing =
      passes * schedule->threads / 32 * (schedule->warp_rows + TX_WARP_COLUMNS * model->siblings) + copied;
  return (TX_MAX(TX_MAX(computing, feeding), sharing) + 0.2 * sharing) * (schedule->stages < 3 ? 1.15 : 1);
}

static double count_cycles(const model *model, const tx_schedule *schedule, int64_t row_tiles) {
  int64_t column_tiles = tx_divide_up(tx_axis_size(model->form, model->form->column), schedule->tile_columns);
  double waves = ceil(model->batches * (double)(row_tiles * column_tiles) * schedule->split /
                      model->analysis->variant->target.multiprocessors);
  double together = TX_MIN(waves, schedule->blocks_per_sm),
         elements = schedule->tile_rows * schedule->tile_columns * model->siblings;
  double summing = ceil(model->steps / schedule->split) * count_step(model, schedule) *
                   (together * schedule->threads < WARPS * 32 ? 1.2 : 1);
  double ends =
      1500 + elements / 16 + (schedule->split > 1 ? 3000 + elements * (1 + schedule->split) / 8 : 0);
  return 3000 + waves * (summing + ends / together);
}

static void list_tile(const model *model, tx_candidates *candidates, tx_schedule schedule) {
  const tx_product_form *form = model->form;
  int box[TX_MOST_ROW_AXES],
      warps = schedule.tile_rows / schedule.warp_rows * schedule.tile_columns / TX_WARP_COLUMNS;
  int sums = schedule.warp_rows * TX_WARP_COLUMNS * model->siblings / 32 * (model->parts > 1 ? 2 : 1);
  int stage_bytes =
      (schedule.tile_rows + schedule.tile_columns * model->siblings) * TX_SWIZZLE_BYTES * model->parts;
  int room = (model->analysis->variant->target.shared_bytes + RESERVED_BYTES) / schedule.blocks_per_sm -
             RESERVED_BYTES;
  int64_t row_tiles = tx_shape_box(form, schedule.tile_rows, box);
  schedule.threads = 32 * warps;
  schedule.stages = TX_MIN(room / stage_bytes, MOST_STAGES);
  if (row_tiles == INT64_MAX || warps < WARPS / 2 || warps * schedule.blocks_per_sm > WARPS ||
      sums > MOST_SUMS || schedule.stages < 2)
    return;
  double most_parts = form->count == form->outputs + 1 ? TX_MAX(TX_MIN(model->steps / 4, 32), 1) : 1;
  for (schedule.split = 1; schedule.split <= most_parts; schedule.split += (schedule.split + 2) / 3)
    TX_ADD_CANDIDATE(candidates, schedule, 8 * log2(count_cycles(model, &schedule, row_tiles)));
}

void tx_list_mma(const tx_access_analysis *analysis, tx_candidates *candidates, const tx_product_form *form,
                 double batches, double steps) {
  const tx_kernel *kernel = analysis->kernel;
  model model = {analysis, form, kernel->reductions.count, kernel->reductions.items[0].stage->precision_parts,
                 batches,  steps};
  for (int rows = 64; rows <= 256; rows *= 2)
    for (int columns = 64; columns <= 256; columns *= 2)
      for (int warp_rows = 16; warp_rows <= 64; warp_rows *= 2)
        for (int resident = 1; resident <= 2; resident++)
          list_tile(&model, candidates,
                    (tx_schedule){.blocks_per_sm = resident,
                                  .tile_rows = rows,
                                  .tile_columns = columns,
                                  .warp_rows = warp_rows});
}
