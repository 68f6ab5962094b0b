// An index needs a fixed extent, even where its bounds are data. A read that every term makes gives one,
// since a range that leaves that tensor is an error. It is found at the range's two ends, before any term.
#include "frontend/lower/range.h"
#include "frontend/lower/call.h"
#include "frontend/lower/expression.h"
#include "frontend/semantics/value_range.h"
#include <string.h>

// Where nothing limits a range. The second is for one whose terms hold reductions, which are stored for each
// of its values.
enum { LONGEST_RANGE = INT32_MAX, LONGEST_OUTER_RANGE = 4096 };

enum { DEEPEST = 3 }; // of the `min` and `max` in a bound that are looked into

// ---- Bounds

// min(a, b) + 1 => min(a + 1, b + 1), so that each part is seen as a bound. Data might overflow.
static tx_expr with_extreme_outermost(tx_graph *graph, tx_expr bound) {
  if (bound->op != TX_OP_ADD || bound->contents & TX_HAS_DATA || !tx_is_constant(bound->operands[1]))
    return bound;
  tx_expr extreme = bound->operands[0], offset = bound->operands[1];
  if (extreme->op != TX_OP_MIN && extreme->op != TX_OP_MAX)
    return bound;
  return tx_binary(graph, extreme->op, tx_add(graph, extreme->operands[0], offset),
                   tx_add(graph, extreme->operands[1], offset));
}

// A u64 of 2^63 or more is as far out of range as the largest i64.
static tx_value lower_bound(tx_lowering *l, const tx_syntax *node, const char *role) {
  tx_value bound = tx_uses_an_index(l, node) ? tx_lower_operand(l, node) : tx_lower_whole(l, node, role);
  tx_require_tensor(l, node, bound);
  if (tx_is_number(bound))
    return tx_number(tx_integer_of(l, node, bound, role));
  if (bound.rank > 0)
    tx_reject(l, node->span, "give it a subscript, as in `sum[k < count[i]]`",
              "%s must be a scalar, and `%s` is %s", role, tx_quote(l, node),
              tx_shape_text(l, bound.shape, bound.rank));
  if (tx_is_float(bound.type) || bound.type == TX_BOOL)
    tx_reject(l, node->span, bound.type == TX_BOOL ? NULL : "`//` divides integers, and `i64(x)` converts",
              "%s must be an integer, not %s", role, tx_type_text(bound));
  if (bound.type == TX_U64)
    bound.expr =
        tx_min(l->graph, bound.expr, tx_constant(l->graph, TX_U64, (tx_scalar){.integer = INT64_MAX}));
  bound.expr = with_extreme_outermost(l->graph, tx_convert(l->graph, bound.expr, TX_I64));
  return bound;
}

typedef struct {
  tx_expr first;
  int64_t width;
} enclosing_window;

// Intervals alone would not see that `max(i - 8, 0) <= j < i` lies within 8 values from `i - 8`.
static enclosing_window narrowest_window(tx_lowering *l, tx_expr first, tx_expr end, int depth) {
  enclosing_window best = {first, tx_integer_range(l, tx_subtract(l->graph, end, first)).high};
  for (int k = 0; depth > 0 && k < 2; k++) {
    enclosing_window part = end->op == TX_OP_MIN     ? narrowest_window(l, first, end->operands[k], depth - 1)
                            : first->op == TX_OP_MAX ? narrowest_window(l, first->operands[k], end, depth - 1)
                                                     : best;
    best = part.width < best.width ? part : best;
  }
  return best;
}

// ---- The read that limits a range

typedef struct {
  tx_lowering *l;
  const tx_binder *binder;
  tx_expr extent;     // NULL until a read is found
  tx_indexing access; // which has no subscripts
  int dimension;
  bool is_absolute; // the index's values are below the extent; otherwise only their number is
} range_limit;

static bool is_named(const tx_syntax *node, const char *name) {
  return node->kind == TX_SYNTAX_BINARY && strcmp(node->name, name) == 0;
}

