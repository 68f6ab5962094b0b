#include "frontend/semantics/bounds.h"
#include "base/writer.h"
#include "frontend/semantics/hint.h"
#include "frontend/semantics/reduce.h"
#include "frontend/semantics/scope.h"
#include "ir/analysis/counterexample.h"
#include <inttypes.h>

// A step of the search, and passing over a site, cost about this much less than a step of lowering.
enum { SEARCH_DISCOUNT = 64, SITE_DISCOUNT = 1024 };

// Of a read that some of its indices take out of range, which is an error unless a mask excludes it.
struct tx_deferred_error {
  int site;
  tx_lower_error error;
};

// True unless a `require` so far has failed.
static tx_expr requirements_hold(tx_lowering *l) {
  return l->graph->requirement ? tx_read(l->graph, l->graph->requirement, NULL) : tx_boolean(l->graph, true);
}

// Looks through the callers too, whose elements a function may have been given.
static const tx_binder *binder_of(const tx_lowering *l, tx_expr index, bool only_usable) {
  for (const tx_frame *frame = l->frame; frame; frame = frame->caller)
    for (const tx_binder *binder = frame->at.binders; binder && !(only_usable && binder == frame->at.hidden);
         binder = binder->outer)
      for (int k = 0; k < binder->count; k++)
        if (binder->indices[k] == index)
          return binder;
  return NULL;
}

// The guard may have indices that the value cannot use: those of a whole condition, or those around a whole
// tensor. Then the value is needed if the guard is true for any of them.
static tx_expr guard_here(tx_lowering *l, tx_span span) {
  tx_value guard = {.expr = l->frame->at.guard, .type = TX_BOOL};
  tx_exprs indices = tx_free_indices(l, span, &guard.expr, 1, (tx_exprs){0}), foreign = {0};
  TX_EACH (index, indices)
    if (!binder_of(l, *index, true))
      TX_PUSH(l->context, foreign, *index);
  return tx_and(l->graph, requirements_hold(l), tx_reduce(l, span, TX_COMBINE_MAX, guard, foreign).expr);
}

static tx_counterexample search(tx_lowering *l, tx_span span, tx_expr fault, tx_expr probe) {
  tx_counterexample example =
      tx_find_counterexample(l->graph, tx_and(l->graph, l->frame->at.guard, fault), probe);
  tx_spend(l, span, example.steps / SEARCH_DISCOUNT);
  return example;
}

static const char *index_values(const tx_lowering *l, const tx_counterexample *example) {
  tx_writer text = {.context = l->context};
  tx_expr *found = TX_NEW_ARRAY(l->context, tx_expr, example->indices.count);
  for (int k = 0; k < example->indices.count; k++)
    found[k] = tx_integer(l->graph, example->values[k]);
  for (int k = 0; k < example->indices.count; k++) {
    const tx_binder *binder = binder_of(l, example->indices.items[k], false);
    if (!binder || binder->node->kind == TX_SYNTAX_ELLIPSIS)
      continue;
    tx_expr value = tx_substitute(l->graph, tx_binder_value(binder).expr, example->indices.items, found,
                                  example->indices.count);
    if (tx_is_constant(value))
      tx_write(&text, "%s %s = %" PRId64, text.length ? "," : ", when", binder->name, value->value.integer);
  }
  return text.length ? tx_written(&text) : "";
}

static int site_of(tx_lowering *l, const tx_indexing *access, int dimension) {
  tx_spend(l, access->node->span, l->graph->sites.count / SITE_DISCOUNT);
  return tx_site_add(l->graph, (tx_site){.span = tx_user_span(l, access->written[dimension]->span),
                                         .tensor = tx_quote(l, access->node->left),
                                         .dimension = dimension});
}

// Whether a read is of a key, and what masks that, shows only once the whole program is known.
static void report_or_defer(tx_lowering *l, const tx_indexing *access, int dimension,
                            const tx_counterexample *example) {
  const char *hint = access->is_target ? "give the index a smaller extent, as in `i < n`"
                     : example->indices.count == 0 && example->probed < 0
                         ? "a negative subscript does not wrap; the last is `dim(x, 0) - 1`"
                         : "use `?? 0` after the read to pad, or guard it with `where`";
  tx_lower_error error = tx_make_error(
      l, access->written[dimension]->span,
      tx_shape_hint(l, access->is_target && !example->indices.count ? NULL : hint, &access->tensor, 1),
      tx_format(l->context, "subscript %" PRId64 " is out of range in dimension %d of `%s`, which is %s%s",
                example->probed, dimension, tx_quote(l, access->node->left),
                tx_shape_text(l, access->tensor.shape, access->tensor.rank), index_values(l, example)));
  if (access->is_target || example->indices.count == 0)
    tx_raise(l, error);
  TX_PUSH(l->context, l->deferred_errors, (struct tx_deferred_error){site_of(l, access, dimension), error});
}

