// The statements with a condition. One that is known now picks the branch of an `if`, and the others are
// never looked at. Otherwise `if` becomes selects: every branch is lowered under its path condition, and the
// names that they define are merged.
#include "base/writer.h"
#include "frontend/lower/call.h"
#include "frontend/lower/expression.h"
#include "frontend/lower/statement.h"
#include "frontend/semantics/bounds.h"
#include "frontend/semantics/members.h"
#include "frontend/semantics/operator.h"
#include "frontend/semantics/scope.h"
#include <inttypes.h>
#include <string.h>

// ---- Conditions

static bool is_logic(const tx_syntax *node) {
  return node->kind == TX_SYNTAX_BINARY && (strcmp(node->name, "and") == 0 || strcmp(node->name, "or") == 0);
}

static tx_value lower_test(tx_lowering *l, const tx_syntax *node, tx_syntaxes *tests) {
  tx_value value = tx_lower_operand(l, node);
  tx_require_bool(l, node->span, value, "a condition");
  if (value.rank > 0)
    tx_reject(l, node->span, "reduce it with `all` or `any`, or choose element by element with `where`",
              "a condition must be a scalar, and `%s` is %s", tx_quote(l, node),
              tx_shape_text(l, value.shape, value.rank));
  if (tests)
    TX_PUSH(l->context, *tests, (tx_syntax *)node);
  return value;
}

static tx_value negated(tx_lowering *l, tx_value condition) {
  condition.expr = tx_unary(l->graph, TX_OP_NOT, condition.expr);
  return condition;
}

// A scalar bool. What it is made of by `and`, `or` and `not` is added to `tests`, unless that is NULL.
static tx_value lower_condition(tx_lowering *l, const tx_syntax *node, tx_syntaxes *tests) {
  tx_descend(l, node->span);
  TX_VECTOR(const tx_syntax *) spine = {0};
  for (; is_logic(node); node = node->left)
    TX_PUSH(l->context, spine, node);
  tx_value value = node->kind == TX_SYNTAX_UNARY && strcmp(node->name, "not") == 0
                       ? negated(l, lower_condition(l, node->right, tests))
                       : lower_test(l, node, tests);
  while (spine.count > 0) {
    const tx_syntax *step = spine.items[--spine.count];
    tx_value undecided = strcmp(step->name, "and") == 0 ? value : negated(l, value);
    // The right side cannot change a scalar's shape, so it is left alone where the left is known to decide.
    if (tx_is_known(undecided) && tx_equals(undecided.expr, 0))
      continue;
    tx_expr guard = l->frame->at.guard;
    l->frame->at.guard = tx_and(l->graph, guard, undecided.expr);
    tx_value right = lower_condition(l, step->right, tests);
    l->frame->at.guard = guard;
    value = tx_apply_operator(l, step->name_span, step->name, (tx_value[]){value, right}, 2);
  }
  tx_ascend(l);
  return value;
}

tx_value tx_lower_condition(tx_lowering *l, const tx_syntax *node) {
  tx_value condition = lower_condition(l, node, NULL);
  l->frame->bases = (tx_map){0};
  return condition;
}

// ---- Branches

// What one branch leaves.
typedef struct {
  tx_value condition;
  int first_stage;
  tx_symbol *names; // one for each target
} branch_outcome;

typedef struct {
  tx_lowering *l;
  const tx_statement *statement;
  TX_VECTOR(tx_symbol *) targets; // the names that any branch may define
  tx_map is_target;
  tx_symbol *before;
  TX_VECTOR(branch_outcome) outcomes;
} dynamic_if;

static void find_targets(dynamic_if *choice, const tx_statement *statement) {
  tx_lowering *l = choice->l;
  tx_spend(l, statement->span, 1);
  TX_EACH (target, statement->items)
    if (!tx_map_get_text(&choice->is_target, (*target)->name)) {
      tx_map_put_text(l->context, &choice->is_target, (*target)->name, *target);
      TX_PUSH(l->context, choice->targets, tx_symbol_named(l, (*target)->name));
    }
  TX_EACH (inner, statement->body)
    find_targets(choice, *inner);
}

static tx_symbol *present_names(const dynamic_if *choice, tx_span span) {
  tx_lowering *l = choice->l;
  tx_spend(l, span, choice->targets.count);
  tx_symbol *names = TX_NEW_ARRAY(l->context, tx_symbol, choice->targets.count);
  for (int k = 0; k < choice->targets.count; k++)
    names[k] = *choice->targets.items[k];
  return names;
}

