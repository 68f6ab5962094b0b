#include "passes/schedule/attention_backward.h"
#include "ir/analysis/box.h"
#include "ir/domain.h"
#include "passes/cost.h"

enum {
  GROUP_ROWS = 64, // the keys of four warps
  MOST_QUERY_VALUES = 4,
  MOST_ACCUMULATORS = 192, // of a thread
  ROOMY_ACCUMULATORS = 160,
  LONG_TERMS = 20, // instructions
  MOST_STAGES = 3,
  HEADER_BYTES = 8,
  TUNED_SPARSE_SCHEDULES = 2,
  SPARSE_QUERIES = 1024, // that a key is taken to have, where a table of verdicts decides
  SPACING = 4            // in steps, between two blocks that add to the same queries' gradient
};

enum {
  STEP_CYCLES = 400,
  ADD_CYCLES = 2400, // from waiting for a turn at the queries' gradient to passing it on, by TMA
  ENDS_CYCLES = 3000 // of a work tile, outside its main loop
};

static double count_work(const tx_attention_backward *backward) {
  double points = tx_stage_points(backward->scores);
  points += backward->weight_gradients ? tx_stage_points(backward->weight_gradients) : 0;
  for (int k = 0; k < TX_ATTENTION_OPERANDS; k++)
    points += backward->gradients[k] ? tx_stage_points(backward->gradients[k]) : 0;
  return 2 * points;
}

double tx_estimate_attention_backward(const tx_access_analysis *analysis) {
  const tx_stage *composite = analysis->kernel->composite;
  if (!composite || composite->kind != TX_STAGE_ATTENTION_BACKWARD)
    return INFINITY;
  return tx_launch_time(analysis->graph) + tx_tensor_time(count_work(composite->backward)) +
         tx_memory_time(analysis->read_bytes + analysis->written_bytes);
}

// ---- Lowering

typedef struct {
  const tx_access_analysis *analysis;
  tx_graph *graph;
  const tx_kernel *kernel;
  const tx_attention_backward *backward;
  tx_lowered_attention_backward *lowered;
} backward_lowerer;

typedef TX_VECTOR(tx_expr *) expr_places;

// Where the expressions of pairs are.
static expr_places list_terms(const backward_lowerer *lowerer) {
  tx_lowered_attention_backward *lowered = lowerer->lowered;
  tx_context *context = lowerer->graph->context;
  expr_places places = {0};
  for (int k = 0; k < TX_ATTENTION_OPERANDS; k++)
    if (lowered->terms[k])
      TX_PUSH(context, places, &lowered->terms[k]);
  TX_EACH (sum, lowered->sums)
    TX_PUSH(context, places, &sum->value);
  TX_EACH (store, lowered->stored_terms)
    TX_PUSH(context, places, &store->value);
  if (lowered->weight.value)
    TX_PUSH(context, places, &lowered->weight.value);
  return places;
}

static tx_pair_variable define(const backward_lowerer *lowerer, tx_dtype type, tx_expr value) {
  tx_pair_variable definition = {tx_variable(lowerer->graph, type), value};
  expr_places places = value ? list_terms(lowerer) : (expr_places){0};
  TX_EACH (place, places)
    **place = tx_substitute(lowerer->graph, **place, &value, &definition.variable, 1);
  return definition;
}

// Then they can take the scores' registers while the other product runs.
static bool weights_suffice(const backward_lowerer *lowerer, tx_expr weights) {
  tx_graph *graph = lowerer->graph;
  tx_expr scores = tx_result_of(lowerer->kernel, lowerer->backward->scores), zero = tx_zero(graph, TX_F32);
  expr_places places = list_terms(lowerer);
  TX_EACH (place, places)
    if (tx_mentions(graph, tx_substitute(graph, **place, &weights, &zero, 1), scores))
      return false;
  return true;
}

static bool is_of_query(const backward_lowerer *lowerer, tx_expr node) {
  const tx_product_form *form = lowerer->lowered->forms;
  return node->type == TX_F32 && node->contents & TX_HAS_DATA && node->indices >> form->column & 1 &&
         !(node->indices >> form->rows[0] & 1) &&
         tx_find_nodes(lowerer->graph, node, TX_OP_VARIABLE).count == 0;
}

