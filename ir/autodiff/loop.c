// The loop saves its carried values. A second loop then runs backwards, and carries only the derivatives by
// those. With both known for every round, the rounds no longer depend on each other, so the derivatives by
// all else are those of one copy of the body for all rounds at once. A weight's gradient is then one large
// product, and a tensor of which each round reads a slice costs no more than its size.
#include "ir/autodiff/loop.h"
#include "ir/autodiff/autodiff.h"
#include "ir/autodiff/horizon.h"
#include "ir/domain.h"
#include "ir/loop/copy.h"

// A count from data whose type alone bounds it would ask for more rounds to be saved than this.
enum { MOST_SAVED_ROUNDS = 1 << 24 };

// What the loop that runs backwards carries.
typedef struct {
  tx_stage *carried; // for what the round at hand leaves
  tx_stage *next;    // for what that round was given
  tx_stage *stack;   // for what each round leaves
  tx_stage *final;   // for the first value
} reverse_carry;

// A carried value or a stack that the derivative passes through.
typedef struct {
  tx_stage *exit;
  const tx_adjoint *adjoint; // of the exit, or NULL
  reverse_carry weight;      // of a carried value: the derivative by it
  reverse_carry live;        // and, if that is followed, where it is live (see flow.h)
} passage;

struct tx_loop_derivative {
  tx_graph *graph;
  tx_loop *loop;
  TX_VECTOR(passage) passages;
  tx_map saved;      // by carried value, its stack
  tx_stages carried; // all of the loop's
  tx_horizon horizon;
  tx_body_copy rounds; // all at once
  tx_backward *backward;
};

// ---- What a loop's exits are computed from

typedef struct {
  tx_stages carried, outside;
  tx_map seen;
} sources;

static tx_stages smooth_inputs(tx_graph *graph, const tx_stage *stage) {
  tx_stage smooth = *stage;
  smooth.body = tx_differentiated_body(stage);
  tx_stages inputs = stage->stops ? (tx_stages){0} : tx_stage_inputs(graph, &smooth);
  if (stage->twin)
    TX_PUSH(graph->context, inputs, stage->twin);
  return inputs;
}

static void find_sources(tx_graph *graph, tx_stage *exit, sources *found) {
  tx_stages pending = {0};
  TX_PUSH(graph->context, pending, exit);
  while (pending.count > 0) {
    tx_stage *stage = pending.items[--pending.count];
    if (!tx_is_float(stage->type) || tx_map_get(&found->seen, stage))
      continue;
    tx_map_put(graph->context, &found->seen, stage, stage);
    if (stage->loop != exit->loop && !tx_is_within(tx_varies_in(stage), exit->loop)) {
      TX_PUSH(graph->context, found->outside, stage);
      continue;
    }
    if (stage->loop == exit->loop && stage->kind == TX_STAGE_CARRIED)
      TX_PUSH(graph->context, found->carried, stage);
    tx_stages inputs = smooth_inputs(graph, stage);
    TX_EACH (input, inputs)
      TX_PUSH(graph->context, pending, *input);
  }
}

// Within a loop, a derivative ends at what the round was given.
tx_stages tx_differentiated_inputs(tx_graph *graph, tx_stage *stage) {
  if (!tx_is_exit(stage))
    return stage->loop ? (tx_stages){0} : smooth_inputs(graph, stage);
  sources found = {0};
  find_sources(graph, stage, &found);
  return found.outside;
}

// ---- One scalar whose derivatives are those of a round

static tx_expr rounds_run(tx_graph *graph, const tx_loop *loop) {
  return tx_is_counted(loop) ? loop->bound : tx_read(graph, loop->rounds, NULL);
}

static tx_expr has_run(tx_graph *graph, const tx_loop *loop, tx_expr round) {
  return tx_is_counted(loop) ? tx_boolean(graph, true) : tx_below(graph, round, rounds_run(graph, loop));
}

static tx_flow flow_at(tx_graph *graph, const passage *passage, const tx_expr *subscripts) {
  const tx_adjoint *adjoint = passage->adjoint;
  tx_flow none = tx_flow_of(graph, tx_zero(graph, passage->exit->type));
  none.live = tx_boolean(graph, false);
  return adjoint ? tx_flow_at(graph, adjoint->flow, adjoint->indices, subscripts, passage->exit->rank) : none;
}

