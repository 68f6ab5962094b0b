// Every spelling of a softmax comes to one form here. Whatever the key does not move leaves the sum, so it
// does not matter when the program divides; and whatever it subtracts from the scores is made up for
// afterwards, so it does not matter whether that is their maximum, their log-sum-exp or nothing.
#include "passes/attention/match.h"
#include <float.h>

// A scale beyond these would not survive as an f32 beside the scores.
static const double LEAST_SCALE = 1e-12, LARGEST_SCALE = 1e12;

static bool moves(const tx_attention_match *match, tx_expr expr) {
  return tx_mentions(match->graph, expr, match->key);
}

static bool varies(const tx_attention_match *match, tx_expr expr) {
  return moves(match, expr) || tx_mentions(match->graph, expr, match->raw_score);
}

// A normalised weight that the program rounds is rounded by the kernel too, only before it is normalised.
static bool is_transparent(const tx_attention_match *match, tx_expr node) {
  return node->op == TX_OP_CONVERT && node->operands[0]->type == TX_F32 &&
         (node->target == TX_F32 || (tx_is_half(node->target) && tx_has_statistic(match, node)));
}

static bool splits(void *match, tx_expr node) {
  return ((node->op == TX_OP_MULTIPLY || node->op == TX_OP_DIVIDE) && tx_is_float(node->type)) ||
         is_transparent(match, node);
}

tx_factors tx_list_weight_factors(const tx_attention_match *match, tx_expr product) {
  return tx_list_factors(match->graph, product, splits, (void *)match);
}

tx_factors tx_list_signed_factors(const tx_attention_match *match, tx_expr product) {
  tx_factors factors = product ? tx_list_weight_factors(match, product) : (tx_factors){0}, all = {0};
  TX_EACH (factor, factors)
    if (factor->op == TX_OP_MULTIPLY && factor->value->op == TX_OP_NEGATE) {
      tx_factors inner = tx_list_signed_factors(match, factor->value->operands[0]);
      TX_PUSH(match->graph->context, all,
              (tx_factor){tx_real(match->graph, factor->value->type, -1), TX_OP_MULTIPLY});
      TX_EACH (part, inner)
        TX_PUSH(match->graph->context, all, *part);
    } else if (!tx_equals_real(factor->value, 1)) {
      TX_PUSH(match->graph->context, all, *factor);
    }
  return all;
}

bool tx_cancel_factor(tx_graph *graph, tx_factors *factors, tx_factor factor) {
  tx_factors rest = {0};
  bool is_found = false;
  TX_EACH (other, *factors)
    if (!is_found && other->value == factor.value && other->op == factor.op)
      is_found = true;
    else
      TX_PUSH(graph->context, rest, *other);
  if (!is_found)
    TX_PUSH(graph->context, rest,
            (tx_factor){factor.value, factor.op == TX_OP_DIVIDE ? TX_OP_MULTIPLY : TX_OP_DIVIDE});
  *factors = rest;
  return is_found;
}

