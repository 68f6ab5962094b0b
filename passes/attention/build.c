// Makes the stages of ir/attention.h. The program's own maximum and sums become maps of them: each is its
// term with the peak in place of the score, times what the kernel has summed.
#include "ir/analysis/logic.h"
#include "passes/attention/joint.h"
#include "passes/edit.h"
#include "passes/gemm/operands.h"
#include "passes/graph/online_reduction.h"

enum { ROW_ELEMENTS = 8, MOST_GROWTH = 16 };

typedef struct {
  const tx_joint *joint;
  tx_graph *graph;
  tx_attention *attention;
  tx_stage model;                // of the dots: it has only their rank and domain
  tx_expr axes[TX_MAX_DOMAIN];   // that domain, then the value axis
  tx_expr before[TX_MAX_DOMAIN]; // the same in the joint's terms
  tx_expr after[TX_MAX_DOMAIN];  // the joint's indices and value axis in these terms
  int queries;                   // how many axes a query has
  tx_expr counted;               // as the joint's, if the kernel is to see to that; or NULL
  tx_map tops; // maps of the peak, by the multiple of the score that they are the maximum of
} builder;

int64_t tx_find_group(tx_graph *graph, tx_expr read, tx_expr index) {
  tx_expr grouping = tx_find_grouping(graph, read, index);
  return grouping ? grouping->operands[1]->value.integer : 1;
}

static tx_expr add_axis(builder *builder, tx_expr extent, tx_expr before) {
  int number = builder->model.depth++;
  builder->before[number] = before;
  return builder->axes[number] = tx_index(builder->graph, number, extent);
}

// Heads that share their keys get an axis of their own, so that a tile can span them.
static void choose_axes(builder *builder) {
  tx_graph *graph = builder->graph;
  const tx_joint *joint = builder->joint;
  const tx_stage *dots = joint->dots;
  int room = TX_MAX_RANK - dots->rank;
  for (int k = 0; k < dots->rank; k++) {
    tx_expr index = dots->domain[k];
    if (index == joint->key)
      continue;
    int64_t size = room > 0 ? tx_find_group(graph, joint->operands[TX_KEYS], index) : 1;
    builder->after[k] =
        add_axis(builder, tx_quotient(graph, tx_extent(index), size), tx_quotient(graph, index, size));
    if (size == 1)
      continue;
    builder->after[k] = tx_add(graph, tx_times(graph, builder->after[k], size),
                               add_axis(builder, tx_integer(graph, size), tx_remainder(graph, index, size)));
    room--;
  }
  builder->queries = builder->model.depth;
  builder->after[joint->key->number] = add_axis(builder, tx_extent(joint->key), joint->key);
  builder->after[dots->rank] =
      add_axis(builder, tx_extent(dots->domain[dots->rank]), dots->domain[dots->rank]);
  builder->model.rank = builder->queries + 1;
  builder->model.domain = builder->axes;
  builder->after[dots->depth] = builder->axes[builder->model.depth] =
      tx_value_axis(graph, &builder->model, tx_extent(joint->value_axis));
}

// Replaces the joint's indices and value axis.
static tx_expr moved_to(const tx_joint *joint, tx_expr expr, const tx_expr *point) {
  tx_expr indices[TX_MAX_DOMAIN];
  for (int k = 0; k <= joint->dots->depth; k++)
    indices[k] = k < joint->dots->depth ? joint->dots->domain[k] : joint->value_axis;
  return tx_substitute(joint->graph, expr, indices, point, joint->dots->depth + 1);
}

static tx_expr on_axes(const builder *builder, tx_expr expr) {
  return moved_to(builder->joint, expr, builder->after);
}

// The axes of an operand's copy, with the last contiguous. Returns how many.
static int list_own_axes(const builder *builder, tx_attention_operand which, tx_expr value,
                         tx_expr *indices) {
  int rank = tx_pick_indices(&builder->model, value->indices & tx_output_indices(&builder->model), indices);
  indices[rank++] = builder->axes[builder->model.rank + (which == TX_VALUES)];
  return rank;
}

// Keys that differ from query to query, as with relative positions, would be copied for every pair.
static bool can_repack(const builder *builder, tx_attention_operand which, tx_expr value) {
  tx_expr indices[TX_MAX_DOMAIN];
  int rank = list_own_axes(builder, which, value, indices);
  double elements = 1, largest = 1;
  for (int k = 0; k < rank; k++)
    elements *= (double)tx_extent(indices[k])->range.high;
  tx_exprs nodes = tx_nodes(builder->graph, &value, 1);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_READ)
      largest = TX_MAX(largest, (double)tx_stage_elements((*node)->stage));
  return rank <= TX_MAX_RANK && elements <= TX_MAX(MOST_GROWTH * largest, 1 << 20);
}

// The copy has constant strides of whole vectors. Its padding is read from beyond a map of the operand, so
// that it is zero and fails no range check.
static tx_expr repack(const builder *builder, tx_attention_operand which, tx_expr value, tx_dtype type) {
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
  copy->realigns = builder->joint->variant->unaligned;
  return tx_read(graph, tx_placed_like(copy, builder->joint->dots), indices);
}

