// Makes the stages of ir/attention.h. The program's own maximum and sums become maps of them: each is its
// term with the row maximum in place of the score, times what the kernel has summed.
#include "ir/analysis/logic.h"
#include "passes/attention/match.h"
#include "passes/edit.h"
#include "passes/gemm/operands.h"
#include "passes/graph/online_reduction.h"

enum { ROW_ELEMENTS = 8, MOST_GROWTH = 16 };

typedef struct {
  const tx_attention_match *match;
  tx_graph *graph;
  tx_attention *attention;
  tx_stage model;                // of the scores: it has only their rank and domain
  tx_expr axes[TX_MAX_DOMAIN];   // that domain, then the value axis
  tx_expr before[TX_MAX_DOMAIN]; // the same in the match's terms
  tx_expr after[TX_MAX_DOMAIN];  // the match's indices and value axis in these terms
  int queries;                   // how many axes a query has
  tx_expr value_mask;            // as the match's, if the kernel is to see to that; or NULL
  tx_map scaled_maxima; // maps of the row maximum, by the multiple of the score that they are the maximum of
} attention_builder;

int64_t tx_find_group(tx_graph *graph, tx_expr read, tx_expr index) {
  tx_expr grouping = tx_find_grouping(graph, read, index);
  return grouping ? grouping->operands[1]->value.integer : 1;
}

static tx_expr add_axis(attention_builder *builder, tx_expr extent, tx_expr before) {
  int number = builder->model.depth++;
  builder->before[number] = before;
  return builder->axes[number] = tx_index(builder->graph, number, extent);
}

// Heads that share their keys get an axis of their own, so that a tile can span them.
static void choose_axes(attention_builder *builder) {
  tx_graph *graph = builder->graph;
  const tx_attention_match *match = builder->match;
  const tx_stage *scores = match->scores;
  int room = TX_MAX_RANK - scores->rank;
  for (int k = 0; k < scores->rank; k++) {
    tx_expr index = scores->domain[k];
    if (index == match->key)
      continue;
    int64_t size = room > 0 ? tx_find_group(graph, match->operands[TX_KEYS], index) : 1;
    builder->after[k] =
        add_axis(builder, tx_quotient(graph, tx_extent(index), size), tx_quotient(graph, index, size));
    if (size == 1)
      continue;
    builder->after[k] = tx_add(graph, tx_times(graph, builder->after[k], size),
                               add_axis(builder, tx_integer(graph, size), tx_remainder(graph, index, size)));
    room--;
  }
  builder->queries = builder->model.depth;
  builder->after[match->key->number] = add_axis(builder, tx_extent(match->key), match->key);
  builder->after[scores->rank] =
      add_axis(builder, tx_extent(scores->domain[scores->rank]), scores->domain[scores->rank]);
  builder->model.rank = builder->queries + 1;
  builder->model.domain = builder->axes;
  builder->after[scores->depth] = builder->axes[builder->model.depth] =
      tx_last_axis(graph, &builder->model, tx_extent(match->value_axis));
}

// Replaces the match's indices and value axis.
static tx_expr moved_to(const tx_attention_match *match, tx_expr expr, const tx_expr *point) {
  tx_expr indices[TX_MAX_DOMAIN];
  for (int k = 0; k <= match->scores->depth; k++)
    indices[k] = k < match->scores->depth ? match->scores->domain[k] : match->value_axis;
  return tx_substitute(match->graph, expr, indices, point, match->scores->depth + 1);
}

static tx_expr on_axes(const attention_builder *builder, tx_expr expr) {
  return moved_to(builder->match, expr, builder->after);
}

// The axes of an operand's copy, with the last contiguous. Returns how many.
static int list_own_axes(const attention_builder *builder, tx_attention_operand which, tx_expr value,
                         tx_expr *indices) {
  int rank = tx_pick_indices(&builder->model, value->indices & tx_output_indices(&builder->model), indices);
  indices[rank++] = builder->axes[builder->model.rank + (which == TX_VALUES)];
  return rank;
}

