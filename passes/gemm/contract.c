// A sum of several factors is taken pair by pair, and a term that adds products gives a sum for each:
//
//   sum[j, k](a[i, j] * b[j, k] * v[k])  =>  sum[j](a[i, j] * sum[k](b[j, k] * v[k]))
//   sum[k](a * b + c * d)                =>  sum[k](a * b) + sum[k](c * d)
//
// The first saves arithmetic, and the second lets the tensor cores take it. A difference stays whole, since
// its equal products must cancel in each term. So does a `where`, so that what it hides is never
// multiplied, unless it hides all of a sum's terms at once.
#include "ir/analysis/exponential.h"
#include "ir/analysis/factors.h"
#include "ir/analysis/rounding.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/gemm/pairwise.h"
#include "passes/gemm/prepare.h"
#include "passes/graph/unroll.h"
#include "passes/passes.h"

enum { MOST_ADDENDS = 8, MOST_MAPS = 32 /* that one sum looks into */, IS_EXPONENTIAL = 1 << TX_MAX_DOMAIN };
// The model is rough, and knows nothing of what a single sum would be fused with.
static const double LEAST_GAIN = 1.5;

// One product in the term. Factors that have the same indices are contracted as one.
typedef struct {
  tx_factors groups[TX_MOST_CONTRACTED], constants;
  unsigned indices[TX_MOST_CONTRACTED];
  int count;
  tx_contraction_order order;
} addend;

typedef struct {
  tx_graph *graph;
  const tx_variant *variant;
  tx_stage *sum;
  int room; // for more maps
  unsigned
      exponents; // the indices of the unstabilised exponentials in the product at hand, and IS_EXPONENTIAL
  TX_VECTOR(addend) addends;
} contractor;

// ---- Taking the term apart

static bool is_made_of_factors(tx_expr node) {
  return node->op == TX_OP_MULTIPLY || node->op == TX_OP_DIVIDE || node->op == TX_OP_NEGATE;
}

// An outer product may have a name, as the gradient of a term has, and a transpose may hide it.
static tx_expr look_into(contractor *c, tx_expr value) {
  while (tx_reads_map(c->graph, value) && !value->stage->must_store && c->room > 0 &&
         (is_made_of_factors(value->stage->body) || value->stage->body->op == TX_OP_READ)) {
    c->room--;
    value = tx_expand_read(c->graph, value);
  }
  return value;
}

static bool is_whole_factor(void *c, tx_factor *factor) {
  if (factor->op != TX_OP_MULTIPLY)
    return true;
  factor->value = look_into(c, factor->value);
  return !is_made_of_factors(factor->value);
}

static void add_factor(const contractor *c, addend *to, tx_factor factor) {
  unsigned indices = factor.value->indices;
  if (!indices) {
    TX_PUSH(c->graph->context, to->constants, factor);
    return;
  }
  int group = 0;
  while (group < to->count && group < TX_MOST_CONTRACTED - 1 && to->indices[group] != indices)
    group++;
  to->count = TX_MAX(to->count, group + 1);
  to->indices[group] |= indices;
  TX_PUSH(c->graph->context, to->groups[group], factor);
}

// An unstabilised exponential may be near overflow, so only factors with a summed index that it lacks leave
// it.
static bool leaves_exponentials(void *state, tx_factor *factor) {
  const contractor *c = state;
  return is_whole_factor(state, factor) && factor->op == TX_OP_MULTIPLY &&
         factor->value->indices & tx_reduced_indices(c->sum) & ~c->exponents;
}

static unsigned find_exponents(tx_graph *graph, tx_factors factors) {
  unsigned indices = 0;
  TX_EACH (factor, factors)
    if (factor->op == TX_OP_MULTIPLY ? tx_has_unstabilised_exp(graph, factor->value)
                                     : factor->value->op == TX_OP_EXP)
      indices |= factor->value->indices | IS_EXPONENTIAL;
  return indices;
}

static void add_product(contractor *c, tx_expr product) {
  addend added = {0};
  tx_factors factors = {0};
  tx_expr rest = tx_take_factors(c->graph, product, is_whole_factor, c, &factors);
  c->exponents = find_exponents(c->graph, factors);
  if (c->exponents) {
    factors.count = 0;
    rest = tx_take_factors(c->graph, product, leaves_exponentials, c, &factors);
  }
  if (rest)
    add_factor(c, &added, (tx_factor){rest, TX_OP_MULTIPLY});
  TX_EACH (factor, factors)
    add_factor(c, &added, *factor);
  added.order = tx_order_factors(c->graph, c->variant, c->sum, added.indices, added.count, rest != NULL);
  TX_PUSH(c->graph->context, c->addends, added);
}

static bool is_negated(tx_graph *graph, tx_expr product) {
  tx_factors factors = tx_list_factors(graph, product, NULL, NULL);
  TX_EACH (factor, factors)
    if (factor->value->op == TX_OP_NEGATE || (tx_is_constant(factor->value) && factor->value->value.real < 0))
      return true;
  return false;
}

