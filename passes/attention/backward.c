// Makes the stages of ir/attention_backward.h. The program's own gradients become maps or short sums of
// their results.
#include "ir/analysis/logic.h"
#include "ir/analysis/rounding.h"
#include "passes/attention/builder.h"
#include "passes/edit.h"

enum {
  MOST_HELD_COLUMNS = 256, // of the keys' and values' gradients together, that a warp has registers for
  ADDED_COLUMNS = 4        // of the queries' gradient, that are added at once
};

typedef struct {
  tx_attention_builder *common;
  tx_graph *graph;
  const tx_backward_plan *plan;
  tx_expr mask, key_mask; // over the axes
  tx_backward_weight weight;
  tx_exprs terms;     // of each result, in the match's terms
  tx_stage **results; // likewise: the inner stage that gives it

  // Of the composite at hand.
  tx_attention_backward *backward;
  tx_expr variables[3], reads[3]; // the raw score, the raw gradient and the weight
} backward_builder;

static tx_stage *placed(const backward_builder *builder, tx_stage *stage) {
  return tx_placed_like(stage, builder->common->match->scores);
}

static tx_expr over_axes(const backward_builder *builder, tx_expr expr) {
  expr = tx_approximate_scores(builder->common, tx_on_axes(builder->common, expr));
  for (int k = 0; k < TX_COUNT(builder->reads); k++)
    if (builder->reads[k])
      expr = tx_substitute(builder->graph, expr, &builder->variables[k], &builder->reads[k], 1);
  return expr;
}

// ---- Inner stages

static tx_expr add_product(const backward_builder *builder, int which, tx_stage **stage) {
  const tx_attention_builder *common = builder->common;
  const tx_expr *operands = builder->plan->operands[which];
  tx_expr indices[TX_MAX_DOMAIN];
  int rank = common->model.rank;
  for (int k = 0; k <= rank; k++)
    indices[k] = common->axes[k + (k == rank && which == TX_PV)];
  *stage = placed(builder, tx_stage_reduce(builder->graph, TX_F32, TX_COMBINE_SUM, indices, rank, rank + 1,
                                           tx_multiply(builder->graph, operands[0], operands[1])));
  (*stage)->precision_parts = common->match->precision_parts;
  return tx_read(builder->graph, *stage, common->axes);
}

static tx_expr add_weights(const backward_builder *builder) {
  tx_graph *graph = builder->graph;
  const tx_attention_builder *common = builder->common;
  const tx_backward_weight *weight = &builder->weight;
  tx_stage *center =
      tx_stage_map(graph, TX_F32, common->axes, common->queries, tx_on_axes(common, weight->center));
  builder->backward->center = placed(builder, center);
  tx_expr parts[] = {
      tx_subtract(graph, over_axes(builder, weight->score), tx_read(graph, center, common->axes)),
      tx_real(graph, TX_F32, weight->scale_log2), tx_on_axes(common, weight->shift)};
  return tx_add_pair_map(common, &builder->backward->weights,
                         tx_unary(graph, TX_OP_FAST_EXP2, tx_apply(graph, TX_OP_FMA, parts)));
}

// The axes of a result, and after them those that it sums over. Returns how many it has of the first.
static int list_axes(const backward_builder *builder, int kind, tx_expr head_axis, tx_expr *indices) {
  const tx_stage *model = &builder->common->model;
  unsigned all = tx_output_indices(model), row = 1U << builder->plan->row,
           summed = kind == TX_STORED_TERM ? 0
                    : kind == TX_QUERIES   ? 1U << builder->common->queries
                                           : builder->plan->shared;
  int rank = tx_pick_indices(model, all & ~summed & ~(kind == TX_QUERIES ? row : 0), indices);
  if (kind == TX_QUERIES)
    indices[rank++] = model->domain[builder->plan->row];
  if (head_axis)
    indices[rank++] = head_axis;
  tx_pick_indices(model, summed, indices + rank);
  return rank;
}