// Keys that differ from query to query, as with relative positions, would be copied for every pair.
static bool can_repack(const attention_builder *builder, tx_attention_operand which, tx_expr value) {
  tx_expr indices[TX_MAX_DOMAIN];
  int rank = list_own_axes(builder, which, value, indices);
  double elements = 1, largest = 1;
  for (int k = 0; k < rank; k++)
    elements *= (double)tx_extent(indices[k])->range.high;
  tx_exprs reads = tx_find_nodes(builder->graph, value, TX_OP_READ);
  TX_EACH (read, reads)
    largest = TX_MAX(largest, (double)tx_stage_elements((*read)->stage));
  return rank <= TX_MAX_RANK && elements <= TX_MAX(MOST_GROWTH * largest, 1 << 20);
}

// The copy has constant strides of whole vectors. Its padding is read from beyond a map of the operand, so
// that it is zero and fails no range check.
static tx_expr repack(const attention_builder *builder, tx_attention_operand which, tx_expr value,
                      tx_dtype type) {
  tx_graph *graph = builder->graph;
  tx_expr indices[TX_MAX_DOMAIN], padded[TX_MAX_DOMAIN];
  int rank = list_own_axes(builder, which, value, indices);
  for (int k = 0; k < rank; k++) {
    int64_t unit = k == rank - 1 ? ROW_ELEMENTS : 1, size = tx_extent(indices[k])->range.high;
    padded[k] = tx_fresh_index(graph, tx_integer(graph, (size + unit - 1) / unit * unit));
  }
  tx_stage *whole = tx_stage_map(graph, TX_F32, indices, rank,
                                 value->type == TX_F32 ? value : tx_convert(graph, value, TX_F32));
  tx_stage *copy =
      tx_stage_map(graph, type, padded, rank, tx_expand_read(graph, tx_read(graph, whole, padded)));
  copy->name = "packed";
  copy->realigns = builder->match->variant->unaligned;
  return tx_read(graph, tx_placed_like(copy, builder->match->scores), indices);
}

// The kernel can clear whole values, for all the queries of a tile.
static bool can_clear(const attention_builder *builder, tx_expr value_mask, tx_expr values) {
  tx_exprs indices = tx_find_nodes(builder->graph, value_mask, TX_OP_INDEX);
  TX_EACH (index, indices)
    if (*index == builder->axes[builder->model.depth] ||
        ((*index)->range.high > 0 && !tx_mentions(builder->graph, values, *index)))
      return false;
  return true;
}

static bool prepare_operands(attention_builder *builder, tx_dtype type, tx_expr *operands) {
  tx_product_form forms[2];
  for (int k = 0; k < TX_ATTENTION_OPERANDS; k++)
    operands[k] = on_axes(builder, builder->match->operands[k]);
  tx_expr value_axis = builder->axes[builder->model.depth];
  unsigned unfit = tx_find_attention_forms(builder->graph, &builder->model, value_axis, operands, forms);
  tx_expr value_mask = on_axes(builder, builder->match->value_mask);
  for (int k = 0; k < TX_ATTENTION_OPERANDS; k++) {
    bool serves =
        !(unfit >> k & 1) && operands[k]->stage->type == type && !builder->match->variant->unaligned;
    if (k == TX_VALUES && serves && can_clear(builder, value_mask, operands[k]))
      builder->value_mask = tx_equals(value_mask, 1) ? NULL : value_mask;
    else if (k == TX_VALUES) {
      operands[k] =
          tx_select(builder->graph, value_mask, operands[k], tx_zero(builder->graph, operands[k]->type));
      serves = false;
    }
    if (serves)
      continue;
    if (!can_repack(builder, k, operands[k]))
      return false;
    operands[k] = repack(builder, k, operands[k], type);
  }
  return !tx_find_attention_forms(builder->graph, &builder->model, value_axis, operands, forms);
}

