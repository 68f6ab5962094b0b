// A mask costs a term for every value of the index, but is what products and attentions are made of. A
// segment costs only the terms that there are.
#include "frontend/semantics/range.h"
#include "frontend/semantics/bounds.h"
#include "frontend/semantics/nesting.h"
#include "frontend/semantics/reduce.h"
#include "ir/analysis/factors.h"
#include "ir/analysis/logic.h"
#include "ir/domain.h"

enum {
  LONGEST_MASKED = 32,
  MOST_WASTE = 4,
  FEWEST_PRODUCT_TERMS = 1 << 17, // the manual states it
  MOST_WASTE_IN_PRODUCTS = 64,    // the tensor cores are about that much faster
};

tx_ranges tx_varying_ranges(const tx_lowering *l, tx_exprs indices) {
  TX_UNSHARE(l->context, indices);
  tx_ranges ranges = {0};
  indices = tx_oldest_first(indices);
  TX_EACH (index, indices) {
    const tx_range *range = tx_map_get(&l->index_ranges, *index);
    if (range && range->length)
      TX_PUSH(l->context, ranges, range);
  }
  return ranges;
}

static tx_expr checked(tx_graph *graph, const tx_range *range, tx_expr value) {
  TX_EACH (check, range->checks) {
    const tx_expr *parts = (*check)->operands;
    value = tx_check(graph, (int)(*check)->number, value, parts[1], parts[2], parts[3]);
  }
  return value;
}

// ---- Choosing a form

typedef struct {
  tx_graph *graph;
  const tx_range *range;
  tx_exprs outer; // the indices that the bounds use
  tx_exprs along; // the reads that use the index
  tx_exprs reads; // those that do not by way of data
  bool gathers;
} survey;

static survey survey_reads(tx_graph *graph, const tx_range *range, tx_exprs roots) {
  survey found = {graph, range, .outer = tx_find_nodes(graph, range->length, TX_OP_INDEX)};
  tx_exprs nodes = tx_nodes(graph, roots.items, roots.count);
  TX_EACH (node, nodes) {
    if ((*node)->op != TX_OP_READ || !tx_mentions(graph, *node, range->index))
      continue;
    bool gathers = false;
    for (int k = 0; k < (*node)->count; k++)
      gathers |= (*node)->operands[k]->contents & TX_HAS_DATA &&
                 tx_mentions(graph, (*node)->operands[k], range->index);
    found.gathers |= gathers;
    TX_PUSH(graph->context, found.along, *node);
    if (!gathers)
      TX_PUSH(graph->context, found.reads, *node);
  }
  return found;
}

// How many of the ranges share each element that a read takes.
static double count_sharers(const survey *found, tx_expr read) {
  double sharers = 1;
  TX_EACH (index, found->outer)
    sharers *= read && tx_mentions(found->graph, read, *index) ? 1 : (double)(*index)->range.high + 1;
  return sharers;
}

static double fewest_sharers(const survey *found) {
  double fewest = count_sharers(found, NULL);
  TX_EACH (read, found->reads)
    fewest = fmin(fewest, count_sharers(found, *read));
  return fewest;
}

// Over a lattice of points, since the middle of every index would make `j <= k < i` look empty.
static double sample_length(const survey *found) {
  enum { POINTS = 17, GENERATOR = 5 };
  tx_graph *graph = found->graph;
  double sum = 0;
  for (int point = 0; point < POINTS; point++) {
    tx_expr length = found->range->length;
    int step = point;
    TX_EACH (index, found->outer) {
      tx_expr value =
          tx_integer(graph, (int64_t)(((double)(*index)->range.high + 1) * (step + 0.5) / POINTS));
      length = tx_substitute(graph, length, index, &value, 1);
      step = step * GENERATOR % POINTS;
    }
    sum += (double)length->range.high;
  }
  return sum / POINTS;
}

// Where data picks the bounds from a table, as `ptr[col[k]]` does, many ranges are the same.
static double count_distinct(const survey *found) {
  double ranges = fewest_sharers(found);
  tx_exprs reads = tx_find_nodes(found->graph, found->range->length, TX_OP_READ);
  TX_EACH (read, reads)
    for (int k = 0; k < (*read)->count; k++)
      if ((*read)->operands[k]->contents & TX_HAS_DATA)
        ranges = fmin(ranges, (double)tx_stage_elements((*read)->stage));
  return ranges;
}

