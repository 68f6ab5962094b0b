#include "ir/analysis/logic.h"
#include "ir/affine.h"
#include "ir/analysis/box.h"
#include "ir/domain.h"
#include <stdlib.h>

enum { DEEPEST = 16, MOST_NODES = 200 };

static tx_expr negation(tx_graph *graph, tx_expr condition) { return tx_unary(graph, TX_OP_NOT, condition); }

static void add_conjuncts(tx_graph *graph, tx_expr condition, tx_exprs *list, int room) {
  bool is_neither = condition->op == TX_OP_NOT && condition->operands[0]->op == TX_OP_OR;
  if (room > 0 && (condition->op == TX_OP_AND || is_neither)) {
    for (int k = 0; k < 2; k++)
      add_conjuncts(
          graph, is_neither ? negation(graph, condition->operands[0]->operands[k]) : condition->operands[k],
          list, room - 1);
    return;
  }
  if (!tx_equals(condition, 1) && !tx_is_among(*list, condition))
    TX_PUSH(graph->context, *list, condition);
}

static tx_exprs conjuncts_as_written(tx_graph *graph, tx_expr condition) {
  tx_exprs list = {0};
  add_conjuncts(graph, condition, &list, DEEPEST);
  return list;
}

tx_exprs tx_conjuncts(tx_graph *graph, tx_expr condition) {
  return tx_oldest_first(conjuncts_as_written(graph, condition));
}

static tx_expr choose_conjuncts(tx_graph *graph, tx_exprs parts, tx_exprs others, bool shared) {
  tx_expr chosen = tx_boolean(graph, true);
  TX_EACH (part, parts)
    chosen = tx_is_among(others, *part) == shared ? tx_and(graph, chosen, *part) : chosen;
  return chosen;
}

tx_expr tx_all_conjuncts(tx_graph *graph, tx_expr a, tx_expr b) {
  return choose_conjuncts(graph, tx_conjuncts(graph, tx_and(graph, a, b)), (tx_exprs){0}, false);
}

tx_expr tx_common_conjuncts(tx_graph *graph, tx_expr a, tx_expr b) {
  tx_exprs others = tx_conjuncts(graph, b);
  return choose_conjuncts(graph, tx_conjuncts(graph, a), others, true);
}

tx_expr tx_other_conjuncts(tx_graph *graph, tx_expr a, tx_expr b) {
  tx_exprs others = tx_conjuncts(graph, b);
  return choose_conjuncts(graph, conjuncts_as_written(graph, a), others, false);
}

tx_expr tx_varying_conjuncts(tx_graph *graph, tx_expr condition, tx_exprs indices) {
  tx_exprs parts = conjuncts_as_written(graph, condition);
  tx_expr varying = tx_boolean(graph, true);
  TX_EACH (part, parts)
    varying = tx_mentions_any(graph, *part, indices) ? tx_and(graph, varying, *part) : varying;
  return varying;
}

static tx_expr inline_read(void *state, tx_expr original, tx_expr node) {
  (void)original;
  tx_graph *graph = state;
  bool inlines =
      !tx_is_float(node->type) && tx_reads_map(graph, node) && !(node->stage->body->contents & TX_HAS_CHECK);
  return inlines ? tx_at_read(graph, node, node->stage->body) : node;
}

tx_expr tx_inline_integer_maps(tx_graph *graph, tx_expr condition) {
  return tx_expand(graph, condition, inline_read, graph, DEEPEST, MOST_NODES);
}

// ---- Where interval arithmetic along one index is exact

// The operand through which alone the index moves a node; or NULL.
static tx_expr moved_operand(tx_graph *graph, tx_expr node, tx_expr index) {
  bool first = tx_mentions(graph, node->operands[0], index),
       second = node->count > 1 && tx_mentions(graph, node->operands[1], index);
  return first == second || tx_is_float(node->operands[0]->type) ? NULL : node->operands[second];
}

