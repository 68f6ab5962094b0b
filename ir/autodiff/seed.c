// From the derivatives by a stage's elements to those by its terms.
#include "ir/autodiff/flow.h"
#include "ir/domain.h"

// The terms that a stage combines, as lines: a scan's along its axis, and all of a reduction's in a row. The
// expressions here are over `indices`, and each function that takes one gives a read of a new stage.
typedef struct {
  tx_graph *graph;
  tx_expr indices[TX_MAX_DOMAIN], along;
  int rank, axis;
} lines;

static tx_expr kept(const lines *lines, tx_expr value) {
  return tx_read(lines->graph, tx_stage_map(lines->graph, value->type, lines->indices, lines->rank, value),
                 lines->indices);
}

static tx_expr at(const lines *lines, tx_expr value, tx_expr position) {
  return tx_substitute(lines->graph, value, &lines->along, &position, 1);
}

static tx_expr mirrored(const lines *lines, tx_expr value) {
  tx_graph *graph = lines->graph;
  return at(lines, value, tx_subtract(graph, tx_plus(graph, tx_extent(lines->along), -1), lines->along));
}

static tx_expr scanned(const lines *lines, tx_combine combine, tx_expr value) {
  tx_stage *scan =
      tx_stage_scan(lines->graph, value->type, combine, lines->indices, lines->rank, lines->axis, value);
  return tx_read(lines->graph, scan, lines->indices);
}

static tx_expr scanned_back(const lines *lines, tx_combine combine, tx_expr value) {
  return mirrored(lines, scanned(lines, combine, mirrored(lines, value)));
}

// The neighbour at a distance, if there is one.
static tx_expr beside(const lines *lines, tx_expr read, int64_t distance, tx_expr otherwise) {
  tx_expr position = tx_plus(lines->graph, lines->along, distance);
  return tx_select(lines->graph, tx_within(lines->graph, position, tx_extent(lines->along)),
                   at(lines, read, position), otherwise);
}

static tx_expr equal(tx_graph *graph, tx_expr a, tx_expr b) { return tx_binary(graph, TX_OP_EQUAL, a, b); }

// ---- Reductions

static tx_expr over_terms(tx_graph *graph, const tx_stage *reduction, tx_combine combine, tx_expr term) {
  tx_dtype type = tx_finds_position(combine) ? TX_I64 : term->type;
  return tx_read(graph, tx_reduce_like(graph, reduction, type, combine, term), reduction->domain);
}

static tx_expr either(tx_graph *graph, tx_expr a, tx_expr b) { return tx_binary(graph, TX_OP_OR, a, b); }

// Padding by `??` computes nothing.
static bool is_computed(tx_expr term) {
  if (term->op == TX_OP_SELECT && !(term->operands[0]->contents & TX_HAS_DATA) &&
      tx_is_constant(term->operands[2]) && isinf(term->operands[2]->value.real))
    term = term->operands[1];
  return term->op != TX_OP_READ;
}

// Whether a subscript has both a reduced index and an output's, as that of a window has.
static bool has_windows(tx_graph *graph, const tx_stage *stage) {
  tx_exprs reads = stage->length ? (tx_exprs){0} : tx_stage_reads(graph, stage);
  TX_EACH (read, reads)
    for (int k = 0; k < (*read)->count; k++)
      if (tx_varies_by_term(stage, (*read)->operands[k]) &&
          (*read)->operands[k]->indices & tx_output_indices(stage))
        return true;
  return false;
}

