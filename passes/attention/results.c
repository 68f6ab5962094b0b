// Decides how the backward kernel gives each gradient, and whether there can be such a kernel.
#include "passes/attention/builder.h"
#include "passes/gemm/operands.h"

enum { MOST_SUMS = 4, KEYS_OF_A_BLOCK = 128 };

typedef struct {
  const tx_attention_builder *builder;
  const tx_attention_match *match;
  tx_graph *graph;
  tx_backward_plan *plan;
  tx_expr upstream;             // in the match's terms; or NULL
  const tx_stage *upstream_sum; // of which that is a factor
  int sums;                     // results of the kind TX_SUM_BY_KEY
} backward_planner;

static tx_expr source_of(const backward_planner *planner, const tx_stage *sum, tx_expr value) {
  return tx_operand_of(planner->graph, sum, value).value;
}

// The axes along which the keys and values stay the same, and the longest of them.
static void find_shared_axes(const backward_planner *planner) {
  const tx_attention_builder *builder = planner->builder;
  const tx_attention_match *match = planner->match;
  tx_backward_plan *plan = planner->plan;
  unsigned used = tx_on_axes(builder, match->operands[TX_KEYS])->indices |
                  tx_on_axes(builder, match->operands[TX_VALUES])->indices,
           moving = tx_on_axes(builder, match->operands[TX_QUERIES])->indices;
  if (match->upstream_values)
    used |= tx_on_axes(builder, match->upstream_values)->indices;
  plan->row = -1;
  for (int axis = 0; axis < builder->queries; axis++) {
    int64_t last = builder->axes[axis]->range.high;
    plan->shared |= (used >> axis & 1) ? 0 : 1U << axis;
    if ((plan->shared & moving) >> axis & 1 &&
        last > (plan->row < 0 ? 0 : builder->axes[plan->row]->range.high))
      plan->row = axis;
  }
}

// ---- Kinds

// Whether a gradient's operand is this one of the kernel's, which runs along `along`. What does not may be
// left outside. It may be guarded against NaN where its term is zero, as for padding.
static bool has_operand(const backward_planner *planner, tx_backward_result *result, tx_expr wanted,
                        tx_expr head_axis, tx_expr along) {
  tx_graph *graph = planner->graph;
  const tx_attention_match *match = planner->match;
  const tx_pair_gradient *gradient = result->gradient;
  if (tx_extent(gradient->own_axis) != tx_extent(head_axis))
    return false;
  wanted = tx_without_checks(graph, tx_substitute(graph, wanted, &head_axis, &gradient->own_axis, 1));
  wanted = tx_without_single_indices(graph, wanted);
  for (int takes_all = 1; takes_all >= 0; takes_all--) {
    tx_expr inside = result->outside = NULL;
    result->guard = tx_boolean(graph, true);
    TX_EACH (factor, gradient->operand) {
      tx_expr *place = takes_all || factor->value->indices & along->indices ? &inside : &result->outside;
      *place = tx_apply_factor(graph, *place, *factor);
    }
    while (inside) {
      tx_expr sides[2] = {NULL, NULL};
      tx_split_product(match, inside, gradient->own_axis, &result->outside, sides);
      inside = !sides[0] == !sides[1] ? NULL : source_of(planner, gradient->stage, sides[!sides[0]]);
      if (inside && tx_is_same_product(match, tx_without_checks(graph, inside), wanted))
        return true;
      if (!inside || inside->op != TX_OP_SELECT || !tx_equals_real(inside->operands[2], 0))
        break;
      result->guard = tx_and(graph, result->guard, inside->operands[0]);
      inside = inside->operands[1];
    }
  }
  return false;
}

// Where no gradient by the weights is needed, the values' gradient tells what is upstream.
static bool has_upstream(backward_planner *planner, tx_backward_result *result, tx_expr row) {
  tx_graph *graph = planner->graph;
  const tx_attention_match *match = planner->match;
  const tx_pair_gradient *gradient = result->gradient;
  if (planner->upstream)
    return has_operand(planner, result, planner->upstream, match->value_axis, row);
  tx_expr operand = tx_apply_factors(graph, NULL, gradient->operand);
  if (tx_extent(gradient->own_axis) != tx_extent(match->value_axis) ||
      tx_mentions(graph, operand, match->key))
    return false;
  result->outside = NULL;
  planner->upstream_sum = gradient->stage;
  planner->upstream = source_of(planner, gradient->stage,
                                tx_substitute(graph, operand, &gradient->own_axis, &match->value_axis, 1));
  return true;
}

