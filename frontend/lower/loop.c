// `for`. A loop whose count is known now is unrolled, with its counter as a number, unless it is long;
// then it is rolled, as any other is. Whatever goes wrong in a loop that need not have
// been rolled makes the program be lowered again with that loop unrolled (see frontend/program.c).
#include "frontend/lower/loop.h"
#include "frontend/lower/expression.h"
#include "frontend/lower/statement.h"
#include "frontend/semantics/members.h"
#include "frontend/semantics/promote.h"
#include "frontend/semantics/value_range.h"
#include "ir/loop/slices.h"
#include <string.h>

// Few rounds take little time to compile. So do layers, whose kernels are the same, up to the second limit.
enum { FEWEST_ROLLED = 64, MOST_UNROLLED = 1024 };

// ---- What `scan` needs too

tx_loop *tx_begin_loop_at(tx_lowering *l, const tx_statement *statement, tx_expr bound, tx_stage *count) {
  tx_loop *loop = tx_begin_loop(l->graph, bound, count);
  loop->counter->name = statement->name;
  loop->counter->span = tx_stage_span(l, statement->span);
  return loop;
}

// The counter hides a value of its name until the loop ends.
tx_symbol tx_set_counter(tx_lowering *l, const tx_statement *statement, tx_expr round) {
  tx_symbol before = *tx_symbol_named(l, statement->name);
  tx_define_symbol(l, statement->name, statement->span, TX_SYMBOL_COUNTER,
                   (tx_value){.expr = round, .type = TX_I64, .weak = true, .depends = TX_FROM_INDICES});
  return before;
}

typedef struct {
  tx_graph *graph;
  tx_expr runs;
} check_guard;

static tx_expr restrict_check(void *state, tx_expr original, tx_expr node) {
  const check_guard *guard = state;
  return original->op == TX_OP_CHECK ? tx_restrict_check(guard->graph, node, guard->runs) : node;
}

static tx_stage *scalar_stage(tx_lowering *l, tx_span span, tx_expr value) {
  return tx_store_value(l, span, (tx_value){.expr = value, .type = value->type}, (tx_exprs){0});
}

// A check that does not change leaves the loop, and must not fail if no round runs.
void tx_close_checks(tx_lowering *l, tx_loop *loop, tx_expr runs, tx_stage *earlier_requirement) {
  tx_graph *graph = l->graph;
  for (int id = loop->counter->id; id < graph->stages.count && !tx_equals(runs, 1); id++)
    tx_stage_rewrite(graph, graph->stages.items[id], restrict_check, &(check_guard){graph, runs});
  if (graph->requirement == earlier_requirement)
    return;
  tx_stage *taken = graph->taken;
  graph->taken = NULL;
  tx_span span = graph->requirement->span;
  tx_expr earlier = earlier_requirement ? tx_read(graph, earlier_requirement, NULL) : tx_boolean(graph, true);
  tx_stage *so_far = tx_carry(graph, loop, scalar_stage(l, span, earlier));
  tx_expr both = tx_and(graph, tx_read(graph, so_far, NULL), tx_read(graph, graph->requirement, NULL));
  tx_stage *all = tx_carry_on(graph, so_far, scalar_stage(l, span, both));
  graph->requirement = scalar_stage(l, span, tx_read(graph, all, NULL));
  graph->taken = taken;
}

tx_exprs tx_element_indices(tx_lowering *l, tx_span span) {
  tx_exprs all = tx_free_indices(l, span, &l->path_condition, 1, (tx_exprs){0});
  for (int k = 0; l->frame->function && k < l->frame->in_order.count; k++) {
    const tx_symbol *symbol = l->frame->in_order.items[k];
    if (symbol->kind != TX_SYMBOL_UNSET && symbol->value.expr)
      all = tx_concatenate(l, all,
                           tx_free_indices(l, span, &symbol->value.expr, 1,
                                           tx_concatenate(l, all, tx_axes(l, symbol->value))));
  }
  return tx_oldest_first(all);
}

