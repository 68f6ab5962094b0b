// Whether the reductions that read the scores fit one kernel, and if not, why.
#include "passes/attention/match.h"
#include "passes/cost.h"
#include "passes/gemm/operands.h"
#include "passes/gemm/precision.h"
#include "passes/schedule/attention.h"
#include "passes/schedule/attention_backward.h"
#include "passes/schedule/few_rows.h"

enum {
  SMALLEST_HEAD = 16,
  FEWEST_KEYS = 16,
  FEWEST_LARGE_SCORES = 1 << 23,
  FEWEST_PAIRS = 128 /* of one head's queries and keys */
};

static bool fits_beside(const tx_attention_match *match, const tx_key_reduction *other,
                        const tx_key_reduction *output) {
  if (other->needs_statistic || other->mask != output->mask || other->score != output->score)
    return false;
  // A row maximum that ignores the gates would drown unshifted weights.
  if (other->stage->combine == TX_COMBINE_MAX)
    return output->power && (!output->gate || tx_has_statistic(match, output->power));
  return !other->power == !output->power && other->scale == output->scale &&
         (!other->gate || other->gate == output->gate);
}

// The kernel has one row sum.
static bool all_fit_one_pass(tx_attention_match *match) {
  TX_EACH (other, match->reductions) {
    if (other->is_delta && other != match->output)
      continue;
    bool is_row_sum = other != match->output && other->stage->combine == TX_COMBINE_SUM;
    if (!fits_beside(match, other, match->output) ||
        (is_row_sum && match->row_sum && match->row_sum->gate != other->gate))
      return false;
    match->row_sum = is_row_sum ? other : match->row_sum;
  }
  return true;
}

// Takes off each `where` that gives some keys values of zero.
static void find_values(tx_attention_match *match, const tx_key_reduction *output) {
  tx_graph *graph = match->graph;
  tx_expr values = output->values;
  match->value_mask = output->guard ? output->guard : tx_boolean(graph, true);
  for (; values->op == TX_OP_SELECT && tx_equals_real(values->operands[2], 0); values = values->operands[1])
    match->value_mask = tx_and(graph, match->value_mask, values->operands[0]);
  match->operands[TX_VALUES] = values;
}

// Bytes are exact in either 16-bit type. TX_F32 stands for there being none that holds all three.
static tx_dtype describe_operands(tx_attention_match *match, const tx_key_reduction *output) {
  tx_dtype type = TX_BOOL;
  find_values(match, output);
  for (int k = 0; k < TX_ATTENTION_OPERANDS; k++) {
    tx_gemm_operand operand =
        tx_operand_of(match->graph, k == TX_VALUES ? output->stage : match->scores, match->operands[k]);
    match->operands[k] = operand.value;
    if (tx_type_bytes(operand.type) > 1)
      type = (type == TX_BOOL || type == operand.type) && !operand.keeps_range ? operand.type : TX_F32;
  }
  return type == TX_BOOL ? TX_BF16 : type;
}

int tx_count_operand_parts(const tx_attention_match *match, const tx_stage *sum, tx_expr value) {
  if (match->precision_parts == 1)
    return 1;
  tx_dtype type = tx_operand_of(match->graph, sum, value).type;
  return type == TX_BF16 || tx_type_bytes(type) == 1 ? 1 : match->precision_parts;
}

static double count_pairs(const tx_attention_match *match) {
  unsigned indices = match->key->indices | ~match->operands[TX_KEYS]->indices;
  return tx_most_points(match->scores, indices & tx_output_indices(match->scores));
}

static const char *check_sizes(const tx_attention_match *match) {
  tx_expr depth = tx_extent(match->scores->domain[match->scores->rank]), width = tx_extent(match->value_axis),
          keys = tx_extent(match->key);
  if (!tx_is_constant(depth) || !tx_is_constant(width))
    return "a head's size is known only when running";
  if (depth->value.integer > TX_LARGEST_KEY || width->value.integer > TX_LARGEST_VALUE)
    return "a key has more than 576 elements, or a value more than 512";
  if (match->gradients.count && TX_MAX(depth->value.integer, width->value.integer) > TX_LARGEST_PLAIN_HEAD)
    return "it has a gradient, and a head has more than 256 elements";
  if (TX_MIN(depth->value.integer, width->value.integer) < SMALLEST_HEAD)
    return "a head has fewer than 16 elements";
  if (keys->range.high > INT32_MAX / 4 || tx_stage_elements(match->scores) == 0)
    return "it is empty, or has over 2^29 keys";
  return keys->range.low < 1 || keys->range.high < FEWEST_KEYS || count_pairs(match) < FEWEST_PAIRS
             ? "a head has too few queries and keys to fill the tensor cores"
             : NULL;
}

