// Where a weight is written out in its product's term, the chain rule leaves the weight's derivative inside
// the sum over the values' elements, and may sum over the keys at the same time. This gives that product a
// stage of its own, as it has where the weight is named:
//
//   sum[e, j](upstream[i, e] * values[j, e] * f[i, j])  =>  sum[j](sum[e](upstream * values) * f[i, j])
#include "ir/analysis/rounding.h"
#include "passes/attention/match.h"
#include "passes/edit.h"

enum { DEEPEST = 8 };

// Whether it is element-wise work on a product of the forward pass, which has all these indices.
static bool follows_product(tx_graph *graph, tx_expr expr, unsigned indices, int depth) {
  tx_exprs reads = depth < DEEPEST ? tx_find_nodes(graph, expr, TX_OP_READ) : (tx_exprs){0};
  TX_EACH (read, reads) {
    const tx_stage *stage = (*read)->stage;
    if (((*read)->indices & indices) != indices || stage->is_derived)
      continue;
    if (stage->kind == TX_STAGE_MAP
            ? follows_product(graph, tx_at_read(graph, *read, stage->body), indices, depth + 1)
            : stage->depth == stage->rank + 1 && tx_is_product(graph, stage))
      return true;
  }
  return false;
}

typedef struct {
  tx_graph *graph;
  const tx_stage *sum;
  tx_expr element;    // the index that the product sums over
  tx_factors factors; // that have it
  tx_expr product;    // a variable for their sum
} product_finder;

static bool has_element(const product_finder *finder, tx_expr expr) {
  return expr->indices & finder->element->indices;
}

static bool is_product_or_quotient(void *state, tx_expr node) {
  (void)state;
  return node->op == TX_OP_MULTIPLY || node->op == TX_OP_DIVIDE;
}

static tx_expr take_product(product_finder *finder, tx_expr term) {
  tx_factors factors = tx_list_factors(finder->graph, term, is_product_or_quotient, NULL);
  tx_expr rest = finder->product;
  TX_EACH (factor, factors)
    if (has_element(finder, factor->value))
      TX_PUSH(finder->graph->context, finder->factors, *factor);
    else
      rest = tx_apply_factor(finder->graph, rest, *factor);
  return rest;
}

// Moves the sum inside all that is linear. A `where` stays around it, since it may hide NaNs.
static tx_expr sum_within(product_finder *finder, tx_expr term, int depth) {
  tx_graph *graph = finder->graph;
  tx_expr operands[3];
  int side = 0, sides = 0;
  for (int k = 0; k < term->count && term->op != TX_OP_READ && term->count <= 3; k++) {
    operands[k] = term->operands[k];
    side = has_element(finder, operands[k]) ? k : side;
    sides += has_element(finder, operands[k]);
  }
  bool is_linear = term->op == TX_OP_MULTIPLY || term->op == TX_OP_NEGATE ||
                   (term->op == TX_OP_DIVIDE && side == 0) || (term->op == TX_OP_SELECT && side == 1);
  if (!is_linear || sides != 1 || depth == DEEPEST)
    return take_product(finder, term);
  operands[side] = sum_within(finder, operands[side], depth + 1);
  if (term->op == TX_OP_SELECT && !tx_equals_real(operands[2], 0))
    operands[2] = tx_multiply(graph, operands[2], tx_convert(graph, tx_extent(finder->element), TX_F32));
  return tx_rebuild(graph, term, operands);
}

// The indices that only the first factor has, and only some other; none unless there are both.
static unsigned find_pair(tx_factors factors) {
  unsigned first = factors.items[0].value->indices, others = 0;
  for (int k = 1; k < factors.count; k++)
    others |= factors.items[k].value->indices;
  return first & ~others && others & ~first ? first ^ others : 0;
}

static tx_expr read_product(const product_finder *finder) {
  tx_graph *graph = finder->graph;
  tx_expr term = tx_apply_factors(graph, NULL, finder->factors), indices[TX_MAX_DOMAIN];
  int rank = tx_pick_indices(finder->sum, term->indices & ~finder->element->indices, indices);
  indices[rank] = finder->element;
  tx_expr first = finder->factors.items[0].value;
  tx_dtype type = first->op == TX_OP_READ && tx_is_half(first->stage->type) ? first->stage->type : TX_F32;
  tx_stage *product = tx_stage_reduce(graph, type, TX_COMBINE_SUM, indices, rank, rank + 1, term);
  product->is_derived = true;
  product->unrounded = type != TX_F32;
  return tx_read(graph, tx_placed_like(product, finder->sum), indices);
}

static bool separate_product(tx_graph *graph, tx_stage *sum, tx_expr element) {
  product_finder finder = {graph, sum, .element = element, .product = tx_variable(graph, TX_F32)};
  tx_expr rest = sum_within(&finder, sum->body, 0), indices[TX_MAX_DOMAIN];
  unsigned pair = finder.factors.count > 1 ? find_pair(finder.factors) : 0;
  if (!pair || !follows_product(graph, rest, pair, 0))
    return false;
  tx_expr term = tx_substitute(graph, rest, &finder.product, (tx_expr[]){read_product(&finder)}, 1);
  if (sum->depth > sum->rank + 1) {
    int depth = tx_pick_indices(sum, tx_all_indices(sum) & ~element->indices, indices);
    tx_stage *outer = tx_stage_reduce(graph, TX_F32, TX_COMBINE_SUM, indices, sum->rank, depth, term);
    outer->is_derived = true;
    term = tx_read(graph, tx_placed_like(outer, sum), sum->domain);
  }
  tx_become_map(graph, sum, term);
  sum->is_derived = true;
  return true;
}

void tx_separate_pair_products(tx_graph *graph) {
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    tx_stage *sum = *stage;
    bool may_have_one =
        sum->is_derived && tx_is_plain_sum(sum) && sum->body->type == TX_F32 && sum->depth <= TX_MAX_RANK;
    for (int k = sum->rank; may_have_one && k < sum->depth && !separate_product(graph, sum, sum->domain[k]);
         k++)
      continue;
    tx_put_stage(graph, sum);
  }
}