// A weak integer from data would become i64 in its first operation, and so decide the loop's types.
tx_value tx_value_in(tx_lowering *l, tx_stage *stage, tx_value model, tx_exprs outer) {
  tx_value value = {.rank = model.rank,
                    .shape = model.shape,
                    .type = model.type,
                    .weak = model.weak,
                    .depends = model.weak && !tx_is_float(model.type) ? TX_FROM_INDICES : TX_FROM_DATA,
                    .outermost = model.outermost};
  value.expr = tx_read(l->graph, stage, tx_concatenate(l, outer, tx_axes(l, value)).items);
  return value;
}

// ---- Carried values

// A name that the body redefines, or a member of one.
typedef struct {
  tx_symbol *symbol;
  int member; // or -1
  tx_value first;
  bool is_new;     // in the body, so that no round reads it
  bool stays_weak; // and is carried in f64
  tx_stage *carried, *next;
  tx_sliced sliced;
} carry;

typedef struct {
  tx_lowering *l;
  const tx_statement *statement;
  tx_expr bound;
  tx_stage *count;
  int64_t peeled; // rounds that have been unrolled before it
  bool is_constant;
  size_t derivatives; // backward passes before it
  tx_exprs outer;
  TX_VECTOR(tx_symbol *) targets;
  tx_symbol *before; // for each of those
  TX_VECTOR(carry) carries;
  tx_loop *loop;
} rolled_loop;

static void find_targets(rolled_loop *rolled, const tx_statement *statement, tx_map *seen) {
  tx_lowering *l = rolled->l;
  tx_spend(l, statement->span, 1);
  TX_EACH (target, statement->items)
    if (!tx_map_get_text(seen, (*target)->name)) {
      tx_map_put_text(l->context, seen, (*target)->name, *target);
      TX_PUSH(l->context, rolled->targets, tx_symbol_named(l, (*target)->name));
    }
  TX_EACH (inner, statement->body)
    find_targets(rolled, *inner, seen);
}

static void add_carries(rolled_loop *rolled, tx_symbol *symbol) {
  tx_lowering *l = rolled->l;
  tx_value value = symbol->value;
  if (value.expr)
    TX_PUSH(l->context, rolled->carries, (carry){symbol, -1, .first = value});
  for (int k = 0; tx_is_group(value) && k < value.part->count; k++)
    if (tx_is_float_member(value.part, k))
      TX_PUSH(l->context, rolled->carries,
              (carry){symbol, k, .first = tx_member_at(l, symbol->span, value, k)});
}

static tx_value value_of(tx_lowering *l, const carry *carry) {
  const tx_symbol *symbol = carry->symbol;
  return carry->member < 0 ? symbol->value : tx_member_at(l, symbol->span, symbol->value, carry->member);
}

static void set_value(tx_lowering *l, const carry *carry, tx_value value) {
  tx_value *whole = &carry->symbol->value;
  if (carry->member >= 0)
    *whole = tx_join_groups(l, carry->symbol->span, whole, 1);
  *(carry->member < 0 ? whole : &whole->members[carry->member]) = value;
}

static void restore_names(const rolled_loop *rolled) {
  for (int k = 0; k < rolled->targets.count; k++)
    *rolled->targets.items[k] = rolled->before[k];
}

static tx_stage *stage_for(const rolled_loop *rolled, const carry *carry, tx_value value) {
  tx_lowering *l = rolled->l;
  tx_require_64_bits(l, &carry->symbol->span, value);
  if (value.weak && !carry->is_new)
    value = tx_convert_value(l, value, carry->stays_weak ? TX_F64 : carry->first.type);
  tx_stage *stage = rolled->outer.count ? NULL : tx_stage_of(l, value);
  if (stage && stage->type == tx_stored_type(value))
    return stage;
  stage = tx_store_value(l, carry->symbol->span, value, rolled->outer);
  stage->name = carry->symbol->name;
  return stage;
}

static void begin_carry(const rolled_loop *rolled, carry *carry) {
  tx_lowering *l = rolled->l;
  carry->carried = tx_carry(l->graph, rolled->loop, stage_for(rolled, carry, carry->first));
  carry->carried->name = carry->symbol->name;
  carry->carried->span = rolled->loop->counter->span;
}

