// Makes the stages of ir/attention.h. The program's own maximum and sums become maps of them: each is its
// term with the row maximum in place of the score, times what the kernel has summed.
#include "ir/analysis/logic.h"
#include "passes/attention/builder.h"
#include "passes/edit.h"
#include "passes/gemm/chosen.h"
#include "passes/gemm/operands.h"
#include "passes/graph/online_reduction.h"

enum { FEW_QUERIES = 256 };

// The kernel can clear whole values, for all the queries of a tile.
static bool can_clear(const tx_attention_builder *builder, tx_expr value_mask, tx_expr values) {
  tx_exprs indices = tx_find_nodes(builder->graph, value_mask, TX_OP_INDEX);
  TX_EACH (index, indices)
    if (*index == builder->axes[builder->model.depth] ||
        ((*index)->range.high > 0 && !tx_mentions(builder->graph, values, *index)))
      return false;
  return true;
}

// Short pages and bytes need mma.sync. Where wgmma would have many queries for each key, a copy costs less
// than that.
static bool has_many_queries(const tx_attention_builder *builder, const tx_product_form *form) {
  int box[TX_MOST_ROW_AXES];
  return tx_tensor_core_of(&builder->match->variant->target) == &tx_wgmma &&
         tx_shape_box(form, FEW_QUERIES, box) > 1;
}

// The forms, and whether this operand is a view in them.
static bool is_view(const tx_attention_builder *builder, const tx_expr *operands, int which,
                    tx_product_form *forms) {
  tx_expr value_axis = builder->axes[builder->model.depth];
  return !(tx_find_attention_forms(builder->graph, &builder->model, value_axis, operands, forms) >> which &
           1);
}

// Only the forward kernel widens bytes.
static bool take_as_bytes(const tx_attention_builder *builder, tx_expr *operands, int which, tx_dtype type) {
  tx_graph *graph = builder->graph;
  if (builder->match->gradients.count || builder->match->variant->unaligned)
    return false;
  int recomputed = graph->recomputed.count;
  tx_expr written = operands[which], bytes = tx_as_converted_bytes(builder, written, type);
  tx_product_form forms[2];
  operands[which] = bytes ? bytes : written;
  if (bytes && is_view(builder, operands, which, forms) && !has_many_queries(builder, forms))
    return true;
  operands[which] = written;
  graph->recomputed.count = recomputed;
  return false;
}

static bool is_read_in_place(const tx_attention_builder *builder, tx_expr *operands, int which, tx_dtype type,
                             int parts) {
  tx_product_form forms[2];
  if (which != TX_QUERIES && parts == 1 && take_as_bytes(builder, operands, which, type))
    return true;
  return tx_serves_as_operand(builder, operands[which], type, parts) &&
         is_view(builder, operands, which, forms) &&
         (which == TX_QUERIES || !tx_has_short_pages(&forms[which == TX_VALUES].b) ||
          !has_many_queries(builder, forms));
}

static tx_expr bare_source(const tx_attention_builder *builder, tx_expr operand) {
  tx_graph *graph = builder->graph;
  return tx_without_single_indices(
      graph, tx_without_checks(graph, tx_behind_copies(graph, tx_on_axes(builder, operand))));
}

// A tile of keys then serves as the values too, if they start at one of its swizzled tiles. Clearing a value
// may clear its key, so that must have no weight.
static void find_values_in_keys(const tx_attention_builder *builder) {
  tx_graph *graph = builder->graph;
  const tx_attention_match *match = builder->match;
  tx_expr depth = builder->axes[builder->model.rank], element = builder->axes[builder->model.depth],
          keys = bare_source(builder, match->operands[TX_KEYS]),
          values = bare_source(builder, match->operands[TX_VALUES]), mask = match->output->mask,
          others = tx_other_conjuncts(graph, match->value_mask, mask);
  if (!tx_equals(others, 1))
    others = tx_other_conjuncts(graph, others, tx_for_some_user(graph, mask, match->operands[TX_VALUES]));
  if (!tx_equals(others, 1))
    return;
  for (int first = 0; first + element->range.high <= depth->range.high; first += TX_SWIZZLE_COLUMNS)
    if (tx_substitute(graph, keys, &depth, (tx_expr[]){tx_plus(graph, element, first)}, 1) == values) {
      builder->attention->has_values_in_keys = true;
      builder->attention->first_value = first;
    }
}

