// Rewrites that keep every value: local algebra, short reductions unrolled, updates that are less than
// they seem, and equal stages shared. Never `x * 0` or `x - x`, which infinities and NaN would notice.
#include "passes/edit.h"
#include "passes/graph/unroll.h"
#include "passes/passes.h"
#include <float.h>

enum { HIGHEST_EXPANDED_POWER = 8 };

typedef struct {
  tx_graph *graph;
  bool *is_result;     // by stage id
  tx_map distinct;     // stages by content
  tx_map replacements; // from a stage to the earlier one that equals it
} simplifier;

static tx_expr repeat_factor(tx_graph *graph, tx_expr base, int times) {
  if (times == 1)
    return base;
  tx_expr half = repeat_factor(graph, base, times / 2), square = tx_multiply(graph, half, half);
  return times % 2 ? tx_multiply(graph, square, base) : square;
}

static tx_expr simplify_power(tx_graph *graph, tx_expr node) {
  tx_expr base = node->operands[0], exponent = node->operands[1];
  if (!tx_is_constant(exponent))
    return tx_equals_real(base, 2) ? tx_unary(graph, TX_OP_EXP2, exponent) : node;
  if (tx_is_constant(base)) // it was not when it was written, and other readers compute it so
    return node;
  if (tx_equals_real(exponent, 0.5)) // as NumPy does
    return tx_unary(graph, TX_OP_SQRT, base);
  if (tx_equals_real(exponent, -1))
    return tx_binary(graph, TX_OP_DIVIDE, tx_real(graph, node->type, 1), base);
  for (int times = 1; times <= HIGHEST_EXPANDED_POWER; times++)
    if (tx_equals_real(exponent, times) || tx_equals(exponent, times))
      return repeat_factor(graph, base, times);
  return node;
}

// Of either sign, and far from the ends of the range.
static bool is_power_of_two(tx_expr node) {
  int exponent = 0;
  return tx_is_constant(node) && fabs(frexp(node->value.real, &exponent)) == 0.5 && exponent > -100 &&
         exponent < 100;
}

static tx_expr simplify_division(tx_graph *graph, tx_expr node) {
  tx_expr divisor = node->operands[1];
  return is_power_of_two(divisor)
             ? tx_multiply(graph, node->operands[0], tx_real(graph, node->type, 1 / divisor->value.real))
             : node;
}

// n >> k < end => n < end << k, where some n reaches that.
static tx_expr is_integer_below(tx_graph *graph, tx_expr whole, int64_t end) {
  if (whole->op == TX_OP_SHIFT_RIGHT && whole->type == TX_U32 && tx_is_constant(whole->operands[1])) {
    end <<= whole->operands[1]->value.integer;
    whole = whole->operands[0];
  }
  return tx_below(graph, whole, tx_constant(graph, whole->type, (tx_scalar){.integer = end}));
}

// u32((x ^ x >> k) >> 32) < end => u32(x >> 32) < end, if `end` lacks the low bits that the shift reaches. A
// hash ends so.
static tx_expr without_low_bits(tx_graph *graph, tx_expr node) {
  tx_expr word = node->operands[0], end = node->operands[1];
  if (word->op != TX_OP_CONVERT || word->type != TX_U32 || !tx_is_constant(end))
    return node;
  tx_expr high = word->operands[0];
  if (high->op != TX_OP_SHIFT_RIGHT || high->type != TX_U64 || !tx_equals(high->operands[1], 32) ||
      high->operands[0]->op != TX_OP_XOR)
    return node;
  tx_expr whole = high->operands[0]->operands[0], shifted = high->operands[0]->operands[1];
  if (shifted->op != TX_OP_SHIFT_RIGHT || shifted->operands[0] != whole ||
      !tx_is_constant(shifted->operands[1]))
    return node;
  int64_t reached = 32 - shifted->operands[1]->value.integer;
  if (reached < 0 || reached > 31 || end->value.integer % ((int64_t)1 << reached))
    return node;
  return tx_below(
      graph, tx_convert(graph, tx_binary(graph, TX_OP_SHIFT_RIGHT, whole, high->operands[1]), TX_U32), end);
}