// Gives how many more it may still be cut into.
static int add_addends(contractor *c, tx_expr term, int room) {
  if (term->op != TX_OP_ADD || room == 0 || is_negated(c->graph, term->operands[0]) ||
      is_negated(c->graph, term->operands[1])) {
    add_product(c, term);
    return room;
  }
  return add_addends(c, term->operands[1], add_addends(c, term->operands[0], room - 1));
}

// The condition of a term `where(c, t, 0)` if it is the same along these indices, or NULL.
static tx_expr mask_of(tx_expr term, unsigned summed) {
  bool masks = term->op == TX_OP_SELECT && tx_equals_real(term->operands[2], 0);
  return masks && !(term->operands[0]->indices & summed) ? term->operands[0] : NULL;
}

// ---- Putting it together

// Divisors come last, so that no reciprocal is taken that the program does not have. `product` may be NULL.
static tx_expr multiply_by(tx_graph *graph, tx_expr product, tx_factors factors) {
  for (int divides = 0; divides < 2; divides++)
    TX_EACH (factor, factors)
      if ((factor->op != TX_OP_MULTIPLY) == divides)
        product = tx_apply_factor(graph, product, *factor);
  return product;
}

static bool only_divide(tx_factors factors) {
  TX_EACH (factor, factors)
    if (factor->op == TX_OP_MULTIPLY)
      return false;
  return true;
}

static tx_expr multiply_sides(tx_graph *graph, tx_factors a, tx_factors b) {
  if (only_divide(a) || only_divide(b))
    return multiply_by(graph, multiply_by(graph, NULL, only_divide(a) ? b : a), only_divide(a) ? a : b);
  return tx_multiply(graph, multiply_by(graph, NULL, a), multiply_by(graph, NULL, b));
}

// Appends these indices in the order in which the term's tensors have them, so that neighbours run on as one.
static void list_indices(const contractor *c, tx_expr term, unsigned wanted, tx_exprs *list) {
  tx_exprs reads = tx_find_nodes(c->graph, term, TX_OP_READ);
  tx_exprs subscripts = {0};
  TX_EACH (read, reads)
    for (int k = 0; k < (*read)->count; k++)
      TX_PUSH(c->graph->context, subscripts, (*read)->operands[k]);
  TX_PUSH(c->graph->context, subscripts, term);
  TX_EACH (subscript, subscripts)
    for (unsigned own = (*subscript)->indices & wanted; own; own &= own - 1) {
      TX_PUSH(c->graph->context, *list, c->sum->domain[__builtin_ctz(own)]);
      wanted &= ~(own & -own);
    }
}

// A partial sum has its batch, rows and columns in that order; the last has the order of the whole. It is
// rounded only as an operand of the next, and only if the whole is a product, whose operands may be.
static tx_expr sum_partly(const contractor *c, tx_expr term, const unsigned sides[2], unsigned kept,
                          bool is_last) {
  tx_expr mask = mask_of(term, ~kept);
  if (mask && term->operands[1]->indices == term->indices)
    return tx_select(c->graph, mask, sum_partly(c, term->operands[1], sides, kept, is_last),
                     term->operands[2]);
  tx_exprs indices = {0};
  const unsigned parts[] = {sides[0] & sides[1], sides[0] & ~sides[1], sides[1] & ~sides[0]};
  for (int k = 0; k < (is_last ? c->sum->rank : TX_COUNT(parts)); k++)
    list_indices(c, term, kept & (is_last ? 1U << k : parts[k]), &indices);
  int rank = indices.count;
  list_indices(c, term, term->indices & ~kept, &indices);
  tx_dtype type = tx_is_half(c->sum->type) && tx_is_product(c->graph, c->sum) ? c->sum->type : term->type;
  tx_stage *partial = tx_placed_like(
      tx_stage_reduce(c->graph, type, TX_COMBINE_SUM, indices.items, rank, indices.count, term), c->sum);
  partial->unrounded = tx_is_half(type);
  if (!is_last || kept != tx_output_indices(c->sum) || c->addends.count > 1)
    tx_note_extra(c->graph, partial);
  tx_unroll_if_short(c->graph, partial);
  return tx_read(c->graph, partial, indices.items);
}

// Gives the factors that stand for a subset.
static tx_factors contract(const contractor *c, const addend *product, unsigned subset) {
  const tx_contraction *subsets = product->order.subsets, *own = &subsets[subset];
  tx_factors a = own->left ? contract(c, product, own->left) : product->groups[__builtin_ctz(subset)],
             b = own->left ? contract(c, product, subset ^ own->left) : (tx_factors){0}, both = {0};
  const unsigned sides[] = {own->left ? subsets[own->left].kept : own->indices,
                            own->left ? subsets[subset ^ own->left].kept : 0};
  if ((sides[0] | sides[1]) != own->kept) {
    tx_expr partial =
        sum_partly(c, multiply_sides(c->graph, a, b), sides, own->kept, subset == product->order.all);
    TX_PUSH(c->graph->context, both, (tx_factor){partial, TX_OP_MULTIPLY});
    return both;
  }
  for (int k = 0; k < a.count + b.count; k++)
    TX_PUSH(c->graph->context, both, k < a.count ? a.items[k] : b.items[k - a.count]);
  return both;
}