// The queries come first, since they decide the shape of a tile.
static bool prepare_operands(tx_attention_builder *builder, tx_dtype type, tx_expr *operands) {
  const tx_attention_match *match = builder->match;
  tx_product_form forms[2];
  for (int k = 0; k < TX_ATTENTION_OPERANDS; k++)
    operands[k] = tx_chosen_if_any(builder, tx_on_axes(builder, match->operands[k]));
  tx_expr value_axis = builder->axes[builder->model.depth];
  tx_expr value_mask = tx_on_axes(builder, match->value_mask);
  bool copies_cache = false;
  for (int k = 0; k < TX_ATTENTION_OPERANDS; k++) {
    int parts = tx_count_operand_parts(match, k == TX_VALUES ? match->output->stage : match->scores,
                                       match->operands[k]);
    bool serves = is_read_in_place(builder, operands, k, type, parts);
    if (k == TX_VALUES && serves && can_clear(builder, value_mask, operands[k]))
      builder->value_mask = tx_equals(value_mask, 1) ? NULL : value_mask;
    else if (k == TX_VALUES) {
      operands[k] =
          tx_select(builder->graph, value_mask, operands[k], tx_zero(builder->graph, operands[k]->type));
      serves = false;
    }
    if (serves)
      continue;
    copies_cache |= k != TX_QUERIES;
    operands[k] =
        tx_repack(builder, operands[k], builder->axes[builder->model.rank + (k == TX_VALUES)], type, parts);
    if (!operands[k])
      return false;
  }
  if (tx_find_attention_forms(builder->graph, &builder->model, value_axis, operands, forms))
    return false;
  builder->attention->has_short_pages =
      tx_has_short_pages(&forms[TX_QK].b) || tx_has_short_pages(&forms[TX_PV].b);
  builder->attention->has_byte_cache = tx_has_bytes(&forms[TX_QK].b) || tx_has_bytes(&forms[TX_PV].b);
  if (tx_has_large_head(forms) && !copies_cache)
    find_values_in_keys(builder);
  return true;
}

static tx_stage *add_row_reduction(const tx_attention_builder *builder, tx_combine combine, tx_expr term,
                                   const tx_stage *model) {
  return tx_placed_like(tx_stage_reduce(builder->graph, TX_F32, combine, builder->axes, builder->queries,
                                        builder->model.rank, term),
                        model);
}

static tx_expr as_real(tx_graph *graph, tx_expr operand) {
  return tx_is_float(operand->type) ? operand : tx_convert(graph, operand, TX_F32);
}

// A cache's scales are loaded for each key, and checks between those loads would keep them from overlapping.
static tx_expr for_each_pair(const tx_attention_builder *builder, tx_expr expr) {
  expr = tx_on_axes(builder, expr);
  return builder->attention->has_byte_cache ? tx_with_bare_choices(builder, expr) : expr;
}

static tx_expr add_scores(const tx_attention_builder *builder, const tx_expr *operands, tx_expr score) {
  tx_graph *graph = builder->graph;
  const tx_attention_match *match = builder->match;
  tx_stage *scores =
      tx_stage_reduce(graph, TX_F32, TX_COMBINE_SUM, builder->axes, builder->model.rank, builder->model.depth,
                      tx_multiply(graph, operands[TX_QUERIES], as_real(graph, operands[TX_KEYS])));
  builder->attention->scores = tx_placed_like(scores, match->scores);
  scores->precision_parts = match->precision_parts;
  score =
      tx_substitute(graph, score, &match->raw_score, (tx_expr[]){tx_read(graph, scores, builder->axes)}, 1);
  return tx_add_pair_map(builder, &builder->attention->modified_scores,
                         tx_approximate_scores(builder, score));
}