// One that is no part of another; or NULL.
static tx_expr find_query_value(const backward_lowerer *lowerer) {
  expr_places places = list_terms(lowerer);
  for (int k = places.count - 1; k >= 0; k--) {
    tx_exprs nodes = tx_nodes(lowerer->graph, places.items[k], 1);
    for (int at = nodes.count - 1; at >= 0; at--)
      if (is_of_query(lowerer, nodes.items[at]))
        return nodes.items[at];
  }
  return NULL;
}

static void define_variables(const backward_lowerer *lowerer) {
  tx_lowered_attention_backward *lowered = lowerer->lowered;
  const tx_attention_backward *backward = lowerer->backward;
  tx_expr weights = tx_inner_value_of(lowerer->kernel, backward->weights);
  lowered->weight = define(lowerer, TX_F32, weights && weights_suffice(lowerer, weights) ? weights : NULL);
  lowered->center = define(lowerer, TX_F32, tx_inner_value_of(lowerer->kernel, backward->center));
  lowered->mask = define(lowerer, TX_BOOL, tx_inner_value_of(lowerer->kernel, backward->mask));
  lowered->condition =
      define(lowerer, TX_BOOL,
             tx_find_costly_condition(lowerer->graph, lowered->forms, lowered->terms, TX_ATTENTION_OPERANDS));
  for (tx_expr value;
       lowered->query_values.count < MOST_QUERY_VALUES && (value = find_query_value(lowerer));) {
    tx_pair_variable definition = define(lowerer, TX_F32, value);
    TX_PUSH(lowerer->graph->context, lowered->query_values, definition);
  }
}

// The part of the kernel that follows from these of its reductions.
static tx_kernel part_after(const backward_lowerer *lowerer, tx_exprs results) {
  const tx_kernel *kernel = lowerer->kernel;
  tx_kernel part = {.row = kernel->row, .column = kernel->column, .names = kernel->names};
  TX_EACH (reduction, kernel->reductions)
    if (tx_is_among(results, reduction->result))
      TX_PUSH(lowerer->graph->context, part.reductions, *reduction);
  TX_EACH (store, kernel->stores)
    if (tx_mentions_any(lowerer->graph, store->value, results))
      TX_PUSH(lowerer->graph->context, part.stores, *store);
  return part;
}

static void lower_gradient(const backward_lowerer *lowerer, tx_attention_operand which) {
  tx_lowered_attention_backward *lowered = lowerer->lowered;
  const tx_stage *gradient = lowerer->backward->gradients[which];
  tx_product_form *form = &lowered->result_forms[which];
  *form = lowered->forms[TX_QK];
  form->rows[0] = which == TX_QUERIES ? form->column : form->rows[0];
  form->column = form->depth;
  form->outputs = form->count;
  if (!gradient)
    return;
  form->axes[form->column] =
      tx_last_axis(lowerer->graph, lowerer->backward->scores, gradient->shape[gradient->rank - 1]);
  lowered->terms[which] = tx_inner_value_of(lowerer->kernel, lowerer->backward->terms[which]);
  tx_kernel part =
      part_after(lowerer, (tx_exprs){(tx_expr[]){tx_result_of(lowerer->kernel, gradient)}, 1, 1});
  lowered->epilogues[which] =
      which == TX_QUERIES ? (tx_epilogue){.kernel = part} : tx_plan_epilogue(lowerer->analysis, form, part);
}

static void lower_other_results(const backward_lowerer *lowerer) {
  tx_context *context = lowerer->graph->context;
  tx_lowered_attention_backward *lowered = lowerer->lowered;
  tx_exprs sums = {0};
  TX_EACH (reduction, lowerer->kernel->reductions)
    if (!reduction->stage->precision_parts) {
      TX_PUSH(context, lowered->sums, (tx_pair_variable){reduction->result, reduction->term});
      TX_PUSH(context, sums, reduction->result);
    }
  lowered->per_key = part_after(lowerer, sums);
  TX_EACH (store, lowerer->kernel->stores)
    if (store->stage->owner && store->stage->kind == TX_STAGE_MAP)
      TX_PUSH(context, lowered->stored_terms, *store);
}