void tx_raise_unmasked(const tx_lowering *l, const bool *is_masked) {
  TX_EACH (deferred, l->deferred_errors)
    if (!is_masked[deferred->site])
      tx_raise(l, deferred->error);
}

static bool may_be_out_of_bounds(tx_lowering *l, const tx_indexing *access, int dimension) {
  tx_expr subscript = access->subscripts[dimension], extent = access->tensor.shape[dimension];
  if (tx_equals(tx_within(l->graph, subscript, extent), 1))
    return false;
  l->guarded_checks++;
  const tx_expr faults[] = {tx_below(l->graph, subscript, tx_integer(l->graph, 0)),
                            tx_binary(l->graph, TX_OP_LESS_EQUAL, extent, subscript)};
  bool undecided = false;
  for (int k = 0; k < TX_COUNT(faults); k++) {
    tx_counterexample example = search(l, access->node->span, faults[k], subscript);
    if (example.verdict == TX_COUNTEREXAMPLE_FOUND && access->selector.depends != TX_FROM_DATA &&
        tx_is_constant(extent))
      report_or_defer(l, access, dimension, &example);
    undecided |= example.verdict != TX_COUNTEREXAMPLE_NONE;
  }
  return undecided;
}

tx_expr tx_check_access(tx_lowering *l, const tx_indexing *access, tx_expr value) {
  tx_expr needed = NULL;
  for (int k = 0; k < access->count; k++) {
    if (!may_be_out_of_bounds(l, access, k))
      continue;
    needed = needed ? needed : guard_here(l, access->node->span);
    value = tx_check(l->graph, site_of(l, access, k), value, needed, access->subscripts[k],
                     access->tensor.shape[k]);
  }
  return value;
}

tx_expr tx_check_at(tx_lowering *l, tx_span span, int site, tx_expr value, tx_expr number, tx_expr extent) {
  l->guarded_checks++;
  return tx_check(l->graph, site, value, guard_here(l, span), number, extent);
}

tx_expr tx_check_subscript(tx_lowering *l, const tx_indexing *access, int dimension, tx_expr value) {
  if (!may_be_out_of_bounds(l, access, dimension))
    return value;
  return tx_check_at(l, access->node->span, site_of(l, access, dimension), value,
                     access->subscripts[dimension], access->tensor.shape[dimension]);
}

tx_expr tx_check_holds(tx_lowering *l, tx_span span, tx_expr value, tx_expr condition, const char *message) {
  if (tx_equals(condition, 0))
    tx_reject(l, span, NULL, "%s", message);
  if (tx_equals(condition, 1))
    return value;
  l->guarded_checks++;
  tx_expr zero = tx_integer(l->graph, 0);
  if (search(l, span, tx_unary(l->graph, TX_OP_NOT, condition), zero).verdict == TX_COUNTEREXAMPLE_NONE)
    return value;
  int site = tx_site_add(l->graph, (tx_site){.span = tx_user_span(l, span), .message = message});
  return tx_check(l->graph, site, value, guard_here(l, span), zero, tx_convert(l->graph, condition, TX_I64));
}

// It is a check in a scalar stage, which is true if it and all before it hold. Later checks count only if
// that is true, so the run fails with the first of the program's texts.
void tx_add_requirement(tx_lowering *l, tx_span span, tx_value holds, const char *text) {
  tx_graph *graph = l->graph;
  tx_stage *taken = graph->taken;
  graph->taken = NULL; // these stages are read outside their branch
  // In a function called on elements, it must hold for all of them.
  holds = tx_reduce(l, span, TX_COMBINE_MIN, holds, tx_free_indices(l, span, &holds.expr, 1, (tx_exprs){0}));
  tx_spend(l, span, graph->sites.count / SITE_DISCOUNT);
  int site = tx_site_add(graph, (tx_site){.span = tx_user_span(l, span), .message = text});
  tx_expr earlier = requirements_hold(l);
  holds.expr = tx_check(graph, site, tx_and(graph, earlier, holds.expr), earlier, tx_integer(graph, 0),
                        tx_convert(graph, holds.expr, TX_I64));
  graph->requirement = tx_store_value(l, span, holds, (tx_exprs){0});
  graph->taken = taken;
}

void tx_require_checks(tx_lowering *l, tx_span span, tx_expr checks) {
  tx_stage *taken = l->graph->taken;
  l->graph->taken = NULL;
  tx_value all = tx_reduce(l, span, TX_COMBINE_MIN, (tx_value){.expr = checks, .type = TX_BOOL},
                           tx_free_indices(l, span, &checks, 1, (tx_exprs){0}));
  all.expr = tx_and(l->graph, requirements_hold(l), all.expr);
  l->graph->requirement = tx_store_value(l, span, all, (tx_exprs){0});
  l->graph->taken = taken;
}
