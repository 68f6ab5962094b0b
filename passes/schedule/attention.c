#include "passes/schedule/attention.h"
#include "ir/affine.h"
#include "ir/analysis/box.h"
#include "passes/cost.h"

enum {
  GROUP_ROWS = 64,        // the queries of four warps
  FEWEST_SPLIT_KEYS = 16, // of a tile in split precision
  MOST_STAGES = 4,
  MOST_SPLITS = 64,
  FEWEST_KEY_TILES = 4,        // of a split, since merging takes about as long
  FEWEST_BALANCED_KEYS = 1024, // likewise, where splits only even out the blocks' work
  BALANCED_WORK_TILES = 8,     // for each SM then, most of which may turn out to be empty
  MOST_INTERLEAVED_HEADS = 8,
  TUNED_IRREGULAR_SCHEDULES = 3,
  // Registers for scores, weights and output, where a thread has 232 or more, and where it has 160.
  MOST_VALUES = 176,
  MOST_VALUES_OF_THREE = 128
};

enum {
  STEP_CYCLES = 150,
  ENDS_CYCLES = 2500 /* of a work tile, outside its main loop */,
  SPLIT_CYCLES = 150, // to merge each
  DRAM_LATENCY_CYCLES = 1500,
  SOFTMAX_INSTRUCTIONS = 8 // for a score
};

// The share of the shorter of products and softmax that a lone group cannot hide. It is an estimate from
// before the kernel had run on a GPU.
static const double EXPOSED_SHARE = 0.9;

typedef struct {
  const tx_access_analysis *analysis;
  const tx_lowered_attention *lowered;
  double heads;        // all that no tile extends along
  double instructions; // for one score
  bool is_uneven;      // the mask may leave some queries more keys than others
} attention_model;

static double count_work(const tx_attention *attention) {
  return 2 * (tx_stage_points(attention->scores) + tx_stage_points(attention->output));
}

double tx_estimate_attention(const tx_access_analysis *analysis) {
  if (!analysis->kernel->composite || analysis->kernel->composite->kind != TX_STAGE_ATTENTION)
    return INFINITY;
  return tx_launch_time(analysis->graph) +
         tx_tensor_time(count_work(analysis->kernel->composite->attention)) +
         tx_memory_time(analysis->read_bytes + analysis->written_bytes);
}

static int count_head_blocks(const tx_product_form *form, int axis) {
  return (int)tx_divide_up(tx_axis_size(form, axis), TX_SWIZZLE_COLUMNS);
}

// The heads that a mask tells apart.
static double count_sequences(tx_graph *graph, const tx_product_form *form, tx_expr mask) {
  double count = 1;
  for (int axis = 0; axis < form->outputs; axis++)
    if (!tx_is_tiled(form, axis) && tx_mentions(graph, mask, form->axes[axis]))
      count *= (double)tx_axis_size(form, axis);
  return count;
}

static void classify_mask(tx_graph *graph, tx_lowered_attention *lowered) {
  const tx_product_form *form = lowered->forms;
  tx_expr key = form->axes[form->column];
  if (!lowered->mask || !tx_mentions(graph, lowered->mask, key))
    return;
  lowered->is_ragged = lowered->verdicts || (lowered->mask->contents & TX_HAS_DATA &&
                                             count_sequences(graph, form, lowered->mask) > 1);
  lowered->is_irregular = lowered->is_ragged || tx_leaves_gaps(graph, lowered->mask, key);
}

