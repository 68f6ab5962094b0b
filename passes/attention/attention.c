// Chains two products through the reductions between them. It starts from any sum of products and follows it
// through maps to the reductions that read it. If one of those is a second product, and the others are a
// maximum and sums of the same weights, all can be carried along one sweep over the keys (ir/attention.h).
#include "passes/attention/joint.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/factors.h"
#include "passes/invert.h"
#include "passes/passes.h"

enum {
  MOST_MAPS = 32,
  MOST_REDUCTIONS = 8,
  MOST_NODES = 400,
  CHEAP_MAP = 8, // instructions
  SMALLEST_HEAD = 16,
  LARGEST_HEAD = 256,
  FEWEST_KEYS = 16,
  FEWEST_PAIRS = 128 // of one head's queries and keys
};

typedef struct {
  tx_joint joint;
  const tx_map *usage; // by stage, from before the pass
  tx_weighing weighings[MOST_REDUCTIONS];
  int count, last;      // of reductions, and the highest id among them
  bool is_needed_whole; // something else reads the dots or a map of them
} finder;

static bool reduces_one_index(const tx_stage *stage) {
  return stage->kind == TX_STAGE_REDUCE && stage->depth == stage->rank + 1 && tx_is_float(stage->type) &&
         (stage->combine == TX_COMBINE_SUM || stage->combine == TX_COMBINE_MAX);
}

static void gather_readers(finder *finder, const tx_stage *stage) {
  tx_joint *joint = &finder->joint;
  const tx_usage *usage = tx_map_get(finder->usage, stage);
  finder->is_needed_whole |= usage->is_result;
  TX_EACH (use, usage->uses) {
    tx_stage *reader = use->reader;
    bool is_known = tx_map_get(&joint->family, reader);
    for (int k = 0; k < finder->count; k++)
      is_known |= finder->weighings[k].stage == reader;
    if (is_known)
      continue;
    if (reader->kind == TX_STAGE_MAP && joint->family.count < MOST_MAPS) {
      tx_map_put(joint->graph->context, &joint->family, reader, reader);
      gather_readers(finder, reader);
    } else if (reduces_one_index(reader) && finder->count < MOST_REDUCTIONS) {
      finder->weighings[finder->count++].stage = reader;
      finder->last = TX_MAX(finder->last, reader->id);
    } else {
      finder->is_needed_whole = true;
    }
  }
}

static bool reads_downstream(const tx_joint *joint, const tx_stage *stage) {
  tx_stages inputs = tx_stage_inputs(joint->graph, stage);
  TX_EACH (input, inputs)
    if (tx_map_get(&joint->downstream, *input))
      return true;
  return false;
}

// The stages of another attention are one kernel, so each needs what any does.
static void mark_downstream(finder *finder) {
  tx_joint *joint = &finder->joint;
  tx_stage **stages = joint->graph->stages.items;
  tx_map_put(joint->graph->context, &joint->downstream, joint->dots, joint->dots);
  for (int first = joint->dots->id + 1, end; first <= finder->last; first = end) {
    end = 1 + (stages[first]->attention ? stages[first]->attention->mixed->id : first);
    bool needs = false;
    for (int k = first; k < end; k++)
      needs |= reads_downstream(joint, stages[k]);
    for (int k = first; needs && k < end; k++)
      tx_map_put(joint->graph->context, &joint->downstream, stages[k], stages[k]);
  }
}

// A map for all pairs must not reach memory, and a cheap one may hide a mask.
static bool belongs_in_scores(const tx_joint *joint, tx_expr read) {
  tx_graph *graph = joint->graph;
  if (!tx_mentions(graph, read, joint->key) ||
      (joint->value_axis && tx_mentions(graph, read, joint->value_axis)))
    return false;
  for (int k = 0; k < joint->dots->rank; k++)
    if (tx_mentions(graph, read, joint->dots->domain[k]) &&
        !tx_mentions(graph, joint->operands[TX_KEYS], joint->dots->domain[k]))
      return true;
  return tx_nodes_cost(tx_stage_nodes(graph, read->stage)) <= CHEAP_MAP;
}