// f32(n) * 2^k < c => n < ceil(c / 2^k), as in dropout, if f32 holds n exactly.
static tx_expr simplify_comparison(tx_graph *graph, tx_expr node) {
  tx_expr scaled = node->operands[0], limit = node->operands[1];
  if (scaled->type == TX_U32)
    return without_low_bits(graph, node);
  if (scaled->op != TX_OP_MULTIPLY || scaled->type != TX_F32 || !tx_is_constant(limit) ||
      !is_power_of_two(scaled->operands[1]) || scaled->operands[0]->op != TX_OP_CONVERT ||
      scaled->operands[0]->target != TX_F32)
    return node;
  tx_expr whole = scaled->operands[0]->operands[0];
  double end = ceil((float)limit->value.real / scaled->operands[1]->value.real);
  bool is_exact = !tx_is_float(whole->type) && whole->range.low >= 0 &&
                  whole->range.high <= 1 << FLT_MANT_DIG && scaled->operands[1]->value.real > 0 && end > 0 &&
                  end <= (double)whole->range.high;
  if (!is_exact)
    return node;
  bool is_odd = whole->op == TX_OP_OR && tx_equals(whole->operands[1], 1); // then its last bit cannot matter
  tx_expr below =
      is_integer_below(graph, is_odd ? whole->operands[0] : whole, (int64_t)end & ~(int64_t)is_odd);
  return below->op == TX_OP_LESS ? without_low_bits(graph, below) : below;
}

static tx_expr simplify_read(simplifier *simplifier, tx_expr read) {
  tx_graph *graph = simplifier->graph;
  tx_stage *stage = read->stage, *earlier = tx_map_get(&simplifier->replacements, stage);
  if (earlier)
    return tx_read(graph, earlier, read->operands);
  tx_expr inside = tx_stage_has(graph, stage, read->operands);
  if (tx_equals(inside, 0))
    return tx_zero(graph, read->type);
  tx_expr offset = stage->table && tx_equals(inside, 1)
                       ? tx_flatten(graph, read->operands, stage->shape, stage->rank)
                       : read;
  return tx_is_constant(offset) ? tx_constant(graph, read->type, stage->table[offset->value.integer]) : read;
}

// `read ?? 0` is the read alone.
static tx_expr simplify_select(tx_graph *graph, tx_expr node) {
  tx_expr read = node->operands[1];
  bool pads = read->op == TX_OP_READ && node->operands[2] == tx_zero(graph, node->type) &&
              node->operands[0] == tx_stage_has(graph, read->stage, read->operands);
  return pads ? read : node;
}

static tx_expr simplify_node(void *state, tx_expr original, tx_expr node) {
  (void)original;
  simplifier *simplifier = state;
  const tx_expr *operands = node->operands;
  switch (node->op) {
  case TX_OP_POWER: return simplify_power(simplifier->graph, node);
  case TX_OP_DIVIDE: return simplify_division(simplifier->graph, node);
  case TX_OP_LESS: return simplify_comparison(simplifier->graph, node);
  case TX_OP_MULTIPLY:
    return tx_equals_real(operands[0], 1) ? operands[1] : tx_equals_real(operands[1], 1) ? operands[0] : node;
  case TX_OP_CONVERT:
    return node->target == operands[0]->type && !tx_is_constant(operands[0]) ? operands[0] : node;
  case TX_OP_READ: return simplify_read(simplifier, node);
  case TX_OP_SELECT: return simplify_select(simplifier->graph, node);
  default: return node;
  }
}