static void resume(tx_lowering *l, tx_expr path, tx_stage *stage) {
  l->frame->at.guard = l->path_condition = path;
  l->graph->taken = stage;
}

// From here on, all that is lowered counts only if the condition holds.
static void assume(tx_lowering *l, tx_span span, tx_value condition) {
  l->frame->at.guard = l->path_condition = tx_and(l->graph, l->path_condition, condition.expr);
  // In a function called on elements, each takes its own branch.
  if (l->path_condition->contents & TX_HAS_INDEX)
    return;
  l->graph->taken = NULL;
  l->graph->taken =
      tx_store_value(l, span, (tx_value){.expr = l->path_condition, .type = TX_BOOL}, (tx_exprs){0});
}

static void add_outcome(dynamic_if *choice, const tx_statement *branch, tx_value condition) {
  tx_lowering *l = choice->l;
  if (choice->outcomes.count == 0) {
    find_targets(choice, choice->statement);
    choice->before = present_names(choice, choice->statement->span);
  }
  tx_expr path = l->path_condition;
  tx_stage *taken = l->graph->taken;
  assume(l, branch->span, condition);
  int first_stage = l->graph->stages.count;
  tx_lower_block(l, branch);
  TX_PUSH(l->context, choice->outcomes,
          (branch_outcome){condition, first_stage, present_names(choice, branch->span)});
  for (int k = 0; k < choice->targets.count; k++)
    *choice->targets.items[k] = choice->before[k];
  resume(l, path, taken);
}

static tx_value condition_of(tx_lowering *l, const tx_statement *branch) {
  if (!branch->value)
    return tx_number(tx_boolean(l->graph, true));
  return tx_materialize(l, branch->value->span, tx_lower_condition(l, branch->value));
}

// ---- Merging, as a phi node does

static bool same_value(tx_value a, tx_value b) {
  if (a.text || b.text)
    return a.text && b.text && strcmp(a.text, b.text) == 0;
  return a.expr == b.expr && a.part == b.part && (!a.part || a.members == b.members) && a.type == b.type &&
         a.weak == b.weak && tx_same_shape(a, b);
}

static bool is_same_in_all(const dynamic_if *choice, int target) {
  const tx_symbol *first = &choice->outcomes.items[0].names[target];
  TX_EACH (outcome, choice->outcomes)
    if (outcome->names[target].kind != first->kind || !same_value(outcome->names[target].value, first->value))
      return false;
  return true;
}

// Where some branch defines it.
static tx_span place_of(const dynamic_if *choice, int target) {
  tx_span before = choice->before[target].span;
  TX_EACH (outcome, choice->outcomes) {
    tx_span span = outcome->names[target].span;
    if (span.source && (span.source != before.source || span.offset != before.offset))
      return span;
  }
  return before;
}

static const char *describe(const tx_lowering *l, const tx_symbol *name) {
  tx_value value = name->value;
  const char *shape = value.rank ? tx_shape_text(l, value.shape, value.rank) : "";
  if (tx_is_group(value))
    return tx_format(l->context, "a group by line %d", tx_span_line(name->span));
  return tx_format(l->context, "%s%s%s by line %d", tx_type_text(value), value.rank && value.weak ? " " : "",
                   shape, tx_span_line(name->span));
}

static bool can_become(tx_value value, tx_value model) {
  if (!value.weak || value.type == TX_BOOL || model.type == TX_BOOL)
    return value.type == model.type;
  return model.weak || tx_is_float(model.type) || !tx_is_float(value.type);
}

// Gives the value whose shape and type the others have or, if they are weak, take.
static tx_value check_outcomes(const dynamic_if *choice, int target, tx_span span) {
  const tx_lowering *l = choice->l;
  const tx_symbol *model = &choice->outcomes.items[0].names[target];
  TX_EACH (outcome, choice->outcomes) {
    const tx_symbol *name = &outcome->names[target];
    if (name->kind == TX_SYMBOL_UNSET)
      tx_reject(l, span, "define it before the `if` or in every branch, or move that work into a function",
                "`%s` is defined in only some branches of an `if` that is decided when running", name->name);
    if (name->value.text)
      tx_reject(l, span, "such a choice needs a compile-time condition",
                "`%s` is a string, so an `if` that is decided when running cannot change it", name->name);
    model = model->value.weak && !name->value.weak ? name : model;
  }
  TX_EACH (outcome, choice->outcomes) {
    const tx_symbol *name = &outcome->names[target];
    if (tx_is_group(name->value) != tx_is_group(model->value) || !tx_same_shape(name->value, model->value) ||
        !can_become(name->value, model->value))
      tx_reject(l, span, "an `if` that is decided when running leaves each name with one shape and type",
                "`%s` is %s, but %s", name->name, describe(l, model), describe(l, name));
  }
  return model->value;
}

