// Range checks. One that cannot fail is dropped, one that must fail is an error now, and the rest are left
// for the run, each with the guard under which its value is needed.
#include "base/writer.h"
#include "frontend/semantics/lowering.h"
#include "ir/analysis/counterexample.h"
#include <inttypes.h>

// A step of the search costs about this much less than a step of lowering.
enum { SEARCH_DISCOUNT = 64 };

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
static tx_expr needed_here(tx_lowering *l, tx_span span) {
  tx_value guard = {.expr = l->frame->at.guard, .type = TX_BOOL};
  tx_exprs indices = tx_free_indices(l, span, &guard.expr, 1, (tx_exprs){0}), foreign = {0};
  TX_EACH (index, indices)
    if (!binder_of(l, *index, true))
      TX_PUSH(l->context, foreign, *index);
  return tx_and(l->graph, tx_requirements_hold(l), tx_reduce(l, span, TX_COMBINE_MAX, guard, foreign).expr);
}

static tx_counterexample search(tx_lowering *l, tx_span span, tx_expr fault, tx_expr probe) {
  tx_counterexample counterexample =
      tx_find_counterexample(l->graph, tx_and(l->graph, l->frame->at.guard, fault), probe);
  tx_spend(l, span, counterexample.steps / SEARCH_DISCOUNT);
  return counterexample;
}

static const char *index_values(const tx_lowering *l, const tx_counterexample *counterexample) {
  tx_writer text = {.context = l->context};
  for (int k = 0; k < counterexample->indices.count; k++) {
    const tx_binder *binder = binder_of(l, counterexample->indices.items[k], false);
    if (binder && binder->node->kind != TX_SYNTAX_ELLIPSIS)
      tx_write(&text, "%s %s = %" PRId64, text.length ? "," : ", when", binder->name,
               counterexample->values[k]);
  }
  return text.length ? tx_written(&text) : "";
}

static tx_complaint blame_subscript(const tx_lowering *l, const tx_access *access, int dimension,
                                    const tx_counterexample *counterexample) {
  const char *hint = access->is_target ? "give the index a smaller extent, as in `i < n`"
                     : counterexample->indices.count == 0 && counterexample->probed < 0
                         ? "a negative subscript does not wrap; the last is `dim(x, 0) - 1`"
                         : "use `?? 0` after the read to pad, or guard it with `where`";
  return tx_complain(
      l, access->written[dimension]->span,
      tx_blame(l, access->is_target && !counterexample->indices.count ? NULL : hint, &access->tensor, 1),
      tx_format(l->context, "subscript %" PRId64 " is out of range in dimension %d of `%s`, which is %s%s",
                counterexample->probed, dimension, tx_quote(l, access->node->left),
                tx_shape_text(l, access->tensor.shape, access->tensor.rank),
                index_values(l, counterexample)));
}

static int site_of(tx_lowering *l, const tx_access *access, int dimension) {
  tx_spend(l, access->node->span, l->graph->sites.count / TX_SITE_DISCOUNT);
  return tx_site_add(l->graph, (tx_site){.span = tx_place(l, access->written[dimension]->span),
                                         .tensor = tx_quote(l, access->node->left),
                                         .dimension = dimension});
}

// Whether a read is of a key, and what masks that, shows only once the whole program is known.
static void note_fault(tx_lowering *l, const tx_access *access, int dimension,
                       const tx_counterexample *counterexample) {
  tx_complaint complaint = blame_subscript(l, access, dimension, counterexample);
  if (access->is_target || counterexample->indices.count == 0)
    tx_raise(l, complaint);
  tx_stray_read read = {site_of(l, access, dimension), complaint};
  TX_PUSH(l->context, l->stray_reads, read);
}

static bool may_miss(tx_lowering *l, const tx_access *access, int dimension) {
  tx_expr subscript = access->subscripts[dimension], extent = access->tensor.shape[dimension];
  if (tx_equals(tx_within(l->graph, subscript, extent), 1))
    return false;
  l->guarded_checks++;
  const tx_expr faults[] = {tx_below(l->graph, subscript, tx_integer(l->graph, 0)),
                            tx_binary(l->graph, TX_OP_LESS_EQUAL, extent, subscript)};
  bool undecided = false;
  for (int k = 0; k < TX_COUNT(faults); k++) {
    tx_counterexample counterexample = search(l, access->node->span, faults[k], subscript);
    if (counterexample.verdict == TX_COUNTEREXAMPLE_FOUND && access->chooser.basis != TX_FROM_DATA &&
        tx_is_constant(extent))
      note_fault(l, access, dimension, &counterexample);
    undecided |= counterexample.verdict != TX_COUNTEREXAMPLE_NONE;
  }
  return undecided;
}

tx_expr tx_check_access(tx_lowering *l, const tx_access *access, tx_expr value) {
  tx_expr needed = NULL;
  for (int k = 0; k < access->count; k++) {
    if (!may_miss(l, access, k))
      continue;
    needed = needed ? needed : needed_here(l, access->node->span);
    value = tx_check(l->graph, site_of(l, access, k), value, needed, access->subscripts[k],
                     access->tensor.shape[k]);
  }
  return value;
}

tx_expr tx_check_sizes_hold(tx_lowering *l, tx_span span, tx_expr value, tx_expr condition,
                            const char *message) {
  if (tx_equals(condition, 0))
    tx_reject(l, span, NULL, "%s", message);
  if (tx_equals(condition, 1))
    return value;
  l->guarded_checks++;
  tx_expr zero = tx_integer(l->graph, 0);
  if (search(l, span, tx_unary(l->graph, TX_OP_NOT, condition), zero).verdict == TX_COUNTEREXAMPLE_NONE)
    return value;
  int site = tx_site_add(l->graph, (tx_site){.span = tx_place(l, span), .message = message});
  return tx_check(l->graph, site, value, needed_here(l, span), zero, tx_convert(l->graph, condition, TX_I64));
}