static const passage *stack_of(const tx_loop_derivative *derivative, const tx_stage *value) {
  TX_EACH (other, derivative->passages)
    if (!other->exit->twin && other->exit->base == value)
      return other;
  return NULL;
}

static tx_expr read_at_round(tx_graph *graph, const reverse_carry *carry, tx_expr round,
                             const tx_expr *element) {
  if (!carry->stack)
    return tx_read(graph, carry->carried, element);
  return tx_read_stack(graph, carry->stack, tx_position_of(graph, carry->stack->loop, round, true), element);
}

// What the last round leaves may be of no use, and then it may well be infinite.
static tx_flow flow_to_base(const tx_loop_derivative *derivative, const passage *passage, tx_expr round,
                            const tx_expr *element) {
  tx_graph *graph = derivative->graph;
  tx_stage *exit = passage->exit;
  if (!exit->twin)
    return flow_at(graph, passage, tx_read_stack(graph, exit, round, element)->operands);
  tx_flow flow = tx_flow_of(graph, read_at_round(graph, &passage->weight, round, element));
  if (passage->live.carried) {
    flow.live = read_at_round(graph, &passage->live, round, element);
  } else if (stack_of(derivative, exit->base)) {
    flow.live = tx_is_before_horizon(graph, derivative->horizon, round, element);
  } else {
    tx_expr has_next = tx_below(graph, tx_plus(graph, round, 1), rounds_run(graph, exit->loop));
    flow.live = tx_binary(graph, TX_OP_OR, has_next, flow_at(graph, passage, element).live);
    if (exit->loop->is_scan)
      flow.live = tx_and(graph, flow.live, tx_is_before_horizon(graph, derivative->horizon, round, element));
  }
  return flow;
}

// It is never computed.
static tx_backward *weigh_round(const tx_loop_derivative *derivative, tx_body_copy *copy) {
  tx_graph *graph = derivative->graph;
  tx_dtype type = TX_F32;
  TX_EACH (passage, derivative->passages)
    type = passage->exit->type == TX_F64 ? TX_F64 : type;
  tx_expr total = tx_zero(graph, type);
  TX_EACH (passage, derivative->passages) {
    tx_stage *value = passage->exit->base;
    tx_expr indices[TX_MAX_RANK + 1] = {copy->round}, *element = indices + 1;
    for (int k = 0; k < value->rank; k++)
      element[k] = tx_fresh_index(graph, value->shape[k]);
    tx_flow flow = flow_to_base(derivative, passage, copy->round, element);
    tx_expr term = tx_masked(graph, tx_and(graph, flow.live, has_run(graph, derivative->loop, copy->round)),
                             tx_multiply(graph, tx_read_copy(copy, value, element), flow.value));
    int count = value->rank + (copy->index != NULL);
    tx_stage *sum = count ? tx_stage_reduce(graph, term->type, TX_COMBINE_SUM, element + value->rank - count,
                                            0, count, term)
                          : tx_stage_map(graph, term->type, NULL, 0, term);
    tx_expr part = tx_read(graph, sum, NULL);
    total = tx_add(graph, total, part->type == type ? part : tx_convert(graph, part, type));
  }
  return tx_backward_new(graph, tx_stage_map(graph, type, NULL, 0, total));
}

// The copy's carried values are those that were saved.
static tx_body_copy begin_copy(const tx_loop_derivative *derivative, tx_expr round) {
  tx_graph *graph = derivative->graph;
  tx_body_copy copy = {graph, derivative->loop, round->op == TX_OP_INDEX ? round : NULL, round,
                       .is_derivative = true};
  TX_EACH (at, derivative->carried) {
    tx_stage *carried = *at, *saved = tx_map_get(&derivative->saved, carried);
    const tx_stage *model = copy.index ? saved : carried;
    const tx_expr *indices = tx_indices_of_shape(graph, model);
    tx_expr value =
        model == saved ? tx_read(graph, saved, indices) : tx_read_stack(graph, saved, round, indices);
    tx_map_put(graph->context, &copy.copies, carried,
               tx_stage_map(graph, model->type, indices, model->rank, value));
  }
  return copy;
}

// ---- The loop that runs backwards

static bool reads_data(tx_graph *graph, tx_expr condition) {
  tx_exprs reads = tx_find_nodes(graph, condition, TX_OP_READ);
  TX_EACH (read, reads)
    if (!tx_is_round(*read))
      return true;
  return false;
}