// The updates that lead from `old` to what the branch leaves, last first. False if there is more to it.
static bool find_updates(tx_lowering *l, const branch_outcome *outcome, int target, const tx_stage *old,
                         tx_stages *updates) {
  tx_stage *stage = tx_stage_of(l, outcome->names[target].value);
  for (; stage && stage != old && stage->target && stage->id >= outcome->first_stage; stage = stage->base)
    TX_PUSH(l->context, *updates, stage);
  return stage == old;
}

static tx_stage *repeat_update(tx_lowering *l, const tx_stage *update, tx_stage *base) {
  tx_spend(l, update->span, 1);
  tx_stage *stage = tx_update_like(l->graph, update, base, update->combine, update->body);
  stage->name = update->name;
  stage->span = update->span;
  stage->taken = update->taken;
  return stage;
}

// An update writes nothing unless its branch is taken (see update.c). So where the branches only update a
// tensor, all their updates can follow one another, and it is not copied. Gives the last, or NULL.
static tx_stage *chain_updates(const dynamic_if *choice, int target) {
  tx_lowering *l = choice->l;
  tx_value before = choice->before[target].value;
  tx_stage *old = before.rank > 0 && !before.weak ? tx_stage_of(l, before) : NULL, *last = old;
  tx_stages updates = {0};
  for (int k = choice->outcomes.count - 1; old && k >= 0; k--)
    if (!find_updates(l, &choice->outcomes.items[k], target, old, &updates))
      return NULL;
  while (updates.count > 0) {
    tx_stage *update = updates.items[--updates.count];
    last = update->base == last ? update : repeat_update(l, update, last);
  }
  return last;
}

static tx_value select_outcome(const dynamic_if *choice, int target, tx_value model, tx_span span) {
  tx_lowering *l = choice->l;
  tx_value merged = {0};
  for (int k = choice->outcomes.count - 1; k >= 0; k--) {
    const branch_outcome *outcome = &choice->outcomes.items[k];
    tx_value value = outcome->names[target].value;
    if (value.weak && !model.weak && choice->outcomes.items[0].condition.depends == TX_FROM_ROUNDS)
      tx_prefer_unrolled(l, span); // which would leave it weak
    if (value.weak && !model.weak) // two weak integers that met only each other would become i64
      value = tx_select_value(l, span, tx_number(tx_boolean(l->graph, true)), value, model);
    merged = merged.expr ? tx_select_value(l, span, outcome->condition, value, merged) : value;
  }
  return merged;
}

static tx_value merge_tensors(const dynamic_if *choice, int target, tx_value model, tx_span span) {
  tx_stage *updated = chain_updates(choice, target);
  return updated ? tx_stage_value(choice->l, updated) : select_outcome(choice, target, model, span);
}

// The same choice with one target: member `k` of the groups that the branches leave.
static dynamic_if choice_of_member(const dynamic_if *choice, int target, int k, tx_span span) {
  tx_lowering *l = choice->l;
  dynamic_if part = {.l = l};
  TX_EACH (outcome, choice->outcomes) {
    tx_symbol *name = tx_duplicate(l->context, &outcome->names[target], 1, sizeof *name);
    name->name = tx_format(l->context, "%s.%s", name->name,
                           tx_printable(l->context, tx_member_name(name->value.part, k)));
    name->value = tx_member_at(l, span, name->value, k);
    TX_PUSH(l->context, part.outcomes, (branch_outcome){outcome->condition, outcome->first_stage, name});
  }
  return part;
}

static tx_value merge_groups(const dynamic_if *choice, int target, tx_span span) {
  tx_values groups = {0};
  TX_EACH (outcome, choice->outcomes)
    TX_PUSH(choice->l->context, groups, outcome->names[target].value);
  tx_value merged = tx_join_groups(choice->l, span, groups.items, groups.count);
  for (int k = 0; k < merged.part->count; k++) {
    tx_spend(choice->l, span, groups.count);
    dynamic_if member = choice_of_member(choice, target, k, span);
    merged.members[k] = is_same_in_all(&member, 0)
                            ? member.outcomes.items[0].names->value
                            : select_outcome(&member, 0, check_outcomes(&member, 0, span), span);
  }
  return merged;
}

