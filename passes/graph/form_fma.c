// a * b + c => fma(a, b, c), where nothing else can see the product.
//
// Left to the CUDA compiler, this would fuse `x * 0.3` into `x * 0.3 - max(x * 0.3)` but not into the
// maximum, and the largest element would not cancel. A statistic is a smaller computed tensor, or a maximum
// that is unrolled. A product stays
//   - if it has another user;
//   - if the other operand holds a statistic, which may be of the same product;
//   - if the other has the same factor, as in `x * 0.3 - max(x) * 0.3`;
//   - if it only scales a statistic, so that `x - sum(x) * (1 / N)` remains a deviation from the mean;
//   - if it may be meant to cancel a product in the other, as in a determinant: both are then rounded alike.
#include "passes/edit.h"
#include "passes/passes.h"

enum {
  USED = 1,
  USED_AGAIN = 2,
  HAS_STATISTIC = 4,
  ADDS_PRODUCT = 8, // a rounded product is one of its terms
  SUBTRACTS_PRODUCT = 16,
  IS_NEGATED = 32, // as it is written
  IS_SUM = 64,
  GOES_ON = 128, // it is a sum to which a further product is added
  PRODUCTS = ADDS_PRODUCT | SUBTRACTS_PRODUCT,
  TERMS = PRODUCTS | IS_NEGATED | IS_SUM,
};

typedef struct {
  tx_graph *graph;
  tx_map facts; // by node, in the stage at hand
  unsigned
      *of_stage; // by id, the TERMS of a map's body, and HAS_STATISTIC if it is an extreme or passes one on
} fma_former;

static tx_expr negated_if(tx_graph *graph, bool negate, tx_expr value) {
  return negate ? tx_unary(graph, TX_OP_NEGATE, value) : value;
}

static bool share_a_factor(tx_expr a, tx_expr b) {
  if (a->op != TX_OP_MULTIPLY || b->op != TX_OP_MULTIPLY)
    return false;
  const tx_expr *first = a->operands, *second = b->operands;
  return first[0] == second[0] || first[0] == second[1] || first[1] == second[0] || first[1] == second[1];
}

// ---- Products that may cancel

static unsigned opposite(unsigned terms) {
  return (terms & ADDS_PRODUCT ? SUBTRACTS_PRODUCT : 0) | (terms & SUBTRACTS_PRODUCT ? ADDS_PRODUCT : 0) |
         (terms & IS_SUM) | (~terms & IS_NEGATED);
}

static bool is_power_of_two(tx_expr node) {
  int exponent = 0;
  return tx_is_constant(node) && fabs(frexp(node->value.real, &exponent)) == 0.5;
}

static unsigned terms_of_product(tx_expr product, unsigned a, unsigned b) {
  if (is_power_of_two(product->operands[0])) // which rounds nothing
    return a & IS_NEGATED ? opposite(b) : b;
  if (is_power_of_two(product->operands[1]))
    return b & IS_NEGATED ? opposite(a) : a;
  return (a ^ b) & IS_NEGATED ? opposite(ADDS_PRODUCT) : ADDS_PRODUCT;
}

static unsigned find_terms(const fma_former *former, tx_expr node) {
  unsigned of[3] = {0};
  for (int k = 0; k < TX_MIN(node->count, TX_COUNT(of)); k++)
    of[k] = tx_bits_at(&former->facts, node->operands[k]) & TERMS;
  switch (node->op) {
  case TX_OP_CONSTANT: return node->value.real < 0 ? IS_NEGATED : 0;
  case TX_OP_READ:
    return former->of_stage[node->stage->id] & IS_SUM ? 0 : former->of_stage[node->stage->id] & TERMS;
  case TX_OP_MULTIPLY: return terms_of_product(node, of[0], of[1]);
  case TX_OP_NEGATE: return opposite(of[0]);
  case TX_OP_ADD: return IS_SUM | ((of[0] | of[1]) & PRODUCTS);
  case TX_OP_SUBTRACT: return IS_SUM | ((of[0] | opposite(of[1])) & PRODUCTS);
  case TX_OP_ABS: return of[0] & PRODUCTS ? ADDS_PRODUCT | (of[0] & IS_SUM) : 0;
  case TX_OP_CHECK: return of[0];
  case TX_OP_MIN:
  case TX_OP_MAX:
  case TX_OP_SELECT: return (of[0] | of[1] | of[2]) & (PRODUCTS | IS_SUM);
  default: return 0;
  }
}

static bool is_square(tx_expr node) {
  return node->op == TX_OP_MULTIPLY && node->operands[0] == node->operands[1];
}

// The constant factor of `0.1 * g * g` or `g * 0.1`, or NULL.
static tx_expr weight_of(tx_expr product) {
  for (; product->op == TX_OP_MULTIPLY; product = product->operands[0])
    if (tx_is_constant(product->operands[1]))
      return product->operands[1];
  return tx_is_constant(product) ? product : NULL;
}