bool tx_is_same_product(const tx_attention_match *match, tx_expr a, tx_expr b) {
  tx_factors left = tx_list_signed_factors(match, a), right = tx_list_signed_factors(match, b);
  TX_EACH (factor, right)
    if (!tx_cancel_factor(match->graph, &left, *factor))
      return false;
  return left.count == 0;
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

static void find_score(tx_expr multiple, tx_key_reduction *reduction) {
  reduction->multiple = reduction->score = multiple;
  for (tx_expr inner; (inner = scaled_operand(reduction->score, &reduction->scale));)
    reduction->score = inner;
}

// The operand that a node only shifts by something fixed; or NULL.
static tx_expr shifted_operand(const tx_attention_match *match, tx_expr node) {
  if (node->op != TX_OP_ADD && node->op != TX_OP_SUBTRACT)
    return NULL;
  return !varies(match, node->operands[1])                            ? node->operands[0]
         : node->op == TX_OP_ADD && !varies(match, node->operands[0]) ? node->operands[1]
                                                                      : NULL;
}

// A derivative may cap it, which the kernel's own exponentials have no need of.
bool tx_take_power(const tx_attention_match *match, tx_factor factor, tx_key_reduction *reduction) {
  tx_expr power = factor.value;
  if (power->op == TX_OP_MIN && tx_equals_real(power->operands[1], FLT_MAX))
    power = power->operands[0];
  if (factor.op != TX_OP_MULTIPLY || (power->op != TX_OP_EXP && power->op != TX_OP_EXP2) ||
      !tx_mentions(match->graph, power, match->raw_score))
    return false;
  double scale = power->op == TX_OP_EXP2 ? M_LN2 : 1;
  tx_expr part = power->operands[0];
  while (part && tx_has_statistic(match, part)) {
    tx_expr inner = shifted_operand(match, part);
    part = inner ? inner : scaled_operand(part, &scale);
  }
  if (!part)
    return false;
  reduction->power = power;
  reduction->scale = scale;
  find_score(part, reduction);
  return true;
}

// A gate is applied once the exponentials have taken the scores' registers, so it cannot use those.
static int count_users_of_raw_score(const tx_attention_match *match, tx_factors factors) {
  int count = 0;
  TX_EACH (factor, factors)
    count += tx_mentions(match->graph, factor->value, match->raw_score);
  return count;
}

// With no exponential, a weight keeps its own scales, without which it might overflow when it is rounded.
static tx_expr *place_for(const tx_attention_match *match, tx_expr value, tx_key_reduction *reduction) {
  bool is_fixed = !varies(match, value);
  if (reduction->value_index && tx_mentions(match->graph, value, match->value_axis))
    return is_fixed ? &reduction->outside : &reduction->values;
  if (is_fixed && (reduction->power || tx_has_statistic(match, value)))
    return &reduction->outside;
  return reduction->power ? &reduction->gate : &reduction->score;
}

static void sort_factors(const tx_attention_match *match, tx_factors factors, tx_key_reduction *reduction) {
  const tx_factor *power = NULL;
  bool may_have_power = count_users_of_raw_score(match, factors) == 1;
  TX_EACH (factor, factors)
    power = may_have_power && tx_take_power(match, *factor, reduction) ? factor : power;
  TX_EACH (factor, factors) {
    if (factor == power)
      continue;
    tx_expr *place = place_for(match, factor->value, reduction);
    *place = tx_apply_factor(match->graph, *place, *factor);
    reduction->needs_statistic |= place != &reduction->outside && tx_has_statistic(match, factor->value);
  }
}

static bool converts_raw_score_to_half(const tx_attention_match *match, tx_expr term) {
  for (int side = 0; term->op == TX_OP_MULTIPLY && side < 2; side++)
    if (term->operands[side]->op == TX_OP_CONVERT && tx_is_half(term->operands[side]->target) &&
        tx_mentions(match->graph, term->operands[side], match->raw_score))
      return true;
  return false;
}

void tx_normalise_term(const tx_attention_match *match, tx_expr term, tx_key_reduction *reduction) {
  if (reduction->stage->combine == TX_COMBINE_MAX) {
    reduction->scale = 1;
    find_score(tx_strip_masks(match, term, -INFINITY, reduction), reduction);
    return;
  }
  term = tx_strip_masks(match, term, 0, reduction);
  reduction->rounds |= converts_raw_score_to_half(match, term);
  sort_factors(match, (reduction->is_delta ? tx_list_signed_factors : tx_list_weight_factors)(match, term),
               reduction);
  if (reduction->dropout)
    reduction->gate = tx_select(match->graph, reduction->dropout,
                                reduction->gate ? reduction->gate : tx_real(match->graph, term->type, 1),
                                tx_zero(match->graph, term->type));
}