// For scores of a 16-bit type: one instruction for tanh, one for all the
// numbers that scale a value, and one division for all the keys.
static tx_expr approximate_node(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const attention_builder *builder = state;
  tx_graph *graph = builder->graph;
  if (node->op == TX_OP_TANH && node->type == TX_F32)
    return tx_unary(graph, TX_OP_FAST_TANH, node->operands[0]);
  if ((node->op != TX_OP_MULTIPLY && node->op != TX_OP_DIVIDE) || node->type != TX_F32)
    return node;
  tx_expr value = node->operands[0], by = node->operands[1];
  if (!tx_is_constant(by))
    return node->op == TX_OP_MULTIPLY || tx_mentions(graph, by, builder->axes[builder->queries])
               ? node
               : tx_multiply(graph, value, tx_binary(graph, TX_OP_DIVIDE, tx_real(graph, TX_F32, 1), by));
  double scale = node->op == TX_OP_DIVIDE ? 1 / by->value.real : by->value.real;
  if (value->op == TX_OP_MULTIPLY && tx_is_constant(value->operands[1])) {
    scale *= value->operands[1]->value.real;
    value = value->operands[0];
  }
  return isnormal((float)scale) ? tx_multiply(graph, value, tx_real(graph, TX_F32, scale)) : node;
}

static tx_expr add_pair_map(const attention_builder *builder, tx_stage **stage, tx_expr body) {
  *stage = tx_placed_like(tx_stage_map(builder->graph, body->type, builder->axes, builder->model.rank, body),
                          builder->match->scores);
  return tx_read(builder->graph, *stage, builder->axes);
}

static tx_stage *add_row_reduction(const attention_builder *builder, tx_combine combine, tx_expr term,
                                   const tx_stage *model) {
  return tx_placed_like(tx_stage_reduce(builder->graph, TX_F32, combine, builder->axes, builder->queries,
                                        builder->model.rank, term),
                        model);
}

static tx_expr add_scores(const attention_builder *builder, const tx_expr *operands, tx_expr score) {
  tx_graph *graph = builder->graph;
  const tx_attention_match *match = builder->match;
  tx_stage *scores =
      tx_stage_reduce(graph, TX_F32, TX_COMBINE_SUM, builder->axes, builder->model.rank, builder->model.depth,
                      tx_multiply(graph, operands[TX_QUERIES], operands[TX_KEYS]));
  builder->attention->scores = tx_placed_like(scores, match->scores);
  scores->precision_parts = 1;
  score = tx_substitute(graph, on_axes(builder, score), &match->raw_score,
                        (tx_expr[]){tx_read(graph, scores, builder->axes)}, 1);
  if (!match->is_widened)
    tx_rewrite(graph, &score, 1, approximate_node, (void *)builder);
  return add_pair_map(builder, &builder->attention->modified_scores, score);
}

