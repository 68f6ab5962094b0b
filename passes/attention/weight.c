// Every spelling of a softmax comes to one form here. Whatever the key does not move leaves the sum, so it
// does not matter when the program divides; and whatever it subtracts from the scores is made up for
// afterwards, so it does not matter whether that is their maximum, their log-sum-exp or nothing.
#include "passes/attention/joint.h"

// A scale beyond these would not survive as an f32 beside the scores.
static const double LEAST_SCALE = 1e-12, LARGEST_SCALE = 1e12;

static bool moves(const tx_joint *joint, tx_expr expr) { return tx_mentions(joint->graph, expr, joint->key); }

static bool varies(const tx_joint *joint, tx_expr expr) {
  return moves(joint, expr) || tx_mentions(joint->graph, expr, joint->dot);
}

// A normalised weight that the program rounds is rounded by the kernel too, only before it is normalised.
static bool is_transparent(const tx_joint *joint, tx_expr node) {
  return node->op == TX_OP_CONVERT && node->operands[0]->type == TX_F32 &&
         (node->target == TX_F32 || (tx_is_half(node->target) && tx_has_statistic(joint, node)));
}

static bool splits(void *joint, tx_expr node) {
  return ((node->op == TX_OP_MULTIPLY || node->op == TX_OP_DIVIDE) && tx_is_float(node->type)) ||
         is_transparent(joint, node);
}

tx_factors tx_list_weight_factors(const tx_joint *joint, tx_expr product) {
  return tx_list_factors(joint->graph, product, splits, (void *)joint);
}

// The operand that a node only scales by a positive number, which joins `scale`; or NULL.
static tx_expr scaled_operand(tx_expr node, double *scale) {
  if (node->op == TX_OP_CONVERT)
    return node->target == TX_F32 && node->operands[0]->type == TX_F32 ? node->operands[0] : NULL;
  for (int side = 1; side >= (node->op == TX_OP_DIVIDE); side--) {
    if ((node->op != TX_OP_MULTIPLY && node->op != TX_OP_DIVIDE) || !tx_is_constant(node->operands[side]))
      continue;
    double number = node->operands[side]->value.real;
    double joined = node->op == TX_OP_DIVIDE ? *scale / number : *scale * number;
    if (!(joined >= LEAST_SCALE && joined <= LARGEST_SCALE))
      return NULL;
    *scale = joined;
    return node->operands[1 - side];
  }
  return NULL;
}

static void find_score(tx_expr multiple, tx_weighing *weighing) {
  weighing->multiple = weighing->score = multiple;
  for (tx_expr inner; (inner = scaled_operand(weighing->score, &weighing->scale));)
    weighing->score = inner;
}

// The operand that a node only shifts by something fixed; or NULL.
static tx_expr shifted_operand(const tx_joint *joint, tx_expr node) {
  if (node->op != TX_OP_ADD && node->op != TX_OP_SUBTRACT)
    return NULL;
  return !varies(joint, node->operands[1])                            ? node->operands[0]
         : node->op == TX_OP_ADD && !varies(joint, node->operands[0]) ? node->operands[1]
                                                                      : NULL;
}

static bool take_power(const tx_joint *joint, tx_factor factor, tx_weighing *weighing) {
  tx_expr power = factor.value;
  if (factor.op != TX_OP_MULTIPLY || (power->op != TX_OP_EXP && power->op != TX_OP_EXP2) ||
      !tx_mentions(joint->graph, power, joint->dot))
    return false;
  double scale = power->op == TX_OP_EXP2 ? M_LN2 : 1;
  tx_expr part = power->operands[0];
  while (part && tx_has_statistic(joint, part)) {
    tx_expr inner = shifted_operand(joint, part);
    part = inner ? inner : scaled_operand(part, &scale);
  }
  if (!part)
    return false;
  weighing->power = power;
  weighing->scale = scale;
  find_score(part, weighing);
  return true;
}

// A gate is applied once the exponentials have taken the dots' registers, so it cannot use those.
static int count_users_of_dot(const tx_joint *joint, tx_factors factors) {
  int count = 0;
  TX_EACH (factor, factors)
    count += tx_mentions(joint->graph, factor->value, joint->dot);
  return count;
}

// With no exponential, a weight keeps its own scales, without which it might overflow when it is rounded.
static tx_expr *place_for(const tx_joint *joint, tx_expr value, tx_weighing *weighing) {
  bool is_fixed = !varies(joint, value);
  if (weighing->value_index && tx_mentions(joint->graph, value, joint->value_axis))
    return is_fixed ? &weighing->outside : &weighing->values;
  if (is_fixed && (weighing->power || tx_has_statistic(joint, value)))
    return &weighing->outside;
  return weighing->power ? &weighing->gate : &weighing->score;
}

static void sort_factors(const tx_joint *joint, tx_factors factors, tx_weighing *weighing) {
  const tx_factor *power = NULL;
  bool may_have_power = count_users_of_dot(joint, factors) == 1;
  TX_EACH (factor, factors)
    power = may_have_power && take_power(joint, *factor, weighing) ? factor : power;
  TX_EACH (factor, factors) {
    if (factor == power)
      continue;
    tx_expr *place = place_for(joint, factor->value, weighing);
    *place = tx_apply_factor(joint->graph, *place, *factor);
    weighing->is_tangled |= place != &weighing->outside && tx_has_statistic(joint, factor->value);
  }
}

static bool converts_dot_to_half(const tx_joint *joint, tx_expr term) {
  for (int side = 0; term->op == TX_OP_MULTIPLY && side < 2; side++)
    if (term->operands[side]->op == TX_OP_CONVERT && tx_is_half(term->operands[side]->target) &&
        tx_mentions(joint->graph, term->operands[side], joint->dot))
      return true;
  return false;
}

void tx_weigh(const tx_joint *joint, tx_expr term, tx_weighing *weighing) {
  if (weighing->stage->combine == TX_COMBINE_MAX) {
    weighing->scale = 1;
    find_score(tx_strip_masks(joint, term, -INFINITY, weighing), weighing);
    return;
  }
  term = tx_strip_masks(joint, term, 0, weighing);
  weighing->rounds |= converts_dot_to_half(joint, term);
  sort_factors(joint, tx_list_weight_factors(joint, term), weighing);
  if (weighing->spared)
    weighing->gate = tx_select(joint->graph, weighing->spared,
                               weighing->gate ? weighing->gate : tx_real(joint->graph, term->type, 1),
                               tx_zero(joint->graph, term->type));
}