static void add_output(const tx_attention_builder *builder, tx_expr term, const tx_stage *model) {
  tx_expr indices[TX_MAX_DOMAIN];
  int rank = builder->model.rank;
  for (int k = 0; k < builder->queries; k++)
    indices[k] = builder->axes[k];
  indices[rank - 1] = builder->axes[builder->model.depth];
  indices[rank] = builder->axes[rank - 1];
  builder->attention->output = tx_placed_like(
      tx_stage_reduce(builder->graph, TX_F32, TX_COMBINE_SUM, indices, rank, rank + 1, term), model);
  builder->attention->output->precision_parts = builder->match->precision_parts;
}

// The largest weight need not have the largest score, so a gate's size joins the score:
// exp(scale * s) * g => exp(scale * (s + log(|g|) / scale)) * sign(g).
static void move_gate_into_score(tx_graph *graph, tx_key_reduction *output) {
  tx_expr size = tx_unary(graph, TX_OP_LOG, tx_unary(graph, TX_OP_ABS, output->gate));
  output->score =
      tx_add(graph, output->score, tx_multiply(graph, size, tx_real(graph, TX_F32, 1 / output->scale)));
  output->gate = tx_unary(graph, TX_OP_SIGN, output->gate);
}

// An exponential less its row maximum fits f16. So does one that is dropped out, as well as the program's own
// would.
static bool may_leave_f16(const tx_attention_match *match, const tx_key_reduction *output,
                          const tx_key_reduction *row_sum) {
  if (!output->power)
    return output->score->op != TX_OP_CONVERT || output->score->target != TX_F16;
  return output->gate && (!row_sum || row_sum->gate ||
                          tx_operand_of(match->graph, output->stage, output->gate).type != TX_I8);
}

// A masked gate may be NaN, unless it is only dropout's 0 or 1.
static tx_expr add_gates(const tx_attention_builder *builder, tx_expr gate, tx_expr mask) {
  if (gate->op != TX_OP_SELECT || !tx_equals_real(gate->operands[1], 1) ||
      !tx_equals_real(gate->operands[2], 0))
    gate = tx_select(builder->graph, mask, gate, tx_zero(builder->graph, TX_F32));
  return tx_add_pair_map(builder, &builder->attention->gates, gate);
}

static void add_stages(const tx_attention_builder *builder, const tx_expr *operands,
                       const tx_key_reduction *output, const tx_key_reduction *row_sum) {
  tx_graph *graph = builder->graph;
  tx_attention *attention = builder->attention;
  tx_expr score = for_each_pair(builder, output->score),
          gate = output->gate ? for_each_pair(builder, output->gate) : NULL;
  int first = graph->stages.count;
  tx_expr weight = add_scores(builder, operands, score), zero = tx_zero(graph, TX_F32),
          condition = tx_on_axes(builder, output->mask), mask = condition;
  if (!tx_equals(condition, 1))
    mask = tx_add_pair_map(builder, &attention->mask, condition);
  if (output->power) {
    attention->row_max =
        add_row_reduction(builder, TX_COMBINE_MAX,
                          tx_select(graph, mask, weight, tx_real(graph, TX_F32, -INFINITY)), output->stage);
    tx_expr center =
        tx_online_center(graph, TX_ONLINE_SOFTMAX, tx_read(graph, attention->row_max, builder->axes), NULL);
    weight = tx_unary(
        graph, TX_OP_EXP,
        tx_multiply(graph, tx_subtract(graph, weight, center), tx_real(graph, TX_F32, attention->scale)));
  }
  weight = tx_select(graph, mask, weight, zero);
  tx_expr gated = weight;
  if (gate)
    gated = tx_multiply(graph, weight, add_gates(builder, gate, condition));
  tx_expr values = as_real(graph, operands[TX_VALUES]);
  if (builder->value_mask)
    values =
        tx_select(graph, tx_add_pair_map(builder, &attention->value_mask, builder->value_mask), values, zero);
  attention->row_sum_is_gated = row_sum && row_sum->gate;
  if (row_sum)
    attention->row_sum = add_row_reduction(builder, TX_COMBINE_SUM,
                                           attention->row_sum_is_gated ? gated : weight, row_sum->stage);
  add_output(builder, tx_multiply(graph, gated, values), output->stage);
  tx_stages results = {0};
  if (attention->row_max)
    TX_PUSH(graph->context, results, attention->row_max);
  if (attention->row_sum)
    TX_PUSH(graph->context, results, attention->row_sum);
  TX_PUSH(graph->context, results, attention->output);
  tx_stage *composite = tx_stage_composite(graph, TX_STAGE_ATTENTION, first, results);
  composite->attention = attention;
  composite->rounds_to = builder->match->precision_parts > 1 ? TX_F32 : operands[TX_QUERIES]->stage->type;
}

