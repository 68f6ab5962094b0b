// A read turned round. Where its subscripts can be inverted, each element gathers what flowed to its readers,
// so the derivative of a product is a product, and that of a convolution a convolution. Otherwise they
// scatter it.
#include "ir/analysis/exponential.h"
#include "ir/analysis/factors.h"
#include "ir/analysis/logic.h"
#include "ir/analysis/solve.h"
#include "ir/autodiff/flow.h"
#include "ir/domain.h"

enum {
  DEEPEST = 16, // of the products that are taken apart
  // A gather may try this many times the terms that a scatter would have. A stride of 4 in three dimensions
  // needs the first.
  MOST_WASTE = 64,
  MOST_WASTE_ON_DATA = 4,
};

typedef struct {
  tx_graph *graph;
  const tx_stage *reader;
  tx_expr read;
  tx_exprs summed; // indices
  bool is_gemm;    // the sum is of products that suit the tensor cores
} transposer;

// Gives the part of a condition that varies within the sum, and leaves the rest.
static tx_expr take_varying(const transposer *transposer, tx_expr *condition) {
  tx_expr varying = tx_varying_conjuncts(transposer->graph, *condition, transposer->summed);
  *condition = tx_other_conjuncts(transposer->graph, *condition, varying);
  return varying;
}

// Leaves out what only says that a read is in range, as `??` does.
static tx_expr without_presence(tx_graph *graph, tx_expr read, tx_expr mask) {
  return tx_other_conjuncts(graph, mask, tx_stage_has(graph, read->stage, read->operands));
}

// ---- Summing

// A sum need not wait for the factors that are the same for all its terms.
static bool is_invariant(void *state, tx_factor *factor) {
  const transposer *transposer = state;
  return !tx_mentions_any(transposer->graph, factor->value, transposer->summed);
}

// Over those of `outer` and of the summed indices that the term uses. `count` is multiplied by the others'.
static tx_expr reduce(const transposer *transposer, tx_exprs outer, tx_dtype type, tx_combine combine,
                      tx_expr term, tx_expr *count) {
  tx_graph *graph = transposer->graph;
  tx_exprs domain = {0};
  TX_EACH (index, outer)
    if (tx_mentions(graph, term, *index))
      TX_PUSH(graph->context, domain, *index);
  int rank = domain.count;
  TX_EACH (index, transposer->summed)
    if (tx_mentions(graph, term, *index))
      TX_PUSH(graph->context, domain, *index);
    else
      *count = tx_multiply(graph, *count, tx_extent(*index));
  if (domain.count == rank)
    return term;
  return tx_read(graph, tx_stage_reduce(graph, type, combine, domain.items, rank, domain.count, term),
                 domain.items);
}

static tx_flow sum_up(const transposer *transposer, tx_exprs outer, tx_flow flow) {
  tx_graph *graph = transposer->graph;
  if (transposer->summed.count == 0)
    return flow;
  tx_expr mask = take_varying(transposer, &flow.mask), live = take_varying(transposer, &flow.live),
          term = flow.value, count = tx_integer(graph, 1), unused = count;
  tx_dtype type = term->type;
  tx_factors outside = {0};
  if (tx_equals(mask, 1) && !transposer->is_gemm && !tx_has_unstabilised_exp(graph, term))
    term = tx_take_factors(graph, term, is_invariant, (void *)transposer, &outside);
  term =
      reduce(transposer, outer, transposer->is_gemm ? tx_gradient_type(transposer->read->stage->type) : type,
             TX_COMBINE_SUM, term ? tx_masked(graph, mask, term) : tx_real(graph, type, 1), &count);
  term = tx_scale_flow(graph, tx_flow_of(graph, term), TX_OP_MULTIPLY, tx_convert(graph, count, type)).value;
  // The factors meet the sum one by one, since their own product, such as 1 / z / z, may be out of range.
  TX_EACH (factor, outside)
    term = tx_equals_real(factor->value, 1) ? term : tx_apply_factor(graph, term, *factor);
  flow.value = term;
  if (!transposer->is_gemm)
    flow.live =
        tx_and(graph, flow.live,
               reduce(transposer, outer, TX_BOOL, TX_COMBINE_MAX, tx_and(graph, mask, live), &unused));
  if (!tx_is_constant(count)) // there may be no terms
    flow.mask = tx_and(graph, flow.mask, tx_below(graph, tx_integer(graph, 0), count));
  return flow;
}