// Whether an integer takes the ends of its interval; unless it `may_skip`, all between them too.
static bool fills_its_interval(tx_graph *graph, tx_expr node, tx_expr index, bool may_skip) {
  for (; node && node != index; node = moved_operand(graph, node, index)) {
    tx_op op = node->op;
    bool scales = (op == TX_OP_FLOOR_DIVIDE || (op == TX_OP_MULTIPLY && may_skip)) &&
                  tx_is_constant(node->operands[1]) && node->operands[1]->value.integer != 0;
    bool slides = op == TX_OP_ADD || op == TX_OP_SUBTRACT || op == TX_OP_NEGATE || op == TX_OP_MIN ||
                  op == TX_OP_MAX || op == TX_OP_CONVERT || (op == TX_OP_ABS && node->range.low >= 0);
    if (node->type == TX_BOOL || !(scales || slides))
      return false;
  }
  return node;
}

// In the normal form, as if nothing wrapped.
static tx_expr widened(tx_graph *graph, tx_expr node, int room) {
  if (room > 0 && (node->op == TX_OP_ADD || node->op == TX_OP_SUBTRACT))
    return tx_binary(graph, node->op, widened(graph, node->operands[0], room - 1),
                     widened(graph, node->operands[1], room - 1));
  if (room > 0 && node->op == TX_OP_CONVERT && !tx_is_float(node->operands[0]->type))
    return widened(graph, node->operands[0], room - 1);
  return tx_convert(graph, node, TX_I64);
}

// What is not negative just where an inequality of integers holds; or NULL.
static tx_expr slack_of(tx_graph *graph, tx_expr condition) {
  tx_expr test = condition->op == TX_OP_NOT ? condition->operands[0] : condition;
  if ((test->op != TX_OP_LESS && test->op != TX_OP_LESS_EQUAL) || tx_is_float(test->operands[0]->type))
    return NULL;
  tx_expr slack = tx_plus(graph,
                          tx_subtract(graph, widened(graph, test->operands[1], DEEPEST),
                                      widened(graph, test->operands[0], DEEPEST)),
                          -(test->op == TX_OP_LESS));
  return test == condition ? slack : tx_subtract(graph, tx_integer(graph, -1), slack);
}

// Two bounds that leave room between them can be met together if each can be met.
static bool is_two_sided_bound(tx_graph *graph, const tx_expr *bounds, tx_expr index) {
  tx_expr lower = slack_of(graph, bounds[0]), upper = slack_of(graph, bounds[1]);
  return lower && upper && tx_add(graph, lower, upper)->range.low >= 0 &&
         llabs(tx_stride_along(graph, lower, index)) == 1;
}

static bool is_judged_exactly(tx_graph *graph, tx_expr condition, tx_expr index, int room) {
  tx_exprs moved = tx_conjuncts(graph, tx_varying_conjuncts(graph, condition, (tx_exprs){&index, 1, 1}));
  if (moved.count != 1 || room == 0)
    return moved.count == 0 || (moved.count == 2 && is_two_sided_bound(graph, moved.items, index));
  tx_exprs refutations = tx_conjuncts(graph, negation(graph, moved.items[0]));
  if (refutations.count > 1) {
    TX_EACH (refutation, refutations)
      if (!is_judged_exactly(graph, negation(graph, *refutation), index, room - 1))
        return false;
    return true;
  }
  tx_expr test = moved.items[0]->op == TX_OP_NOT ? moved.items[0]->operands[0] : moved.items[0];
  return tx_is_predicate(test->op) &&
         fills_its_interval(graph, moved_operand(graph, test, index), index,
                            test->op == TX_OP_LESS || test->op == TX_OP_LESS_EQUAL);
}

// ---- Eliminating indices

static tx_expr compare_with_itself(void *state, tx_expr original, tx_expr node) {
  (void)original;
  bool is_evident = tx_is_predicate(node->op) && !tx_is_float(node->operands[0]->type) &&
                    node->operands[0] == node->operands[1];
  return is_evident ? tx_boolean(state, node->op == TX_OP_EQUAL || node->op == TX_OP_LESS_EQUAL) : node;
}

// Most masks let a token see itself.
static bool holds_on_a_diagonal(tx_graph *graph, tx_expr condition, tx_expr index) {
  tx_exprs others = tx_find_nodes(graph, condition, TX_OP_INDEX);
  TX_EACH (other, others) {
    if (*other == index || !tx_equals(tx_within(graph, *other, tx_extent(index)), 1))
      continue;
    tx_expr there = tx_substitute(graph, condition, &index, other, 1);
    tx_rewrite(graph, &there, 1, compare_with_itself, graph);
    if (tx_equals(there, 1))
      return true;
  }
  return false;
}