void tx_lower_attention_backward(const tx_access_analysis *analysis, tx_kernel *kernel) {
  tx_graph *graph = analysis->graph;
  const tx_attention_backward *backward = kernel->composite->backward;
  tx_lowered_attention_backward *lowered = TX_NEW(graph->context, tx_lowered_attention_backward);
  backward_lowerer lowerer = {analysis, graph, kernel, backward, lowered};
  lowered->forms = tx_forms_of_attention_backward(graph, backward);
  lowered->key_mask = tx_inner_value_of(kernel, backward->key_mask);
  if (!lowered->key_mask && tx_overruns_keys(lowered->forms, &lowered->forms->a))
    lowered->key_mask = tx_boolean(graph, true);
  lowered->verdicts = tx_inner_value_of(kernel, backward->verdicts);
  for (int k = TX_QK; k <= TX_PV; k++)
    lowered->head_blocks[k] =
        (int)tx_divide_up(tx_axis_size(&lowered->forms[k], lowered->forms[k].depth), TX_SWIZZLE_COLUMNS);
  for (int which = 0; which < TX_ATTENTION_OPERANDS; which++)
    lower_gradient(&lowerer, which);
  // They share a staging buffer, and the threads' own stores do not wait for TMA to have read it.
  tx_epilogue *by_keys = &lowered->epilogues[TX_KEYS], *by_values = &lowered->epilogues[TX_VALUES];
  if (lowered->terms[TX_KEYS] && lowered->terms[TX_VALUES])
    by_keys->by_tma = by_values->by_tma = by_keys->by_tma && by_values->by_tma;
  lower_other_results(&lowerer);
  define_variables(&lowerer);
  kernel->lowered = lowered;
  kernel->tensor_flops = count_work(backward);
}

// ---- Schedules

typedef struct {
  const tx_access_analysis *analysis;
  const tx_lowered_attention_backward *lowered;
  const tx_attention_backward *backward;
  double heads, keys, queries; // that no tile sums over; and of one such head
  double sharers;              // the heads of queries that it has
  bool has_long_terms;         // as with random numbers, which then need registers of their own
  bool is_uneven;              // the mask may leave some keys more queries than others
  bool has_gaps;               // then it is taken to have sinks: first keys that all queries see
} backward_model;

// Of one side of both products. The second may lack it.
static int bytes_of_heads(const backward_model *model, int rows, const tx_view *first,
                          const tx_view *second) {
  const int *head_blocks = model->lowered->head_blocks;
  int tiles = head_blocks[TX_QK] * tx_count_parts(first) +
              (second->rank ? head_blocks[TX_PV] * tx_count_parts(second) : 0);
  return rows * tiles * TX_SWIZZLE_BYTES;
}

static int count_parts(const backward_model *model) { return model->backward->scores->precision_parts; }

// The smallest tile, with one stage, the scores' gradients, and room for the tables.
bool tx_split_backward_fits(const tx_target *target, const int *tiles, int upstream) {
  int rows = GROUP_ROWS / 2 * (tiles[TX_KEYS] + tiles[TX_VALUES] + 1) +
             TX_ACCUMULATOR_ROWS * (tiles[TX_QUERIES] + upstream + 1);
  return rows * TX_SWIZZLE_BYTES <= target->shared_bytes;
}