// In the order of the subscripts, so that a sum over the others is laid out as the tensor is.
static tx_exprs indices_read(const transposer *transposer) {
  const tx_stage *reader = transposer->reader;
  tx_exprs used = {0};
  for (int dimension = 0; dimension < transposer->read->count; dimension++)
    for (int k = 0; k < reader->depth; k++)
      if (!tx_is_among(used, reader->domain[k]) && transposer->read->operands[dimension]->indices >> k & 1)
        TX_PUSH(transposer->graph->context, used, reader->domain[k]);
  return used;
}

static transposer begin(tx_graph *graph, const tx_stage *reader, tx_expr read) {
  transposer transposer = {.graph = graph, .reader = reader, .read = read};
  for (int k = 0; k < reader->depth; k++)
    if (!(read->indices >> k & 1) && !tx_equals(tx_extent(reader->domain[k]), 1))
      TX_PUSH(graph->context, transposer.summed, reader->domain[k]);
  transposer.is_gemm =
      tx_is_bare_product(graph, reader) && tx_compute_type(read->stage->type) == reader->body->type;
  return transposer;
}

// An index with one value that the read does not use is neither summed over nor solved for.
static tx_flow without_single_indices(const transposer *transposer, tx_flow flow) {
  tx_graph *graph = transposer->graph;
  for (int k = 0; k < transposer->reader->depth; k++) {
    tx_expr index = transposer->reader->domain[k];
    if (tx_equals(tx_extent(index), 1) && !tx_mentions(graph, transposer->read, index))
      flow = tx_flow_at(graph, flow, &index, (tx_expr[]){tx_integer(graph, 0)}, 1);
  }
  return flow;
}

// ---- Segments

// Takes the length out of a segmented reader, where that adds no work: the terms of a read that they all
// share are summed first, and a read that has an element for each term is masked. NULL if neither applies.
static const tx_stage *without_length(tx_graph *graph, const tx_stage *reader, tx_outflow *outflow) {
  if (!reader->length)
    return reader;
  int last = reader->depth - 1;
  tx_expr read = outflow->read;
  tx_flow *flow = &outflow->flow;
  tx_stage *plain = tx_duplicate(graph->context, reader, 1, sizeof *reader);
  plain->kind = TX_STAGE_MAP;
  plain->length = NULL;
  plain->mean_length = 0;
  if (!(read->indices >> last) && last <= TX_MAX_RANK) {
    tx_expr parts[] = {tx_masked(graph, flow->mask, flow->value), tx_and(graph, flow->mask, flow->live)};
    tx_stage terms = *reader;
    terms.rank = plain->depth = last;
    tx_stage *sum = tx_reduce_like(graph, &terms, parts[0]->type, TX_COMBINE_SUM, parts[0]);
    parts[1] =
        parts[1]->indices >> last || parts[1]->contents & TX_HAS_CHECK
            ? tx_read(graph, tx_reduce_like(graph, &terms, TX_BOOL, TX_COMBINE_MAX, parts[1]), reader->domain)
            : tx_and(graph, parts[1], tx_below(graph, tx_integer(graph, 0), reader->length));
    *flow = (tx_flow){tx_read(graph, sum, reader->domain), tx_boolean(graph, true), parts[1], flow->divides};
    return plain;
  }
  for (int k = 0; k < read->count; k++)
    if (read->operands[k]->indices >> last && read->operands[k] != reader->domain[last])
      return NULL;
  *flow = tx_restrict_flow(graph, *flow, tx_below(graph, reader->domain[last], reader->length));
  return reader->length->indices & ~read->indices ? NULL : plain;
}

// ---- Gathering

typedef struct {
  tx_graph *graph;
  const tx_solution *solution;
} mover;

// A point that is not in the domain cannot fail a check.
static tx_expr guard_check(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const mover *mover = state;
  return tx_restrict_check(mover->graph, node, mover->solution->exists);
}