// What the term is multiplied by, along a new index.
static tx_expr operand_of(const backward_builder *builder, int kind, tx_expr *head_axis) {
  tx_graph *graph = builder->graph;
  const tx_attention_builder *common = builder->common;
  tx_expr old = common->axes[common->model.rank + (kind == TX_VALUES)], extent = tx_extent(old);
  if (kind == TX_QUERIES)
    extent = tx_times(graph, tx_quotient_up(graph, extent, ADDED_COLUMNS), ADDED_COLUMNS);
  *head_axis = tx_fresh_index(graph, extent);
  tx_expr operand =
      tx_substitute(graph, builder->plan->operands[kind == TX_VALUES ? TX_PV : TX_QK][kind != TX_QUERIES],
                    &old, head_axis, 1);
  if (kind != TX_QUERIES || tx_equals(builder->key_mask, 1))
    return operand;
  return tx_select(graph, tx_add_pair_map(common, &builder->backward->key_mask, builder->key_mask), operand,
                   tx_zero(graph, TX_F32));
}

// As bits, the axes that a result has and its gradient is summed over.
static unsigned left_to_sum(const backward_builder *builder, const tx_backward_result *result) {
  const tx_attention_builder *common = builder->common;
  unsigned left = tx_output_indices(&common->model) & ~result->kept &
                  ~(result->kind == TX_QUERIES ? 1U << common->queries : builder->plan->shared);
  for (int axis = 0; axis < common->model.rank; axis++)
    left &= ~(tx_equals(tx_extent(common->axes[axis]), 1) ? 1U << axis : 0);
  return result->kind == TX_STORED_TERM ? 0 : left;
}

// The accumulators of the keys and values are rounded as they leave, if they are the whole gradient.
static tx_dtype type_of(const backward_builder *builder, const tx_backward_result *result) {
  const tx_stage *stage = result->gradient->stage;
  bool is_whole = (result->kind == TX_KEYS || result->kind == TX_VALUES) && !result->outside &&
                  !left_to_sum(builder, result) && builder->plan->shared >> builder->plan->row & 1;
  tx_expr axes[TX_MAX_DOMAIN];
  const tx_stage *model = &builder->common->model;
  int count = tx_pick_indices(model, tx_output_indices(model) & ~result->kept, axes);
  is_whole &= tx_count_terms(builder->graph, stage) == tx_count_points(builder->graph, axes, count);
  return is_whole && tx_may_round(stage) ? stage->type : TX_F32;
}

static tx_stage *add_result(const backward_builder *builder, const tx_backward_result *result, tx_expr term) {
  tx_graph *graph = builder->graph;
  const tx_attention_builder *common = builder->common;
  tx_attention_backward *backward = builder->backward;
  int kind = result->kind;
  tx_expr mask = backward->mask ? tx_read(graph, backward->mask, common->axes) : builder->mask,
          head_axis = NULL, indices[TX_MAX_DOMAIN];
  tx_stage *stage = NULL;
  term = tx_add_pair_map(common, &stage,
                         tx_select(graph, mask, over_axes(builder, term), tx_zero(graph, TX_F32)));
  if (kind == TX_STORED_TERM)
    return stage;
  if (kind != TX_SUM_BY_KEY) {
    backward->terms[kind] = stage;
    term = tx_multiply(graph, term, operand_of(builder, kind, &head_axis));
  }
  int rank = list_axes(builder, kind, head_axis, indices);
  stage = tx_stage_reduce(graph, type_of(builder, result), TX_COMBINE_SUM, indices, rank,
                          common->model.rank + (head_axis != NULL), term);
  if (kind != TX_SUM_BY_KEY) {
    stage->precision_parts = common->match->precision_parts;
    stage->realigns = kind == TX_QUERIES;
    backward->gradients[kind] = stage;
  }
  return tx_placed_like(stage, result->gradient->stage);
}

static bool is_used(const backward_builder *builder, const int *kernels, int kernel, tx_expr variable) {
  for (int k = 0; variable && k < builder->terms.count; k++)
    if (kernels[k] == kernel && tx_mentions(builder->graph, builder->terms.items[k], variable))
      return true;
  return false;
}