void tx_lower_attention(const tx_access_analysis *analysis, tx_kernel *kernel) {
  tx_graph *graph = analysis->graph;
  const tx_attention *attention = kernel->composite->attention;
  tx_lowered_attention *lowered = TX_NEW(graph->context, tx_lowered_attention);
  const tx_product_form *qk = tx_forms_of_attention(graph, attention), *pv = &qk[TX_PV];
  tx_kernel output = {.row = kernel->row, .column = kernel->column, .names = kernel->names};
  *lowered = (tx_lowered_attention){qk,
                                    .mask = tx_inner_value_of(kernel, attention->mask),
                                    .score = tx_inner_value_of(kernel, attention->modified_scores),
                                    .gate = tx_inner_value_of(kernel, attention->gates),
                                    .value_mask = tx_inner_value_of(kernel, attention->value_mask),
                                    .verdicts = tx_inner_value_of(kernel, attention->verdicts)};
  tx_pair_variable *condition = &lowered->condition;
  *condition =
      (tx_pair_variable){tx_variable(graph, TX_BOOL), tx_find_costly_condition(graph, qk, &lowered->gate, 1)};
  if (condition->value)
    lowered->gate = tx_substitute(graph, lowered->gate, &condition->value, &condition->variable, 1);
  if (!lowered->value_mask && tx_overruns_keys(pv, &pv->b))
    lowered->value_mask = tx_boolean(graph, true);
  classify_mask(graph, lowered);
  lowered->head_blocks[TX_QUERIES] = lowered->head_blocks[TX_KEYS] = count_head_blocks(qk, qk->depth);
  lowered->head_blocks[TX_VALUES] = count_head_blocks(pv, pv->column);
  lowered->precision_parts = attention->scores->precision_parts;
  const tx_view *views[] = {&qk->a, &qk->b, &pv->b};
  for (int which = 0; which < TX_ATTENTION_OPERANDS; which++)
    lowered->parts[which] = tx_count_parts(views[which]);
  TX_PUSH(graph->context, output.reductions, kernel->reductions.items[kernel->reductions.count - 1]);
  TX_EACH (store, kernel->stores) {
    tx_kernel *part = tx_mentions(graph, store->offset, pv->axes[pv->column]) ? &output : &lowered->per_query;
    TX_PUSH(graph->context, part->stores, *store);
  }
  lowered->epilogue = tx_plan_epilogue(analysis, pv, output);
  kernel->lowered = lowered;
  kernel->tensor_flops = count_work(kernel->composite->attention);
}

// One group's softmax runs under the others' products. Those are held up by shared memory where a tile has
// few keys, and with mma.sync, where each warp reads all of them.
static double count_step(const attention_model *model, const tx_attention_params *params) {
  const tx_tile_params *tile = &params->tile;
  const int *head_blocks = model->lowered->head_blocks, *parts = model->lowered->parts;
  int blocks =
      head_blocks[TX_KEYS] * tx_count_products_of_parts(parts[TX_QUERIES], parts[TX_KEYS]) +
      head_blocks[TX_VALUES] * tx_count_products_of_parts(model->lowered->precision_parts, parts[TX_VALUES]);
  double scores = tile->rows * tile->columns, rate = tile->family->scores_per_cycle[tile->columns >= 128];
  double products = scores * blocks / rate,
         softmax = (scores * model->instructions + tile->rows * tx_output_columns(model->lowered)) / 128;
  int groups = tile->rows * tile->blocks_per_sm / GROUP_ROWS;
  double computing =
      TX_MAX(products, softmax) + TX_MIN(products, softmax) * EXPOSED_SHARE / (groups * groups - groups + 1);
  return TX_MAX(STEP_CYCLES + computing, (double)params->stage_bytes / TX_SM_BYTES_PER_CYCLE);
}

static bool is_persistent(const tx_tile_params *tile) { return tile->family->producer_warps > 0; }

// In work tiles of the mean length. Persistent blocks take them in a fixed order, so unless they are paired,
// or the mask is irregular, one block may get all the longest.
static double count_waves(const attention_model *model, const tx_attention_params *params, double tiles) {
  double multiprocessors = model->analysis->variant->target.multiprocessors;
  if (params->paired)
    return 2 * ceil(model->heads * ceil(tiles / 2) / multiprocessors);
  double waves = ceil(model->heads * tiles * params->tile.splits / multiprocessors);
  bool has_fixed_order = is_persistent(&params->tile) && !model->lowered->is_irregular;
  return !model->is_uneven || tiles == 1 ? waves : has_fixed_order ? 2 * waves : waves + 1;
}

// An uneven mask is taken to be a triangle, whose edge costs more where it does not run through tiles'
// corners.
static double count_steps(const attention_model *model, const tx_tile_params *tile, double tiles) {
  double keys = (double)model->analysis->columns, edge = tile->rows % tile->columns ? 2 : 1;
  if (model->is_uneven && tiles > 1)
    keys = TX_MIN(keys, (keys + edge * tile->rows) / 2);
  return ceil(keys / tile->columns / tile->splits);
}

