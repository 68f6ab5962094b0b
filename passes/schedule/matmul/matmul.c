#include "passes/schedule/matmul/matmul.h"
#include "ir/affine.h"
#include "ir/domain.h"
#include "passes/cost.h"
#include "passes/schedule/matmul/mask.h"
#include "passes/schedule/matmul/split.h"
#include <limits.h>

enum { FEWEST_K_TILES = 4 /* of a split */, ENOUGH_STAGES = 4 };

static bool has_same_dimensions(const tx_view *a, const tx_view *b) {
  for (int k = 0; k < a->rank && a->rank == b->rank; k++)
    if (a->dimensions[k].coordinate != b->dimensions[k].coordinate ||
        a->dimensions[k].stride != b->dimensions[k].stride)
      return false;
  return a->rank == b->rank;
}

static bool share_an_operand(const tx_product_form *first, const tx_product_form *other) {
  const tx_view *a = tx_decodes(first) ? &first->b : &first->a,
                *b = tx_decodes(first) ? &other->b : &other->a;
  return a->parts[0] == b->parts[0] && has_same_dimensions(a, b) && first->rows[0] == other->rows[0] &&
         first->scales.by_row == other->scales.by_row;
}

static bool are_siblings(tx_graph *graph, const tx_product_form *first, const tx_product_form *other) {
  return first->count == other->count && tx_are_same(first->axes, other->axes, first->count) &&
         share_an_operand(first, other) && tx_precision_parts(first) == 1 && first->column == other->column &&
         first->depth == other->depth && first->b.transposed == other->b.transposed &&
         first->b.gathered == other->b.gathered && first->groups.starts == other->groups.starts &&
         first->groups.row == other->groups.row && first->length == other->length &&
         first->guard == other->guard && tx_operand_type(first) == tx_operand_type(other) &&
         tx_precision_parts(other) == 1 && !tx_converts_b(first) && !tx_converts_b(other) &&
         tx_are_same_conversions(graph, &first->a.conversion, &other->a.conversion);
}

// A warp can reduce its subtile if the product's columns are those of the split reduction, and down them only
// if its rows are too.
static bool can_reduce_subtiles(const tx_product_form *form, const tx_stage *splits) {
  tx_expr columns = splits->unsplit_columns ? splits->unsplit_columns : splits->shape[1];
  if (form->column != form->outputs - 1 || tx_extent(form->axes[form->column]) != columns ||
      form->groups.index || tx_decodes(form))
    return false;
  return splits->unsplit_columns || (form->outputs == 2 && form->row_count == 1);
}

static bool can_take_split_reductions(const tx_kernel *kernel, const tx_product_form *form) {
  TX_EACH (store, kernel->stores)
    if (store->is_summed && !can_reduce_subtiles(form, store->stage))
      return false;
  return true;
}

// Partners must lie along the columns, and in one warp's accumulators. Only plain main loops are sure to have
// the registers for more than a subtile.
static bool can_take_partners(const tx_kernel *kernel, const tx_product_form *form) {
  int span = 2 * kernel->partner_distance;
  if (span == 0)
    return true;
  bool is_plain = tx_is_half(tx_operand_type(form)) && !tx_accumulates_in_two_levels(form);
  return form->column == form->outputs - 1 && !tx_converts(form) &&
         tx_is_multiple(tx_extent(form->axes[form->column]), span) &&
         (span <= TX_SUBTILE_COLUMNS ||
          (is_plain && span * kernel->reductions.count <= 2 * TX_FARTHEST_PARTNER));
}

// Whether the products' operands, and the data that chooses them, come from outside the kernel.
static bool reads_only_memory(const tx_access_analysis *analysis) {
  TX_EACH (product, analysis->kernel->reductions) {
    tx_stages inputs = tx_stage_inputs(analysis->graph, product->stage);
    TX_EACH (input, inputs)
      if (tx_find_stage(analysis->kernel->stages, *input) >= 0)
        return false;
  }
  return true;
}