// Whether the indices that the gradient's stage can drop are just the axes that are summed away.
static bool sums_whole_axes(const backward_planner *planner, const tx_backward_result *result) {
  tx_graph *graph = planner->graph;
  const tx_attention_builder *builder = planner->builder;
  const tx_stage *stage = result->gradient->stage;
  tx_expr axes[TX_MAX_DOMAIN], dropped[TX_MAX_DOMAIN];
  unsigned used = 0;
  for (int axis = 0; axis < builder->model.rank; axis++)
    if (result->kept >> axis & 1)
      used |= tx_at_reader(planner->match, builder->before[axis], result->gradient->read, NULL)->indices;
  int count = tx_pick_indices(&builder->model, tx_output_indices(&builder->model) & ~result->kept, axes);
  return tx_count_points(graph, axes, count) ==
         tx_count_points(graph, dropped, tx_pick_indices(stage, tx_reduced_indices(stage) & ~used, dropped));
}

// A bounded size of at most 1 leaves no index in a gradient's terms, but shows in its shape.
static unsigned find_kept_axes(const tx_attention_builder *builder, const tx_pair_gradient *gradient) {
  unsigned kept = 0;
  for (int k = 0; k < gradient->stage->rank; k++) {
    tx_expr extent = tx_extent(gradient->stage->domain[k]);
    kept |= tx_on_axes(builder, gradient->point[k])->indices;
    for (int axis = 0; extent->range.high == 1 && !tx_is_constant(extent) && axis < builder->queries; axis++)
      kept |= tx_extent(builder->axes[axis]) == extent ? 1U << axis : 0;
  }
  return kept & tx_output_indices(&builder->model);
}

// The kernel has one product of each kind. Gradients that differ only in what is left outside share it.
static bool is_available(const backward_planner *planner, int kind, tx_expr term) {
  TX_EACH (result, planner->plan->results)
    if (result->kind == kind)
      return result->gradient->term == term;
  return true;
}

static int kind_of(backward_planner *planner, tx_backward_result *result) {
  const tx_attention_builder *builder = planner->builder;
  const tx_attention_match *match = planner->match;
  const tx_pair_gradient *gradient = result->gradient;
  const tx_stage *stage = gradient->stage;
  if (stage->kind != TX_STAGE_REDUCE || stage->combine != TX_COMBINE_SUM)
    return TX_STORED_TERM;
  result->kept = find_kept_axes(builder, gradient);
  bool sums_keys = !(result->kept >> builder->queries & 1),
       sums_rows = !(result->kept >> planner->plan->row & 1);
  tx_expr depth = match->scores->domain[match->scores->rank], row = builder->before[planner->plan->row];
  if (!sums_whole_axes(planner, result))
    return TX_STORED_TERM;
  if (gradient->operand.count == 0)
    return sums_rows && !gradient->own_axis && planner->sums < MOST_SUMS ? TX_SUM_BY_KEY : TX_STORED_TERM;
  if (sums_keys && is_available(planner, TX_QUERIES, gradient->term) &&
      has_operand(planner, result, match->operands[TX_KEYS], depth, match->key))
    return TX_QUERIES;
  if (sums_rows && is_available(planner, TX_KEYS, gradient->term) &&
      has_operand(planner, result, match->operands[TX_QUERIES], depth, row))
    return TX_KEYS;
  return sums_rows && is_available(planner, TX_VALUES, gradient->term) && has_upstream(planner, result, row)
             ? TX_VALUES
             : TX_STORED_TERM;
}

// The axes along which the factors outside vary are summed only after those. The kernel's own cannot be.
static bool can_leave_outside(const backward_planner *planner, tx_backward_result *result, int kind) {
  const tx_attention_builder *builder = planner->builder;
  result->kept |= tx_on_axes(builder, result->outside)->indices & tx_output_indices(&builder->model);
  return !(result->kept >> (kind == TX_QUERIES ? builder->queries : planner->plan->row) & 1) &&
         sums_whole_axes(planner, result);
}

static int checked_kind_of(backward_planner *planner, tx_backward_result *result) {
  int kind = kind_of(planner, result);
  if (kind < TX_SUM_BY_KEY && result->outside && !can_leave_outside(planner, result, kind))
    kind = TX_STORED_TERM;
  if (kind == TX_STORED_TERM)
    result->outside = tx_apply_factors(planner->graph, NULL, result->gradient->operand);
  else if (kind != TX_QUERIES)
    planner->plan->shared &= ~result->kept;
  planner->sums += kind == TX_SUM_BY_KEY;
  return kind;
}