static double count_cycles(const attention_model *model, const tx_attention_params *params, double tiles) {
  const tx_tile_params *tile = &params->tile;
  double ends = ENDS_CYCLES + (tile->splits > 1 ? TX_MERGE_CYCLES + SPLIT_CYCLES * tile->splits : 0);
  double cycles = count_waves(model, params, tiles) *
                  (count_steps(model, tile, tiles) * count_step(model, params) + ends);
  double work_tiles = model->heads * tiles * tile->splits,
         busy = work_tiles / ceil(work_tiles / model->analysis->variant->target.multiprocessors);
  double in_flight = tile->stages * params->stage_bytes,
         rate = busy * TX_MIN(in_flight / DRAM_LATENCY_CYCLES, TX_SM_BYTES_PER_CYCLE) / TX_DRAM_SLOWDOWN;
  return tx_overlapped_cycles(cycles, model->analysis->read_bytes / TX_MIN(TX_DRAM_BYTES_PER_CYCLE, rate));
}

bool tx_split_attention_fits(const tx_target *target, const int *tiles) {
  int rows = GROUP_ROWS * tiles[TX_QUERIES] + 2 * FEWEST_SPLIT_KEYS * (tiles[TX_KEYS] + tiles[TX_VALUES]);
  return rows * TX_SWIZZLE_BYTES <= target->shared_bytes;
}

// With as many stages as there is room for. A producer fills separate pipelines of keys and of values.
static bool lay_out_shared_memory(const attention_model *model, tx_attention_params *params) {
  tx_tile_params *tile = &params->tile;
  int *bytes = params->bytes;
  for (int which = 0; which < TX_ATTENTION_OPERANDS; which++)
    bytes[which] = (which == TX_QUERIES ? tile->rows : tile->columns) * model->lowered->head_blocks[which] *
                   model->lowered->parts[which] * TX_SWIZZLE_BYTES;
  params->stage_bytes = bytes[TX_KEYS] + bytes[TX_VALUES];
  params->offsets[TX_KEYS] = bytes[TX_QUERIES];
  params->key_barriers = TX_STAGE_BARRIER_BYTES;
  for (tile->stages = tile->rows > GROUP_ROWS ? 2 : MOST_STAGES; tile->stages >= 2; tile->stages--) {
    int barriers = tile->stages * TX_STAGE_BARRIER_BYTES;
    params->offsets[TX_VALUES] =
        bytes[TX_QUERIES] + (is_persistent(tile) ? tile->stages : 1) * bytes[TX_KEYS];
    params->value_barriers = params->key_barriers + barriers;
    params->landed_barriers = params->value_barriers + barriers;
    params->notices = params->landed_barriers + (model->lowered->value_mask ? barriers : 0);
    if (tx_fit_shared_memory(&model->analysis->variant->target, tile,
                             bytes[TX_QUERIES] + tile->stages * params->stage_bytes,
                             params->notices + (model->lowered->is_irregular ? TX_NOTICE_BYTES : 0)))
      return true;
  }
  return false;
}

// In split precision, a score has an accumulator for each order.
static int count_values(const tx_lowered_attention *lowered, int keys) {
  return (lowered->precision_parts > 1 ? keys * lowered->precision_parts / 2 : keys * 3 / 4) +
         tx_output_columns(lowered) / 2;
}

static int count_splits(const attention_model *model, const tx_attention_params *params, double wanted) {
  double most = (double)model->analysis->columns / params->tile.columns / params->fewest_key_tiles;
  return (int)TX_MAX(TX_MIN(TX_MIN(wanted, MOST_SPLITS), most), 1);
}

// Of sequences whose lengths only the data tells, the long ones are always split, so that even a single one
// keeps half the SMs busy, which takes most of the bandwidth. Timing could not tell whether that pays, as the
// lengths change from run to run. There is `room` for so many splits of all sequences.
static void list_balanced(const attention_model *model, tx_candidates *candidates, tx_attention_params params,
                          double room) {
  const tx_lowered_attention *lowered = model->lowered;
  double sequences = count_sequences(model->analysis->graph, lowered->forms, lowered->mask);
  params.tile.splits = count_splits(model, &params, room);
  double cycles = count_cycles(model, &params, 1);
  if (room < 1)
    params.fewest_key_tiles = FEWEST_BALANCED_KEYS / params.tile.columns;
  params.tile.splits =
      count_splits(model, &params, room * TX_MIN(TX_MAX(sequences / 2, 1), BALANCED_WORK_TILES));
  TX_ADD_CANDIDATE(candidates, params, cycles);
}