// It is one stage for all who need it, so that it cancels exactly however later passes approximate it.
static tx_expr read_scaled_max(tx_attention_builder *builder, const tx_key_reduction *reduction) {
  tx_graph *graph = builder->graph;
  tx_stage *maximum = tx_map_get(&builder->scaled_maxima, reduction->multiple);
  if (!maximum) {
    tx_expr row_max = tx_read(graph, builder->attention->row_max, builder->axes);
    maximum = tx_stage_map(graph, TX_F32, builder->axes, builder->queries,
                           tx_substitute(graph, reduction->multiple, &reduction->score, &row_max, 1));
    tx_map_put(graph->context, &builder->scaled_maxima, reduction->multiple,
               tx_placed_like(maximum, reduction->stage));
  }
  return tx_read(graph, maximum, builder->before);
}

tx_expr tx_power_at_max(tx_attention_builder *builder, const tx_key_reduction *reduction) {
  tx_expr maximum = read_scaled_max(builder, reduction);
  return tx_substitute(builder->graph, reduction->power, &reduction->multiple, &maximum, 1);
}

// What the kernel has summed for a reduction.
static tx_expr read_sum(const tx_attention_builder *builder, const tx_key_reduction *reduction) {
  const tx_attention *attention = builder->attention;
  tx_expr subscripts[TX_MAX_RANK];
  for (int k = 0; k <= builder->queries; k++)
    subscripts[k] = k < builder->queries ? builder->before[k] : builder->match->value_axis;
  return tx_read(builder->graph, reduction->values ? attention->output : attention->row_sum, subscripts);
}

static tx_expr rescale(tx_attention_builder *builder, const tx_key_reduction *reduction, tx_expr sum) {
  tx_graph *graph = builder->graph;
  if (!reduction->power)
    return reduction->outside ? tx_multiply(graph, sum, reduction->outside) : sum;
  tx_expr factor = tx_power_at_max(builder, reduction), maximum = read_scaled_max(builder, reduction);
  factor = reduction->outside ? tx_multiply(graph, factor, reduction->outside) : factor;
  if (reduction->masks_weight) // then a row with no keys is 0, not NaN
    factor = tx_select(graph, tx_binary(graph, TX_OP_EQUAL, maximum, tx_real(graph, TX_F32, -INFINITY)),
                       tx_zero(graph, TX_F32), factor);
  return tx_multiply(graph, sum, factor);
}