static void add_composite(backward_builder *builder, const int *kernels, int kernel) {
  tx_graph *graph = builder->graph;
  const tx_backward_plan *plan = builder->plan;
  int first = graph->stages.count;
  tx_attention_backward *backward = builder->backward = TX_NEW(graph->context, tx_attention_backward);
  *backward = (tx_attention_backward){.shared = plan->shared, .row = plan->row};
  builder->reads[0] = add_product(builder, TX_QK, &backward->scores);
  builder->reads[1] = is_used(builder, kernels, kernel, builder->variables[1])
                          ? add_product(builder, TX_PV, &backward->weight_gradients)
                          : NULL;
  if (!tx_equals(builder->mask, 1))
    tx_add_pair_map(builder->common, &backward->mask, builder->mask);
  builder->reads[2] = is_used(builder, kernels, kernel, builder->variables[2]) ? add_weights(builder) : NULL;
  tx_stages results = {0};
  for (int k = 0; k < plan->results.count; k++) {
    const tx_backward_result *result = &plan->results.items[k];
    if (kernels[k] != kernel)
      continue;
    builder->results[k] = result->kind < TX_SUM_BY_KEY ? backward->gradients[result->kind] : NULL;
    if (!builder->results[k]) {
      builder->results[k] = add_result(builder, result, builder->terms.items[k]);
      TX_PUSH(graph->context, results, builder->results[k]);
    }
  }
  tx_stage *composite = tx_stage_composite(graph, TX_STAGE_ATTENTION_BACKWARD, first, results);
  composite->backward = backward;
  composite->rounds_to = builder->common->match->precision_parts > 1 ? TX_F32 : plan->type;
}

// A kernel has registers for so many gradients, and one term for the queries' and the keys' both.
static void add_composites(backward_builder *builder) {
  const tx_attention_builder *common = builder->common;
  const tx_backward_plan *plan = builder->plan;
  tx_expr terms[TX_STORED_TERM + 1] = {0};
  int64_t columns = 0;
  for (int k = 0; k < plan->results.count; k++)
    terms[plan->results.items[k].kind] = builder->terms.items[k];
  for (int kind = TX_KEYS; kind <= TX_VALUES; kind++) {
    int64_t last = common->axes[common->model.rank + (kind == TX_VALUES)]->range.high;
    columns += terms[kind] ? (last / TX_SWIZZLE_COLUMNS + 1) * TX_SWIZZLE_COLUMNS : 0;
  }
  int *kernels = TX_NEW_ARRAY(builder->graph->context, int, plan->results.count);
  unsigned wanted = 0;
  for (int k = 0; k < plan->results.count; k++) {
    int kind = plan->results.items[k].kind;
    kernels[k] = kind == TX_VALUES && columns > MOST_HELD_COLUMNS                        ? 1
                 : kind == TX_QUERIES && terms[TX_KEYS] && terms[TX_KEYS] != terms[kind] ? 2
                                                                                         : 0;
    wanted |= 1U << kernels[k];
  }
  for (int kernel = 0; wanted >> kernel; kernel++)
    if (wanted >> kernel & 1)
      add_composite(builder, kernels, kernel);
}

// ---- The program's own stages

// Over the axes that it keeps, and the gradient's own.
static tx_expr read_result(const backward_builder *builder, const tx_backward_result *result,
                           tx_stage *stage) {
  tx_graph *graph = builder->graph;
  const tx_stage *model = &builder->common->model;
  tx_expr own_axis = result->kind < TX_SUM_BY_KEY ? result->gradient->own_axis : NULL, indices[TX_MAX_DOMAIN];
  list_axes(builder, result->kind, own_axis, indices);
  tx_expr value = tx_read(graph, stage, indices);
  if (result->kind == TX_STORED_TERM)
    return tx_select(graph, builder->mask, value, tx_zero(graph, TX_F32));
  unsigned left = left_to_sum(builder, result);
  int rank = tx_pick_indices(model, value->indices & ~left, indices);
  if (own_axis)
    indices[rank++] = own_axis;
  int depth = rank + tx_pick_indices(model, left, indices + rank);
  if (depth == rank)
    return value;
  stage = tx_stage_reduce(graph, TX_F32, TX_COMBINE_SUM, indices, rank, depth, value);
  return tx_read(graph, tx_placed_like(stage, result->gradient->stage), indices);
}