// A computed term gets a stage, and an extreme of its own, so that the two are equal whatever the passes do.
// The terms of segments have no shape to be stored in, so there the first extreme is also known by its
// position.
static tx_flow seed_extreme(tx_graph *graph, tx_stage *stage, tx_flow flow) {
  const tx_expr *domain = stage->domain;
  tx_expr term = stage->body, extreme = tx_read(graph, stage, domain), is_first = tx_boolean(graph, false);
  if (term->op != TX_OP_READ && stage->length) {
    tx_combine finds = stage->combine == TX_COMBINE_MAX ? TX_COMBINE_ARGMAX : TX_COMBINE_ARGMIN;
    is_first = equal(graph, domain[stage->rank], over_terms(graph, stage, finds, term));
    extreme = over_terms(graph, stage, stage->combine, term);
  } else if (is_computed(term) && stage->depth <= TX_MAX_RANK) {
    term = tx_read(graph, tx_stage_map(graph, term->type, domain, stage->depth, term), domain);
    extreme = over_terms(graph, stage, stage->combine, term);
  }
  tx_expr wins = either(graph, is_first,
                        either(graph, equal(graph, term, extreme), tx_unary(graph, TX_OP_IS_NAN, term)));
  flow = tx_scale_flow(graph, tx_restrict_flow(graph, flow, wins), TX_OP_DIVIDE,
                       over_terms(graph, stage, TX_COMBINE_SUM, tx_convert(graph, wins, term->type)));
  if (has_windows(graph, stage)) // or each element would divide once for each of its windows
    flow.value =
        tx_read(graph, tx_stage_map(graph, flow.value->type, domain, stage->rank, flow.value), domain);
  return flow;
}

// A segment cannot be scanned, so the other terms are found by division, in f64, with the zeros kept apart.
// The sum of the other zeros stands for a lone one, so that the next derivative is right too.
static tx_flow seed_segment_product(tx_graph *graph, const tx_stage *stage, tx_flow flow) {
  tx_expr term = tx_convert(graph, stage->body, TX_F64), one = tx_real(graph, TX_F64, 1),
          is_zero = equal(graph, term, tx_zero(graph, TX_F64));
  tx_expr factor = tx_select(graph, is_zero, one, term), zero = tx_masked(graph, is_zero, term),
          counts = tx_convert(graph, is_zero, TX_I64);
  tx_expr rest = tx_binary(graph, TX_OP_DIVIDE, over_terms(graph, stage, TX_COMBINE_PRODUCT, factor), factor),
          zeros = tx_subtract(graph, over_terms(graph, stage, TX_COMBINE_SUM, counts), counts),
          lone = tx_subtract(graph, over_terms(graph, stage, TX_COMBINE_SUM, zero), zero);
  tx_expr others =
      tx_select(graph, equal(graph, zeros, tx_integer(graph, 0)), rest,
                tx_masked(graph, equal(graph, zeros, tx_integer(graph, 1)), tx_multiply(graph, rest, lone)));
  return tx_scale_flow(graph, flow, TX_OP_MULTIPLY, tx_convert(graph, others, stage->body->type));
}

// Gives `count` indices one axis of the lines, and `point` their values there.
static void add_axis(lines *lines, const tx_expr *indices, int count, tx_expr *point) {
  tx_expr axis = tx_fresh_index(lines->graph, tx_count_points(lines->graph, indices, count));
  tx_spread(lines->graph, indices, count, axis, point);
  lines->indices[lines->rank++] = axis;
}

// The other terms are those before times those after, which needs no division and so no care for zeros.
static tx_flow seed_product(tx_graph *graph, const tx_stage *stage, tx_flow flow) {
  int count = stage->depth - stage->rank;
  const tx_expr *reduced = stage->domain + stage->rank;
  int merged =
      stage->rank == TX_MAX_RANK ? 2 : 0; // outer indices that share an axis, to leave one for the terms
  tx_expr point[TX_MAX_DOMAIN], one = tx_real(graph, stage->body->type, 1);
  lines lines = {.graph = graph};
  if (merged)
    add_axis(&lines, stage->domain, merged, point);
  for (int k = merged; k < stage->rank; k++)
    lines.indices[lines.rank++] = point[k] = stage->domain[k];
  lines.axis = lines.rank;
  add_axis(&lines, reduced, count, point);
  lines.along = lines.indices[lines.axis];
  tx_expr term = kept(&lines, tx_substitute(graph, stage->body, stage->domain, point, stage->depth));
  tx_expr others = tx_multiply(graph, beside(&lines, scanned(&lines, TX_COMBINE_PRODUCT, term), -1, one),
                               beside(&lines, scanned_back(&lines, TX_COMBINE_PRODUCT, term), 1, one));
  if (merged)
    others = tx_substitute(graph, others, lines.indices,
                           (tx_expr[]){tx_position(graph, stage->domain, merged)}, 1);
  return tx_scale_flow(graph, flow, TX_OP_MULTIPLY, at(&lines, others, tx_position(graph, reduced, count)));
}