static const char *describe(const tx_lowering *l, tx_value value) {
  if (!value.expr)
    return value.text ? "a string" : "a group";
  return tx_format(l->context, "%s%s%s", tx_type_text(value), value.rank && value.weak ? " " : "",
                   value.rank ? tx_shape_text(l, value.shape, value.rank) : "");
}

static _Noreturn void reject_change(const rolled_loop *rolled, const tx_symbol *symbol, tx_value first,
                                    tx_value next) {
  const tx_lowering *l = rolled->l;
  tx_reject(l, symbol->span, "in a loop that is not unrolled, each name keeps its shape and type",
            "`%s` is %s before the loop, but %s after a round", symbol->name, describe(l, first),
            describe(l, next));
}

static void check_kinds(const rolled_loop *rolled) {
  for (int k = 0; k < rolled->targets.count; k++) {
    const tx_symbol *symbol = rolled->targets.items[k];
    tx_value first = rolled->before[k].value, next = symbol->value;
    if (rolled->before[k].kind != TX_SYMBOL_VALUE)
      continue;
    if (first.text && !(next.text && strcmp(first.text, next.text) == 0))
      tx_reject(rolled->l, symbol->span, NULL,
                "`%s` is a string, so only a loop that is unrolled can change it", symbol->name);
    if (tx_is_group(first) != tx_is_group(next) || !first.text != !next.text)
      reject_change(rolled, symbol, first, next);
    if (tx_is_group(first))
      tx_join_groups(rolled->l, symbol->span, (tx_value[]){first, next}, 2);
  }
}

static bool can_become(tx_value weak, tx_dtype type) {
  return weak.weak && (weak.type == TX_BOOL) == (type == TX_BOOL) &&
         (tx_is_float(type) || !tx_is_float(weak.type));
}

// A weak first value takes the type that a round gives it. Returns whether it did.
static bool adopt_type(const rolled_loop *rolled, carry *carry) {
  tx_lowering *l = rolled->l;
  tx_value first = carry->first, next = value_of(l, carry);
  bool adopts = can_become(first, next.type) && (!next.weak || next.type != first.type);
  if (!tx_same_shape(first, next) || !(adopts || next.type == first.type || can_become(next, first.type)))
    reject_change(rolled, carry->symbol, first, next);
  if (rolled->is_constant && next.weak)
    tx_prefer_unrolled(l, carry->symbol->span);
  if (!adopts)
    return false;
  tx_require_fit(l, carry->symbol->span, first, next.type);
  carry->first = next.weak ? first : tx_convert_value(l, first, next.type);
  carry->first.type = next.type;
  carry->stays_weak = false;
  return true;
}

// What no round gives a type takes its own. But a scalar float, such as a time or a rate, keeps the digits
// that it would have as a number. Returns whether it was yet to be decided.
static bool take_own_type(const rolled_loop *rolled, carry *carry) {
  tx_value first = carry->first;
  if (!first.weak || carry->stays_weak)
    return false;
  carry->stays_weak = tx_is_float(first.type) && first.rank == 0 && rolled->outer.count == 0;
  if (!carry->stays_weak)
    carry->first = tx_convert_value(rolled->l, first, first.type);
  return true;
}

// True if the round was lowered with the right types.
static bool settle_types(const rolled_loop *rolled) {
  bool has_changed = false;
  check_kinds(rolled);
  TX_EACH (carry, rolled->carries)
    has_changed |= adopt_type(rolled, carry);
  if (has_changed)
    return false;
  TX_EACH (carry, rolled->carries)
    has_changed |= take_own_type(rolled, carry);
  return !has_changed;
}

// ---- Rounds

static tx_expr is_below_count(const rolled_loop *rolled, tx_expr round) {
  tx_graph *graph = rolled->l->graph;
  return tx_below(graph, round, rolled->count ? tx_read(graph, rolled->count, NULL) : rolled->bound);
}