// Its B is then some whole rows of a swizzled tile.
bool tx_has_narrow_tiles(const tx_target *target, const tx_product_form *form) {
  return tx_tensor_core_of(target) == &tx_wgmma && tx_is_half(tx_operand_type(form)) &&
         !tx_accumulates_in_two_levels(form) && !form->b.transposed && !tx_gathers(form) &&
         !tx_converts(form) && !form->groups.index && !form->length;
}

// Beyond two, siblings share a tile only for an epilogue that joins them, as a recurrent cell's gates are.
static bool are_few_or_joined(const tx_access_analysis *analysis, const tx_product_form *form) {
  const tx_kernel *kernel = analysis->kernel;
  bool are_joined = false;
  TX_EACH (store, kernel->stores) {
    int joined = 0;
    TX_EACH (product, kernel->reductions)
      joined += kernel->reductions.count > 2 && tx_mentions(analysis->graph, store->value, product->result);
    are_joined |= joined == kernel->reductions.count;
  }
  return kernel->reductions.count <= (are_joined ? tx_most_siblings(&analysis->variant->target, form) : 2);
}

static tx_product_form *find_forms(const tx_access_analysis *analysis) {
  const tx_kernel *kernel = analysis->kernel;
  if (!analysis->reduces || kernel->stores_in_passes || kernel->reductions.count > TX_MOST_SIBLINGS ||
      !kernel->reductions.items[0].stage->precision_parts)
    return NULL;
  tx_product_form *forms = TX_NEW_ARRAY(analysis->graph->context, tx_product_form, kernel->reductions.count);
  for (int k = 0; k < kernel->reductions.count; k++)
    if (!tx_form_of_product(analysis->graph, kernel->reductions.items[k].stage, &forms[k]) ||
        (k > 0 && !are_siblings(analysis->graph, &forms[0], &forms[k])))
      return NULL;
  return reads_only_memory(analysis) && can_take_split_reductions(kernel, forms) &&
                 can_take_partners(kernel, forms) && are_few_or_joined(analysis, forms)
             ? forms
             : NULL;
}

// Of one sum, on average. Those of a ragged one are a guess.
static double count_terms(const tx_access_analysis *analysis) {
  const tx_stage *sum = analysis->kernel->reductions.items[0].stage;
  return sum->mean_length ? sum->mean_length : (double)analysis->columns * tx_live_share(sum);
}

// Multiply-adds on the tensor cores, each times its weight.
static double count_work(const tx_access_analysis *analysis, const tx_product_form *form) {
  return (double)analysis->rows * count_terms(analysis) * analysis->kernel->reductions.count *
         tx_tensor_weight(tx_operand_type(form)) * tx_count_partial_products(form);
}

double tx_estimate_matmul(const tx_access_analysis *analysis) {
  const tx_product_form *form = find_forms(analysis);
  if (!form)
    return INFINITY;
  return tx_launch_time(analysis->graph) + tx_tensor_time(count_work(analysis, form)) +
         tx_memory_time(analysis->read_bytes + analysis->written_bytes);
}

void tx_lower_matmul(const tx_access_analysis *analysis, tx_kernel *kernel) {
  tx_graph *graph = analysis->graph;
  const tx_product_form *form = find_forms(analysis);
  tx_matmul *matmul = TX_NEW(graph->context, tx_matmul);
  *matmul = (tx_matmul){.forms = form, .siblings = kernel->reductions.count, .k_tiles = 1};
  for (int axis = form->outputs; axis < form->count; axis++)
    matmul->k_tiles *=
        (double)tx_divide_up(tx_axis_size(form, axis), axis == form->depth ? tx_tile_depth(form) : 1);
  matmul->k_tiles *= tx_live_share(kernel->reductions.items[0].stage);
  if (form->length)
    matmul->k_tiles = ceil(count_terms(analysis) / tx_tile_depth(form));
  TX_EACH (store, kernel->stores)
    matmul->epilogue_instructions += tx_nodes_cost(tx_nodes(graph, &store->value, 1)) / matmul->siblings;
  kernel->lowered = matmul;
  kernel->tensor_flops = count_work(analysis, form);
  tx_kernel_substitute(graph, kernel, &kernel->row,
                       (tx_expr[]){tx_position(graph, form->axes, form->outputs)}, 1);
  if (tx_family_for(analysis) == &tx_wgmma)
    matmul->handoffs = tx_plan_overlap(analysis, kernel);
  if (!form->guard && !tx_groups_columns(form) && tx_is_at_least(graph, matmul->k_tiles, FEWEST_K_TILES))
    matmul->mask = tx_find_output_mask(graph, kernel, form);
  matmul->epilogue = tx_plan_epilogue(analysis, form, *kernel);
}