// ---- Scans

static tx_expr weighed_onward(const lines *lines, tx_flow flow, tx_expr weight) {
  flow = tx_scale_flow(lines->graph, flow, TX_OP_MULTIPLY, weight);
  return scanned_back(lines, TX_COMBINE_SUM, tx_masked(lines->graph, flow.mask, flow.value));
}

// Up to the first zero, a product over a term is the product of the others. At that zero, it counts as a one.
// After it, all products have a zero that is not the term.
static tx_expr by_division(const lines *lines, tx_expr term, tx_expr product, tx_flow flow) {
  tx_graph *graph = lines->graph;
  tx_expr one = tx_real(graph, term->type, 1), is_zero = equal(graph, term, tx_zero(graph, term->type));
  tx_expr zeros = scanned(lines, TX_COMBINE_SUM, tx_convert(graph, is_zero, TX_I64));
  tx_expr is_first = tx_and(graph, is_zero, equal(graph, zeros, tx_integer(graph, 1)));
  tx_expr spared = scanned(lines, TX_COMBINE_PRODUCT, tx_select(graph, is_first, one, term));
  tx_expr before = weighed_onward(lines, flow, product), at_zero = weighed_onward(lines, flow, spared);
  return tx_select(graph, equal(graph, zeros, tx_integer(graph, 0)),
                   tx_binary(graph, TX_OP_DIVIDE, before, term), tx_masked(graph, is_first, at_zero));
}

// The same as a polynomial: the product before a term, times the solution of s[j] = flow[j] + term[j + 1] *
// s[j + 1]. Each round doubles the span that is summed.
static tx_expr by_doubling(const lines *lines, tx_expr term, tx_expr product, tx_flow flow, tx_expr live) {
  tx_graph *graph = lines->graph;
  tx_expr zero = tx_zero(graph, term->type), sum = kept(lines, flow.value),
          factor = kept(lines, beside(lines, tx_masked(graph, live, term), 1, zero));
  for (int64_t span = 1; span < tx_extent(lines->along)->range.high; span *= 2) {
    sum = kept(lines, tx_add(graph, sum, tx_multiply(graph, factor, beside(lines, sum, span, zero))));
    factor = kept(lines, tx_multiply(graph, factor, beside(lines, factor, span, zero)));
  }
  return tx_multiply(graph, beside(lines, product, -1, tx_real(graph, term->type, 1)), sum);
}

// Division takes fewer passes, but its own derivative is wrong at a zero and cancels near one. Its term may
// be NaN where it is not live.
static tx_flow seed_products(const lines *lines, tx_expr term, tx_expr product, tx_flow flow, tx_expr live) {
  tx_expr smooth = by_doubling(lines, term, product, flow, live),
          read = kept(lines, by_division(lines, term, product, flow));
  read->stage->smooth_body = smooth; // over the same indices, since the lines are a stage's domain
  return tx_restrict_flow(lines->graph, tx_flow_of(lines->graph, read), live);
}