// An index that no factor has only repeats the terms.
static tx_expr sum_of_addend(const contractor *c, const addend *product) {
  tx_graph *graph = c->graph;
  const tx_contraction_order *order = &product->order;
  tx_expr value = order->all ? multiply_by(graph, NULL, contract(c, product, order->all)) : NULL;
  value = multiply_by(graph, value, product->constants);
  unsigned unused = tx_reduced_indices(c->sum) & ~order->subsets[order->all].indices;
  return unused ? tx_multiply(graph, value,
                              tx_convert(graph, tx_count_among(graph, c->sum, unused), value->type))
                : value;
}

// A sum that would only copy the last takes its place, and so may still be stored in its own type.
static void replace_sum(tx_graph *graph, tx_stage *sum, tx_expr value, int first_partial) {
  const tx_stage *last =
      value->op == TX_OP_READ && tx_is_at(value, sum->domain, sum->rank) ? value->stage : NULL;
  if (!last || last->id < first_partial || last->kind != TX_STAGE_REDUCE || last->type != sum->type) {
    tx_become_map(graph, sum, value);
    return;
  }
  sum->domain = last->domain;
  sum->depth = last->depth;
  sum->body = last->body;
}

// ---- Deciding

// With no terms a sum is 0, even if a factor that would leave it is infinite.
static bool may_reorder(const tx_stage *sum) {
  if (!tx_is_plain_sum(sum) || !tx_is_float(sum->type) || sum->stays_in)
    return false;
  for (int k = 0; k < sum->depth; k++)
    if (tx_extent(sum->domain[k])->range.low < 1)
      return false;
  return true;
}

static bool pays(const contractor *c) {
  int count = c->addends.count;
  double bytes = (double)tx_stage_elements(c->sum) * tx_type_bytes(c->sum->body->type),
         time = tx_memory_time(2 * (count - 1) * bytes);
  if (count > 1 && !tx_has_room_for(c->graph, bytes))
    return false;
  TX_EACH (product, c->addends)
    time += product->order.time;
  double as_one = count == 1 ? c->addends.items->order.time_as_one
                             : tx_launch_time(c->graph) + count * tx_plain_product_time(c->sum);
  return time * LEAST_GAIN < as_one;
}

static bool is_scale(void *sum, tx_factor *factor) { return !tx_varies_by_term(sum, factor->value); }

static bool reorder(tx_graph *graph, const tx_variant *variant, tx_stage *sum) {
  contractor c = {graph, variant, sum, .room = MOST_MAPS};
  int recomputed = graph->recomputed.count;
  tx_factors scales = {0};
  tx_expr term = tx_reads_map(graph, sum->body) && !sum->body->stage->must_store
                     ? tx_expand_read(graph, sum->body)
                     : sum->body;
  tx_expr unscaled = tx_take_factors(graph, term, is_scale, sum, &scales);
  bool adds = unscaled && unscaled->op == TX_OP_ADD && !tx_has_unstabilised_exp(graph, term);
  add_addends(&c, adds ? unscaled : term, adds ? MOST_ADDENDS - 1 : 0);
  if (!pays(&c)) {
    graph->recomputed.count = recomputed;
    return false;
  }
  int first = graph->stages.count;
  tx_expr total = sum_of_addend(&c, c.addends.items);
  for (int k = 1; k < c.addends.count; k++)
    total = tx_add(graph, total, sum_of_addend(&c, &c.addends.items[k]));
  replace_sum(graph, sum, adds ? multiply_by(graph, total, scales) : total, first);
  return true;
}

// sum[k](where(c, t, 0)) => where(c, sum[k](t), 0), if that lets the sum be ordered or take the tensor cores.
static void move_mask_out(tx_graph *graph, const tx_variant *variant, tx_stage *sum) {
  tx_expr mask = mask_of(sum->body, tx_reduced_indices(sum));
  if (!mask)
    return;
  tx_stage *inner = tx_duplicate(graph->context, sum, 1, sizeof *sum);
  inner->body = sum->body->operands[1];
  inner->name = NULL;
  inner->type = sum->body->type;
  inner->unrounded = false;
  if (!reorder(graph, variant, inner) &&
      !(tx_tensor_core_of(&variant->target) && tx_suits_tensor_cores(graph, variant, inner)))
    return;
  tx_put_stage(graph, inner);
  tx_become_map(graph, sum,
                tx_select(graph, mask, tx_read(graph, inner, sum->domain), sum->body->operands[2]));
}

void tx_order_contractions(tx_graph *graph, const tx_variant *variant) {
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    if (may_reorder(*stage) && !tx_scales_blocks(graph, variant, *stage) && !reorder(graph, variant, *stage))
      move_mask_out(graph, variant, *stage);
    tx_put_stage(graph, *stage);
  }
}