// Over the value axis, for each query.
static tx_expr dot_with_upstream(const tx_attention_builder *builder, tx_expr output) {
  const tx_attention_match *match = builder->match;
  tx_expr indices[TX_MAX_DOMAIN];
  int rank = tx_pick_indices(match->scores, tx_output_indices(match->scores) & ~match->key->indices, indices);
  indices[rank] = match->value_axis;
  tx_stage *dot = tx_stage_reduce(builder->graph, TX_F32, TX_COMBINE_SUM, indices, rank, rank + 1,
                                  tx_multiply(builder->graph, match->upstream, output));
  dot->name = "delta";
  return tx_read(builder->graph, tx_placed_like(dot, match->weight_gradients), indices);
}

// The program's own output is in memory anyway, and in 16 bits. It serves if what it has been multiplied by
// can be undone.
static tx_expr delta_from_output(const tx_attention_builder *builder, const tx_key_reduction *delta) {
  const tx_attention_match *match = builder->match;
  const tx_key_reduction *output = match->output;
  if (output->is_delta || output->power != delta->power)
    return NULL;
  tx_factors factors = tx_list_signed_factors(match, delta->outside),
             undone = tx_list_signed_factors(match, output->outside);
  TX_EACH (factor, undone) {
    bool is_safe = factor->op == TX_OP_DIVIDE ||
                   (tx_is_constant(factor->value) && isnormal((float)factor->value->value.real));
    if (!tx_cancel_factor(builder->graph, &factors, *factor) &&
        (!is_safe || tx_mentions(builder->graph, factor->value, match->value_axis)))
      return NULL;
  }
  tx_expr dot = dot_with_upstream(builder, tx_read(builder->graph, output->stage, output->point));
  return tx_apply_factors(builder->graph, dot, factors);
}

// sum[j](weight * sum[e](upstream * values)) => sum[e](upstream * sum[j](weight * values))
static tx_expr value_of_delta(tx_attention_builder *builder, const tx_key_reduction *delta) {
  tx_expr value = delta_from_output(builder, delta);
  return value ? value : rescale(builder, delta, dot_with_upstream(builder, read_sum(builder, delta)));
}

static tx_expr value_of(tx_attention_builder *builder, const tx_key_reduction *reduction) {
  if (reduction->stage->combine == TX_COMBINE_MAX)
    return read_scaled_max(builder, reduction);
  tx_expr sum = reduction->is_delta ? value_of_delta(builder, reduction)
                                    : rescale(builder, reduction, read_sum(builder, reduction));
  return tx_select(builder->graph, reduction->row_mask, sum, tx_zero(builder->graph, TX_F32));
}

static void replace_reduction(tx_attention_builder *builder, const tx_key_reduction *reduction) {
  tx_expr value = value_of(builder, reduction);
  tx_become_map(builder->graph, reduction->stage,
                tx_at_reader(builder->match, value, reduction->read, reduction->value_index));
}

const char *tx_build_attention(const tx_attention_match *match, tx_dtype type) {
  tx_attention_builder builder = tx_choose_attention_axes(match);
  const tx_key_reduction *output = match->output, *row_sum = match->row_sum;
  builder.attention->scale = output->scale;
  tx_expr operands[TX_ATTENTION_OPERANDS];
  if (!prepare_operands(&builder, type, operands))
    return output->guard ? "a `where` hides other values from each query; put it around the weight alone"
                         : "the keys or values differ from query to query";
  tx_backward_plan backward = {0};
  const char *refusal = match->gradients.count ? tx_plan_backward(&builder, type, &backward) : NULL;
  if (refusal)
    return refusal;
  bool is_all_gated = output->power;
  TX_EACH (reduction, match->reductions)
    is_all_gated &= reduction->gate != NULL;
  tx_key_reduction carried = *output;
  if (is_all_gated)
    move_gate_into_score(match->graph, &carried);
  builder.attention->has_wide_weights =
      type == TX_F16 && !is_all_gated && may_leave_f16(match, output, row_sum);
  add_stages(&builder, operands, &carried, row_sum);
  if (match->gradients.count)
    tx_build_backward(&builder, &backward);
  TX_EACH (reduction, match->reductions)
    replace_reduction(&builder, reduction);
  return NULL;
}