// A running extreme stays the same over a stretch, in which each position's derivative goes to the terms so
// far that equal it. A stretch's sum is the difference of two sums to the end, so those are in f64.
static tx_flow seed_extremes(const lines *lines, tx_combine combine, tx_expr term, tx_expr gradient) {
  tx_graph *graph = lines->graph;
  tx_expr extreme = scanned(lines, combine, term), wins = equal(graph, term, extreme),
          end = tx_extent(lines->along);
  tx_expr starts =
      tx_binary(graph, TX_OP_NOT_EQUAL, extreme, beside(lines, extreme, -1, tx_real(graph, term->type, NAN)));
  tx_expr winners = scanned(lines, TX_COMBINE_SUM, tx_convert(graph, wins, TX_I64));
  tx_expr earlier = scanned(lines, TX_COMBINE_MAX, tx_masked(graph, starts, tx_plus(graph, winners, -1)));
  tx_expr share = tx_binary(graph, TX_OP_DIVIDE, tx_convert(graph, gradient, TX_F64),
                            tx_convert(graph, tx_subtract(graph, winners, earlier), TX_F64));
  tx_expr onward = scanned_back(lines, TX_COMBINE_SUM, share);
  tx_expr next =
      beside(lines, scanned_back(lines, TX_COMBINE_MIN, tx_select(graph, starts, lines->along, end)), 1, end);
  tx_expr later = tx_masked(graph, tx_below(graph, next, end), at(lines, onward, next));
  tx_expr total = tx_convert(graph, tx_subtract(graph, onward, later), term->type);
  return tx_restrict_flow(graph, tx_flow_of(graph, total), wins);
}

static tx_flow seed_scan(tx_graph *graph, tx_stage *stage, tx_flow flow) {
  lines lines = {
      .graph = graph, .along = stage->domain[stage->axis], .rank = stage->rank, .axis = stage->axis};
  for (int k = 0; k < stage->rank; k++)
    lines.indices[k] = stage->domain[k];
  tx_expr live =
      tx_is_constant(flow.live) ? tx_boolean(graph, true) : scanned_back(&lines, TX_COMBINE_MAX, flow.live);
  tx_flow seed;
  if (stage->combine == TX_COMBINE_SUM)
    seed = tx_flow_of(graph, scanned_back(&lines, TX_COMBINE_SUM, flow.value));
  else if (stage->combine == TX_COMBINE_PRODUCT)
    seed = seed_products(&lines, kept(&lines, stage->body), tx_read(graph, stage, stage->domain), flow, live);
  else
    seed = seed_extremes(&lines, stage->combine, kept(&lines, stage->body), flow.value);
  seed.live = live;
  return seed;
}

// A term has the derivative of the element that it became. Inverting the order makes that a gather.
static tx_flow seed_sort(tx_graph *graph, const tx_stage *sort, tx_flow flow) {
  tx_expr along = sort->domain[sort->axis], source[TX_MAX_RANK];
  if (!((flow.value->indices | flow.live->indices) & along->indices))
    return flow;
  tx_stage *order =
      tx_stage_sort(graph, TX_I64, TX_COMBINE_ARGMIN, sort->domain, sort->rank, sort->axis, sort->body);
  for (int k = 0; k < sort->rank; k++)
    source[k] = k == sort->axis ? tx_read(graph, order, sort->domain) : sort->domain[k];
  tx_stage *zeros = tx_stage_map(graph, TX_I64, sort->domain, sort->rank, tx_integer(graph, 0));
  tx_stage *ranks =
      tx_stage_update(graph, zeros, TX_COMBINE_REPLACE, sort->domain, sort->rank, source, along);
  return tx_flow_at(graph, flow, &along, (tx_expr[]){tx_read(graph, ranks, sort->domain)}, 1);
}

// ---- Updates

// The extremes that `max=` or `min=` leaves, and how many values equal each. As for a reduction, they are
// found again among stored values.
typedef struct {
  tx_stage *old, *extremes, *ties;
  tx_expr term;
} contest;

static tx_expr is_extreme(tx_graph *graph, const contest *held, tx_expr value, const tx_expr *subscripts) {
  return tx_binary(graph, TX_OP_OR, equal(graph, value, tx_read(graph, held->extremes, subscripts)),
                   tx_unary(graph, TX_OP_IS_NAN, value));
}