// Whether that round starts. The condition is not looked at after the last.
static tx_expr goes_on(const rolled_loop *rolled, tx_expr round) {
  tx_lowering *l = rolled->l;
  const tx_syntax *condition = rolled->statement->guard;
  tx_expr path = l->path_condition, is_due = is_below_count(rolled, round);
  if (!condition)
    return is_due;
  tx_symbol before = tx_set_counter(l, rolled->statement, round);
  l->frame->at.guard = l->path_condition = tx_and(l->graph, path, is_due);
  tx_expr holds = tx_lower_condition(l, condition).expr;
  l->frame->at.guard = l->path_condition = path;
  *tx_symbol_named(l, before.name) = before;
  if (holds->contents & TX_HAS_INDEX)
    tx_reject(l, condition->span, "call this function on whole tensors, and choose with `where`",
              "a loop cannot end at another round for each element");
  return tx_read(l->graph, scalar_stage(l, condition->span, tx_and(l->graph, is_due, holds)), NULL);
}

static void lower_round(rolled_loop *rolled) {
  tx_lowering *l = rolled->l;
  restore_names(rolled);
  rolled->loop = tx_begin_loop_at(l, rolled->statement, rolled->bound, rolled->count);
  TX_EACH (carry, rolled->carries) {
    begin_carry(rolled, carry);
    set_value(l, carry, tx_value_in(l, carry->carried, carry->first, rolled->outer));
  }
  tx_symbol before = tx_set_counter(l, rolled->statement,
                                    tx_plus(l->graph, tx_round_of(l->graph, rolled->loop), rolled->peeled));
  if (rolled->is_constant)
    tx_symbol_named(l, before.name)->value.depends = TX_FROM_ROUNDS;
  tx_lower_block(l, rolled->statement);
  *tx_symbol_named(l, before.name) = before;
}

// ---- The end of a loop

static bool is_left_for_another(const rolled_loop *rolled, const carry *own) {
  TX_EACH (other, rolled->carries)
    if (other != own && (other->next == own->next || other->next == own->carried))
      return true;
  return false;
}

// Slicing renumbers stages, which the derivatives that the body took would not survive.
static void end_round(const rolled_loop *rolled) {
  tx_lowering *l = rolled->l;
  TX_EACH (carry, rolled->carries)
    carry->next = stage_for(rolled, carry, value_of(l, carry));
  TX_EACH (carry, rolled->carries)
    if (l->backward_passes.count == rolled->derivatives && !is_left_for_another(rolled, carry))
      carry->sliced = tx_carry_slices(l->graph, carry->carried, carry->next);
}

// After a loop that could have been unrolled, its last round's names are still there.
static void carry_new_names(rolled_loop *rolled) {
  tx_lowering *l = rolled->l;
  int known = rolled->carries.count;
  for (int k = 0; k < rolled->targets.count; k++) {
    tx_symbol *symbol = rolled->targets.items[k];
    if (rolled->before[k].kind != TX_SYMBOL_UNSET || symbol->kind == TX_SYMBOL_UNSET)
      continue;
    if (!rolled->is_constant)
      *symbol = rolled->before[k];
    else if (!symbol->value.expr || symbol->value.expr->contents & TX_HAS_DATA)
      add_carries(rolled, symbol);
  }
  for (int k = known; k < rolled->carries.count; k++) {
    carry *carry = &rolled->carries.items[k];
    carry->is_new = true;
    carry->first.expr = tx_zero(l->graph, carry->first.expr->type);
    begin_carry(rolled, carry);
  }
}

// A new name goes on being promoted as it was in the body.
static void leave_value(const rolled_loop *rolled, const carry *carry) {
  tx_lowering *l = rolled->l;
  tx_stage *last = carry->sliced.slice ? tx_join_slices(l->graph, &carry->sliced)
                                       : tx_carry_on(l->graph, carry->carried, carry->next);
  last->span = carry->symbol->span;
  tx_value value = tx_value_in(l, last, carry->first, rolled->outer);
  if (carry->is_new) {
    value.depends = carry->first.depends;
    value.origin = carry->first.origin;
  }
  set_value(l, carry, value);
}

