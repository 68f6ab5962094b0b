#include "passes/conv/gather.h"
#include "ir/analysis/logic.h"
#include "ir/analysis/solve.h"

static bool writes_windows(const tx_stage *update) {
  bool has_window = false;
  for (int k = 0; k < update->rank; k++) {
    if (update->target[k]->contents & (TX_HAS_DATA | TX_HAS_CHECK))
      return false;
    has_window |= __builtin_popcount(update->target[k]->indices) > 1;
  }
  return has_window;
}

// What each write adds, with the indices that it is summed over.
typedef struct {
  tx_expr term;
  tx_exprs summed;
  tx_dtype type;
} written_product;

static written_product find_product(tx_graph *graph, const tx_stage *update, const tx_map *read_once) {
  tx_expr read = update->body, point[TX_MAX_DOMAIN];
  if (read->op != TX_OP_READ || !tx_is_plain_sum(read->stage) || !tx_map_get(read_once, read->stage) ||
      !tx_stays_inside(graph, read))
    return (written_product){read, .type = update->type};
  const tx_stage *sum = read->stage;
  written_product found = {.type = sum->type};
  for (int k = 0; k < sum->depth; k++) {
    point[k] = k < sum->rank ? read->operands[k] : tx_fresh_index(graph, tx_extent(sum->domain[k]));
    if (k >= sum->rank)
      TX_PUSH(graph->context, found.summed, point[k]);
  }
  found.term = tx_substitute(graph, sum->body, sum->domain, point, sum->depth);
  return found;
}

// A read is zero beyond its tensor anyway.
static tx_expr zero_unless(tx_graph *graph, tx_expr condition, tx_expr value) {
  if (value->op == TX_OP_READ)
    condition = tx_other_conjuncts(graph, condition, tx_stage_has(graph, value->stage, value->operands));
  return tx_select(graph, condition, value, tx_zero(graph, value->type));
}

// Whether a factor's every index is sure to be in range, so that the other can take all the zeros.
static bool is_always_there(tx_graph *graph, const tx_stage *update, const tx_solution *writer, tx_expr factor) {
  for (int k = 0; k < update->depth; k++)
    if (factor->indices >> k & 1 &&
        !tx_equals(tx_within(graph, writer->point[k], tx_extent(update->domain[k])), 1))
      return false;
  return true;
}

// The zeros go to the larger factor, the image, so that none of its values meets one.
static tx_expr gathered_term(tx_graph *graph, const tx_stage *update, const tx_solution *writer, tx_expr term) {
  unsigned windows = 0;
  for (int k = 0; k < update->rank; k++)
    windows |= __builtin_popcount(update->target[k]->indices) > 1 ? update->target[k]->indices : 0;
  int image = tx_most_points(update, term->operands[1]->indices & windows) >
              tx_most_points(update, term->operands[0]->indices & windows);
  if (!is_always_there(graph, update, writer, term->operands[1 - image]))
    return NULL;
  tx_expr factors[2];
  for (int k = 0; k < 2; k++)
    factors[k] = tx_substitute(graph, term->operands[k], update->domain, writer->point, update->depth);
  factors[image] = zero_unless(graph, tx_and(graph, writer->matches, writer->exists), factors[image]);
  return tx_multiply(graph, factors[0], factors[1]);
}

tx_stage *tx_gather_windows(tx_graph *graph, const tx_stage *update, const tx_map *read_once,
                            const tx_expr *indices, const tx_expr *element) {
  if (update->kind != TX_STAGE_UPDATE || update->combine != TX_COMBINE_SUM || update->length ||
      !tx_is_float(update->type) || !writes_windows(update))
    return NULL;
  written_product product = find_product(graph, update, read_once);
  tx_expr target = tx_read(graph, update->base, update->target);
  if (product.term->op != TX_OP_MULTIPLY || product.term->contents & TX_HAS_CHECK)
    return NULL;
  tx_solution writer = tx_solve_read(graph, update, target, element);
  tx_exprs domain = {0};
  for (int k = 0; k < update->rank; k++)
    TX_PUSH(graph->context, domain, indices[k]);
  TX_EACH (index, writer.free)
    TX_PUSH(graph->context, domain, *index);
  for (int k = 0; k < update->depth; k++)
    if (!(target->indices >> k & 1))
      TX_PUSH(graph->context, domain, update->domain[k]);
  TX_EACH (index, product.summed)
    TX_PUSH(graph->context, domain, *index);
  tx_expr term = gathered_term(graph, update, &writer, product.term);
  if (!term || domain.count > TX_MAX_DOMAIN || domain.count == update->rank)
    return NULL;
  tx_stage *sum =
      tx_stage_reduce(graph, product.type, TX_COMBINE_SUM, domain.items, update->rank, domain.count, term);
  sum->unrounded = tx_is_narrow_float(sum->type);
  return tx_placed_like(sum, update);
}