// Ranges from data are assumed to share out what they read, unless there is too little for that, as there is
// for boxes in an image.
static double mean_length(const survey *found) {
  enum { UNKNOWN_LENGTH = 32 };
  const tx_range *range = found->range;
  if (!(range->length->contents & TX_HAS_DATA))
    return fmax(sample_length(found), 1);
  double share = (double)range->readable / fmax(count_distinct(found), 2), longest = (double)range->longest;
  return fmax(share < 1 ? fmin(UNKNOWN_LENGTH, longest / 2) : fmin(share, longest), 1);
}

// A tensor with an element for every term, masked or not, has been paid for if it is computed, as scores are.
// And if the ranges lie across its rows, they would be read a sector for each term.
static bool reads_all_pairs(const survey *found) {
  TX_EACH (at, found->reads) {
    tx_expr read = *at;
    if (read->count > 1 && count_sharers(found, read) == 1 &&
        (read->stage->body || tx_mentions_any(found->graph, read->operands[read->count - 1], found->outer)))
      return true;
  }
  return false;
}

static bool has_own_index(tx_graph *graph, tx_expr read, tx_expr other) {
  tx_exprs indices = tx_find_nodes(graph, read, TX_OP_INDEX);
  TX_EACH (index, indices)
    if ((*index)->range.high > 0 && !tx_mentions(graph, other, *index))
      return true;
  return false;
}

static bool multiplies_matrices(const survey *found) {
  enum { MOST_FACTORS = 16 };
  tx_exprs reads = {found->along.items, TX_MIN(found->along.count, MOST_FACTORS), 0};
  TX_EACH (a, reads)
    TX_EACH (b, reads)
      if (has_own_index(found->graph, *a, *b) && has_own_index(found->graph, *b, *a))
        return true;
  return false;
}

// The tensor cores take a segment of whole rows as it is, and a mask would only waste their work.
static bool sums_whole_rows(const survey *found) {
  TX_EACH (read, found->along) {
    tx_expr last = (*read)->operands[(*read)->count - 1];
    if (tx_mentions(found->graph, last, found->range->index) ||
        tx_mentions_any(found->graph, last, found->outer))
      return false;
  }
  return found->range->length->contents & TX_HAS_DATA;
}

// Attention is found by its masks being equal, which checks from several lines would prevent.
static tx_range_form mask_whole_extent(tx_lowering *l, tx_span span, const tx_range *range, bool is_product) {
  if (range->checks.count > 0)
    tx_require_checks(l, span, checked(l->graph, range, tx_boolean(l->graph, true)));
  return (tx_range_form){range->index, tx_integer(l->graph, 0), .holds = range->holds,
                         .is_product = is_product};
}

// Rewrites the expressions over an index that counts from `origin`.
static void count_from(tx_graph *graph, const tx_range *range, tx_exprs roots, tx_range_form *form) {
  tx_expr skipped = tx_subtract(graph, range->start, form->origin),
          holds = tx_within(graph, tx_subtract(graph, form->index, skipped), range->length);
  tx_rewrite(graph, roots.items, roots.count, tx_substitute_node,
             &(tx_substitution){(tx_expr[]){range->index, range->holds},
                                (tx_expr[]){tx_add(graph, form->origin, form->index), holds},
                                tx_is_constant(range->holds) ? 1 : 2});
  form->holds = checked(graph, range, holds);
}

tx_range_form tx_choose_form(tx_lowering *l, tx_span span, const tx_range *range, tx_exprs roots,
                             bool may_segment) {
  tx_graph *graph = l->graph;
  roots.items[0] = tx_unroll_nested(l, span, range, roots.items[0]);
  survey found = survey_reads(graph, range, roots);
  tx_expr extent = tx_extent(range->index);
  tx_range_form form = {.mean_length = mean_length(&found)};
  bool is_even = !(range->length->contents & TX_HAS_DATA), is_product = multiplies_matrices(&found);
  double waste = is_even ? (double)extent->range.high / form.mean_length : INFINITY;
  if (reads_all_pairs(&found) || waste <= MOST_WASTE ||
      (range->longest > LONGEST_MASKED && is_product && !found.gathers &&
       !(may_segment && sums_whole_rows(&found)) &&
       fmin(waste, fewest_sharers(&found)) <= MOST_WASTE_IN_PRODUCTS))
    return mask_whole_extent(l, span, range, is_product);
  if (may_segment && range->longest > LONGEST_MASKED &&
      !(is_even && form.mean_length * MOST_WASTE >= (double)range->longest))
    form.length = checked(graph, range, range->length);
  // A window that slides over the edges reads as a padded stencil does, so its gradient is a gather.
  bool slides = is_even && !form.length && range->window;
  tx_expr longest = tx_integer(graph, range->longest);
  form.origin = slides ? range->window : range->start;
  form.index = tx_fresh_index(graph, slides ? longest : tx_min(graph, extent, longest));
  count_from(graph, range, roots, &form);
  return form;
}

