// A transposed convolution that is spelled as its definition is, by a scatter of products, becomes a gather,
// which needs neither atomics nor memory for the products:
//
//   y[2 * h + r] += x[h] * k[r]  =>  y[t] += sum[r](where((t - r) % 2 == 0, x[(t - r) // 2] ?? 0, 0) * k[r])
#include "ir/analysis/logic.h"
#include "ir/analysis/solve.h"
#include "passes/conv/convolution.h"
#include "passes/conv/phases.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"

// The gather has more terms, for the windows that reach beyond the image.
enum { MOST_GROWTH = 4 };

typedef struct {
  tx_graph *graph;
  const tx_stage *update;
  unsigned windows; // its indices that share a subscript, as bits
  tx_expr term;     // that a write adds,
  tx_exprs summed;  // summed over these
  tx_dtype type;
  double terms; // in all
} scattered_product;

static unsigned find_windows(const tx_stage *update) {
  unsigned windows = 0;
  for (int k = 0; k < update->rank; k++) {
    if (update->target[k]->contents & (TX_HAS_DATA | TX_HAS_CHECK))
      return 0;
    windows |= __builtin_popcount(update->target[k]->indices) > 1 ? update->target[k]->indices : 0;
  }
  return windows;
}

static bool has_one_use(const tx_usage *usage) { return usage->uses.count == 1 && !usage->is_result; }

// Looks through a conversion that only widens, and into a sum that nothing else reads.
static void find_term(scattered_product *product, const tx_map *read_once) {
  tx_graph *graph = product->graph;
  tx_expr value = product->update->body, point[TX_MAX_DOMAIN];
  if (value->op == TX_OP_CONVERT && value->target == value->operands[0]->type)
    value = value->operands[0];
  product->term = value;
  if (value->op != TX_OP_READ || !tx_is_plain_sum(value->stage) || !tx_map_get(read_once, value->stage) ||
      !tx_stays_inside(graph, value))
    return;
  const tx_stage *sum = value->stage;
  for (int k = 0; k < sum->depth; k++) {
    point[k] = k < sum->rank ? value->operands[k] : tx_fresh_index(graph, tx_extent(sum->domain[k]));
    if (k >= sum->rank)
      TX_PUSH(graph->context, product->summed, point[k]);
  }
  product->term = tx_substitute(graph, sum->body, sum->domain, point, sum->depth);
  product->type = sum->type;
  product->terms *= tx_most_points(sum, tx_reduced_indices(sum));
}

// A read is zero beyond its tensor anyway.
static tx_expr zero_unless(tx_graph *graph, tx_expr condition, tx_expr value) {
  if (value->op == TX_OP_READ)
    condition = tx_other_conjuncts(graph, condition, tx_stage_has(graph, value->stage, value->operands));
  return tx_select(graph, condition, value, tx_zero(graph, value->type));
}

// The zeros go to the image, so that none of its values meets one. NULL if the filter has only taps.
static tx_expr gathered_term(const scattered_product *product, const tx_solution *writer) {
  tx_graph *graph = product->graph;
  const tx_stage *update = product->update;
  const tx_expr *before = product->term->operands;
  int image = tx_most_points(update, before[1]->indices & product->windows) >
              tx_most_points(update, before[0]->indices & product->windows);
  if (!(before[1 - image]->indices & ~product->windows))
    return NULL;
  tx_expr factors[2];
  for (int k = 0; k < 2; k++)
    factors[k] = tx_substitute(graph, before[k], update->domain, writer->point, update->depth);
  factors[image] = zero_unless(graph, tx_and(graph, writer->matches, writer->exists), factors[image]);
  return tx_multiply(graph, factors[0], factors[1]);
}