static void end_loop(rolled_loop *rolled, tx_expr runs, tx_stage *earlier_requirement) {
  tx_lowering *l = rolled->l;
  tx_graph *graph = l->graph;
  tx_loop *loop = rolled->loop;
  tx_span span = loop->counter->span;
  tx_expr next_round = tx_plus(graph, tx_round_of(graph, loop), 1);
  tx_stage *condition = rolled->statement->guard ? scalar_stage(l, span, goes_on(rolled, next_round)) : NULL;
  carry_new_names(rolled);
  end_round(rolled);
  loop->condition = condition ? tx_carry(graph, loop, scalar_stage(l, span, runs)) : NULL;
  tx_stage *rounds = tx_carry(graph, loop, scalar_stage(l, span, tx_integer(graph, 0))),
           *rounds_so_far = scalar_stage(l, span, next_round);
  tx_close_checks(l, loop, runs, earlier_requirement);
  if (condition)
    tx_carry_on(graph, loop->condition, condition);
  loop->rounds = tx_carry_on(graph, rounds, rounds_so_far);
  TX_EACH (carry, rolled->carries)
    leave_value(rolled, carry);
}

static void roll(rolled_loop *rolled) {
  tx_lowering *l = rolled->l;
  rolled->outer = tx_element_indices(l, rolled->statement->span);
  rolled->derivatives = l->backward_passes.count;
  rolled->before = TX_NEW_ARRAY(l->context, tx_symbol, rolled->targets.count);
  for (int k = 0; k < rolled->targets.count; k++) {
    rolled->before[k] = *rolled->targets.items[k];
    if (rolled->before[k].kind == TX_SYMBOL_VALUE)
      add_carries(rolled, rolled->targets.items[k]);
  }
  tx_expr runs = goes_on(rolled, tx_integer(l->graph, 0));
  tx_stage *requirement = l->graph->requirement;
  tx_expr path = l->path_condition;
  if (tx_equals(rolled->bound, 0)) // no round runs, so no subscript is out of range
    l->frame->at.guard = l->path_condition = tx_boolean(l->graph, false);
  do {
    l->graph->requirement = requirement;
    lower_round(rolled);
  } while (!settle_types(rolled));
  l->frame->at.guard = l->path_condition = path;
  end_loop(rolled, runs, requirement);
}

// ---- A count that is known now

static void unroll(tx_lowering *l, const tx_statement *statement, int64_t count) {
  tx_symbol before = tx_set_counter(l, statement, NULL), *counter = tx_symbol_named(l, statement->name);
  for (int64_t k = 0; k < count; k++) {
    counter->value = tx_number(tx_integer(l->graph, k));
    tx_lower_block(l, statement);
  }
  *counter = before;
}

// Whether a name holds what no loop can carry as it is: a weak value, or an integer that is a number.
static bool has_compile_time_values(const rolled_loop *rolled) {
  TX_EACH (target, rolled->targets) {
    tx_value value = (*target)->value;
    if ((*target)->kind == TX_SYMBOL_VALUE &&
        (value.weak || (tx_is_number(value) && !tx_is_float(value.type))))
      return true;
  }
  return false;
}

// Judged by the steps and stages that have been added since the loop began, less those of its boundary.
static bool fits_unrolled(const rolled_loop *rolled, int64_t count, int64_t steps, int64_t stages) {
  const tx_lowering *l = rolled->l;
  int64_t steps_each = (l->steps - steps) / 2,
          stages_each = l->graph->stages.count - stages - 3 * (int64_t)rolled->loop->exits.count;
  return count <= (TX_MOST_STEPS - steps) / TX_MAX(steps_each, 1) &&
         count <= (TX_MOST_STAGES - stages) / TX_MAX(stages_each, 1);
}

static bool picks_weights(tx_graph *graph, const tx_loop *loop, tx_expr read) {
  const tx_stage *stage = read->stage;
  return stage->kind == TX_STAGE_PARAMETER &&
         graph->parameters.items[stage->parameter].kind == TX_PARAMETER_WEIGHTS &&
         tx_mentions(graph, read, tx_round_of(graph, loop));
}

// Whether each round has weights of its own. What it does to those can be prepacked only if it is unrolled.
static bool has_layers(tx_graph *graph, const tx_loop *loop) {
  for (int id = loop->counter->id; id < graph->stages.count; id++) {
    tx_exprs reads = tx_stage_reads(graph, graph->stages.items[id]);
    TX_EACH (read, reads)
      if (picks_weights(graph, loop, *read))
        return !tx_has_chains(graph, loop);
  }
  return false;
}

