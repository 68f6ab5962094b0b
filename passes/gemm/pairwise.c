#include "passes/gemm/pairwise.h"
#include "ir/domain.h"
#include "ir/plan/product.h"
#include "passes/cost.h"
#include "passes/gemm/precision.h"

enum {
  SMALLEST_TILE = 64,
  SHORTEST_SUM = 16,
  // A partial sum may have so many elements, or so many times those that the whole sum touches.
  HARMLESS_ELEMENTS = 1 << 28,
  MOST_GROWTH = 4
};
// For each word of a multiply-add, with the loads that feed it.
static const double PLAIN_INSTRUCTIONS = 1.5;

typedef struct {
  tx_graph *graph;
  const tx_stage *sum;
  tx_contraction *subsets;
  unsigned all;
  double tensor_weight; // of a multiply-add; INFINITY without tensor cores
  double most_elements;
  bool waits; // the first factor
} search;

static int element_bytes(const tx_stage *sum) { return tx_type_bytes(sum->body->type); }

static double plain_time(const tx_stage *sum, unsigned indices) {
  return tx_compute_time(tx_most_points(sum, indices) * PLAIN_INSTRUCTIONS * element_bytes(sum) / 4);
}

double tx_plain_product_time(const tx_stage *sum) { return plain_time(sum, tx_all_indices(sum)); }

static double weigh_multiply_add(const tx_variant *variant, tx_dtype type) {
  if (!tx_tensor_core_for(&variant->target, type))
    return INFINITY;
  if (type != TX_F32 || variant->tf32)
    return tx_tensor_weight(type);
  return tx_tensor_weight(TX_BF16) * tx_count_products_of_parts(TX_PRECISION_PARTS, TX_PRECISION_PARTS);
}

// Both operands are taken to need repacking.
static double tensor_time(const search *s, unsigned a, unsigned b, unsigned kept) {
  const tx_stage *sum = s->sum;
  double narrower = TX_MIN(tx_most_points(sum, a & ~b & kept), tx_most_points(sum, b & ~a & kept));
  if (narrower < (tx_is_narrow_float(sum->type) ? TX_ACCUMULATOR_ROWS : TX_FEWEST_SPLIT_ROWS) ||
      tx_most_points(sum, (a | b) & ~kept) < SHORTEST_SUM)
    return INFINITY;
  double operands = tx_most_points(sum, a | ((a | b) & ~kept)) + tx_most_points(sum, b | ((a | b) & ~kept));
  return tx_tensor_time(tx_most_points(sum, a | b) * s->tensor_weight * TX_MAX(SMALLEST_TILE / narrower, 1)) +
         tx_memory_time(2 * operands * tx_type_bytes(sum->type));
}

static double product_time(const search *s, unsigned a, unsigned b, unsigned kept) {
  return tx_launch_time(s->graph) + TX_MIN(plain_time(s->sum, a | b), tensor_time(s, a, b, kept));
}

// A product that sums nothing is only a factor of the next. A partial sum is written and read again.
static double step_time(const search *s, unsigned subset, unsigned a, unsigned b) {
  const tx_contraction *result = &s->subsets[subset];
  if ((a | b) == result->kept)
    return 0;
  if (s->waits && subset & 1 && subset != s->all)
    return INFINITY;
  bool is_last = subset == s->all && result->kept == tx_output_indices(s->sum);
  double bytes = result->elements * element_bytes(s->sum);
  if (!is_last && (result->elements > s->most_elements || !tx_has_room_for(s->graph, bytes) ||
                   __builtin_popcount(result->kept) > TX_MAX_RANK))
    return INFINITY;
  return product_time(s, a, b, result->kept) + (is_last ? 0 : tx_memory_time(2 * bytes));
}

// Of a subset's two sides, the left has its first factor.
static unsigned next_left(unsigned subset, unsigned left) {
  unsigned first = subset & -subset;
  return left == first ? 0 : (((left ^ first) - 1) & (subset ^ first)) | first;
}

static void order_subset(const search *s, unsigned subset) {
  tx_contraction *best = &s->subsets[subset];
  best->time = next_left(subset, subset) ? INFINITY : step_time(s, subset, best->indices, 0);
  for (unsigned left = next_left(subset, subset); left; left = next_left(subset, left)) {
    const tx_contraction *a = &s->subsets[left], *b = &s->subsets[subset ^ left];
    double time = a->time + b->time;
    time += time < best->time ? step_time(s, subset, a->kept, b->kept) : 0;
    if (time < best->time) {
      best->time = time;
      best->left = left;
    }
  }
}

// The sum is given the benefit of the doubt, that its factors would be sorted into the best two operands.
static double time_as_one(const search *s) {
  double least = product_time(s, tx_all_indices(s->sum), 0, 0);
  for (unsigned left = next_left(s->all, s->all); left; left = next_left(s->all, left))
    if (s->subsets[s->all].indices == tx_all_indices(s->sum))
      least = fmin(least, product_time(s, s->subsets[left].indices, s->subsets[s->all ^ left].indices,
                                       tx_output_indices(s->sum)));
  return least;
}

static double count_touched(tx_graph *graph, const tx_stage *sum) {
  double touched = (double)tx_stage_elements(sum);
  tx_stages inputs = tx_stage_inputs(graph, sum);
  TX_EACH (input, inputs) // a map may never be stored
    touched += (*input)->kind == TX_STAGE_MAP ? 0 : (double)tx_stage_elements(*input);
  return touched;
}

tx_contraction_order tx_order_factors(tx_graph *graph, const tx_variant *variant, const tx_stage *sum,
                                      const unsigned *indices, int count, bool waits) {
  const search s = {graph,
                    sum,
                    TX_NEW_ARRAY(graph->context, tx_contraction, 1 << count),
                    (1U << count) - 1,
                    weigh_multiply_add(variant, sum->type),
                    TX_MAX(HARMLESS_ELEMENTS, MOST_GROWTH * count_touched(graph, sum)),
                    waits};
  for (unsigned subset = 1; subset <= s.all; subset++)
    s.subsets[subset].indices = s.subsets[subset & (subset - 1)].indices | indices[__builtin_ctz(subset)];
  for (unsigned subset = 1; subset <= s.all; subset++) {
    tx_contraction *own = &s.subsets[subset];
    own->kept = own->indices & (tx_output_indices(sum) | s.subsets[s.all ^ subset].indices);
    own->elements = tx_most_points(sum, own->kept);
    order_subset(&s, subset);
  }
  return (tx_contraction_order){s.subsets, s.all, s.subsets[s.all].time, time_as_one(&s)};
}