static tx_expr expand_family(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const tx_joint *joint = state;
  return node->op == TX_OP_READ && tx_map_get(&joint->family, node->stage)
             ? tx_expand_read(joint->graph, node)
             : node;
}

static tx_expr expand_others(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const tx_joint *joint = state;
  bool expands =
      node->op == TX_OP_READ && node->stage->kind == TX_STAGE_MAP && belongs_in_scores(joint, node);
  return expands ? tx_expand_read(joint->graph, node) : node;
}

static tx_expr expand(tx_joint *joint, tx_expr expr, tx_rule *rule) {
  for (int round = 0; round <= MOST_MAPS; round++) {
    tx_expr larger = expr;
    tx_rewrite(joint->graph, &larger, 1, rule, joint);
    if (larger == expr || tx_nodes(joint->graph, &larger, 1).count > MOST_NODES)
      break;
    expr = larger;
  }
  return expr;
}

// NULL unless there is just one, and no other way to the dots.
static tx_expr only_read_of_dots(const tx_joint *joint, tx_expr term) {
  tx_expr read = NULL;
  tx_exprs nodes = tx_nodes(joint->graph, &term, 1);
  TX_EACH (node, nodes) {
    if ((*node)->op != TX_OP_READ)
      continue;
    if (tx_map_get(&joint->family, (*node)->stage) || (read && (*node)->stage == joint->dots))
      return NULL;
    read = (*node)->stage == joint->dots ? *node : read;
  }
  return read;
}

// Scaling the queries first is the same as scaling the dots, and needs no kernel.
static tx_expr without_scaling_map(const tx_joint *joint, tx_expr value) {
  tx_expr read = tx_operand_of(joint->graph, joint->dots, value).value;
  if (read->op != TX_OP_READ || read->stage->kind != TX_STAGE_MAP)
    return value;
  tx_expr body = read->stage->body;
  if (body->op != TX_OP_MULTIPLY && body->op != TX_OP_DIVIDE)
    return value;
  int side = body->op == TX_OP_MULTIPLY && tx_is_constant(body->operands[0]);
  bool scales = body->operands[side]->op == TX_OP_READ && tx_is_constant(body->operands[1 - side]);
  return scales ? tx_expand_read(joint->graph, read) : value;
}

// A range check that counts only under the mask would make the keys differ from query to query, so it is made
// on the dots.
static tx_expr move_masked_check(void *state, tx_expr original, tx_expr node) {
  (void)original;
  tx_joint *joint = state;
  tx_graph *graph = joint->graph;
  if (node->op != TX_OP_CHECK)
    return node;
  const tx_expr *parts = node->operands, *indices = joint->dots->domain;
  bool spreads = false;
  for (int k = 0; k < joint->dots->rank; k++)
    spreads |= tx_mentions(graph, parts[1], indices[k]) && !tx_mentions(graph, parts[0], indices[k]);
  tx_expr moved = tx_check(graph, node->number, joint->scaled, parts[1], parts[2], parts[3]);
  if (!spreads || tx_mentions(graph, moved, indices[joint->dots->rank]))
    return node;
  joint->scaled = moved;
  return parts[0];
}