// A sum of just two products may be a difference whose sign is in the data, as in a rotation or a complex
// product. Sums of squares, weighted averages and longer sums of like signs are not taken for that.
static bool may_cancel(const fma_former *former, tx_expr sum) {
  tx_expr a = sum->operands[0], b = sum->operands[1];
  unsigned first = tx_bits_at(&former->facts, a), second = tx_bits_at(&former->facts, b),
           both = tx_bits_at(&former->facts, sum);
  if (!(first & PRODUCTS) || !(second & PRODUCTS))
    return false;
  if ((both & PRODUCTS) == PRODUCTS)
    return true;
  return !((first | second) & IS_SUM) && !(both & GOES_ON) && !(is_square(a) && is_square(b)) &&
         !(weight_of(a) && weight_of(b) && weight_of(a) != weight_of(b));
}

static void note_longer_sum(fma_former *former, tx_expr sum) {
  for (int side = 0; sum->op == TX_OP_ADD && side < 2; side++)
    if (tx_bits_at(&former->facts, sum->operands[1 - side]) & PRODUCTS)
      tx_set_bits(former->graph->context, &former->facts, sum->operands[side],
                  tx_bits_at(&former->facts, sum->operands[side]) | GOES_ON);
}

// ---- The pass

static bool may_fuse(const fma_former *former, tx_expr sum, int side) {
  tx_expr product = sum->operands[side];
  unsigned own = tx_bits_at(&former->facts, product),
           other = tx_bits_at(&former->facts, sum->operands[1 - side]);
  bool is_smaller = product->indices != sum->indices;
  return !(own & USED_AGAIN) && !(other & HAS_STATISTIC) && !(own & HAS_STATISTIC && is_smaller) &&
         !share_a_factor(sum->operands[0], sum->operands[1]) && !may_cancel(former, sum);
}

static tx_expr fuse_node(void *state, tx_expr original, tx_expr node) {
  const fma_former *former = state;
  if ((node->op != TX_OP_ADD && node->op != TX_OP_SUBTRACT) || !tx_is_float(node->type))
    return node;
  for (int side = 0; side < 2; side++) {
    tx_expr product = node->operands[side], other = node->operands[1 - side];
    if (product->op != TX_OP_MULTIPLY || !may_fuse(former, original, side))
      continue;
    bool subtracts = node->op == TX_OP_SUBTRACT;
    tx_graph *graph = former->graph;
    return tx_apply(graph, TX_OP_FMA,
                    (tx_expr[]){negated_if(graph, subtracts && side == 1, product->operands[0]),
                                product->operands[1], negated_if(graph, subtracts && side == 0, other)});
  }
  return node;
}

static bool is_statistic(const tx_stage *stage, tx_expr node, const unsigned *of_stage) {
  if (node->op != TX_OP_READ)
    return tx_is_extreme(node);
  return node->stage->body && (node->stage->rank < stage->depth || of_stage[node->stage->id] & HAS_STATISTIC);
}

static bool may_pass_on(tx_expr body) {
  return body->op == TX_OP_MAX || body->op == TX_OP_MIN || body->op == TX_OP_SELECT || body->op == TX_OP_READ;
}

static void fuse_stage(tx_graph *graph, tx_stage *stage, unsigned *of_stage) {
  fma_former former = {.graph = graph, .of_stage = of_stage};
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  TX_EACH (at, nodes) {
    tx_expr node = *at;
    unsigned facts = is_statistic(stage, node, of_stage) ? HAS_STATISTIC : 0;
    for (int k = 0; k < node->count; k++) {
      unsigned known = tx_bits_at(&former.facts, node->operands[k]);
      tx_set_bits(graph->context, &former.facts, node->operands[k],
                  known | (known & USED ? USED_AGAIN : USED));
      facts |= known & HAS_STATISTIC;
    }
    if (tx_is_float(node->type))
      facts |= find_terms(&former, node);
    tx_set_bits(graph->context, &former.facts, node, facts);
    note_longer_sum(&former, node);
  }
  if (stage->kind == TX_STAGE_MAP)
    of_stage[stage->id] =
        tx_bits_at(&former.facts, stage->body) & (TERMS | (may_pass_on(stage->body) ? HAS_STATISTIC : 0));
  else if (stage->combine == TX_COMBINE_MAX || stage->combine == TX_COMBINE_MIN)
    of_stage[stage->id] = HAS_STATISTIC;
  tx_stage_rewrite(graph, stage, fuse_node, &former);
}

void tx_form_fmas(tx_graph *graph) {
  unsigned *of_stage = TX_NEW_ARRAY(graph->context, unsigned, graph->stages.count);
  TX_EACH (stage, graph->stages)
    fuse_stage(graph, *stage, of_stage);
}
