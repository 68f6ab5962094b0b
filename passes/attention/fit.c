// Whether the reductions that read the dots fit one kernel, and if not, why.
#include "passes/attention/joint.h"
#include "passes/cost.h"
#include "passes/gemm/operands.h"

enum {
  SMALLEST_HEAD = 16,
  LARGEST_HEAD = 256,
  FEWEST_KEYS = 16,
  FEWEST_LARGE_SCORES = 1 << 23,
  FEWEST_PAIRS = 128 /* of one head's queries and keys */
};

static bool goes_along(const tx_joint *joint, const tx_weighing *other, const tx_weighing *mixing) {
  if (other->is_tangled || other->mask != mixing->mask || other->score != mixing->score)
    return false;
  if (other->stage->combine == TX_COMBINE_MAX) // a peak that ignores the gates would drown unshifted weights
    return mixing->power && (!mixing->gate || tx_has_statistic(joint, mixing->power));
  return !other->power == !mixing->power && other->scale == mixing->scale &&
         (!other->gate || other->gate == mixing->gate);
}

// The kernel has one total.
static bool all_go_along(const tx_joint *joint, const tx_weighing *weighings, int count,
                         const tx_weighing *mixing) {
  const tx_weighing *total = NULL;
  for (const tx_weighing *other = weighings; other < weighings + count; other++) {
    bool is_total = other != mixing && other->stage->combine == TX_COMBINE_SUM;
    if (!goes_along(joint, other, mixing) || (is_total && total && total->gate != other->gate))
      return false;
    total = is_total ? other : total;
  }
  return true;
}

// Takes off each `where` that gives some keys values of zero.
static void find_values(tx_joint *joint, const tx_weighing *mixing) {
  tx_graph *graph = joint->graph;
  tx_expr values = mixing->values;
  joint->counted = mixing->guard ? mixing->guard : tx_boolean(graph, true);
  for (; values->op == TX_OP_SELECT && tx_equals_real(values->operands[2], 0); values = values->operands[1])
    joint->counted = tx_and(graph, joint->counted, values->operands[0]);
  joint->operands[TX_VALUES] = values;
}

// Bytes are exact in either 16-bit type. TX_F32 stands for there being none that holds all three.
static tx_dtype describe_operands(tx_joint *joint, const tx_weighing *mixing) {
  tx_dtype type = TX_BOOL;
  find_values(joint, mixing);
  for (int k = 0; k < TX_ATTENTION_OPERANDS; k++) {
    tx_gemm_operand operand =
        tx_operand_of(joint->graph, k == TX_VALUES ? mixing->stage : joint->dots, joint->operands[k]);
    joint->operands[k] = operand.value;
    if (tx_type_bytes(operand.type) > 1)
      type = (type == TX_BOOL || type == operand.type) && !operand.keeps_range ? operand.type : TX_F32;
  }
  return type == TX_BOOL ? TX_BF16 : type;
}

static double count_pairs(const tx_joint *joint) {
  unsigned indices = joint->key->indices | ~joint->operands[TX_KEYS]->indices;
  return tx_most_points(joint->dots, indices & tx_output_indices(joint->dots));
}

static const char *check_sizes(const tx_joint *joint) {
  tx_expr depth = tx_extent(joint->dots->domain[joint->dots->rank]), width = tx_extent(joint->value_axis),
          keys = tx_extent(joint->key);
  if (!tx_is_constant(depth) || !tx_is_constant(width))
    return "a head's size is known only when running";
  if (TX_MAX(depth->value.integer, width->value.integer) > LARGEST_HEAD)
    return "a head has more than 256 elements";
  if (TX_MIN(depth->value.integer, width->value.integer) < SMALLEST_HEAD)
    return "a head has fewer than 16 elements";
  if (keys->range.high > INT32_MAX / 4 || tx_stage_elements(joint->dots) == 0)
    return "it is empty, or has over 2^29 keys";
  return keys->range.low < 1 || keys->range.high < FEWEST_KEYS || count_pairs(joint) < FEWEST_PAIRS
             ? "a head has too few queries and keys to fill the tensor cores"
             : NULL;
}

// Keys that lie across their heads, as `a` does in gelu(x @ a) @ b, are copied first. So no launch is saved,
// and with no softmax either, small scores are better left to the L2 cache.
static bool is_better_apart(const tx_joint *joint, const tx_weighing *mixing) {
  tx_expr keys = joint->operands[TX_KEYS];
  return !mixing->power &&
         !tx_is_at_least(joint->graph, (double)tx_stage_elements(joint->dots), FEWEST_LARGE_SCORES) &&
         keys->op == TX_OP_READ && tx_mentions(joint->graph, keys->operands[keys->count - 1], joint->key);
}

const char *tx_try_attention(tx_joint *joint, const tx_weighing *weighings, int count,
                             const tx_weighing *mixing) {
  tx_dtype type = describe_operands(joint, mixing);
  if (!tx_tensor_core_of(&joint->variant->target))
    return "the kernel needs sm_80 or later";
  if ((type != TX_F16 && type != TX_BF16) || joint->dot->type != TX_F32 || mixing->stage->type == TX_F64)
    return "the queries, keys and values are not all f16 or all bf16";
  if (!mixing->rounds)
    return "the weights are f32; convert them to the values' type to let the tensor cores round them";
  if (joint->is_needed_whole)
    return "something else needs the scores";
  if (!all_go_along(joint, weighings, count, mixing))
    return "it needs more of a row than one maximum and one sum of its weights";
  const char *refusal = is_better_apart(joint, mixing) ? "two products are faster" : check_sizes(joint);
  return refusal ? refusal : tx_build_attention(joint, weighings, count, mixing, type);
}