static bool split_dots(tx_joint *joint) {
  tx_graph *graph = joint->graph;
  tx_expr depth = joint->dots->domain[joint->dots->rank];
  joint->scaled = joint->dot = tx_variable(graph, joint->dots->body->type);
  tx_expr term = joint->dots->body;
  tx_rewrite(graph, &term, 1, move_masked_check, joint);
  tx_multipliers written = tx_list_multipliers(joint, term);
  TX_EACH (whole, written) {
    tx_multipliers parts = whole->op == TX_OP_MULTIPLY
                               ? tx_list_multipliers(joint, without_scaling_map(joint, whole->value))
                               : (tx_multipliers){whole, 1, 1};
    TX_EACH (part, parts) {
      tx_expr *place = !tx_mentions(graph, part->value, depth)       ? &joint->scaled
                       : tx_mentions(graph, part->value, joint->key) ? &joint->operands[TX_KEYS]
                                                                     : &joint->operands[TX_QUERIES];
      *place = tx_multiply_by(graph, *place, *part);
    }
  }
  if (!joint->operands[TX_QUERIES] || !joint->operands[TX_KEYS])
    return false;
  joint->operands[TX_KEYS] = tx_operand_of(graph, joint->dots, joint->operands[TX_KEYS]).value;
  return true;
}

// Where a reduction's indices are among the axes. It must run over the key, and may have one index of its
// own.
static bool line_up(tx_joint *joint, tx_weighing *weighing, tx_expr *point) {
  const tx_stage *stage = weighing->stage;
  if (!tx_invert_read(joint->graph, stage, weighing->read, joint->dots->domain, point))
    return false;
  for (int k = 0; k < stage->rank; k++) {
    if (point[k])
      continue;
    if (weighing->value_index || joint->value_axis || stage->combine != TX_COMBINE_SUM)
      return false;
    weighing->value_index = stage->domain[k];
    point[k] = joint->value_axis = tx_fresh_index(joint->graph, tx_extent(stage->domain[k]));
  }
  tx_expr key = point[stage->rank];
  if (!key || key->op != TX_OP_INDEX || (joint->key && key != joint->key))
    return false;
  bool is_first = !joint->key;
  joint->key = key;
  return is_first ? split_dots(joint) : joint->operands[TX_QUERIES] && joint->operands[TX_KEYS];
}

// The same where one index runs over the heads and their elements, as in sum[j](p[c // 64, i, j] * v[j, c]).
static bool line_up_flattened(tx_joint *joint, tx_weighing *weighing, tx_expr term, tx_expr *point) {
  tx_graph *graph = joint->graph;
  const tx_stage *stage = weighing->stage;
  if (stage->rank == 0)
    return false;
  int last = stage->rank - 1;
  tx_expr index = stage->domain[last], domain[TX_MAX_DOMAIN];
  int64_t width = tx_find_group(graph, weighing->read, index);
  if (width == 1)
    return false;
  for (int k = 0; k < stage->depth; k++)
    domain[k] =
        k == last ? tx_index(graph, k, tx_quotient(graph, tx_extent(index), width)) : stage->domain[k];
  tx_expr element = tx_fresh_index(graph, tx_integer(graph, width)),
          joined = tx_add(graph, tx_times(graph, domain[last], width), element);
  tx_weighing by_head = {.stage = &(tx_stage){.rank = stage->rank, .depth = stage->depth, .domain = domain},
                         .read = tx_substitute(graph, weighing->read, &index, &joined, 1)};
  bool mixes = tx_mentions(graph, tx_substitute(graph, term, &index, &joined, 1), element);
  if ((mixes && (joint->value_axis || stage->combine != TX_COMBINE_SUM)) ||
      tx_mentions(graph, by_head.read, element) || !line_up(joint, &by_head, point) || by_head.value_index)
    return false;
  if (mixes) {
    joint->value_axis = element;
    weighing->value_index = tx_remainder(graph, index, width);
  }
  point[last] = tx_add(graph, tx_times(graph, point[last], width), element);
  return true;
}

static bool reads_only_narrow_family(const tx_joint *joint, const tx_stage *stage) {
  tx_stages inputs = tx_stage_inputs(joint->graph, stage);
  TX_EACH (input, inputs)
    if ((*input == joint->dots || tx_map_get(&joint->family, *input)) && !tx_is_narrow_float((*input)->type))
      return false;
  return true;
}