// From the match's terms and the gradient's own axis.
static tx_expr at_gradient(const backward_builder *builder, const tx_pair_gradient *gradient, tx_expr expr) {
  expr = tx_at_reader(builder->common->match, expr, gradient->read, NULL);
  return gradient->own_axis
             ? tx_substitute(builder->graph, expr, &gradient->own_axis, &gradient->own_index, 1)
             : expr;
}

// A sum keeps those of its indices that the kernel has not summed over.
static void replace_gradient(const backward_builder *builder, const tx_backward_result *result,
                             tx_stage *source) {
  tx_graph *graph = builder->graph;
  const tx_attention_builder *common = builder->common;
  tx_stage *stage = result->gradient->stage;
  tx_expr value = tx_substitute(graph, read_result(builder, result, source), common->axes, common->before,
                                common->model.rank);
  value = at_gradient(builder, result->gradient,
                      result->outside ? tx_multiply(graph, value, result->outside) : value);
  if (result->kind == TX_STORED_TERM) {
    stage->body = value;
    return;
  }
  tx_expr indices[TX_MAX_DOMAIN];
  int depth = tx_pick_indices(stage, tx_output_indices(stage) | value->indices, indices);
  if (depth > stage->rank) {
    tx_stage *sum = tx_stage_reduce(graph, TX_F32, TX_COMBINE_SUM, indices, stage->rank, depth, value);
    value = tx_read(graph, tx_placed_like(sum, stage), stage->domain);
  }
  tx_become_map(graph, stage, value);
}

static void settle_liveness(const tx_attention_match *match, int first, int last) {
  for (int id = first; id <= last; id++)
    if (tx_is_pair_liveness(match, match->graph->stages.items[id]))
      tx_become_map(match->graph, match->graph->stages.items[id], tx_boolean(match->graph, true));
}

// The values' term is the weights as the program has them, so it goes first.
static tx_backward_plan with_values_first(tx_context *context, tx_backward_plan plan) {
  TX_UNSHARE(context, plan.results);
  TX_EACH (result, plan.results)
    if (result->kind == TX_VALUES) {
      tx_backward_result values = *result;
      *result = plan.results.items[0];
      plan.results.items[0] = values;
    }
  return plan;
}

void tx_build_backward(tx_attention_builder *common, const tx_backward_plan *given) {
  tx_graph *graph = common->graph;
  const tx_attention_match *match = common->match;
  tx_backward_plan plan = with_values_first(graph->context, *given);
  backward_builder builder = {common, graph, &plan,
                              .results = TX_NEW_ARRAY(graph->context, tx_stage *, plan.results.count)};
  int count = plan.results.count;
  builder.terms = (tx_exprs){TX_NEW_ARRAY(graph->context, tx_expr, count), count, count};
  for (int k = 0; k < count; k++)
    builder.terms.items[k] = plan.results.items[k].gradient->term;
  tx_expr mask = tx_strip_common_mask(match, builder.terms);
  builder.weight = tx_factorise_terms(common, builder.terms, mask);
  builder.mask = tx_on_axes(common, mask);
  builder.key_mask = tx_on_axes(common, tx_for_some_user(graph, mask, match->operands[TX_KEYS]));
  builder.variables[0] = match->raw_score;
  builder.variables[1] = match->raw_gradient;
  builder.variables[2] = builder.weight.weight;
  add_composites(&builder);
  for (int k = 0; k < plan.results.count; k++)
    replace_gradient(&builder, &plan.results.items[k], builder.results[k]);
  if (match->weight_gradients)
    settle_liveness(match, match->weight_gradients->id, match->last);
}