static bool lay_out_shared_memory(const backward_model *model, tx_attention_backward_params *params) {
  const tx_lowered_attention_backward *lowered = model->lowered;
  tx_tile_params *tile = &params->tile;
  bool has_producer = tile->family->producer_warps > 0;
  params->key_stage_bytes =
      bytes_of_heads(model, tile->rows, &lowered->forms[TX_QK].a, &lowered->forms[TX_PV].a);
  params->stage_bytes =
      bytes_of_heads(model, tile->columns, &lowered->forms[TX_QK].b, &lowered->forms[TX_PV].b);
  params->query_offset = params->key_stages * params->key_stage_bytes;
  params->transposed_offset = params->query_offset + tile->stages * params->stage_bytes;
  int transposed = lowered->terms[TX_QUERIES]
                       ? (int)tx_divide_up(tile->columns * count_parts(model), TX_SWIZZLE_COLUMNS) *
                             tile->rows * TX_SWIZZLE_BYTES * (has_producer ? 2 : 1)
                       : 0;
  int operands = params->transposed_offset + transposed,
      tables = tile->stages * lowered->query_values.count * tile->columns * (int)sizeof(float),
      pipelines = params->key_stages + tile->stages, headers = pipelines * HEADER_BYTES,
      barriers = (pipelines + 2 + tile->rows / GROUP_ROWS) * TX_STAGE_BARRIER_BYTES;
  bool fits =
      tx_fit_shared_memory(&model->analysis->variant->target, tile,
                           operands + (has_producer ? 0 : tables + headers), tables + headers + barriers);
  params->tables = has_producer ? tile->barriers : operands;
  params->headers = params->tables + tables;
  params->barriers = params->headers + headers;
  return fits;
}

static int count_accumulators(const backward_model *model, const tx_tile_params *tile) {
  const tx_lowered_attention_backward *lowered = model->lowered;
  return tile->columns * (count_parts(model) + 1) / 2 +
         ((lowered->terms[TX_KEYS] ? lowered->head_blocks[TX_QK] : 0) +
          (lowered->terms[TX_VALUES] ? lowered->head_blocks[TX_PV] : 0)) *
             TX_SWIZZLE_COLUMNS / 2;
}

// Of an average work tile. An uneven mask is taken to be a triangle.
static double count_steps(const backward_model *model, const tx_tile_params *tile) {
  double queries =
      model->is_uneven ? TX_MIN(model->queries, (model->queries + tile->rows) / 2) : model->queries;
  if (model->lowered->verdicts && model->is_uneven)
    queries = TX_MIN(queries, SPARSE_QUERIES);
  return model->sharers * ceil(queries / tile->columns);
}

// A lone group of warps cannot hide its element-wise work. A second stage of keys hides their loading.
static double count_cycles(const backward_model *model, const tx_attention_backward_params *params) {
  const tx_tile_params *tile = &params->tile;
  double blocks = model->analysis->kernel->tensor_flops / 2 / tx_stage_elements(model->backward->scores) /
                  TX_SWIZZLE_COLUMNS,
         products = tile->rows * tile->columns * blocks *
                    tx_count_products_of_parts(count_parts(model), count_parts(model)) /
                    tile->family->scores_per_cycle[1];
  bool adds_by_tma = tile->family->producer_warps && model->lowered->terms[TX_QUERIES];
  double step = TX_MAX(STEP_CYCLES + products * (tile->rows * tile->blocks_per_sm > GROUP_ROWS ? 1 : 2),
                       adds_by_tma ? ADD_CYCLES : 0),
         ends = (double)ENDS_CYCLES / params->key_stages + (tile->stages > 2 ? 0 : step / 4);
  if (model->has_long_terms && count_accumulators(model, tile) > ROOMY_ACCUMULATORS)
    step *= 2;
  double work_tiles = model->heads * ceil(model->keys / tile->rows);
  return ceil(work_tiles / model->analysis->variant->target.multiprocessors) *
         (count_steps(model, tile) * step + ends);
}

// Under an uneven mask, the last heads must also leave enough short work tiles to fill up behind the long.
static void list_orders(const backward_model *model, tx_candidates *candidates,
                        tx_attention_backward_params params) {
  double blocks = model->analysis->variant->target.multiprocessors * params.tile.blocks_per_sm,
         fewest = SPACING * blocks / count_steps(model, &params.tile);
  if (model->is_uneven)
    fewest = TX_MAX(fewest, 2 * blocks / ceil(model->keys / params.tile.rows));
  static const double choices[][2] = {{1, 1}, {2, 1.02}, {0.5, 1.04}, {4, 1.08}};
  for (int k = 0; k < TX_COUNT(choices); k++) {
    params.interleaved_heads =
        (int)ceil(model->heads / TX_MAX(round(model->heads / ceil(fewest * choices[k][0])), 1));
    double cycles = count_cycles(model, &params) * choices[k][1];
    params.reversed = false;
    TX_ADD_CANDIDATE(candidates, params, cycles);
    params.reversed = true;
    if (model->lowered->terms[TX_QUERIES] && (model->has_gaps || model->lowered->verdicts))
      TX_ADD_CANDIDATE(candidates, params, cycles * (model->has_gaps ? 0.99 : 1.01));
  }
}