static contest hold_contest(tx_graph *graph, const tx_stage *update) {
  const tx_expr *domain = update->domain, *element = tx_indices_of_shape(graph, update);
  tx_dtype type = update->body->type;
  contest held = {.old =
                      tx_stage_map(graph, type, element, update->rank, tx_read(graph, update->base, element)),
                  .term = update->body};
  if (held.term->op != TX_OP_READ && !update->length && update->depth <= TX_MAX_RANK)
    held.term = tx_read(graph, tx_stage_map(graph, type, domain, update->depth, held.term), domain);
  held.extremes = tx_update_like(graph, update, held.old, update->combine, held.term);
  tx_expr old_wins = is_extreme(graph, &held, tx_read(graph, held.old, element), element);
  tx_stage *unwritten =
      tx_stage_map(graph, TX_I32, element, update->rank, tx_convert(graph, old_wins, TX_I32));
  held.ties = tx_update_like(graph, update, unwritten, TX_COMBINE_SUM,
                             tx_convert(graph, is_extreme(graph, &held, held.term, update->target), TX_I32));
  return held;
}

static tx_flow share_among_ties(tx_graph *graph, const contest *held, tx_flow flow, tx_expr value,
                                const tx_expr *subscripts) {
  return tx_scale_flow(graph, tx_restrict_flow(graph, flow, is_extreme(graph, held, value, subscripts)),
                       TX_OP_DIVIDE, tx_convert(graph, tx_read(graph, held->ties, subscripts), value->type));
}

static tx_flow seed_writes(tx_graph *graph, const tx_stage *update, tx_flow flow) {
  for (int k = 0; update->target && k < update->rank; k++)
    if (tx_may_be_dropped(update->target[k]))
      flow = tx_restrict_flow(graph, flow, update->target[k]->operands[0]);
  if (!tx_finds_extreme(update->combine))
    return flow;
  contest held = hold_contest(graph, update);
  return share_among_ties(graph, &held, flow, held.term, update->target);
}

tx_flow tx_seed_body(tx_graph *graph, tx_stage *stage, const tx_adjoint *adjoint) {
  tx_flow flow = tx_flow_at(graph, adjoint->flow, adjoint->indices,
                            stage->target ? stage->target : stage->domain, stage->rank);
  if (stage->kind == TX_STAGE_SCAN)
    return seed_scan(graph, stage, flow);
  if (stage->kind == TX_STAGE_SORT)
    return seed_sort(graph, stage, flow);
  if (stage->kind == TX_STAGE_UPDATE)
    return seed_writes(graph, stage, flow);
  if (stage->kind != TX_STAGE_REDUCE)
    return flow;
  // A mask among a product's terms would keep it from the tensor cores.
  if (tx_is_bare_product(graph, stage))
    flow.live = tx_boolean(graph, true);
  if (stage->combine == TX_COMBINE_SUM)
    return flow;
  if (stage->combine != TX_COMBINE_PRODUCT)
    return seed_extreme(graph, stage, flow);
  return stage->length ? seed_segment_product(graph, stage, flow) : seed_product(graph, stage, flow);
}

tx_flow tx_seed_base(tx_graph *graph, const tx_stage *update, const tx_adjoint *adjoint,
                     const tx_expr *subscripts) {
  tx_flow flow = tx_flow_at(graph, adjoint->flow, adjoint->indices, subscripts, update->rank);
  if (update->combine == TX_COMBINE_SUM)
    return flow;
  if (tx_finds_extreme(update->combine)) {
    contest held = hold_contest(graph, update);
    return share_among_ties(graph, &held, flow, tx_read(graph, held.old, subscripts), subscripts);
  }
  tx_stage *all = tx_stage_map(graph, TX_BOOL, adjoint->indices, update->rank, tx_boolean(graph, true));
  tx_stage *spared = tx_update_like(graph, update, all, TX_COMBINE_REPLACE, tx_boolean(graph, false));
  return tx_restrict_flow(graph, flow, tx_read(graph, spared, subscripts));
}