static void lay_out_decoded_stage(const tx_matmul *matmul, tx_matmul_params *params) {
  enum { ALIGNMENT = 8 * TX_SWIZZLE_BYTES };
  const tx_product_form *form = matmul->forms;
  int rows = params->tile.rows,
      a_bytes = tx_count_level_bytes(form, rows) + tx_count_coefficient_bytes(form, rows);
  params->b_offset = matmul->siblings * (int)tx_divide_up(a_bytes, ALIGNMENT) * ALIGNMENT;
  params->b_bytes = params->tile.columns * tx_depth_bytes(form);
  params->part_bytes = params->stage_bytes = params->b_offset + params->b_bytes;
  params->tile.lacks_staging = tx_stores_directly(form, &params->tile);
}

static void lay_out_stage(const tx_matmul *matmul, tx_matmul_params *params) {
  const tx_product_form *form = matmul->forms;
  params->b_offset = params->tile.rows * tx_tile_depth(form) * tx_type_bytes(form->a.parts[0]->type);
  params->b_bytes = params->tile.columns * tx_tile_depth(form) * tx_type_bytes(form->b.parts[0]->type);
  int once = tx_converts(form) ? params->b_offset : 0;
  params->part_bytes = params->b_offset - once + matmul->siblings * params->b_bytes;
  params->stage_bytes = once + params->part_bytes * tx_count_parts(&form->b);
}

// With as many stages as there is room for.
static bool lay_out_shared_memory(const tx_target *target, const tx_matmul *matmul,
                                  tx_matmul_params *params) {
  tx_tile_params *tile = &params->tile;
  (tx_decodes(matmul->forms) ? lay_out_decoded_stage : lay_out_stage)(matmul, params);
  int converted_stages = tx_converts_b(matmul->forms) ? TX_CONVERTED_STAGES : 0,
      converted_bytes = tile->columns * tx_depth_bytes(matmul->forms) * tx_precision_parts(matmul->forms);
  for (tile->stages = tile->family->most_stages; tile->stages >= 2; tile->stages--) {
    params->converted = tile->stages * params->stage_bytes;
    if (tx_fit_shared_memory(target, tile, params->converted + converted_stages * converted_bytes,
                             (tile->stages + converted_stages) * TX_STAGE_BARRIER_BYTES))
      return true;
  }
  return false;
}

// In ping-pong the epilogue shares the L1 cache's data path with the other warpgroup's products, which nearly
// fill it. A load in the accumulators' layout takes a turn there for each of its eight rows, so tiles are
// staged by TMA instead, if that leaves enough stages.
static tx_matmul_params with_staged_loads(const tx_target *target, const tx_matmul *matmul,
                                          tx_matmul_params params) {
  tx_tile_params tile = params.tile;
  if (params.mode != TX_PING_PONG || tile.splits > 1 || tx_is_narrow(&tile) ||
      (matmul->forms->scales.by_row && tx_is_trimmed(&tile)) || !matmul->epilogue.load_views ||
      tx_converts_b(matmul->forms))
    return params;
  for (; tile.stages >= TX_MIN(params.tile.stages, ENOUGH_STAGES); tile.stages--) {
    tile.loads = tile.stages * params.stage_bytes;
    if (!tx_fit_shared_memory(target, &tile, tile.loads + tile.warps * matmul->epilogue.load_bytes,
                              (tile.stages + tile.warps) * TX_STAGE_BARRIER_BYTES))
      continue;
    tile.load_barriers = tile.barriers + tile.stages * TX_STAGE_BARRIER_BYTES;
    params.tile = tile;
    break;
  }
  return params;
}