static bool understand(tx_joint *joint, tx_weighing *weighing) {
  tx_graph *graph = joint->graph;
  const tx_stage *stage = weighing->stage;
  tx_expr term = expand(joint, stage->body, expand_family), point[TX_MAX_DOMAIN];
  weighing->read = only_read_of_dots(joint, term);
  if (!weighing->read ||
      !(line_up(joint, weighing, point) || line_up_flattened(joint, weighing, term, point)))
    return false;
  tx_expr stand_in = tx_variable(graph, weighing->read->type);
  term = tx_substitute(graph, term, &weighing->read, &stand_in, 1);
  term = tx_substitute(graph, term, stage->domain, point, stage->depth);
  term = expand(joint, tx_substitute(graph, term, &stand_in, &joint->scaled, 1), expand_others);
  weighing->rounds = tx_is_narrow_float(stage->type) || reads_only_narrow_family(joint, stage);
  tx_weigh(joint, term, weighing);
  if (stage->combine == TX_COMBINE_MAX)
    joint->peak_mask = weighing->mask;
  return weighing->score && tx_mentions(graph, weighing->score, joint->dot) &&
         (!weighing->value_index || (weighing->values && !tx_mentions(graph, weighing->values, joint->dot)));
}

static bool goes_along(const tx_joint *joint, const tx_weighing *other, const tx_weighing *mixing) {
  if (other->is_tangled || other->mask != mixing->mask || other->score != mixing->score)
    return false;
  if (other->stage->combine == TX_COMBINE_MAX) // a peak among spared keys would drown unshifted weights
    return mixing->power && (!mixing->spared || tx_has_statistic(joint, mixing->power));
  return !other->power == !mixing->power && other->scale == mixing->scale &&
         (!other->gate || other->gate == mixing->gate);
}

// The kernel has one total.
static bool all_go_along(const finder *finder, const tx_weighing *mixing) {
  const tx_weighing *total = NULL;
  for (const tx_weighing *other = finder->weighings; other < finder->weighings + finder->count; other++) {
    bool is_total = other != mixing && other->stage->combine == TX_COMBINE_SUM;
    if (!goes_along(&finder->joint, other, mixing) || (is_total && total && total->gate != other->gate))
      return false;
    total = is_total ? other : total;
  }
  return true;
}

// Bytes are exact in either 16-bit type. TX_F32 stands for there being none that holds all three.
static tx_dtype describe_operands(tx_joint *joint, const tx_weighing *mixing) {
  tx_dtype type = TX_BOOL;
  joint->operands[TX_VALUES] = mixing->values;
  for (int k = 0; k < TX_ATTENTION_OPERANDS; k++) {
    tx_factor operand =
        tx_operand_of(joint->graph, k == TX_VALUES ? mixing->stage : joint->dots, joint->operands[k]);
    joint->operands[k] = operand.value;
    if (tx_type_bytes(operand.type) > 1)
      type = type == TX_BOOL || type == operand.type ? operand.type : TX_F32;
  }
  tx_expr *values = &joint->operands[TX_VALUES];
  if (mixing->guard && tx_is_float((*values)->type))
    *values = tx_select(joint->graph, mixing->guard, *values, tx_zero(joint->graph, (*values)->type));
  return type == TX_BOOL ? TX_BF16 : type;
}