// The padding of a convolution: the first factor is what flowed in.
static tx_expr with_first_masked(tx_graph *graph, tx_expr product, tx_expr mask, int depth) {
  if (product->op != TX_OP_MULTIPLY || depth == DEEPEST)
    return tx_masked(graph, product->op == TX_OP_READ ? without_presence(graph, product, mask) : mask,
                     product);
  return tx_multiply(graph, with_first_masked(graph, product->operands[0], mask, depth + 1),
                     product->operands[1]);
}

static tx_flow move(const transposer *transposer, const tx_solution *solution, tx_flow flow) {
  tx_graph *graph = transposer->graph;
  const tx_stage *reader = transposer->reader;
  tx_expr point[TX_MAX_DOMAIN], reads = tx_and(graph, solution->exists, solution->matches);
  for (int k = 0; k < reader->depth; k++)
    point[k] = tx_equals(tx_extent(reader->domain[k]), 1) ? tx_integer(graph, 0) : solution->point[k];
  flow = tx_flow_at(graph, flow, reader->domain, point, reader->depth);
  tx_expr parts[] = {flow.value, flow.mask, flow.live, reads};
  tx_rewrite(graph, parts, TX_COUNT(parts), guard_check, &(mover){graph, solution});
  if (transposer->is_gemm && solution->free.count > 0)
    parts[0] = with_first_masked(graph, parts[0], take_varying(transposer, &parts[3]), 0);
  return (tx_flow){parts[0], tx_and(graph, parts[3], parts[1]), parts[2], flow.divides};
}

static bool pays_to_gather(const transposer *transposer, const tx_solution *solution) {
  tx_expr read = transposer->read;
  double tries = 1;
  TX_EACH (index, solution->free)
    tries *= (double)tx_extent(*index)->range.high;
  unsigned contents = 0;
  for (int k = 0; k < read->count; k++) {
    tries *= read->operands[k]->contents & TX_HAS_INDEX ? (double)read->stage->shape[k]->range.high : 1;
    contents |= read->operands[k]->contents;
  }
  // A `+=` of products to the matrices that data chooses is a grouped product, which wastes nothing.
  int most_waste = !(contents & TX_HAS_DATA) ? MOST_WASTE : transposer->is_gemm ? 1 : MOST_WASTE_ON_DATA;
  return read->count + transposer->summed.count + solution->free.count <= TX_MAX_DOMAIN &&
         tries <= tx_most_points(transposer->reader, read->indices) * most_waste;
}

// With one candidate for each element, the sum comes first, and has no terms for elements that are not read.
tx_flow tx_gather(tx_graph *graph, const tx_stage *reader, const tx_outflow *original,
                  const tx_expr *indices) {
  tx_outflow *outflow = (tx_outflow[]){*original};
  reader = without_length(graph, reader, outflow);
  if (!reader)
    return (tx_flow){0};
  transposer transposer = begin(graph, reader, outflow->read);
  tx_solution solution = tx_solve_read(graph, reader, outflow->read, indices);
  tx_flow flow = without_single_indices(&transposer, outflow->flow);
  flow.mask = without_presence(graph, outflow->read, flow.mask);
  tx_exprs used = indices_read(&transposer);
  if (solution.free.count == 0 && used.count <= TX_MAX_RANK)
    return move(&transposer, &solution, sum_up(&transposer, used, flow));
  if (!pays_to_gather(&transposer, &solution))
    return (tx_flow){0};
  // The free indices are those of a window, which come before a contiguous one in a convolution's own order.
  tx_exprs unused = transposer.summed;
  transposer.summed = solution.free;
  TX_UNSHARE(graph->context, transposer.summed);
  TX_EACH (index, unused)
    TX_PUSH(graph->context, transposer.summed, *index);
  int rank = outflow->read->count;
  // Each term that counts reads the element itself, as a pooling does to compare it with its window's
  // maximum.
  tx_expr own = tx_read(graph, outflow->read->stage, indices);
  flow.mask = tx_substitute(graph, flow.mask, &outflow->read, &own, 1);
  return sum_up(&transposer, (tx_exprs){(tx_expr *)indices, rank, rank}, move(&transposer, &solution, flow));
}