// Each group is expected to leave half a tile empty, and to have a tile at all if there are rows enough.
static int64_t count_tiles_along(const tx_product_form *form, int axis, int64_t tiles) {
  if (!form->groups.index || axis != tx_grouped_axis(form))
    return tiles;
  int64_t groups = TX_MIN(form->groups.index->range.high + 1, tx_axis_size(form, axis));
  return TX_MAX(tiles + groups / 2, groups);
}

void tx_list_matmul_tile(const tx_access_analysis *analysis, tx_candidates *candidates,
                         tx_matmul_params params, bool may_split, tx_matmul_model *model) {
  const tx_matmul *matmul = analysis->kernel->lowered;
  const tx_product_form *form = matmul->forms;
  tx_tile_params *tile = &params.tile;
  int box[TX_MOST_ROW_AXES];
  int64_t row_tiles = count_tiles_along(form, form->rows[0], tx_shape_box(form, tile->rows, box));
  if (row_tiles == INT64_MAX || (params.cluster > 1 && row_tiles < params.cluster) ||
      !lay_out_shared_memory(&analysis->variant->target, matmul, &params))
    return;
  tile->rolls_epilogue = tx_should_roll(&matmul->epilogue, params.mode == TX_PING_PONG);
  double tiles = tx_count_batches(form) * (double)(tx_divide_up(row_tiles, params.cluster) * params.cluster) *
                 (double)count_tiles_along(form, form->column,
                                           tx_divide_up(tx_axis_size(form, form->column), tile->columns));
  // A persistent grid of wider clusters would not all be resident, so they are for one wave.
  if (params.cluster > 2 && tiles > params.cluster * tx_count_resident_clusters(&analysis->variant->target,
                                                                                params.cluster, tile->warps))
    return;
  // On an H200, a split over several axes took a fifth longer in a cluster.
  double most = may_split && !form->guard && !(params.cluster > 1 && form->count > form->outputs + 1)
                    ? TX_MIN(matmul->k_tiles / FEWEST_K_TILES, INT_MAX)
                    : 1;
  most = form->box_axes ? 1 : most;
  tile->splits = 1;
  tx_matmul_params whole = with_staged_loads(&analysis->variant->target, matmul, params);
  TX_ADD_CANDIDATE(candidates, whole, model(analysis, &whole, tiles));
  if (matmul->mask && params.mode == TX_COOPERATIVE && params.cluster == 1)
    tx_list_skipping(analysis, candidates, params, (tx_split_range){tiles, 1, (int)most}, model);
  tx_list_splits(analysis, candidates, params, (tx_split_range){tiles, 2, (int)most}, model);
}

void tx_list_matmul(const tx_access_analysis *analysis, tx_candidates *candidates) {
  (tx_family_for(analysis) == &tx_wgmma ? tx_list_wgmma_tiles : tx_list_mma_tiles)(analysis, candidates);
}

tx_schedule tx_describe_matmul(tx_writer *text, const tx_kernel *kernel, const void *params) {
  static const char *const words[] = {"", [TX_PING_PONG] = ", ping-pong", [TX_OVERLAPPED] = ", overlapped"};
  const tx_matmul_params *matmul = params;
  const tx_product_form *form = ((const tx_matmul *)kernel->lowered)->forms;
  tx_schedule schedule = tx_describe_tile(text, &matmul->tile, words[matmul->mode], matmul->cluster);
  if (tx_decodes(form) || form->scales.by_row)
    tx_write(text, tx_decodes(form) ? ", decoding" : ", scaling");
  if (tx_is_trimmed(&matmul->tile))
    tx_write(text, ", trimmed");
  if (matmul->skips)
    tx_write(text, ", skipping");
  if (matmul->whole_waves)
    tx_write(text, ", last wave");
  if (matmul->merging != TX_IN_WORKSPACE)
    tx_write(text, matmul->merging == TX_RELAYED ? ", relayed" : ", mailed");
  schedule.cluster = matmul->merging == TX_MAILED ? matmul->tile.splits : schedule.cluster;
  return schedule;
}
