#include "passes/conv/phases.h"
#include "ir/affine.h"
#include "ir/analysis/factors.h"
#include "ir/analysis/logic.h"
#include "ir/domain.h"
#include "passes/edit.h"

enum { LONGEST_STRIDE = 32 };

// A term is zero unless `remainder`, which is `(place + dilation * tap) % stride`, is.
typedef struct {
  tx_expr remainder;
  int64_t stride, dilation;
  tx_expr output; // the index that `place` depends on
  tx_expr tap;    // or NULL
} congruence;

static tx_expr only_index(const tx_stage *sum, unsigned indices) {
  return __builtin_popcount(indices) == 1 ? sum->domain[__builtin_ctz(indices)] : NULL;
}

static bool is_congruence(tx_graph *graph, const tx_stage *sum, tx_expr test, congruence *found) {
  if (test->op != TX_OP_EQUAL || test->contents & (TX_HAS_DATA | TX_HAS_CHECK))
    return false;
  int side = tx_equals(test->operands[0], 0);
  tx_expr remainder = test->operands[side];
  if (!tx_equals(test->operands[1 - side], 0) || remainder->op != TX_OP_MODULO || remainder->type != TX_I64 ||
      !tx_is_constant(remainder->operands[1]))
    return false;
  tx_expr dividend = remainder->operands[0];
  *found = (congruence){remainder, remainder->operands[1]->value.integer,
                        .output = only_index(sum, dividend->indices & tx_output_indices(sum)),
                        .tap = only_index(sum, dividend->indices & tx_reduced_indices(sum))};
  tx_affine terms = tx_affine_of(dividend);
  for (int k = 0; k < terms.count; k++)
    if (terms.terms[k].atom != found->output && terms.terms[k].atom != found->tap)
      return false;
  found->dilation = found->tap ? tx_stride_along(graph, dividend, found->tap) : 0;
  return found->output && found->stride > 1 && found->stride <= LONGEST_STRIDE &&
         (!found->tap || tx_is_constant(tx_extent(found->tap)));
}

// Among the conditions without which a `where` makes a factor zero, or the whole term is false. A bool that
// is a factor does not count, since it hides no NaN.
static bool find_congruence(tx_graph *graph, const tx_stage *sum, tx_expr value, congruence *found) {
  if (value->op == TX_OP_MULTIPLY || value->op == TX_OP_CONVERT)
    return find_congruence(graph, sum, value->operands[0], found) ||
           (value->count > 1 && find_congruence(graph, sum, value->operands[1], found));
  bool selects = value->op == TX_OP_SELECT && value->operands[2] == tx_zero(graph, value->type);
  if (!selects && (value->type != TX_BOOL || value != sum->body))
    return false;
  tx_exprs tests = tx_conjuncts(graph, selects ? value->operands[0] : value);
  TX_EACH (test, tests)
    if (is_congruence(graph, sum, *test, found))
      return true;
  return selects && find_congruence(graph, sum, value->operands[1], found);
}

bool tx_has_phases(tx_graph *graph, const tx_stage *sum) {
  return find_congruence(graph, sum, tx_guarded_term(sum), &(congruence){0});
}

// The taps that count in a phase are `first`, and every `period`th after it, if there are `any`.
typedef struct {
  tx_expr first, any;
  int64_t period;
} progression;

static progression solve(tx_graph *graph, const congruence *found, tx_expr phase) {
  tx_expr place = tx_substitute(graph, found->remainder->operands[0], (tx_expr[]){found->output, found->tap},
                                (tx_expr[]){phase, tx_integer(graph, 0)}, found->tap ? 2 : 1);
  int64_t common = tx_common_divisor(found->stride, found->dilation), period = found->stride / common,
          inverse = 0; // of -dilation / common, modulo the period
  while ((inverse * (found->dilation / common % period) + 1) % period != 0)
    inverse++;
  return (progression){
      tx_remainder(graph, tx_times(graph, tx_quotient(graph, place, common), inverse), period),
      tx_binary(graph, TX_OP_EQUAL, tx_remainder(graph, place, common), tx_integer(graph, 0)), period};
}

// The sum's term at an output and a tap that meet no inserted zero.
static tx_expr term_at(tx_graph *graph, const tx_stage *sum, const congruence *found, tx_expr output,
                       tx_expr tap) {
  tx_expr zero = tx_integer(graph, 0),
          term = tx_substitute(graph, tx_guarded_term(sum), &found->remainder, &zero, 1);
  return tx_substitute(graph, term, (tx_expr[]){found->output, found->tap}, (tx_expr[]){output, tap},
                       tap ? 2 : 1);
}

// A second congruence on one index would break what a guard promises.
static bool may_split(const tx_stage *sum, tx_expr remainder) {
  tx_expr guard = tx_guard_of(sum);
  return sum->rank < TX_MAX_RANK && sum->depth < TX_MAX_DOMAIN &&
         !(guard && guard->indices & remainder->indices);
}

