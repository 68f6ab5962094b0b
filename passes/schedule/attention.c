#include "passes/schedule/attention.h"
#include "ir/affine.h"
#include "ir/analysis/box.h"
#include "passes/cost.h"

enum {
  GROUP_ROWS = 64,        // the queries of four warps
  FEWEST_SPLIT_KEYS = 16, // of a tile in split precision
  MOST_STAGES = 4,
  MOST_RESIDENT_WARPS = 8, // that have all the registers that a thread can have
  MOST_SPLITS = 64,
  FEWEST_KEY_TILES = 4,          // of a split, since merging takes about as long
  FEWEST_SMALL_BLOCK_KEYS = 256, // likewise, where tiles are small
  FEWEST_BALANCED_KEYS = 1024,   // likewise, where splits only even out the blocks' work
  BALANCED_WORK_TILES = 8,       // for each SM then, most of which may turn out to be empty
  MOST_INTERLEAVED_HEADS = 8,
  MOST_DEALING_TESTS = 1024, // by one lane
  LONGEST_OVER_MEAN = 4,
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
  SOFTMAX_INSTRUCTIONS = 8, // for a score
  WIDENED_PER_CYCLE = 40    // elements
};

// The share of the shorter of products and softmax that a lone group cannot hide. It is an estimate from
// before the kernel had run on a GPU.
static const double EXPOSED_SHARE = 0.9;
// For each tile of queries. With more work than that, tickets balance it.
static const double FEWEST_DEALT_BLOCKS = 0.25;