// Appends the sum of what is added to the `element`, for each value of the `domain`; or gives NULL.
static tx_stage *gather(const scattered_product *product, tx_exprs domain, const tx_expr *element) {
  tx_graph *graph = product->graph;
  const tx_stage *update = product->update;
  tx_expr target = tx_read(graph, update->base, update->target);
  tx_solution writer = tx_solve_read(graph, update, target, element);
  TX_EACH (index, writer.free)
    TX_PUSH(graph->context, domain, *index);
  for (int k = 0; k < update->depth; k++)
    if (!(target->indices >> k & 1))
      TX_PUSH(graph->context, domain, update->domain[k]);
  TX_EACH (index, product->summed)
    TX_PUSH(graph->context, domain, *index);
  tx_expr term = gathered_term(product, &writer);
  if (!term || domain.count > TX_MAX_DOMAIN || domain.count == update->rank)
    return NULL;
  tx_stage *sum =
      tx_stage_reduce(graph, product->type, TX_COMBINE_SUM, domain.items, update->rank, domain.count, term);
  sum->unrounded = tx_is_narrow_float(sum->type);
  return tx_placed_like(sum, update);
}

static double count_live_terms(tx_graph *graph, const tx_stage *sum) {
  tx_expr subscripts[TX_MAX_DOMAIN];
  const tx_stage *split = tx_split_phases(graph, sum, subscripts);
  return split ? count_live_terms(graph, split) : tx_stage_points(sum) * tx_live_share(sum);
}

// If `crop` is not NULL, only what it takes is gathered, so that its reader can follow in the same kernel.
static void gather_update(tx_graph *graph, tx_stage *update, const tx_use *crop, const tx_map *read_once) {
  scattered_product product = {graph, update, find_windows(update), .type = update->type,
                               .terms = tx_stage_points(update)};
  if (!product.windows)
    return;
  find_term(&product, read_once);
  if (product.term->op != TX_OP_MULTIPLY || product.term->contents & TX_HAS_CHECK ||
      !tx_is_at_least(graph, product.terms, TX_LEAST_CONVOLUTION))
    return;
  const tx_stage *box = crop ? crop->reader : update;
  const tx_expr *own = tx_indices_of_shape(graph, box), *place = crop ? crop->read->operands : own;
  tx_exprs indices = {0};
  tx_expr element[TX_MAX_RANK];
  for (int k = 0; k < box->rank; k++)
    TX_PUSH(graph->context, indices, tx_fresh_index(graph, box->shape[k]));
  for (int k = 0; k < box->rank; k++)
    element[k] = tx_substitute(graph, place[k], own, indices.items, box->rank);
  tx_stage *sum = gather(&product, indices, element);
  if (!sum || count_live_terms(graph, sum) > MOST_GROWTH * product.terms)
    return;
  tx_expr value = tx_add_to_base(graph, update->base, place, tx_read(graph, sum, own));
  if (crop)
    tx_replace_use(graph, crop, value);
  else
    tx_become_map(graph, update, value);
}

static bool is_crop(tx_graph *graph, const tx_use *use) {
  if (!use->read || use->reader->kind != TX_STAGE_MAP || use->reader->rank != use->read->count ||
      !tx_stays_inside(graph, use->read))
    return false;
  for (int k = 0; k < use->read->count; k++)
    if (!tx_is_constant(tx_subtract(graph, use->read->operands[k], use->reader->domain[k])))
      return false;
  return true;
}

static bool adds_floats(const tx_stage *stage) {
  return stage->kind == TX_STAGE_UPDATE && stage->combine == TX_COMBINE_SUM && !stage->length &&
         tx_is_float(stage->type);
}

void tx_gather_windows(tx_graph *graph) {
  const tx_usage *usage = tx_find_uses(graph);
  tx_map read_once = {0}; // the use, by stage
  TX_EACH (stage, graph->stages)
    if (has_one_use(&usage[(*stage)->id]))
      tx_map_put(graph->context, &read_once, *stage, usage[(*stage)->id].uses.items);
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    const tx_use *use = tx_map_get(&read_once, *stage);
    if (adds_floats(*stage))
      gather_update(graph, *stage, use && is_crop(graph, use) ? use : NULL, &read_once);
    tx_thin_windows(graph, *stage);
    tx_put_stage(graph, *stage);
  }
}