// A point that is not live aims outside the tensor, where a write is dropped.
static tx_stage *mark(tx_graph *graph, tx_stage *marks, tx_exprs domain, const tx_expr *subscripts,
                      tx_expr is_live) {
  tx_expr target[TX_MAX_RANK];
  for (int k = 0; k < marks->rank; k++)
    target[k] = k > 0 ? subscripts[k] : tx_select(graph, is_live, subscripts[k], tx_integer(graph, -1));
  return tx_stage_update(graph, marks, TX_COMBINE_REPLACE, domain.items, domain.count, target,
                         tx_boolean(graph, true));
}

// Whether a read runs through all of a dimension, whatever else it does.
static bool takes_whole(tx_expr read, int dimension, tx_expr is_live) {
  tx_expr index = read->operands[dimension];
  unsigned others = is_live->indices;
  for (int k = 0; k < read->count; k++)
    others |= k == dimension ? 0 : read->operands[k]->indices;
  return index->op == TX_OP_INDEX && tx_extent(index) == read->stage->shape[dimension] &&
         !(index->indices & others);
}

// Where each point reads a whole matrix, one mark stands for that.
static tx_stage *mark_live(tx_graph *graph, tx_stage *live, tx_exprs domain, tx_expr read, tx_flow flow) {
  tx_expr is_live = tx_and(graph, flow.mask, flow.live), chosen[TX_MAX_RANK], at[TX_MAX_RANK];
  const tx_expr *element = tx_indices_of_shape(graph, live);
  unsigned whole = 0;
  int rank = 0;
  for (int k = 0; k < read->count; k++)
    if (takes_whole(read, k, is_live)) {
      whole |= read->operands[k]->indices;
    } else {
      chosen[rank] = read->operands[k];
      at[rank++] = element[k];
    }
  if (read->count - rank < 2 || rank == 0)
    return mark(graph, live, domain, read->operands, is_live);
  tx_exprs points = {0};
  TX_EACH (index, domain)
    if (!((*index)->indices & whole))
      TX_PUSH(graph->context, points, *index);
  tx_stage *matrices =
      mark(graph, tx_stage_map(graph, TX_BOOL, at, rank, tx_boolean(graph, false)), points, chosen, is_live);
  return tx_stage_map(
      graph, TX_BOOL, element, live->rank,
      tx_binary(graph, TX_OP_OR, tx_read(graph, live, element), tx_read(graph, matrices, at)));
}

// Each term of a segment makes a write of its own.
static void scatter_terms(tx_graph *graph, const tx_stage *reader, const tx_outflow *outflow,
                          tx_stage **total, tx_stage **live) {
  tx_exprs domain = {(tx_expr *)reader->domain, reader->depth, reader->depth};
  tx_flow flow = outflow->flow;
  if (*live)
    *live = tx_set_length(
        graph, mark(graph, *live, domain, outflow->read->operands, tx_and(graph, flow.mask, flow.live)),
        domain.items, reader->length, reader->mean_length);
  *total = tx_stage_update(graph, *total, TX_COMBINE_SUM, domain.items, domain.count, outflow->read->operands,
                           tx_masked(graph, flow.mask, flow.value));
  tx_set_length(graph, *total, domain.items, reader->length, reader->mean_length);
}

void tx_scatter(tx_graph *graph, const tx_stage *segmented, const tx_outflow *original, tx_stage **total,
                tx_stage **live) {
  tx_outflow *outflow = (tx_outflow[]){*original};
  const tx_stage *reader = without_length(graph, segmented, outflow);
  if (!reader) {
    scatter_terms(graph, segmented, original, total, live);
    return;
  }
  transposer transposer = begin(graph, reader, outflow->read);
  tx_exprs used = indices_read(&transposer);
  tx_flow flow = without_single_indices(&transposer, outflow->flow);
  if (used.count <= TX_MAX_RANK)
    flow = sum_up(&transposer, used, flow);
  else
    used = (tx_exprs){(tx_expr *)reader->domain, reader->depth, reader->depth};
  if (*live)
    *live = mark_live(graph, *live, used, outflow->read, flow);
  *total = tx_stage_update(graph, *total, TX_COMBINE_SUM, used.items, used.count, outflow->read->operands,
                           tx_masked(graph, flow.mask, flow.value));
}