tx_stage *tx_split_phases(tx_graph *graph, const tx_stage *sum, tx_expr *subscripts) {
  congruence found;
  if (!find_congruence(graph, sum, tx_guarded_term(sum), &found) || !may_split(sum, found.remainder))
    return NULL;
  int at = (int)found.output->number;
  tx_expr indices[TX_MAX_DOMAIN], tap = NULL;
  for (int k = 0; k <= sum->depth; k++)
    subscripts[k] = indices[k] = sum->domain[k - (k > at)];
  indices[at] = tx_fresh_index(graph, tx_quotient_up(graph, tx_extent(found.output), found.stride));
  indices[at + 1] = tx_fresh_index(graph, tx_integer(graph, found.stride));
  subscripts[at] = tx_quotient(graph, found.output, found.stride);
  subscripts[at + 1] = tx_remainder(graph, found.output, found.stride);
  progression taps = solve(graph, &found, indices[at + 1]);
  tx_expr guard = tx_guard_of(sum) ? tx_and(graph, tx_guard_of(sum), taps.any) : taps.any;
  double share = tx_live_share(sum) / (double)found.stride;
  if (found.tap) {
    tx_expr all = tx_extent(found.tap), fewer = tx_quotient_up(graph, all, taps.period);
    tap = indices[found.tap->number + 1] = tx_fresh_index(graph, fewer);
    tap = tx_add(graph, tx_times(graph, tap, taps.period), taps.first);
    guard = tx_and(graph, guard, tx_below(graph, tap, all));
    share *= (double)all->range.high / (double)fewer->range.high;
  }
  tx_expr output = tx_add(graph, tx_times(graph, indices[at], found.stride), indices[at + 1]),
          term = term_at(graph, sum, &found, output, tap);
  tx_stage *split = tx_stage_reduce(graph, sum->type, sum->combine, indices, sum->rank + 1, sum->depth + 1,
                                    tx_select(graph, guard, term, tx_zero(graph, term->type)));
  split->guarded_share = tx_is_constant(guard) ? 0 : share;
  return tx_placed_like(split, sum);
}

// Whether some read has `used` and lacks `unused`.
static bool reads_by(tx_graph *graph, const tx_stage *sum, tx_expr used, tx_expr unused) {
  tx_exprs reads = tx_stage_reads(graph, sum);
  TX_EACH (read, reads)
    if (tx_mentions(graph, *read, used) && !tx_mentions(graph, *read, unused))
      return true;
  return false;
}

// `(output + shift) % stride`, if that picks one factor's tap, and the quotient another's pixel; or NULL.
static tx_expr find_lone_tap(tx_graph *graph, const tx_stage *sum) {
  tx_exprs nodes = tx_find_nodes(graph, sum->body, TX_OP_MODULO);
  TX_EACH (node, nodes) {
    tx_expr place = (*node)->operands[0], stride = (*node)->operands[1],
            output = tx_varies_by_term(sum, place) ? NULL : only_index(sum, place->indices);
    if (!output || place->type != TX_I64 || place->range.low < 0 || !tx_is_constant(stride) ||
        stride->value.integer < 2 || stride->value.integer > LONGEST_STRIDE ||
        !tx_is_constant(tx_subtract(graph, place, output)))
      continue;
    tx_expr pixel = tx_quotient(graph, place, stride->value.integer);
    if (reads_by(graph, sum, *node, pixel) && reads_by(graph, sum, pixel, *node))
      return *node;
  }
  return NULL;
}

tx_stage *tx_split_lone_taps(tx_graph *graph, const tx_stage *sum, tx_expr *subscripts) {
  tx_expr tap = find_lone_tap(graph, sum);
  if (!tap || !may_split(sum, tap))
    return NULL;
  tx_expr place = tap->operands[0], output = only_index(sum, place->indices), indices[TX_MAX_DOMAIN];
  int at = (int)output->number;
  int64_t stride = tap->operands[1]->value.integer, shift = tx_subtract(graph, place, output)->value.integer;
  for (int k = 0; k <= sum->depth; k++)
    subscripts[k] = indices[k] = sum->domain[k - (k > at)];
  indices[at] =
      tx_fresh_index(graph, tx_quotient_up(graph, tx_plus(graph, tx_extent(output), shift), stride));
  indices[at + 1] = tx_fresh_index(graph, tap->operands[1]);
  subscripts[at] = tx_quotient(graph, place, stride);
  subscripts[at + 1] = tap;
  tx_expr whole = tx_plus(graph, tx_position(graph, indices + at, 2), -shift);
  tx_stage *split = tx_stage_reduce(graph, sum->type, sum->combine, indices, sum->rank + 1, sum->depth + 1,
                                    tx_substitute(graph, sum->body, &output, &whole, 1));
  split->guarded_share = sum->guarded_share;
  return tx_placed_like(split, sum);
}

static bool has_filter(tx_graph *graph, const tx_stage *sum, const congruence *found) {
  tx_exprs reads = tx_stage_reads(graph, sum);
  TX_EACH (read, reads)
    if ((*read)->indices & found->tap->indices && !((*read)->indices & found->output->indices))
      return true;
  return false;
}

void tx_thin_windows(tx_graph *graph, tx_stage *reduction) {
  congruence found;
  bool skips_zeros = reduction->combine == (reduction->type == TX_BOOL ? TX_COMBINE_MAX : TX_COMBINE_SUM);
  if (reduction->kind != TX_STAGE_REDUCE || !skips_zeros || reduction->length ||
      reduction->body->contents & TX_HAS_CHECK)
    return;
  while (find_congruence(graph, reduction, reduction->body, &found) && found.tap &&
         !has_filter(graph, reduction, &found)) {
    progression taps = solve(graph, &found, found.output);
    tx_expr all = tx_extent(found.tap),
            fewer = tx_index(graph, (int)found.tap->number, tx_quotient_up(graph, all, taps.period)),
            tap = tx_add(graph, tx_times(graph, fewer, taps.period), taps.first),
            term = term_at(graph, reduction, &found, found.output, tap),
            counts = tx_and(graph, taps.any, tx_below(graph, tap, all));
    tx_expr *domain =
        tx_duplicate(graph->context, reduction->domain, (size_t)reduction->depth, sizeof *domain);
    domain[fewer->number] = fewer;
    reduction->domain = domain;
    reduction->body = term->type == TX_BOOL ? tx_and(graph, counts, term)
                                            : tx_select(graph, counts, term, tx_zero(graph, term->type));
  }
}