static void merge(const dynamic_if *choice, int target) {
  tx_lowering *l = choice->l;
  const tx_symbol *first = &choice->outcomes.items[0].names[target];
  tx_span span = place_of(choice, target);
  if (is_same_in_all(choice, target)) {
    if (first->kind == TX_SYMBOL_VALUE)
      tx_define_symbol(l, first->name, span, TX_SYMBOL_VALUE, first->value);
    return;
  }
  tx_value model = check_outcomes(choice, target, span);
  tx_assign(l, first->name, span,
            tx_is_group(model) ? merge_groups(choice, target, span)
                               : merge_tensors(choice, target, model, span));
}

void tx_lower_if(tx_lowering *l, const tx_statement *statement) {
  dynamic_if choice = {.l = l, .statement = statement};
  tx_expr path = l->path_condition;
  tx_stage *taken = l->graph->taken;
  bool is_exhaustive = false;
  for (int k = 0; k < statement->body.count && !is_exhaustive; k++) {
    const tx_statement *branch = statement->body.items[k];
    tx_value condition = condition_of(l, branch);
    is_exhaustive = tx_is_known(condition) && tx_equals(condition.expr, 1);
    if (is_exhaustive && choice.outcomes.count == 0)
      tx_lower_block(l, branch);
    else if (is_exhaustive || !tx_is_known(condition))
      add_outcome(&choice, branch, condition);
    if (!tx_is_known(condition))
      assume(l, branch->span, negated(l, condition));
  }
  if (!is_exhaustive) // the `else` that is not written
    TX_PUSH(l->context, choice.outcomes, (branch_outcome){.names = choice.before});
  resume(l, path, taken);
  for (int target = 0; target < choice.targets.count; target++)
    merge(&choice, target);
}

// ---- `require`

static const char *known_value_text(const tx_lowering *l, tx_value value) {
  if (value.text)
    return tx_format(l->context, "\"%s\"", tx_printable(l->context, value.text));
  if (!tx_is_known(value) || value.type == TX_BOOL || value.type == TX_U64)
    return NULL;
  return tx_is_float(value.type) ? tx_format(l->context, "%.9g", value.expr->value.real)
                                 : tx_format(l->context, "%" PRId64, value.expr->value.integer);
}

static void describe_operand(tx_lowering *l, tx_writer *hint, const tx_syntax *node) {
  if (node->kind == TX_SYNTAX_INTEGER || node->kind == TX_SYNTAX_REAL || node->kind == TX_SYNTAX_STRING)
    return;
  const char *value = known_value_text(l, tx_lower_any(l, node));
  const char *fact = value ? tx_format(l->context, "`%s` is %s", tx_quote(l, node), value) : NULL;
  if (fact && !(hint->length && strstr(tx_written(hint), fact)))
    tx_write(hint, "%s%s", hint->length ? ", and " : "", fact);
}

// The text is fixed, so this says what the comparisons found.
static const char *findings(tx_lowering *l, tx_syntaxes tests) {
  enum { LONGEST_HINT = 400 };
  tx_writer hint = {.context = l->context};
  TX_EACH (test, tests)
    if ((*test)->kind == TX_SYNTAX_BINARY && hint.length < LONGEST_HINT) {
      describe_operand(l, &hint, (*test)->left);
      describe_operand(l, &hint, (*test)->right);
    }
  return hint.length ? tx_written(&hint) : NULL;
}

void tx_lower_require(tx_lowering *l, const tx_syntax *call) {
  if (!tx_calls_builtin(l, call, "require"))
    tx_reject(l, call->span, tx_format(l->context, "give it a name, as in `y = %s(...)`", call->name),
              "nothing takes the result of `%s`", call->name);
  tx_check_arguments(l, call, 2, 2);
  tx_syntaxes tests = {0};
  tx_value holds = lower_condition(l, call->items.items[0], &tests);
  const char *text = tx_lower_string(l, call->items.items[1], "the text of `require`");
  text = tx_without_controls(l->context, text, strlen(text));
  holds.expr = tx_binary(l->graph, TX_OP_OR, tx_unary(l->graph, TX_OP_NOT, l->path_condition), holds.expr);
  if (tx_equals(holds.expr, 0))
    tx_reject(l, call->name_span, findings(l, tests), "%s", text);
  if (!tx_equals(holds.expr, 1))
    tx_add_requirement(l, call->name_span, holds, text);
}