typedef struct {
  const tx_access_analysis *analysis;
  const tx_lowered_attention *lowered;
  const tx_attention *attention;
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

// Slices are equal, so the values may be padded, and with them the keys that they lie in.
static void describe_heads(const tx_attention *attention, tx_lowered_attention *lowered) {
  const tx_product_form *qk = &lowered->forms[TX_QK], *pv = &lowered->forms[TX_PV];
  int *blocks = lowered->head_blocks;
  lowered->slices = tx_has_large_head(lowered->forms) ? 2 : 1;
  blocks[TX_QUERIES] = blocks[TX_KEYS] = count_head_blocks(qk, qk->depth);
  blocks[TX_VALUES] = (int)tx_divide_up(count_head_blocks(pv, pv->column), lowered->slices) * lowered->slices;
  if (attention->has_values_in_keys)
    blocks[TX_KEYS] =
        TX_MAX(blocks[TX_KEYS], attention->first_value / TX_SWIZZLE_COLUMNS + blocks[TX_VALUES]);
  lowered->precision_parts = attention->scores->precision_parts;
  const tx_view *views[] = {&qk->a, &qk->b, &pv->b};
  for (int which = 0; which < TX_ATTENTION_OPERANDS; which++) {
    lowered->parts[which] = tx_count_parts(views[which]);
    lowered->is_widened[which] = tx_has_bytes(views[which]);
  }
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
  describe_heads(attention, lowered);
  TX_PUSH(graph->context, output.reductions, kernel->reductions.items[kernel->reductions.count - 1]);
  TX_EACH (store, kernel->stores) {
    tx_kernel *part = tx_mentions(graph, store->offset, pv->axes[pv->column]) ? &output : &lowered->per_query;
    TX_PUSH(graph->context, part->stores, *store);
  }
  lowered->epilogue = tx_plan_epilogue(analysis, pv, output);
  kernel->lowered = lowered;
  kernel->tensor_flops = count_work(kernel->composite->attention);
}

static bool is_loaded(const attention_model *model, tx_attention_operand which) {
  return which != TX_VALUES || !model->attention->has_values_in_keys;
}

// Of a tile's keys and values in 16 bits, as far as they arrive as bytes.
static int count_widened_bytes(const attention_model *model, tx_attention_operand which, int keys) {
  return is_loaded(model, which) && model->lowered->is_widened[which]
             ? keys * model->lowered->head_blocks[which] * TX_SWIZZLE_BYTES
             : 0;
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
  int widened = count_widened_bytes(model, TX_KEYS, tile->columns) +
                count_widened_bytes(model, TX_VALUES, tile->columns);
  softmax += widened / 2.0 / WIDENED_PER_CYCLE;
  double groups = (double)tile->rows * tile->blocks_per_sm / GROUP_ROWS;
  double computing =
      TX_MAX(products, softmax) + TX_MIN(products, softmax) * EXPOSED_SHARE / (groups * groups - groups + 1);
  computing /= TX_MIN(tile->warps * tile->blocks_per_sm / 4.0, 1); // an SM has four schedulers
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

// Large heads leave wgmma no room for staging buffers, so those take the place of the queries.
static bool stages_over_queries(const attention_model *model, const tx_tile_params *tile) {
  return is_persistent(tile) && model->lowered->slices > 1;
}

// The queries come first, then the widened tiles, then the stages.
static void size_operands(const attention_model *model, tx_attention_params *params) {
  const tx_tile_params *tile = &params->tile;
  int *bytes = params->bytes;
  for (int which = 0; which < TX_ATTENTION_OPERANDS; which++)
    bytes[which] = (which == TX_QUERIES ? tile->rows : tile->columns) *
                   tx_loaded_blocks(model->lowered, which) * model->lowered->parts[which] * TX_SWIZZLE_BYTES;
  params->stage_bytes = bytes[TX_KEYS] + (is_loaded(model, TX_VALUES) ? bytes[TX_VALUES] : 0);
  int end = TX_MAX(bytes[TX_QUERIES], stages_over_queries(model, tile) ? tile->warps * TX_STAGING_BYTES : 0);
  for (int which = TX_KEYS; which <= TX_VALUES; which++) {
    params->widened[which] = end;
    end += count_widened_bytes(model, which, tile->columns);
  }
  params->offsets[TX_KEYS] = end;
}

// A producer fills separate pipelines of keys and of values.
static void place_values(const attention_model *model, tx_attention_params *params) {
  const tx_tile_params *tile = &params->tile;
  if (is_loaded(model, TX_VALUES)) {
    params->offsets[TX_VALUES] =
        params->offsets[TX_KEYS] + (is_persistent(tile) ? tile->stages : 1) * params->bytes[TX_KEYS];
    return;
  }
  int skipped = model->attention->first_value / TX_SWIZZLE_COLUMNS * tile->columns * TX_SWIZZLE_BYTES;
  params->offsets[TX_VALUES] = params->offsets[TX_KEYS] + skipped;
  params->widened[TX_VALUES] = params->widened[TX_KEYS] + skipped;
}

static bool fit_stages(const attention_model *model, tx_attention_params *params) {
  const tx_target *target = &model->analysis->variant->target;
  tx_tile_params *tile = &params->tile;
  int barriers = tile->stages * TX_STAGE_BARRIER_BYTES;
  place_values(model, params);
  params->key_barriers = TX_STAGE_BARRIER_BYTES;
  params->value_barriers = params->key_barriers + barriers;
  params->landed_barriers = params->value_barriers + barriers;
  params->notices = params->landed_barriers + (model->lowered->value_mask ? barriers : 0);
  int operand_bytes = params->offsets[TX_KEYS] + tile->stages * params->stage_bytes,
      barrier_bytes = params->notices + (model->lowered->is_irregular ? TX_NOTICE_BYTES : 0);
  if (!stages_over_queries(model, tile))
    return tx_fit_shared_memory(target, tile, operand_bytes, barrier_bytes);
  // Its barriers, the weights in 16 bits, and a float from each of the four lanes that share a row.
  params->handover = operand_bytes;
  tile->barriers =
      operand_bytes + TX_STAGE_BARRIER_BYTES + tile->rows * (2 * tile->columns + 4 * (int)sizeof(float));
  tile->shared_bytes = tile->barriers + barrier_bytes;
  return tx_has_shared_memory(target, tile);
}

// With as many stages as there is room for.
static bool lay_out_shared_memory(const attention_model *model, tx_attention_params *params) {
  tx_tile_params *tile = &params->tile;
  size_operands(model, params);
  for (tile->stages = tile->rows > GROUP_ROWS ? 2 : MOST_STAGES; tile->stages >= 2; tile->stages--)
    if (fit_stages(model, params))
      return true;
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

// With large heads a work tile's ends take too long for many small splits, and few large ones would leave SMs
// idle. But to deal out the work, each block must test every tile of every head.
static bool should_deal(const attention_model *model, const tx_tile_params *tile, double tiles, double room) {
  const tx_lowered_attention *lowered = model->lowered;
  double blocks = model->analysis->variant->target.multiprocessors;
  bool is_even = fmod(blocks, tiles) <= blocks / 8; // few are left over, if each tile of queries has as many
  return lowered->is_ragged && !lowered->verdicts && lowered->slices > 1 && is_persistent(tile) &&
         room >= FEWEST_DEALT_BLOCKS && is_even &&
         ceil(model->heads / 32) * (double)model->analysis->columns / tile->columns <= MOST_DEALING_TESTS;
}

// There are splits enough for a sequence that is a few times as long as the mean.
static void list_dealt(const attention_model *model, tx_candidates *candidates, tx_attention_params params,
                       double tiles, double room) {
  params.tile.splits = count_splits(model, &params, room);
  double cycles = count_cycles(model, &params, tiles);
  params.is_dealt = true;
  params.tile.splits = count_splits(model, &params, LONGEST_OVER_MEAN * room) + 1;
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
  if (should_deal(model, tile, tiles, room)) {
    list_dealt(model, candidates, params, tiles, room);
    return;
  }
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

// Where few queries read a cache of bytes, each warp then widens keys of its own. Large heads may fit in no
// other way.
static bool has_small_blocks(const attention_model *model, const tx_tile_params *tile) {
  return !is_persistent(tile) && (model->attention->has_byte_cache || model->lowered->slices > 1);
}

static void list_shape(const attention_model *model, tx_candidates *candidates, tx_tile_params tile) {
  int box[TX_MOST_ROW_AXES];
  if (has_small_blocks(model, &tile) && tile.rows > TX_ACCUMULATOR_ROWS &&
      tx_shape_box(model->lowered->forms, tile.rows / 2, box) == 1)
    return;
  int fewest = tile.rows < GROUP_ROWS ? FEWEST_SMALL_BLOCK_KEYS / tile.columns : FEWEST_KEY_TILES;
  list_tile(model, candidates,
            (tx_attention_params){tile, .fewest_key_tiles = fewest, .interleaved_heads = 1});
}

static void list_groups(const attention_model *model, tx_candidates *candidates, tx_tile_params tile) {
  const tx_lowered_attention *lowered = model->lowered;
  bool is_wgmma = tile.family == &tx_wgmma, is_large = lowered->slices > 1;
  int box[TX_MOST_ROW_AXES], most_groups = is_large ? 1 : is_wgmma ? 3 : 2;
  if (lowered->is_ragged && tx_shape_box(lowered->forms, GROUP_ROWS, box) == 1)
    most_groups = 1; // short sequences might hide from the tuner that the others are idle
  for (int groups = 1; groups <= most_groups; groups++) {
    tile.rows = groups * GROUP_ROWS;
    tile.warps = tile.rows / TX_ACCUMULATOR_ROWS * lowered->slices;
    // Eight threads copy a key.
    int fewest = is_large                       ? 32
                 : is_wgmma                     ? 64
                 : lowered->precision_parts > 1 ? groups * FEWEST_SPLIT_KEYS
                                                : 32,
        most_blocks = is_wgmma ? 1 : MOST_RESIDENT_WARPS / tile.warps;
    for (tile.columns = fewest; tile.columns <= (is_wgmma ? 128 : 64); tile.columns *= 2)
      for (tile.blocks_per_sm = 1; tile.blocks_per_sm <= most_blocks; tile.blocks_per_sm++)
        list_shape(model, candidates, tile);
  }
}

// Blocks with fewer queries than a group has, and as many of them as an SM can hold.
static void list_small_blocks(const attention_model *model, tx_candidates *candidates, tx_tile_params tile) {
  for (tile.rows = TX_ACCUMULATOR_ROWS; tile.rows < GROUP_ROWS; tile.rows *= 2) {
    tile.warps = tile.rows / TX_ACCUMULATOR_ROWS * model->lowered->slices;
    for (tile.columns = 16; tile.columns <= 32; tile.columns *= 2) {
      tile.blocks_per_sm = MOST_RESIDENT_WARPS / tile.warps;
      while (tile.blocks_per_sm > 1 && !lay_out_shared_memory(model, &(tx_attention_params){.tile = tile}))
        tile.blocks_per_sm--;
      list_shape(model, candidates, tile);
    }
  }
}

void tx_list_attention(const tx_access_analysis *analysis, tx_candidates *candidates) {
  const tx_lowered_attention *lowered = analysis->kernel->lowered;
  const tx_product_form *form = lowered->forms;
  attention_model model = {analysis, lowered, analysis->kernel->composite->attention,
                           .heads = tx_count_batches(form)};
  tx_expr work[] = {lowered->score, lowered->gate, lowered->condition.value};
  model.instructions = SOFTMAX_INSTRUCTIONS + tx_nodes_cost(tx_nodes(analysis->graph, work, TX_COUNT(work)));
  model.is_uneven = lowered->mask && tx_mentions(analysis->graph, lowered->mask, form->axes[form->rows[0]]);
  tx_tile_params tile = {tx_family_for(analysis), .splits = 1,
                         .rolls_epilogue = tx_should_roll(&lowered->epilogue, false)};
  list_groups(&model, candidates, tile);
  if (has_small_blocks(&model, &tile))
    list_small_blocks(&model, candidates, tile);
  // A position moves on from run to run, so the tuner's would mislead it about splits.
  if (lowered->mask && lowered->mask->contents & TX_HAS_DATA)
    candidates->count = TX_MIN(candidates->count, lowered->is_ragged ? TUNED_IRREGULAR_SCHEDULES : 1);
}

tx_schedule tx_describe_attention(tx_writer *text, const tx_kernel *kernel, const void *params) {
  const tx_attention_params *attention = params;
  const tx_attention *stages = kernel->composite->attention;
  const tx_lowered_attention *lowered = kernel->lowered;
  const char *words =
      tx_format(text->context, "%s%s%s%s",
                attention->paired     ? ", paired"
                : attention->is_dealt ? ", dealt"
                                      : "",
                lowered->slices > 1 ? ", sliced" : "", stages->has_values_in_keys ? ", latent" : "",
                stages->has_byte_cache ? ", widened" : "");
  return tx_describe_tile(text, &attention->tile, words, 1);
}