// Whether it can be lowered already, and is the same for all of the range.
static bool is_settled(const range_limit *limit, const tx_syntax *root) {
  const tx_lowering *l = limit->l;
  TX_EACH_NODE (walk, l->context, root) {
    if (walk.node->kind != TX_SYNTAX_NAME && walk.node->kind != TX_SYNTAX_ELLIPSIS)
      continue;
    const tx_binder *binder = tx_binder_named(l, walk.node->name);
    if (binder ? !binder->is_bound : !tx_visible(l, walk.node->name))
      return false;
  }
  return true;
}

// As `start[i] + 2 * k` does.
static bool moves_evenly(const range_limit *limit, const tx_syntax *node) {
  while (tx_lone_binder(limit->l, node) != limit->binder) {
    bool adds = is_named(node, "+") || is_named(node, "-");
    if (!adds && !is_named(node, "*"))
      return false;
    bool is_left = is_settled(limit, node->right);
    const tx_syntax *other = is_left ? node->right : node->left;
    if (!is_settled(limit, other) ||
        !(adds || (other->kind == TX_SYNTAX_INTEGER && other->value.integer > 0)))
      return false;
    node = is_left ? node->left : node->right;
  }
  return true;
}

// The values of the index that share a subscript such as `k // 16`: 1 if it stands alone, and 0 for any
// other.
static int64_t page_size(const range_limit *limit, const tx_syntax *node) {
  tx_lowering *l = limit->l;
  if (!is_named(node, "//"))
    return tx_lone_binder(l, node) == limit->binder;
  if (tx_lone_binder(l, node->left) != limit->binder || !is_settled(limit, node->right))
    return 0;
  tx_value divisor = tx_lower_operand(l, node->right);
  bool is_fixed = tx_is_known(divisor) && divisor.expr->type == TX_I64;
  return is_fixed && divisor.expr->value.integer <= LONGEST_RANGE ? TX_MAX(divisor.expr->value.integer, 0)
                                                                  : 0;
}

// An absolute limit is best, and then the shortest.
static void consider_read(range_limit *limit, const tx_syntax *read, bool is_target) {
  tx_lowering *l = limit->l;
  for (int k = 0, after_ellipsis = false; k < read->items.count; k++) {
    const tx_syntax *subscript = read->items.items[k];
    after_ellipsis |= subscript->kind == TX_SYNTAX_ELLIPSIS;
    int64_t page = page_size(limit, subscript);
    tx_value tensor = page || moves_evenly(limit, subscript) ? tx_lower_base(l, read->left) : (tx_value){0};
    if (!tensor.expr)
      continue;
    int covered = tx_covered_dimensions(l, read, tensor), dimension = after_ellipsis ? k + covered - 1 : k;
    tx_expr extent = tx_times(l->graph, tensor.shape[dimension], TX_MAX(page, 1));
    bool is_absolute = page > 0,
         is_better = !limit->extent ||
                     (is_absolute != limit->is_absolute ? is_absolute
                                                        : extent->range.high < limit->extent->range.high);
    if (!is_better || (page > 1 && tensor.shape[dimension]->range.high > LONGEST_RANGE))
      continue;
    *limit = (range_limit){l,         limit->binder,
                           extent,    {.node = read, .tensor = tensor, .is_target = is_target},
                           dimension, is_absolute};
    limit->access.written[dimension] = subscript;
  }
}

// Only the first operand of these is sure to be read.
static const tx_syntax *unguarded_part(const tx_lowering *l, const tx_syntax *node) {
  if (is_named(node, "and") || is_named(node, "or"))
    return node->left;
  bool guards = tx_calls_builtin(l, node, "where") || tx_calls_builtin(l, node, "cast");
  return guards && node->items.count ? node->items.items[0] : NULL;
}