// The kernel can clear whole values, for all the queries of a tile.
static bool can_clear(const builder *builder, tx_expr counted, tx_expr values) {
  tx_exprs indices = tx_find_nodes(builder->graph, counted, TX_OP_INDEX);
  TX_EACH (index, indices)
    if (*index == builder->axes[builder->model.depth] ||
        ((*index)->range.high > 0 && !tx_mentions(builder->graph, values, *index)))
      return false;
  return true;
}

static bool prepare_operands(builder *builder, tx_dtype type, tx_expr *operands) {
  tx_product_form forms[2];
  for (int k = 0; k < TX_ATTENTION_OPERANDS; k++)
    operands[k] = on_axes(builder, builder->joint->operands[k]);
  tx_expr value_axis = builder->axes[builder->model.depth];
  unsigned unfit = tx_find_attention_forms(builder->graph, &builder->model, value_axis, operands, forms);
  tx_expr counted = on_axes(builder, builder->joint->counted);
  for (int k = 0; k < TX_ATTENTION_OPERANDS; k++) {
    bool serves =
        !(unfit >> k & 1) && operands[k]->stage->type == type && !builder->joint->variant->unaligned;
    if (k == TX_VALUES && serves && can_clear(builder, counted, operands[k]))
      builder->counted = tx_equals(counted, 1) ? NULL : counted;
    else if (k == TX_VALUES) {
      operands[k] =
          tx_select(builder->graph, counted, operands[k], tx_zero(builder->graph, operands[k]->type));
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
  const builder *builder = state;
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

static tx_expr add_pair_map(const builder *builder, tx_stage **stage, tx_expr body) {
  *stage = tx_placed_like(tx_stage_map(builder->graph, body->type, builder->axes, builder->model.rank, body),
                          builder->joint->dots);
  return tx_read(builder->graph, *stage, builder->axes);
}

static tx_stage *add_row_reduction(const builder *builder, tx_combine combine, tx_expr term,
                                   const tx_stage *model) {
  return tx_placed_like(tx_stage_reduce(builder->graph, TX_F32, combine, builder->axes, builder->queries,
                                        builder->model.rank, term),
                        model);
}

static tx_expr add_scores(const builder *builder, const tx_expr *operands, tx_expr score) {
  tx_graph *graph = builder->graph;
  const tx_joint *joint = builder->joint;
  tx_stage *dots =
      tx_stage_reduce(graph, TX_F32, TX_COMBINE_SUM, builder->axes, builder->model.rank, builder->model.depth,
                      tx_multiply(graph, operands[TX_QUERIES], operands[TX_KEYS]));
  builder->attention->scores = tx_placed_like(dots, joint->dots);
  dots->precision_parts = 1;
  score = tx_substitute(graph, on_axes(builder, score), &joint->dot,
                        (tx_expr[]){tx_read(graph, dots, builder->axes)}, 1);
  if (!joint->is_widened)
    tx_rewrite(graph, &score, 1, approximate_node, (void *)builder);
  return add_pair_map(builder, &builder->attention->modified_scores, score);
}

static void add_mixing(const builder *builder, tx_expr term, const tx_stage *model) {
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
static void move_gate_into_score(tx_graph *graph, tx_weighing *mixing) {
  tx_expr size = tx_unary(graph, TX_OP_LOG, tx_unary(graph, TX_OP_ABS, mixing->gate));
  mixing->score =
      tx_add(graph, mixing->score, tx_multiply(graph, size, tx_real(graph, TX_F32, 1 / mixing->scale)));
  mixing->gate = tx_unary(graph, TX_OP_SIGN, mixing->gate);
}

// An exponential less its peak fits f16. So does one that is dropped out, as well as the program's own would.
static bool may_leave_f16(const tx_joint *joint, const tx_weighing *mixing, const tx_weighing *total) {
  if (!mixing->power)
    return mixing->score->op != TX_OP_CONVERT || mixing->score->target != TX_F16;
  return mixing->gate &&
         (!total || total->gate || tx_operand_of(joint->graph, mixing->stage, mixing->gate).type != TX_I8);
}

static void add_stages(const builder *builder, const tx_expr *operands, const tx_weighing *mixing,
                       const tx_weighing *total) {
  tx_graph *graph = builder->graph;
  tx_attention *attention = builder->attention;
  int first = graph->stages.count;
  tx_expr weight = add_scores(builder, operands, mixing->score), zero = tx_zero(graph, TX_F32),
          condition = on_axes(builder, mixing->mask), mask = condition;
  if (!tx_equals(condition, 1))
    mask = add_pair_map(builder, &attention->mask, condition);
  if (mixing->power) {
    attention->row_max =
        add_row_reduction(builder, TX_COMBINE_MAX,
                          tx_select(graph, mask, weight, tx_real(graph, TX_F32, -INFINITY)), mixing->stage);
    tx_expr center =
        tx_online_center(graph, TX_ONLINE_SOFTMAX, tx_read(graph, attention->row_max, builder->axes), NULL);
    weight = tx_unary(
        graph, TX_OP_EXP,
        tx_multiply(graph, tx_subtract(graph, weight, center), tx_real(graph, TX_F32, attention->scale)));
  }
  weight = tx_select(graph, mask, weight, zero);
  tx_expr gated = weight;
  if (mixing->gate) // a masked one may be NaN
    gated = tx_multiply(graph, weight,
                        add_pair_map(builder, &attention->gates,
                                     tx_select(graph, condition, on_axes(builder, mixing->gate), zero)));
  tx_expr values = operands[TX_VALUES];
  if (builder->counted)
    values = tx_select(graph, add_pair_map(builder, &attention->value_mask, builder->counted), values, zero);
  attention->row_sum_is_gated = total && total->gate;
  if (total)
    attention->row_sum = add_row_reduction(builder, TX_COMBINE_SUM,
                                           attention->row_sum_is_gated ? gated : weight, total->stage);
  add_mixing(builder, tx_multiply(graph, gated, values), mixing->stage);
  tx_stages results = {0};
  if (attention->row_max)
    TX_PUSH(graph->context, results, attention->row_max);
  if (attention->row_sum)
    TX_PUSH(graph->context, results, attention->row_sum);
  TX_PUSH(graph->context, results, attention->output);
  tx_stage_composite(graph, TX_STAGE_ATTENTION, first, results)->attention = attention;
}

// It is one stage for all who need it, so that it cancels exactly however later passes approximate it.
static tx_expr read_top(builder *builder, const tx_weighing *weighing) {
  tx_graph *graph = builder->graph;
  tx_stage *top = tx_map_get(&builder->tops, weighing->multiple);
  if (!top) {
    tx_expr peak = tx_read(graph, builder->attention->row_max, builder->axes);
    top = tx_stage_map(graph, TX_F32, builder->axes, builder->queries,
                       tx_substitute(graph, weighing->multiple, &weighing->score, &peak, 1));
    tx_map_put(graph->context, &builder->tops, weighing->multiple, tx_placed_like(top, weighing->stage));
  }
  return tx_read(graph, top, builder->before);
}

static tx_expr value_of(builder *builder, const tx_weighing *weighing) {
  tx_graph *graph = builder->graph;
  const tx_attention *attention = builder->attention;
  if (weighing->stage->combine == TX_COMBINE_MAX)
    return read_top(builder, weighing);
  tx_expr subscripts[TX_MAX_RANK];
  for (int k = 0; k <= builder->queries; k++)
    subscripts[k] = k < builder->queries ? builder->before[k] : builder->joint->value_axis;
  tx_expr sum = tx_read(graph, weighing->values ? attention->output : attention->row_sum, subscripts);
  if (!weighing->power)
    return weighing->outside ? tx_multiply(graph, sum, weighing->outside) : sum;
  tx_expr top = read_top(builder, weighing),
          factor = tx_substitute(graph, weighing->power, &weighing->multiple, &top, 1);
  factor = weighing->outside ? tx_multiply(graph, factor, weighing->outside) : factor;
  if (weighing->masks_weight) // then a row with no keys is 0, not NaN
    factor = tx_select(graph, tx_binary(graph, TX_OP_EQUAL, top, tx_real(graph, TX_F32, -INFINITY)),
                       tx_zero(graph, TX_F32), factor);
  return tx_multiply(graph, sum, factor);
}

static void replace_reduction(builder *builder, const tx_weighing *weighing) {
  const tx_joint *joint = builder->joint;
  tx_expr point[TX_MAX_DOMAIN];
  for (int k = 0; k <= joint->dots->depth; k++)
    point[k] = k < joint->dots->rank ? weighing->read->operands[k] : tx_integer(builder->graph, 0);
  point[joint->dots->depth] = weighing->value_index ? weighing->value_index : joint->value_axis;
  tx_become_map(builder->graph, weighing->stage, moved_to(joint, value_of(builder, weighing), point));
}

const char *tx_build_attention(const tx_joint *joint, const tx_weighing *weighings, int count,
                               const tx_weighing *mixing, tx_dtype type) {
  builder builder = {
      .joint = joint, .graph = joint->graph, .attention = TX_NEW(joint->graph->context, tx_attention)};
  builder.attention->scale = mixing->scale;
  choose_axes(&builder);
  tx_expr operands[TX_ATTENTION_OPERANDS];
  if (!prepare_operands(&builder, type, operands))
    return mixing->guard ? "a `where` hides other values from each query; put it around the weight alone"
                         : "the keys or values differ from query to query";
  const tx_weighing *total = NULL;
  bool is_all_gated = mixing->power;
  for (const tx_weighing *other = weighings; other < weighings + count; other++) {
    total = other != mixing && other->stage->combine == TX_COMBINE_SUM ? other : total;
    is_all_gated &= other->gate != NULL;
  }
  tx_weighing carried = *mixing;
  if (is_all_gated)
    move_gate_into_score(joint->graph, &carried);
  builder.attention->has_wide_weights =
      type == TX_F16 && !is_all_gated && may_leave_f16(joint, mixing, total);
  add_stages(&builder, operands, &carried, total);
  for (int k = 0; k < count; k++)
    replace_reduction(&builder, &weighings[k]);
  return NULL;
}