// ---- Reductions

// Rows that share a length are taken together only if they are neighbours. So an index that runs along what
// the terms read comes last.
static void put_contiguous_last(tx_graph *graph, tx_exprs domain, tx_expr term, tx_range_form form) {
  tx_exprs reads = tx_find_nodes(graph, term, TX_OP_READ), contiguous = {0};
  TX_EACH (read, reads)
    if (tx_mentions(graph, *read, form.index))
      TX_PUSH(graph->context, contiguous, (*read)->operands[(*read)->count - 1]);
  for (int k = domain.count - 1; k >= 0; k--) {
    tx_expr index = domain.items[k];
    if (tx_is_among(contiguous, index) && !tx_mentions(graph, form.length, index)) {
      tx_replace_index(&domain, index, NULL);
      domain.items[domain.count] = index;
      return;
    }
  }
}

static tx_expr reduce_segments(tx_lowering *l, tx_span span, tx_combine combine, tx_value term,
                               tx_range_form form) {
  tx_exprs domain =
      tx_free_indices(l, span, (tx_expr[]){term.expr, form.length}, 2, (tx_exprs){&form.index, 1, 1});
  tx_check_domain(l, span, domain, domain.count);
  put_contiguous_last(l->graph, domain, term.expr, form);
  TX_PUSH(l->context, domain, form.index);
  tx_stage *stage = tx_stage_reduce(l->graph, tx_finds_position(combine) ? TX_I64 : tx_stored_type(term),
                                    combine, domain.items, domain.count - 1, domain.count, term.expr);
  tx_set_length(l->graph, stage, domain.items, form.length, form.mean_length);
  stage->span = tx_stage_span(l, span);
  return tx_read(l->graph, stage, domain.items);
}

static double count_points(tx_graph *graph, tx_expr expr) {
  double points = 1;
  tx_exprs indices = tx_find_nodes(graph, expr, TX_OP_INDEX);
  TX_EACH (index, indices)
    points *= (double)(*index)->range.high + 1;
  return points;
}

static bool splits_product(void *state, tx_expr node) {
  (void)state;
  return node->op == TX_OP_MULTIPLY || node->op == TX_OP_DIVIDE;
}

// where(c, a * b, 0) => where(c, a, 0) * b, so that the tensor cores can take it. `a` is the factor that has
// most of the mask's indices, with all that have no others. NULL if the term is no such product.
static tx_expr mask_one_factor(tx_graph *graph, tx_expr term, tx_range_form form) {
  tx_factors factors = tx_list_factors(graph, term, splits_product, NULL), masked = {0}, others = {0};
  tx_expr chosen = NULL;
  TX_EACH (factor, factors)
    if (factor->op == TX_OP_MULTIPLY && tx_mentions(graph, factor->value, form.index) &&
        (!chosen ||
         (has_own_index(graph, form.holds, chosen) && !has_own_index(graph, form.holds, factor->value))))
      chosen = factor->value;
  if (!chosen)
    return NULL;
  tx_expr zero = tx_zero(graph, term->type), reach = tx_select(graph, form.holds, chosen, zero);
  TX_EACH (factor, factors) {
    tx_factors *side = has_own_index(graph, factor->value, reach) ? &others : &masked;
    TX_PUSH(graph->context, *side, *factor);
  }
  return tx_apply_factors(graph, tx_select(graph, form.holds, tx_apply_factors(graph, NULL, masked), zero),
                          others);
}

// Where no factor has all of the mask's indices, as for two triangular matrices, each bound goes to its own.
static tx_expr mask_factors(tx_graph *graph, tx_expr term, tx_range_form form) {
  tx_exprs reads = tx_find_nodes(graph, term, TX_OP_READ), bounds = tx_conjuncts(graph, form.holds);
  TX_EACH (read, reads)
    if (!has_own_index(graph, form.holds, *read))
      return mask_one_factor(graph, term, form);
  for (int k = 0; term && k < bounds.count; k++) {
    form.holds = bounds.items[k];
    term = mask_one_factor(graph, term, form);
  }
  return term;
}