static void find_limit(range_limit *limit, const tx_syntax *root, bool is_target) {
  tx_lowering *l = limit->l;
  tx_descend(l, root->span);
  while (unguarded_part(l, root))
    root = unguarded_part(l, root);
  TX_EACH_NODE (walk, l->context, root) {
    const tx_syntax *node = walk.node, *read = node->kind == TX_SYNTAX_FALLBACK ? node->left : node;
    if (unguarded_part(l, node))
      find_limit(limit, node, false);
    if (node->kind == TX_SYNTAX_SUBSCRIPT)
      consider_read(limit, node, is_target && node == root);
    TX_EACH (subscript, read->items)
      if (read->kind == TX_SYNTAX_SUBSCRIPT)
        find_limit(limit, *subscript, false);
    walk.skip_children =
        unguarded_part(l, node) || read->kind == TX_SYNTAX_SUBSCRIPT || node->kind == TX_SYNTAX_MEMBER;
  }
  tx_ascend(l);
}

static bool has_reduction(tx_context *context, const tx_syntax *root) {
  TX_EACH_NODE (walk, context, root)
    if (walk.node->kind == TX_SYNTAX_REDUCTION)
      return true;
  return false;
}

// ---- The range

// Keeps the check, if one was made, and gives the condition that it tests.
static tx_expr note_check(tx_lowering *l, tx_range *range, tx_expr check) {
  if (check->op != TX_OP_CHECK)
    return tx_boolean(l->graph, true);
  TX_PUSH(l->context, range->checks, check);
  return tx_within(l->graph, check->operands[2], check->operands[3]);
}

// Whether the limiting read is in range where the index's name has this value.
static tx_expr check_end(tx_lowering *l, tx_range *range, range_limit *limit, tx_expr value) {
  const tx_syntax *written = limit->access.written[limit->dimension];
  range->value = value;
  tx_value subscript =
      tx_lone_binder(l, written) ? tx_binder_value(limit->binder) : tx_lower_operand(l, written);
  if (tx_is_float(subscript.type)) // which the term will refuse
    return tx_boolean(l->graph, true);
  limit->access.selector = range->bounds;
  tx_depend_on(&limit->access.selector, subscript);
  limit->access.subscripts[limit->dimension] = tx_convert(l->graph, subscript.expr, TX_I64);
  return note_check(l, range,
                    tx_check_subscript(l, &limit->access, limit->dimension, tx_integer(l->graph, 0)));
}

static tx_expr check_length(tx_lowering *l, tx_range *range, const tx_binder *binder, tx_expr count,
                            tx_expr extent) {
  const char *message = tx_format(
      l->context, "the range of `%s` is longer than %s, the most that it can be here%s", binder->name,
      tx_expr_text(l->graph, extent), range->is_unlimited ? "; to allow more, limit it with `min`" : "");
  int site =
      tx_site_add(l->graph, (tx_site){.span = tx_user_span(l, binder->node->span), .message = message});
  return note_check(l, range,
                    tx_check_at(l, binder->node->span, site, tx_integer(l->graph, 0),
                                tx_plus(l->graph, count, -1), extent));
}

// As comparisons of plain sums, which the analyses of masks can solve.
static tx_expr compare(tx_graph *graph, tx_op op, tx_expr low, tx_expr high, int depth) {
  if (depth > 0 && low->op == TX_OP_MAX)
    return tx_and(graph, compare(graph, op, low->operands[0], high, depth - 1),
                  compare(graph, op, low->operands[1], high, depth - 1));
  if (depth > 0 && high->op == TX_OP_MIN)
    return tx_and(graph, compare(graph, op, low, high->operands[0], depth - 1),
                  compare(graph, op, low, high->operands[1], depth - 1));
  return tx_binary(graph, op, low, high);
}

static tx_expr clamp(tx_graph *graph, tx_expr value, tx_expr most) {
  return tx_min(graph, tx_binary(graph, TX_OP_MAX, value, tx_integer(graph, 0)), most);
}