// Leaves the index where there is no formula without it.
static tx_expr eliminate(tx_graph *graph, tx_expr condition, tx_expr index) {
  if (index->range.high <= 0)
    return tx_substitute(graph, condition, &index, (tx_expr[]){tx_integer(graph, 0)}, 1);
  tx_expr moved = tx_varying_conjuncts(graph, condition, (tx_exprs){&index, 1, 1});
  tx_expr still = tx_other_conjuncts(graph, condition, moved);
  if (holds_on_a_diagonal(graph, moved, index))
    return still;
  tx_ends all = {tx_integer(graph, 0), tx_plus(graph, tx_extent(index), -1), (double)index->range.high};
  return is_judged_exactly(graph, moved, index, DEEPEST)
             ? tx_and(graph, still, tx_judge_box(graph, moved, &index, &all, 1).sometimes)
             : condition;
}

static tx_expr search(tx_graph *graph, tx_expr condition, tx_exprs searched) {
  tx_exprs indices = tx_find_nodes(graph, condition, TX_OP_INDEX), domain = {0};
  TX_EACH (index, indices)
    if (!tx_is_among(searched, *index))
      TX_PUSH(graph->context, domain, *index);
  int rank = domain.count;
  TX_EACH (index, indices)
    if (tx_is_among(searched, *index))
      TX_PUSH(graph->context, domain, *index);
  if (domain.count == rank)
    return condition;
  if (rank > TX_MAX_RANK || domain.count > TX_MAX_DOMAIN)
    return tx_boolean(graph, true);
  tx_stage *found =
      tx_stage_reduce(graph, TX_BOOL, TX_COMBINE_MAX, domain.items, rank, domain.count, condition);
  found->name = "unmasked";
  return tx_read(graph, found, domain.items);
}

tx_expr tx_for_some(tx_graph *graph, tx_expr condition, tx_exprs indices) {
  if (!tx_mentions_any(graph, condition, indices))
    return condition;
  condition = tx_inline_integer_maps(graph, condition);
  TX_EACH (index, indices)
    if (tx_mentions(graph, condition, *index))
      condition = eliminate(graph, condition, *index);
  tx_expr unsolved = tx_varying_conjuncts(graph, condition, indices);
  return tx_and(graph, tx_other_conjuncts(graph, condition, unsolved), search(graph, unsolved, indices));
}

// The quotient or remainder of an index by a number, if that is all of it that the value depends on.
static tx_expr find_digit(tx_graph *graph, tx_expr value, tx_expr index) {
  tx_expr digit = tx_find_grouping(graph, value, index);
  tx_expr rest =
      digit ? tx_substitute(graph, value, &digit, (tx_expr[]){tx_variable(graph, TX_I64)}, 1) : value;
  return tx_mentions(graph, rest, index) ? NULL : digit;
}

tx_expr tx_for_some_user(tx_graph *graph, tx_expr condition, tx_expr value) {
  tx_exprs indices = tx_find_nodes(graph, condition, TX_OP_INDEX), unused = {0}, stand_ins = {0},
           digits = {0};
  TX_EACH (index, indices) {
    if (!tx_mentions(graph, value, *index))
      TX_PUSH(graph->context, unused, *index);
    tx_expr digit = find_digit(graph, value, *index);
    if (!digit)
      continue;
    int64_t base = digit->operands[1]->value.integer;
    tx_expr high = tx_fresh_index(graph, tx_quotient(graph, tx_extent(*index), base)),
            low = tx_fresh_index(graph, digit->operands[1]);
    condition = tx_substitute(graph, condition, index,
                              (tx_expr[]){tx_add(graph, tx_times(graph, high, base), low)}, 1);
    TX_PUSH(graph->context, unused, digit->op == TX_OP_MODULO ? high : low);
    TX_PUSH(graph->context, stand_ins, digit->op == TX_OP_MODULO ? low : high);
    TX_PUSH(graph->context, digits, digit);
  }
  return tx_substitute(graph, tx_for_some(graph, condition, unused), stand_ins.items, digits.items,
                       digits.count);
}

tx_expr tx_check_for_all_users(tx_graph *graph, tx_expr check) {
  const tx_expr *parts = check->operands;
  return tx_rebuild(graph, check,
                    (tx_expr[]){parts[0], tx_for_some_user(graph, parts[1], parts[0]), parts[2], parts[3]});
}