static tx_expr mask_term(tx_graph *graph, tx_combine combine, tx_expr term, tx_range_form form) {
  bool is_large =
      form.is_product && combine == TX_COMBINE_SUM && count_points(graph, term) >= FEWEST_PRODUCT_TERMS;
  tx_expr product = is_large ? mask_factors(graph, term, form) : NULL;
  return product ? product
                 : tx_select(graph, form.holds, term,
                             tx_constant(graph, term->type, tx_combine_identity(combine, term->type)));
}

// A segment that is computed for each value of an earlier index needs no terms outside that one's range.
static tx_expr within_earlier(tx_graph *graph, tx_ranges earlier, tx_expr term, tx_expr length) {
  TX_EACH (range, earlier)
    if (tx_mentions(graph, term, (*range)->index))
      length = tx_select(graph, (*range)->holds, length, tx_integer(graph, 0));
  return length;
}

void tx_replace_index(tx_exprs *indices, tx_expr old, tx_expr new) {
  int kept = 0;
  TX_EACH (index, *indices)
    if (*index != old || new)
      indices->items[kept++] = *index == old ? new : *index;
  indices->count = kept;
}

// If every term is the identity, the first that counts wins, and not a masked one before it.
static tx_expr as_name(tx_graph *graph, const tx_range *range, tx_expr origin, tx_expr position) {
  if (range->length)
    position = tx_add(graph, origin, position);
  if (range->length && origin != range->start)
    position = tx_binary(graph, TX_OP_MAX, range->start, position);
  return tx_substitute(graph, range->value, &range->index, &position, 1);
}

void tx_depend_on_bounds(const tx_lowering *l, tx_value *value, tx_exprs indices) {
  TX_EACH (index, indices) {
    const tx_range *range = tx_map_get(&l->index_ranges, *index);
    if (!range)
      continue;
    tx_depend_on(value, range->bounds);
    value->weak &= tx_is_float(value->type) || range->bounds.depends != TX_FROM_DATA;
  }
}

// A segment has one index, so the others are reduced after it.
tx_value tx_reduce_ranges(tx_lowering *l, tx_span span, tx_combine combine, tx_value term, tx_exprs indices) {
  tx_graph *graph = l->graph;
  tx_ranges ranges = tx_varying_ranges(l, indices);
  tx_exprs left = indices;
  TX_UNSHARE(l->context, left);
  tx_expr origin = NULL;
  for (tx_ranges earlier = ranges; earlier.count-- > 0;) {
    const tx_range *range = ranges.items[earlier.count];
    tx_range_form form = tx_choose_form(l, span, range, (tx_exprs){&term.expr, 1, 1}, true);
    origin = form.origin;
    tx_replace_index(&left, range->index, form.length ? NULL : form.index);
    if (form.length) {
      form.length = within_earlier(graph, earlier, term.expr, form.length);
      term.expr = reduce_segments(l, span, combine, term, form);
      term.widened = false;
    } else {
      term.expr = mask_term(graph, combine, term.expr, form);
    }
  }
  term = tx_reduce(l, span, combine, term, left);
  const tx_range *only = tx_finds_position(combine) ? tx_map_get(&l->index_ranges, indices.items[0]) : NULL;
  if (only)
    term.expr = as_name(graph, only, origin, tx_convert(graph, term.expr, TX_I64));
  if (ranges.count && tx_extent(ranges.items[0]->index)->range.low <= 0) // there may be no term to check them
    term.expr = checked(graph, ranges.items[0], term.expr);
  tx_depend_on_bounds(l, &term, indices);
  return term;
}

tx_value tx_count_ranges(tx_lowering *l, tx_span span, tx_exprs indices) {
  tx_graph *graph = l->graph;
  tx_value count = tx_number(tx_integer(graph, 1));
  tx_exprs ordered = indices;
  TX_UNSHARE(l->context, ordered);
  for (ordered = tx_oldest_first(ordered); ordered.count-- > 0;) {
    tx_expr index = ordered.items[ordered.count];
    const tx_range *range = tx_map_get(&l->index_ranges, index);
    if (tx_mentions(graph, count.expr, index))
      count = tx_reduce_ranges(l, span, TX_COMBINE_SUM, count, (tx_exprs){&index, 1, 1});
    else
      count.expr = tx_multiply(graph, range && range->length ? range->length : tx_extent(index), count.expr);
  }
  tx_depend_on_bounds(l, &count, indices);
  return count;
}