// Every scan has a `??` for what lies before its start, which discards nothing that it has computed.
static bool selects_floats(tx_graph *graph, const tx_loop *loop, const tx_stage *stage) {
  tx_exprs selects = tx_find_nodes(graph, stage->body, TX_OP_SELECT);
  TX_EACH (select, selects)
    if (tx_is_float((*select)->type) && (!loop->is_scan || reads_data(graph, (*select)->operands[0])))
      return true;
  return false;
}

static bool is_live_in_part(const passage *passage) {
  return passage->adjoint && !tx_equals(passage->adjoint->flow.live, 1);
}

// Whether a `where`, in the loop or after it, may leave some of a round's results unused. What follows a scan
// is left to its horizon.
static bool may_discard(const tx_loop_derivative *derivative) {
  const tx_loop *loop = derivative->loop;
  TX_EACH (passage, derivative->passages)
    if (is_live_in_part(passage) && !loop->is_scan)
      return true;
  TX_EACH (stage, derivative->graph->stages)
    if (tx_is_within((*stage)->runs_in, loop) && selects_floats(derivative->graph, loop, *stage))
      return true;
  return false;
}

// A scan has its horizon instead, since with one more carried value its derivative could not run in parallel.
static bool may_follow_liveness(const tx_loop_derivative *derivative, const passage *own) {
  const passage *stack = stack_of(derivative, own->exit->base);
  return !stack || (derivative->loop->may_unroll && is_live_in_part(stack));
}

static tx_stage *map_for(tx_graph *graph, const tx_stage *exit, tx_expr value) {
  bool is_gradient = value->type != TX_BOOL;
  tx_stage *map = tx_stage_map(graph, is_gradient ? tx_gradient_type(exit->type) : TX_BOOL,
                               tx_indices_of_shape(graph, exit), exit->rank, value);
  map->name = exit->name && is_gradient ? tx_format(graph->context, "d_%s", exit->name) : NULL;
  return map;
}

static void begin_carries(const tx_loop_derivative *derivative, passage *passage, tx_loop *reverse,
                          bool discards) {
  tx_graph *graph = derivative->graph;
  tx_flow last = flow_at(graph, passage, tx_indices_of_shape(graph, passage->exit));
  passage->weight.carried = tx_carry(graph, reverse, map_for(graph, passage->exit, last.value));
  passage->weight.carried->name = passage->weight.carried->base->name;
  if (discards && may_follow_liveness(derivative, passage))
    passage->live.carried = tx_carry(graph, reverse, map_for(graph, passage->exit, last.live));
}

// A round that did not run hands on what it was given.
static void find_next(const tx_loop_derivative *derivative, passage *passage, const tx_body_copy *copy,
                      tx_backward *backward) {
  tx_graph *graph = derivative->graph;
  const tx_stage *exit = passage->exit;
  const tx_expr *element = tx_indices_of_shape(graph, exit);
  tx_stage *given = tx_map_get(&copy->copies, exit->twin);
  tx_flow flow = tx_gradient_flow(backward, given, element);
  tx_expr ran = has_run(graph, derivative->loop, copy->round),
          weight = flow.value ? flow.value : tx_zero(graph, given->type),
          live = flow.value ? flow.live : tx_boolean(graph, false);
  passage->weight.next =
      map_for(graph, exit, tx_select(graph, ran, weight, tx_read(graph, passage->weight.carried, element)));
  if (passage->live.carried)
    passage->live.next =
        map_for(graph, exit, tx_select(graph, ran, live, tx_read(graph, passage->live.carried, element)));
}

static void end_carry(tx_graph *graph, reverse_carry *carry) {
  if (!carry->carried)
    return;
  carry->final = tx_carry_on(graph, carry->carried, carry->next);
  carry->stack = tx_stack(graph, carry->carried->loop, carry->carried, 0, true);
}

static void run_backwards(tx_loop_derivative *derivative) {
  tx_graph *graph = derivative->graph;
  bool discards = may_discard(derivative);
  tx_loop *loop = derivative->loop, *reverse = tx_begin_loop(graph, loop->bound, NULL);
  reverse->runs_backwards = true;
  reverse->counter->name = loop->counter->name;
  TX_EACH (passage, derivative->passages)
    if (passage->exit->twin)
      begin_carries(derivative, passage, reverse, discards);
  tx_body_copy copy = begin_copy(derivative, tx_position_of(graph, loop, tx_round_of(graph, reverse), true));
  tx_backward *backward = weigh_round(derivative, &copy);
  TX_EACH (passage, derivative->passages)
    if (passage->exit->twin)
      find_next(derivative, passage, &copy, backward);
  TX_EACH (passage, derivative->passages) {
    end_carry(graph, &passage->weight);
    end_carry(graph, &passage->live);
  }
}