// ---- Requirements

// A block has a tile of keys for all the queries that share them.
static bool fills_the_gpu(const backward_planner *planner) {
  const tx_attention_builder *builder = planner->builder;
  double keys = (double)tx_extent(planner->match->key)->range.high,
         heads = tx_most_points(&builder->model, ((1U << builder->queries) - 1) & ~planner->plan->shared);
  return heads * ceil(keys / KEYS_OF_A_BLOCK) >=
         planner->match->variant->target.multiprocessors * planner->graph->threshold_scale;
}

// Without a softmax, two products with one set of keys are a perceptron's, whose hidden layer must be large
// for fusion to pay.
static bool is_better_apart(const backward_planner *planner) {
  const tx_attention_builder *builder = planner->builder;
  const tx_attention_match *match = planner->match;
  bool has_few_keys =
           tx_extent(builder->axes[planner->plan->row])->range.high > 2 * tx_extent(match->key)->range.high,
       is_perceptron =
           tx_equals(match->output->mask, 1) &&
           (match->operands[TX_KEYS]->indices & tx_output_indices(match->scores)) == match->key->indices;
  return (has_few_keys && !fills_the_gpu(planner)) || (is_perceptron && !tx_has_large_scores(match));
}

// As in the gradient of a perceptron whose forward pass is not fused: its hidden values are in memory anyway.
static bool reads_stored_scores(const backward_planner *planner) {
  const tx_attention_match *match = planner->match;
  tx_expr row = planner->builder->before[planner->plan->row];
  tx_exprs reads = tx_find_nodes(planner->graph, match->output->score, TX_OP_READ);
  TX_EACH (read, reads)
    if (match->scores->is_derived && (*read)->stage->kind == TX_STAGE_REDUCE &&
        tx_mentions(planner->graph, *read, match->key) && (*read)->indices & row->indices)
      return true;
  return false;
}

static void mark_inputs(tx_graph *graph, tx_expr expr, bool *is_needed) {
  tx_exprs reads = expr ? tx_find_nodes(graph, expr, TX_OP_READ) : (tx_exprs){0};
  TX_EACH (read, reads)
    is_needed[(*read)->stage->id] = true;
}

// As with a second derivative, or a maximum whose own gradient does not cancel.
static bool needs_own_results(const backward_planner *planner) {
  tx_graph *graph = planner->graph;
  const tx_attention_match *match = planner->match;
  bool *is_needed = TX_NEW_ARRAY(graph->context, bool, graph->stages.count);
  int first = graph->stages.count;
  mark_inputs(graph, planner->upstream, is_needed);
  mark_inputs(graph, match->upstream_values, is_needed);
  TX_EACH (gradient, match->gradients) {
    mark_inputs(graph, gradient->term, is_needed);
    first = TX_MIN(first, gradient->stage->id);
  }
  for (int id = graph->stages.count - 1; id > first; id--) {
    tx_stages inputs =
        is_needed[id] ? tx_stage_inputs(graph, tx_outermost(graph->stages.items[id])) : (tx_stages){0};
    TX_EACH (input, inputs)
      is_needed[(*input)->id] = true;
  }
  TX_EACH (gradient, match->gradients)
    if (is_needed[gradient->stage->id])
      return true;
  return false;
}

// The kernel rounds a term with its scale, and with no regard for its size. A softmax's weights are at
// most 1.
static bool fits_f16(const backward_planner *planner, const tx_backward_result *result) {
  const double largest_scale = 64;
  const tx_key_reduction *output = planner->match->output;
  tx_gemm_operands found;
  if (!tx_find_gemm_operands(planner->graph, result->gradient->stage, &found))
    return result->kind == TX_VALUES && output->power && !output->gate;
  bool is_bounded = result->kind == TX_VALUES && output->power && !output->gate;
  for (int side = 0; side < 2; side++)
    if (!is_bounded && (found.sides[side].keeps_range || found.sides[side].type == TX_F32))
      return false;
  double scale = found.scale && tx_is_constant(found.scale) ? fabs(found.scale->value.real) : 1;
  return scale <= largest_scale && scale >= 1 / largest_scale;
}