// Under a causal mask, that leaves the shortest work tiles for the end.
static int count_interleaved_heads(const attention_model *model) {
  const tx_product_form *form = model->lowered->forms;
  int64_t heads = 1;
  for (int axis = 0; axis < form->outputs; axis++)
    heads *= tx_is_tiled(form, axis) ? 1 : tx_known_divisor(tx_extent(form->axes[axis]));
  int count = MOST_INTERLEAVED_HEADS;
  while (heads % count)
    count--;
  return count;
}

static void list_tile(const attention_model *model, tx_candidates *candidates, tx_attention_params params) {
  tx_tile_params *tile = &params.tile;
  int box[TX_MOST_ROW_AXES], values = count_values(model->lowered, tile->columns);
  double tiles = (double)tx_shape_box(model->lowered->forms, tile->rows, box);
  if (!lay_out_shared_memory(model, &params) ||
      values > (tile->rows > 2 * GROUP_ROWS ? MOST_VALUES_OF_THREE : MOST_VALUES))
    return;
  tile->reads_once = tiles == 1;
  double room =
      (double)model->analysis->variant->target.multiprocessors * tile->blocks_per_sm / (model->heads * tiles);
  if (model->lowered->is_ragged && tiles == 1) {
    list_balanced(model, candidates, params, room);
    return;
  }
  params.interleaved_heads = model->lowered->is_irregular ? count_interleaved_heads(model) : 1;
  int most = count_splits(model, &params, ceil(2 * room));
  for (tile->splits = 1; tile->splits <= most; tile->splits++) {
    bool fills = tile->splits == (int)room || tile->splits == (int)(2 * room) || tile->splits == most;
    if (fills || (tile->splits & (tile->splits - 1)) == 0)
      TX_ADD_CANDIDATE(candidates, params, count_cycles(model, &params, tiles));
  }
  tile->splits = 1;
  params.paired = true;
  if (model->is_uneven && tiles > 1 && is_persistent(tile) && !model->lowered->is_irregular)
    TX_ADD_CANDIDATE(candidates, params, count_cycles(model, &params, tiles));
}

void tx_list_attention(const tx_access_analysis *analysis, tx_candidates *candidates) {
  const tx_lowered_attention *lowered = analysis->kernel->lowered;
  const tx_product_form *form = lowered->forms;
  attention_model model = {analysis, lowered, .heads = tx_count_batches(form)};
  tx_expr work[] = {lowered->score, lowered->gate, lowered->condition.value};
  model.instructions = SOFTMAX_INSTRUCTIONS + tx_nodes_cost(tx_nodes(analysis->graph, work, TX_COUNT(work)));
  model.is_uneven = lowered->mask && tx_mentions(analysis->graph, lowered->mask, form->axes[form->rows[0]]);
  tx_tile_params tile = {tx_family_for(analysis), .splits = 1,
                         .rolls_epilogue = tx_should_roll(&lowered->epilogue, false)};
  bool is_wgmma = tile.family == &tx_wgmma;
  int box[TX_MOST_ROW_AXES], most_groups = is_wgmma ? 3 : 2;
  if (lowered->is_ragged && tx_shape_box(form, GROUP_ROWS, box) == 1)
    most_groups = 1; // short sequences might hide from the tuner that the others are idle
  for (int groups = 1; groups <= most_groups; groups++) {
    tile.rows = groups * GROUP_ROWS;
    tile.warps = tile.rows / TX_ACCUMULATOR_ROWS;
    // Eight threads copy a key.
    int fewest = is_wgmma ? 64 : lowered->precision_parts > 1 ? groups * FEWEST_SPLIT_KEYS : 32;
    for (tile.columns = fewest; tile.columns <= (is_wgmma ? 128 : 64); tile.columns *= 2)
      for (tile.blocks_per_sm = 1; tile.blocks_per_sm <= (is_wgmma ? 1 : 2 / groups); tile.blocks_per_sm++)
        list_tile(&model, candidates,
                  (tx_attention_params){tile, .fewest_key_tiles = FEWEST_KEY_TILES, .interleaved_heads = 1});
  }
  // A position moves on from run to run, so the tuner's would mislead it about splits.
  if (lowered->mask && lowered->mask->contents & TX_HAS_DATA)
    candidates->count = TX_MIN(candidates->count, lowered->is_ragged ? TUNED_IRREGULAR_SCHEDULES : 1);
}

tx_schedule tx_describe_attention(tx_writer *text, const tx_kernel *kernel, const void *params) {
  const tx_attention_params *attention = params;
  (void)kernel;
  return tx_describe_tile(text, &attention->tile, attention->paired ? ", paired" : "", 1);
}