bool tx_has_large_scores(const tx_attention_match *match) {
  return tx_is_at_least(match->graph, (double)tx_stage_elements(match->scores), FEWEST_LARGE_SCORES);
}

// Rows that have the same keys but other values cannot share a tile, though in a product of their own they
// would.
static bool parts_its_queries(const tx_attention_match *match) {
  unsigned parted = match->operands[TX_VALUES]->indices & ~match->operands[TX_KEYS]->indices;
  return tx_most_points(match->scores, parted & tx_output_indices(match->scores)) > TX_FEW_ROWS;
}

// Keys that lie across their heads, as `a` does in gelu(x @ a) @ b, are copied first. So no launch is saved,
// and with no softmax either, small scores are better left to the L2 cache.
static bool is_better_apart(const tx_attention_match *match, const tx_key_reduction *output) {
  tx_expr keys = match->operands[TX_KEYS];
  if (!output->power && parts_its_queries(match))
    return true;
  return !output->power && !tx_has_large_scores(match) && keys->op == TX_OP_READ &&
         tx_mentions(match->graph, keys->operands[keys->count - 1], match->key);
}

// The gradient by the output is not known yet, and is taken to be split.
static bool parts_fit(const tx_attention_match *match, const int *parts) {
  const tx_target *target = &match->variant->target;
  int tiles[TX_ATTENTION_OPERANDS];
  int64_t depth = tx_extent(match->scores->domain[match->scores->rank])->value.integer,
          width = tx_extent(match->value_axis)->value.integer;
  for (int k = 0; k < TX_ATTENTION_OPERANDS; k++)
    tiles[k] = parts[k] * (int)tx_divide_up(k == TX_VALUES ? width : depth, TX_SWIZZLE_COLUMNS);
  // The slices of a large head take the places of its parts.
  if (TX_MAX(depth, width) > TX_LARGEST_PLAIN_HEAD &&
      (parts[TX_QUERIES] > 1 || parts[TX_KEYS] > 1 || parts[TX_VALUES] > 1))
    return false;
  int upstream = tiles[TX_VALUES] / parts[TX_VALUES] * match->precision_parts;
  return tx_split_attention_fits(target, tiles) &&
         (match->gradients.count == 0 || tx_split_backward_fits(target, tiles, upstream));
}

// The queries that have the same keys, in all the heads of a group.
static double count_sharers(const tx_attention_match *match) {
  double queries = count_pairs(match) / (double)tx_extent(match->key)->range.high;
  for (int k = 0; k < match->scores->rank; k++)
    if (match->scores->domain[k] != match->key)
      queries *= (double)tx_find_group(match->graph, match->operands[TX_KEYS], match->scores->domain[k]);
  return queries;
}

// The scores of few queries take less memory than the parts of their keys would.
static const char *try_split_precision(tx_attention_match *match) {
  int parts[TX_ATTENTION_OPERANDS];
  match->precision_parts = match->variant->tf32 ? 2 : TX_PRECISION_PARTS;
  for (int k = 0; k < TX_ATTENTION_OPERANDS; k++)
    parts[k] = tx_count_operand_parts(match, k == TX_VALUES ? match->output->stage : match->scores,
                                      match->operands[k]);
  if ((parts[TX_KEYS] > 1 || parts[TX_VALUES] > 1) &&
      !tx_is_at_least(match->graph, count_sharers(match), TX_FEWEST_SPLIT_ROWS))
    return "it has too few queries to pay for splitting its keys and values into bf16 parts";
  if (!parts_fit(match, parts))
    return "with the precision of f32, its heads are too large for this GPU's shared memory";
  return tx_build_attention(match, TX_BF16);
}

const char *tx_try_attention(tx_attention_match *match) {
  const tx_key_reduction *output = match->output;
  tx_dtype type = describe_operands(match, output);
  if (!tx_tensor_core_of(&match->variant->target))
    return "the kernel needs sm_80 or later";
  if (match->raw_score->type != TX_F32 || output->stage->type == TX_F64)
    return "it is in f64";
  if (match->is_needed_whole)
    return "something else needs the scores";
  if (!all_fit_one_pass(match))
    return "it needs more of a row than one maximum and one sum of its weights";
  const char *refusal = is_better_apart(match, output) ? "two products are faster" : check_sizes(match);
  if (refusal)
    return refusal;
  if (!tx_is_half(type) || !output->rounds)
    return try_split_precision(match);
  match->precision_parts = 1;
  refusal = tx_build_attention(match, type);
  // A backward pass may need more range than f16 has.
  return refusal && type == TX_F16 && !try_split_precision(match) ? NULL : refusal;
}