// With as many stages of queries as there is room for.
static void list_tile(const backward_model *model, tx_candidates *candidates, tx_tile_params tile) {
  bool has_producer = tile.family->producer_warps > 0;
  if (count_accumulators(model, &tile) > MOST_ACCUMULATORS)
    return;
  for (int key_stages = has_producer ? 2 : 1; key_stages >= 1; key_stages--)
    for (tile.stages = has_producer ? MOST_STAGES : 2; tile.stages >= (count_parts(model) > 1 ? 1 : 2);
         tile.stages--) {
      tx_attention_backward_params params = {tile, .key_stages = key_stages};
      if (!lay_out_shared_memory(model, &params))
        continue;
      list_orders(model, candidates, params);
      if (tile.stages == MOST_STAGES)
        return;
      break;
    }
}

static backward_model model_of(const tx_access_analysis *analysis) {
  const tx_lowered_attention_backward *lowered = analysis->kernel->lowered;
  const tx_attention_backward *backward = analysis->kernel->composite->backward;
  const tx_stage *scores = backward->scores;
  unsigned key = 1U << (scores->rank - 1), row = 1U << backward->row;
  return (backward_model){
      analysis,
      lowered,
      backward,
      .heads = tx_most_points(scores, (key - 1) & ~backward->shared),
      .keys = tx_most_points(scores, key),
      .queries = tx_most_points(scores, row),
      .sharers = tx_most_points(scores, backward->shared & ~row),
      .has_long_terms =
          lowered->condition.value ||
          tx_nodes_cost(tx_nodes(analysis->graph, lowered->terms, TX_ATTENTION_OPERANDS)) > LONG_TERMS,
      .has_gaps = lowered->mask.value &&
                  tx_leaves_gaps(analysis->graph, lowered->mask.value, scores->domain[scores->rank - 1]),
      .is_uneven = lowered->mask.value && lowered->mask.value->indices & row};
}

void tx_list_attention_backward(const tx_access_analysis *analysis, tx_candidates *candidates) {
  backward_model model = model_of(analysis);
  const tx_lowered_attention_backward *lowered = model.lowered;
  tx_tile_params tile = {tx_family_for(analysis), .splits = 1,
                         .rolls_epilogue = tx_should_roll(&lowered->epilogues[TX_KEYS], false) ||
                                           tx_should_roll(&lowered->epilogues[TX_VALUES], false)};
  bool is_wgmma = tile.family == &tx_wgmma;
  for (tile.rows = 2 * GROUP_ROWS; tile.rows >= (is_wgmma ? GROUP_ROWS : GROUP_ROWS / 2); tile.rows /= 2) {
    tile.warps = tile.rows / TX_ACCUMULATOR_ROWS;
    int fewest = is_wgmma ? TX_SWIZZLE_COLUMNS : TX_MAX(TX_ACCUMULATOR_ROWS, tile.rows / 4);
    for (tile.columns = is_wgmma ? 128 : 64; tile.columns >= fewest; tile.columns /= 2)
      for (tile.blocks_per_sm = is_wgmma || tile.rows > GROUP_ROWS ? 1 : 2; tile.blocks_per_sm >= 1;
           tile.blocks_per_sm--)
        list_tile(&model, candidates, tile);
  }
  // Lengths change from run to run, so the tuner's would mislead it.
  if (lowered->mask.value && lowered->mask.value->contents & TX_HAS_DATA)
    candidates->count = TX_MIN(candidates->count, lowered->verdicts ? TUNED_SPARSE_SCHEDULES : 1);
}

tx_schedule tx_describe_attention_backward(tx_writer *text, const tx_kernel *kernel, const void *params) {
  const tx_attention_backward_params *own = params;
  (void)kernel;
  const char *words = tx_format(text->context, ", key stages %d, heads %d%s", own->key_stages,
                                own->interleaved_heads, own->reversed ? ", reversed" : "");
  return tx_describe_tile(text, &own->tile, words, 1);
}