static double count_pairs(const tx_joint *joint) {
  double pairs = 1;
  for (int k = 0; k < joint->dots->rank; k++) {
    tx_expr axis = joint->dots->domain[k];
    if (axis == joint->key || !tx_mentions(joint->graph, joint->operands[TX_KEYS], axis))
      pairs *= (double)tx_extent(axis)->range.high;
  }
  return pairs;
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

// An exponential less its peak fits f16, but a weight that an f32 sum computes from other factors may not.
static bool may_exceed_f16(const tx_joint *joint, const tx_weighing *mixing) {
  const tx_stage *sum = mixing->stage;
  if (sum->type == TX_F16 || (mixing->power && !mixing->gate))
    return false;
  tx_multipliers factors = tx_list_multipliers(joint, sum->body);
  TX_EACH (factor, factors) {
    tx_expr value = factor->value;
    bool is_power = mixing->power && value->op == mixing->power->op;
    if (!is_power && tx_mentions(joint->graph, value, sum->domain[sum->rank]) &&
        tx_operand_of(joint->graph, sum, value).type == TX_F32)
      return true;
  }
  return !mixing->power && factors.count > 2;
}

static const char *try_attention(finder *finder, const tx_weighing *mixing, bool understood) {
  tx_joint *joint = &finder->joint;
  tx_dtype type = describe_operands(joint, mixing);
  if (joint->variant->target.arch < 80)
    return "the kernel needs sm_80 or later";
  if ((type != TX_F16 && type != TX_BF16) || joint->dot->type != TX_F32 || mixing->stage->type == TX_F64)
    return "the queries, keys and values are not all f16 or all bf16";
  if (!mixing->rounds || (type == TX_F16 && may_exceed_f16(joint, mixing)))
    return "the weights are f32; convert them to the values' type to let the tensor cores round them";
  if (finder->is_needed_whole || !understood)
    return "something else needs the scores";
  if (!all_go_along(finder, mixing))
    return "it needs more of a row than one maximum and one sum of its weights";
  const char *refusal = check_sizes(joint);
  return refusal ? refusal : tx_build_attention(joint, finder->weighings, finder->count, mixing, type);
}

// The new stages go after all that they may read, and before all that needs the dots.
static void move_into_place(const finder *finder, int first_new) {
  tx_graph *graph = finder->joint.graph;
  tx_stage **stages = graph->stages.items;
  tx_stages moved = {0};
  int next = finder->joint.dots->id, added = graph->stages.count - first_new;
  for (int k = first_new; k < graph->stages.count; k++)
    TX_PUSH(graph->context, moved, stages[k]);
  for (int k = next; k <= finder->last; k++)
    if (tx_map_get(&finder->joint.downstream, stages[k]))
      TX_PUSH(graph->context, moved, stages[k]);
    else
      stages[next++] = stages[k];
  for (int k = first_new - 1; k > finder->last; k--)
    stages[k + added] = stages[k];
  TX_EACH (stage, moved)
    stages[next++] = *stage;
  for (int k = 0; k < graph->stages.count; k++)
    stages[k]->id = k;
}

// Two products with no softmax between them are seldom meant as attention, so those get no remark.
static void chain_products(finder *finder) {
  tx_joint *joint = &finder->joint;
  gather_readers(finder, joint->dots);
  mark_downstream(finder);
  const tx_weighing *mixing = NULL;
  bool understood = true;
  for (tx_weighing *weighing = finder->weighings; weighing < finder->weighings + finder->count; weighing++)
    if (!understand(joint, weighing))
      understood = false;
    else if (weighing->values)
      mixing = weighing;
  if (!mixing)
    return;
  int first_new = joint->graph->stages.count;
  const char *refusal = try_attention(finder, mixing, understood);
  if (!refusal)
    move_into_place(finder, first_new);
  else if (mixing->power || mixing->is_tangled)
    tx_note_refusal(joint->graph, mixing->stage->span,
                    tx_format(joint->graph->context, "this attention is not one kernel, since %s", refusal));
}

void tx_chain_products(tx_graph *graph, const tx_variant *variant) {
  if (!variant->preview)
    return;
  const tx_usage *uses = tx_find_uses(graph);
  tx_map usage = {0};
  tx_stages stages = graph->stages;
  TX_UNSHARE(graph->context, stages);
  TX_EACH (stage, stages)
    tx_map_put(graph->context, &usage, *stage, &uses[(*stage)->id]);
  TX_EACH (stage, stages)
    if (reduces_one_index(*stage) && (*stage)->combine == TX_COMBINE_SUM)
      chain_products(
          &(finder){.joint = {.graph = graph, .variant = variant, .dots = *stage}, .usage = &usage});
}