static void add_output(const attention_builder *builder, tx_expr term, const tx_stage *model) {
  tx_expr indices[TX_MAX_DOMAIN];
  int rank = builder->model.rank;
  for (int k = 0; k < builder->queries; k++)
    indices[k] = builder->axes[k];
  indices[rank - 1] = builder->axes[builder->model.depth];
  indices[rank] = builder->axes[rank - 1];
  builder->attention->output = tx_placed_like(
      tx_stage_reduce(builder->graph, TX_F32, TX_COMBINE_SUM, indices, rank, rank + 1, term), model);
  builder->attention->output->precision_parts = 1;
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

static void add_stages(const attention_builder *builder, const tx_expr *operands,
                       const tx_key_reduction *output, const tx_key_reduction *row_sum) {
  tx_graph *graph = builder->graph;
  tx_attention *attention = builder->attention;
  int first = graph->stages.count;
  tx_expr weight = add_scores(builder, operands, output->score), zero = tx_zero(graph, TX_F32),
          condition = on_axes(builder, output->mask), mask = condition;
  if (!tx_equals(condition, 1))
    mask = add_pair_map(builder, &attention->mask, condition);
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
  if (output->gate) // a masked one may be NaN
    gated = tx_multiply(graph, weight,
                        add_pair_map(builder, &attention->gates,
                                     tx_select(graph, condition, on_axes(builder, output->gate), zero)));
  tx_expr values = operands[TX_VALUES];
  if (builder->value_mask)
    values =
        tx_select(graph, add_pair_map(builder, &attention->value_mask, builder->value_mask), values, zero);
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
  composite->rounds_to = operands[TX_VALUES]->stage->type;
}

// It is one stage for all who need it, so that it cancels exactly however later passes approximate it.
static tx_expr read_scaled_max(attention_builder *builder, const tx_key_reduction *reduction) {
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

static tx_expr value_of(attention_builder *builder, const tx_key_reduction *reduction) {
  tx_graph *graph = builder->graph;
  const tx_attention *attention = builder->attention;
  if (reduction->stage->combine == TX_COMBINE_MAX)
    return read_scaled_max(builder, reduction);
  tx_expr subscripts[TX_MAX_RANK];
  for (int k = 0; k <= builder->queries; k++)
    subscripts[k] = k < builder->queries ? builder->before[k] : builder->match->value_axis;
  tx_expr sum = tx_read(graph, reduction->values ? attention->output : attention->row_sum, subscripts);
  if (!reduction->power)
    return reduction->outside ? tx_multiply(graph, sum, reduction->outside) : sum;
  tx_expr maximum = read_scaled_max(builder, reduction),
          factor = tx_substitute(graph, reduction->power, &reduction->multiple, &maximum, 1);
  factor = reduction->outside ? tx_multiply(graph, factor, reduction->outside) : factor;
  if (reduction->masks_weight) // then a row with no keys is 0, not NaN
    factor = tx_select(graph, tx_binary(graph, TX_OP_EQUAL, maximum, tx_real(graph, TX_F32, -INFINITY)),
                       tx_zero(graph, TX_F32), factor);
  return tx_multiply(graph, sum, factor);
}

static void replace_reduction(attention_builder *builder, const tx_key_reduction *reduction) {
  const tx_attention_match *match = builder->match;
  tx_expr point[TX_MAX_DOMAIN];
  for (int k = 0; k <= match->scores->depth; k++)
    point[k] = k < match->scores->rank ? reduction->read->operands[k] : tx_integer(builder->graph, 0);
  point[match->scores->depth] = reduction->value_index ? reduction->value_index : match->value_axis;
  tx_become_map(builder->graph, reduction->stage, moved_to(match, value_of(builder, reduction), point));
}

const char *tx_build_attention(const tx_attention_match *match, tx_dtype type) {
  attention_builder builder = {
      .match = match, .graph = match->graph, .attention = TX_NEW(match->graph->context, tx_attention)};
  const tx_key_reduction *output = match->output, *row_sum = match->row_sum;
  builder.attention->scale = output->scale;
  choose_axes(&builder);
  tx_expr operands[TX_ATTENTION_OPERANDS];
  if (!prepare_operands(&builder, type, operands))
    return output->guard ? "a `where` hides other values from each query; put it around the weight alone"
                         : "the keys or values differ from query to query";
  bool is_all_gated = output->power;
  TX_EACH (reduction, match->reductions)
    is_all_gated &= reduction->gate != NULL;
  tx_key_reduction carried = *output;
  if (is_all_gated)
    move_gate_into_score(match->graph, &carried);
  builder.attention->has_wide_weights =
      type == TX_F16 && !is_all_gated && may_leave_f16(match, output, row_sum);
  add_stages(&builder, operands, &carried, row_sum);
  TX_EACH (reduction, match->reductions)
    replace_reduction(&builder, reduction);
  return NULL;
}