// A write that meets no other needs no atomics, and an update of every element is a map.
static void simplify_update(tx_graph *graph, tx_stage *stage) {
  if (tx_merges_writes(stage) && stage->type != TX_BOOL && !stage->length && tx_writes_once(graph, stage)) {
    stage->body = tx_binary(graph, tx_combine_op(stage->combine), tx_read(graph, stage->base, stage->target),
                            stage->body);
    stage->combine = TX_COMBINE_REPLACE;
    for (int k = 0; k < stage->rank; k++) // positions no longer show it once their sort is lowered
      stage->never_collides |= (stage->target[k]->contents & TX_HAS_DATA) != 0;
  }
  bool covers = stage->combine == TX_COMBINE_REPLACE && stage->depth == stage->rank && !stage->length;
  for (int k = 0; covers && k < stage->rank; k++)
    covers = stage->target[k] == stage->domain[k] && tx_extent(stage->domain[k]) == stage->shape[k];
  if (covers)
    tx_become_map(graph, stage, stage->body);
}

static bool same_stage(const void *first, const void *second) {
  const tx_stage *a = first, *b = second;
  return a->kind == b->kind && a->type == b->type && a->body == b->body && a->length == b->length &&
         a->combine == b->combine && a->rank == b->rank && a->depth == b->depth && a->axis == b->axis &&
         a->realigns == b->realigns && a->pitch == b->pitch && tx_are_same(a->domain, b->domain, a->depth);
}

static void share(simplifier *simplifier, tx_stage *stage) {
  tx_context *context = simplifier->graph->context;
  uint64_t hash = tx_hash_mix(stage->combine, (uint64_t)stage->body->id << 8);
  tx_stage *earlier = tx_map_get_hashed(&simplifier->distinct, stage, hash, same_stage);
  if (!earlier) {
    tx_map_put_hashed(context, &simplifier->distinct, stage, hash, same_stage, stage);
    return;
  }
  earlier->unrounded |= stage->unrounded;
  tx_map_put(context, &simplifier->replacements, stage, earlier);
}

static tx_stage *survivor(const simplifier *simplifier, tx_stage *stage) {
  tx_stage *earlier = tx_map_get(&simplifier->replacements, stage);
  return earlier ? earlier : stage;
}

// In place of its copy, whose readers see it rounded.
static bool can_be_result(const tx_stage *stage) {
  return stage->base && (!tx_is_narrow_float(stage->type) || (stage->loop && !stage->unrounded));
}

static void simplify_stage(simplifier *simplifier, tx_stage *stage) {
  tx_graph *graph = simplifier->graph;
  if (stage->kind == TX_STAGE_REDUCE && !stage->stays_in) // the threads of a chain share that one
    tx_unroll_if_short(graph, stage);
  stage->base = survivor(simplifier, stage->base);
  stage->operand = survivor(simplifier, stage->operand);
  if (stage->kind == TX_STAGE_UPDATE)
    simplify_update(graph, stage);
  tx_stage_rewrite(graph, stage, simplify_node, simplifier);
  if (stage->kind == TX_STAGE_UPDATE || !stage->body)
    return;
  tx_stage *original = tx_copied_stage(stage); // a padded read of a copy could not see through it
  if (original && original->type == stage->type && original->pitch == stage->pitch && !stage->realigns &&
      (!simplifier->is_result[stage->id] || can_be_result(original)))
    tx_map_put(graph->context, &simplifier->replacements, stage, original);
  else
    share(simplifier, stage);
}

void tx_simplify(tx_graph *graph) {
  simplifier simplifier = {.graph = graph,
                           .is_result = TX_NEW_ARRAY(graph->context, bool, graph->stages.count)};
  TX_EACH (result, graph->results)
    simplifier.is_result[result->stage->id] = true;
  tx_stages stages = tx_outer_stages(graph);
  TX_EACH (stage, stages)
    simplify_stage(&simplifier, *stage);
  TX_EACH (result, graph->results)
    result->stage = survivor(&simplifier, result->stage);
  if (graph->requirement)
    graph->requirement = survivor(&simplifier, graph->requirement);
}