static void roll_constant(rolled_loop *rolled, int64_t count) {
  tx_lowering *l = rolled->l;
  tx_graph *graph = l->graph;
  rolled->peeled = has_compile_time_values(rolled); // the first round may turn them into data
  unroll(l, rolled->statement, rolled->peeled);
  tx_rolled_for *own = TX_NEW(l->context, tx_rolled_for), *around = l->rolling;
  *own = (tx_rolled_for){rolled->statement, .may_unroll = true, .differs = has_compile_time_values(rolled),
                         .is_short = count <= MOST_UNROLLED};
  TX_PUSH(l->context, l->rolled, own);
  l->rolling = own;
  int64_t steps = l->steps, stages = graph->stages.count;
  rolled->bound = tx_integer(graph, count - rolled->peeled);
  rolled->is_constant = true;
  roll(rolled);
  tx_find_nesting(graph);
  tx_spend(l, rolled->statement->span, graph->stages.count / FEWEST_ROLLED);
  own->may_unroll = rolled->loop->may_unroll = fits_unrolled(rolled, count, steps, stages);
  own->differs |= l->backward_passes.count > rolled->derivatives;
  if (own->may_unroll && (own->differs || (own->is_short && has_layers(graph, rolled->loop))))
    tx_reject(l, rolled->statement->span, NULL, TX_BETTER_UNROLLED);
  l->rolling = around;
}

// ---- Any other

static void find_count(rolled_loop *rolled, tx_value value) {
  tx_lowering *l = rolled->l;
  tx_graph *graph = l->graph;
  const tx_syntax *node = rolled->statement->value;
  tx_expr zero = tx_integer(graph, 0), count;
  if (tx_is_number(value)) {
    count = rolled->bound =
        tx_binary(graph, TX_OP_MAX, tx_integer_of(l, node, value, "the bound of a loop"), zero);
  } else {
    tx_require_tensor(l, node, value);
    if (value.rank > 0 || tx_is_float(value.type) || value.type == TX_BOOL)
      tx_reject(l, node->span, NULL, "the bound of a loop must be an integer scalar, and `%s` is %s",
                tx_quote(l, node), describe(l, value));
    if (value.expr->contents & TX_HAS_INDEX)
      tx_reject(l, node->span, "call this function on whole tensors, and choose with `where`",
                "a loop cannot end at another round for each element");
    count = value.expr;
    if (count->type == TX_U64)
      count =
          tx_binary(graph, TX_OP_MIN, count, tx_constant(graph, TX_U64, (tx_scalar){.integer = INT64_MAX}));
    count = tx_convert(graph, count, TX_I64);
    rolled->bound = tx_integer(graph, TX_MAX(TX_MIN(tx_integer_range(l, count).high, INT64_MAX / 2), 0));
  }
  if (graph->taken)
    count = tx_select(graph, tx_read(graph, graph->taken, NULL), count, zero);
  rolled->count = count == rolled->bound ? NULL : scalar_stage(l, node->span, count);
}

void tx_lower_for(tx_lowering *l, const tx_statement *statement) {
  tx_value count = tx_lower_whole(l, statement->value, "the bound of a loop");
  rolled_loop rolled = {.l = l, .statement = statement};
  bool is_known = tx_is_known(count) && !statement->guard;
  int64_t rounds =
      is_known ? tx_integer_of(l, statement->value, count, "the bound of a loop")->value.integer : 0;
  if (is_known && (rounds < FEWEST_ROLLED || tx_map_get(l->unrolled, statement))) {
    unroll(l, statement, rounds);
    return;
  }
  find_targets(&rolled, statement, &(tx_map){0});
  if (is_known) {
    roll_constant(&rolled, rounds);
    return;
  }
  if (count.depends == TX_FROM_ROUNDS && !statement->guard)
    tx_prefer_unrolled(l, statement->span);
  find_count(&rolled, count);
  roll(&rolled);
}