// Under an absolute limit the index is its name's value, so that what depends on it alone is
// computed once for all ranges. Otherwise it counts from the lower bound.
static void make_varying(tx_lowering *l, tx_range *range, range_limit *limit, tx_expr first, tx_expr end,
                         int64_t most) {
  tx_graph *graph = l->graph;
  tx_expr zero = tx_integer(graph, 0), count = tx_subtract(graph, end, first), guard = l->frame->at.guard,
          fits = tx_below(graph, first, end);
  enclosing_window window = narrowest_window(l, first, end, DEEPEST);
  int64_t longest = TX_MAX(window.width, 0);
  range->is_unlimited = !limit->extent && longest >= LONGEST_RANGE;
  tx_expr extent = limit->extent ? limit->extent : tx_integer(graph, range->is_unlimited ? most : longest);
  if (!limit->is_absolute)
    extent = tx_min(graph, extent, tx_integer(graph, longest));
  l->frame->at.guard = tx_and(graph, guard, fits);
  for (int k = 0; limit->extent && k < 2; k++)
    fits = tx_and(graph, fits, check_end(l, range, limit, k ? tx_plus(graph, end, -1) : first));
  l->frame->at.guard = tx_and(graph, guard, fits);
  if (!limit->is_absolute && longest > extent->range.low)
    fits = tx_and(graph, fits, check_length(l, range, limit->binder, count, extent));
  range->longest = TX_MIN(longest, TX_MAX(extent->range.high, 0));
  range->window = limit->is_absolute && longest == range->longest ? window.first : NULL;
  range->readable = limit->extent ? limit->extent->range.high : 0;
  range->first_stage = graph->stages.count;
  range->index = tx_fresh_index(graph, extent);
  range->length = tx_select(graph, fits, clamp(graph, count, tx_integer(graph, range->longest)), zero);
  range->start = limit->is_absolute ? clamp(graph, first, extent) : zero;
  range->value = limit->is_absolute ? range->index : tx_add(graph, first, range->index);
  range->holds = limit->is_absolute
                     ? tx_and(graph, compare(graph, TX_OP_LESS_EQUAL, first, range->index, DEEPEST),
                              compare(graph, TX_OP_LESS, range->index, end, DEEPEST))
                     : tx_below(graph, range->index, range->length);
  l->frame->at.guard = tx_and(graph, guard, range->holds);
}

static range_limit limit_of(tx_lowering *l, const tx_binder *binder, tx_index_users users) {
  range_limit limit = {.l = l, .binder = binder};
  tx_expr guard = l->frame->at.guard;
  l->frame->at.guard = tx_boolean(l->graph, false); // only shapes are wanted
  if (users.target && !users.guard)
    find_limit(&limit, users.target, true);
  find_limit(&limit, users.guard ? users.guard : users.value, false);
  l->frame->at.guard = guard;
  return limit;
}

void tx_bind_range(tx_lowering *l, tx_binder *binder, tx_index_users users, bool is_outer) {
  tx_graph *graph = l->graph;
  const tx_syntax *node = binder->node, *lower = tx_lower_bound_of(node);
  tx_value first = lower ? lower_bound(l, lower, "a bound") : tx_number(tx_integer(graph, 0)),
           end = lower_bound(l, node->right, lower ? "a bound" : "an extent");
  binder->count = 1;
  if (!lower && tx_is_number(end)) {
    binder->indices[0] = tx_fresh_index(graph, tx_extent_of(l, node->right, end.expr, "an extent"));
    return;
  }
  tx_range *range = TX_NEW(l->context, tx_range);
  binder->range = range;
  tx_depend_on(&range->bounds, first);
  tx_depend_on(&range->bounds, end);
  tx_expr count = tx_subtract(graph, end.expr, first.expr);
  if (tx_is_constant(count) || range->bounds.depends == TX_FROM_NUMBERS) {
    if (tx_is_constant(first.expr) &&
        tx_equals(tx_below(graph, first.expr, end.expr), count->range.high <= 0))
      tx_reject(l, node->span, NULL, "the bounds of `%s` are 2^63 or more apart", binder->name);
    range->index = tx_fresh_index(graph, tx_binary(graph, TX_OP_MAX, count, tx_integer(graph, 0)));
    range->value = tx_add(graph, first.expr, range->index);
  } else {
    range_limit limit = limit_of(l, binder, users);
    make_varying(l, range, &limit, first.expr, end.expr,
                 is_outer || has_reduction(l->context, users.value) ? LONGEST_OUTER_RANGE : LONGEST_RANGE);
  }
  binder->indices[0] = range->index;
  tx_map_put(l->context, &l->index_ranges, range->index, range);
}