// ---- Both together

// Its every round would be saved whole, though it changes little.
static bool is_updated_in_part(const tx_stage *final) {
  const tx_stage *value = final->base;
  double points = 0;
  while (value->kind == TX_STAGE_UPDATE || tx_copied_stage(value)) {
    points += value->kind == TX_STAGE_UPDATE ? tx_stage_points(value) : 0;
    value = value->kind == TX_STAGE_UPDATE ? value->base : tx_copied_stage(value);
  }
  return value == final->twin && points > 0 && 2 * points < (double)tx_stage_elements(final);
}

static void check_loop(const tx_loop_derivative *derivative) {
  tx_graph *graph = derivative->graph;
  const tx_loop *loop = derivative->loop;
  TX_EACH (inner, graph->loops)
    if (tx_is_within(*inner, loop) && !tx_is_counted(*inner) &&
        (*inner)->bound->range.high > MOST_SAVED_ROUNDS)
      tx_fail_at(graph->context, (*inner)->counter->span, "write the count as in `min(n, 1000)`",
                 "`grad` saves every round of this loop, so it needs a compile-time bound on their number");
  TX_EACH (stage, graph->stages)
    if (tx_is_within((*stage)->runs_in, loop) && !tx_has_room_for_round(*stage))
      tx_fail_at(graph->context, (*stage)->span, NULL,
                 "`grad` through a loop needs a dimension for its rounds, and this has too many already");
  TX_EACH (passage, derivative->passages)
    if (loop->may_unroll && passage->exit->twin && is_updated_in_part(passage->exit))
      tx_fail_at(graph->context, loop->counter->span, NULL, TX_BETTER_UNROLLED);
}

static void find_passages(tx_loop_derivative *derivative, const tx_adjoint *const *adjoints) {
  tx_graph *graph = derivative->graph;
  tx_stages exits = derivative->loop->exits;
  sources found = {0};
  for (int k = 0; k < exits.count; k++)
    if (adjoints[k])
      find_sources(graph, exits.items[k], &found);
  for (int k = 0; k < exits.count; k++) {
    if (adjoints[k] || tx_find_stage(found.carried, exits.items[k]->twin) >= 0)
      TX_PUSH(graph->context, derivative->passages,
              (passage){.exit = exits.items[k], .adjoint = adjoints[k]});
    if (exits.items[k]->twin)
      TX_PUSH(graph->context, derivative->carried, exits.items[k]->twin);
  }
}

tx_loop_derivative *tx_derive_loop(tx_graph *graph, tx_loop *loop, const tx_adjoint *const *adjoints) {
  tx_loop_derivative *derivative = TX_NEW(graph->context, tx_loop_derivative);
  *derivative = (tx_loop_derivative){.graph = graph, .loop = loop};
  find_passages(derivative, adjoints);
  check_loop(derivative);
  graph->span = loop->counter->span;
  derivative->horizon = tx_find_horizon(graph, loop, adjoints);
  TX_EACH (carried, derivative->carried)
    tx_map_put(graph->context, &derivative->saved, *carried, tx_stack(graph, loop, *carried, 0, false));
  run_backwards(derivative);
  derivative->rounds = begin_copy(derivative, tx_fresh_index(graph, loop->bound));
  derivative->backward = weigh_round(derivative, &derivative->rounds);
  return derivative;
}

tx_flow tx_flow_from_loop(tx_loop_derivative *derivative, tx_stage *stage, const tx_expr *subscripts) {
  tx_graph *graph = derivative->graph;
  tx_stage *proxy = tx_map_get(&derivative->rounds.proxies, stage);
  tx_flow flow = proxy ? tx_gradient_flow(derivative->backward, proxy, subscripts) : (tx_flow){0};
  TX_EACH (passage, derivative->passages) {
    if (!passage->exit->twin || passage->exit->twin->base != stage)
      continue;
    tx_flow first = tx_flow_of(graph, tx_read(graph, passage->weight.final, subscripts));
    if (passage->live.final)
      first.live = tx_read(graph, passage->live.final, subscripts);
    flow = tx_join_flows(graph, flow, first);
  }
  return flow;
}