// What the program keeps in f32 may be far outside the range of f16.
static bool keeps_range(const backward_planner *planner) {
  const tx_stage *product = planner->match->weight_gradients;
  if (planner->plan->type != TX_F16)
    return true;
  TX_EACH (result, planner->plan->results) {
    if (result->kind < TX_SUM_BY_KEY && !fits_f16(planner, result))
      return false;
    product = !product && result->kind == TX_VALUES ? result->gradient->stage : product;
  }
  return !product || tx_operand_of(planner->graph, product, planner->upstream).type != TX_F32;
}

// ---- Operands

// They are factors of `sum`.
static bool prepare_product(const backward_planner *planner, const tx_stage *sum, tx_expr *operands,
                            tx_expr head_axis) {
  const tx_attention_builder *builder = planner->builder;
  const tx_backward_plan *plan = planner->plan;
  tx_product_form form;
  for (int side = 0; side < 2; side++)
    operands[side] = tx_chosen_if_any(builder, tx_on_axes(builder, operands[side]));
  unsigned unfit = tx_find_pair_form(planner->graph, &builder->model, plan->row, head_axis, operands, &form);
  for (int side = 0; side < 2; side++) {
    if (!operands[side])
      continue;
    int parts = tx_count_operand_parts(planner->match, sum, operands[side]);
    bool serves = !(unfit >> side & 1) && tx_serves_as_operand(builder, operands[side], plan->type, parts) &&
                  (side > 0 || !tx_has_short_pages(&form.a));
    if (!serves && !(operands[side] = tx_repack(builder, operands[side], head_axis, plan->type, parts)))
      return false;
  }
  return !tx_find_pair_form(planner->graph, &builder->model, plan->row, head_axis, operands, &form);
}

// The kernel clears the keys that the program guards. Queries are cleared in a copy, where they count for
// nothing.
static tx_expr guarded_queries(const backward_planner *planner) {
  tx_graph *graph = planner->graph;
  tx_expr queries = planner->match->operands[TX_QUERIES], guard = tx_boolean(graph, true);
  tx_exprs terms = {0};
  TX_EACH (result, planner->plan->results) {
    TX_PUSH(graph->context, terms, result->gradient->term);
    guard = result->kind == TX_KEYS ? result->guard : guard;
  }
  return tx_select(graph, tx_masking_conjuncts(graph, terms, guard), queries, tx_zero(graph, queries->type));
}

static bool prepare_products(const backward_planner *planner) {
  const tx_attention_builder *builder = planner->builder;
  const tx_attention_match *match = planner->match;
  tx_expr(*operands)[2] = planner->plan->operands;
  operands[TX_QK][0] = match->operands[TX_KEYS];
  operands[TX_QK][1] = guarded_queries(planner);
  operands[TX_PV][0] =
      match->weight_gradients ? source_of(planner, match->weight_gradients, match->upstream_values) : NULL;
  operands[TX_PV][1] = planner->upstream;
  return prepare_product(planner, match->scores, operands[TX_QK], builder->axes[builder->model.rank]) &&
         prepare_product(planner, planner->upstream_sum, operands[TX_PV],
                         builder->axes[builder->model.depth]);
}

const char *tx_plan_backward(const tx_attention_builder *builder, tx_dtype type, tx_backward_plan *plan) {
  const tx_attention_match *match = builder->match;
  backward_planner planner = {builder, match, builder->graph, .plan = plan,
                              .upstream_sum = match->weight_gradients};
  plan->type = type;
  if (match->weight_gradients)
    planner.upstream = source_of(&planner, match->weight_gradients, match->upstream);
  find_shared_axes(&planner);
  if (plan->row < 0)
    return "its gradient is taken, and no two queries share their keys";
  TX_EACH (gradient, match->gradients) {
    tx_backward_result result = {.gradient = gradient};
    result.kind = checked_kind_of(&planner, &result);
    TX_PUSH(planner.graph->context, plan->results, result);
  }
  if (!fills_the_gpu(&planner))
    plan->shared = 1U << plan->row;
  if ((!match->output->power && is_better_apart(&planner)) || reads_stored_scores(&planner))
    return "separate products are faster";
  if (needs_own_results(&planner))
    return "its gradient needs more than one pass over the scores";
  if (!keeps_range(&planner))
    return "its weights or gradients may leave the range of f16; convert them to f16, or use bf16";
  return prepare_products(&planner) ? NULL : "the gradient by its output differs from key to key";
}
