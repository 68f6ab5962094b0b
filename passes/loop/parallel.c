// A few long chains whose step is affine in their state, `h = a * h + b`, are cut into segments. One loop
// finds what each segment does to a state, a second composes those, and a third runs all segments from their
// true first states. The second is such a loop itself, and may be cut again.
#include "ir/domain.h"
#include "ir/loop/copy.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/loop/stacks.h"
#include "passes/passes.h"
#include <float.h>
#include <string.h>

enum {
  ENOUGH_CHAINS = 1 << 17,
  FEW_CHAINS = 1 << 14,
  SHORTEST_SEGMENT = 32,
  FEWEST_SEGMENTS = 8,
  MOST_NODES = 400
};

// ---- The step as an affine function

typedef struct {
  tx_graph *graph;
  const tx_loop *loop;
} step_tracer;

static tx_expr expand_map(void *state, tx_expr original, tx_expr node) {
  const step_tracer *tracer = state;
  bool is_inner =
      original->op == TX_OP_READ && tx_reads_map(tracer->graph, node) && node->stage->runs_in == tracer->loop;
  return is_inner ? tx_at_read(tracer->graph, node, node->stage->body) : node;
}

// The slope of a node, given those of its operands, which are NULL where they do not depend on the state.
// Gives the node itself if it is not affine.
static tx_expr slope_of_node(tx_graph *graph, tx_expr node, const tx_expr *slopes) {
  tx_expr zero = tx_zero(graph, node->type), a = slopes[0], b = slopes[1];
  switch (node->op) {
  case TX_OP_ADD: return a && b ? tx_add(graph, a, b) : a ? a : b;
  case TX_OP_SUBTRACT: return b ? tx_subtract(graph, a ? a : zero, b) : a;
  case TX_OP_NEGATE: return tx_unary(graph, TX_OP_NEGATE, a);
  case TX_OP_MULTIPLY: return a && b ? node : tx_multiply(graph, a ? a : b, node->operands[a != NULL]);
  case TX_OP_DIVIDE: return b ? node : tx_binary(graph, TX_OP_DIVIDE, a, node->operands[1]);
  case TX_OP_SELECT:
    return a ? node : tx_select(graph, node->operands[0], b ? b : zero, slopes[2] ? slopes[2] : zero);
  case TX_OP_CONVERT: return node->target == node->operands[0]->type ? a : node;
  case TX_OP_CHECK: return b || slopes[2] ? node : a;
  default: return node;
  }
}

// Over the carried value's indices; or NULL if its step is not affine.
static tx_expr find_slope(tx_graph *graph, const tx_stage *final) {
  const tx_expr *indices = tx_indices_of_shape(graph, final);
  step_tracer tracer = {graph, final->loop};
  tx_expr step =
      tx_expand(graph, tx_read(graph, final->base, indices), expand_map, &tracer, MOST_NODES, MOST_NODES);
  tx_map slopes = {0};
  tx_exprs nodes = tx_nodes(graph, &step, 1);
  TX_EACH (at, nodes) {
    tx_expr node = *at, operands[TX_MAX_RANK] = {0};
    bool depends = node->op == TX_OP_READ && node->stage->runs_in == final->loop && !tx_is_round(node);
    for (int k = 0; k < node->count; k++)
      depends |= (operands[k] = tx_map_get(&slopes, node->operands[k])) != NULL;
    bool is_state =
        node->op == TX_OP_READ && node->stage == final->twin && tx_is_at(node, indices, final->rank);
    tx_expr slope = is_state  ? tx_real(graph, node->type, 1)
                    : depends ? slope_of_node(graph, node, operands)
                              : NULL;
    if (slope == node)
      return NULL;
    tx_map_put(graph->context, &slopes, node, slope);
  }
  return tx_map_get(&slopes, step);
}

// ---- Three loops for one

typedef struct {
  tx_graph *graph;
  tx_loop *loop;
  tx_stage *final, *slope;
  int64_t length; // of a segment
  tx_expr segment;
  tx_expr indices[TX_MAX_RANK + 1]; // that, and the state's
} segmenter;

static tx_stage *state_map(const segmenter *s, tx_dtype type, bool per_segment, tx_expr body) {
  tx_stage *map = tx_stage_map(s->graph, type, s->indices + !per_segment, s->final->rank + per_segment, body);
  map->name = s->final->name;
  return tx_placed_like(map, s->final);
}

static tx_expr per_segment(const segmenter *s, tx_stage *stage) {
  return tx_read(s->graph, stage, s->indices);
}

static tx_loop *begin_like(const segmenter *s, tx_expr bound) {
  tx_loop *loop = tx_begin_loop(s->graph, bound, NULL);
  loop->counter->name = s->loop->counter->name;
  loop->counter->span = s->loop->counter->span;
  return loop;
}

// The loop's body for all segments at once, in a new loop that carries their states.
static tx_body_copy begin_segments(const segmenter *s, tx_expr first_states, tx_stage **states) {
  tx_graph *graph = s->graph;
  tx_stage *first = state_map(s, first_states->type, true, first_states);
  tx_loop *loop = begin_like(s, tx_integer(graph, s->length));
  tx_expr round = tx_add(graph, tx_times(graph, s->segment, s->length), tx_round_of(graph, loop));
  tx_body_copy copy = {graph, s->loop, s->segment, round, .exists = tx_below(graph, round, s->loop->bound)};
  *states = tx_carry(graph, loop, first);
  tx_map_put(graph->context, &copy.copies, s->final->twin, *states);
  return copy;
}

// The last segment may end early.
static tx_stage *carry_on_while_inside(const segmenter *s, const tx_body_copy *copy, tx_stage *carried,
                                       tx_expr next) {
  tx_expr value = tx_select(s->graph, copy->exists, next, per_segment(s, carried));
  return tx_carry_on(s->graph, carried, state_map(s, carried->type, true, value));
}

// What each segment makes of a zero, and by how much it multiplies any other state. A product of coefficients
// may overflow where no state does, so it is kept in f64, and finite: a zero then stays one.
static void summarise(const segmenter *s, tx_stage **offsets, tx_stage **factors) {
  tx_graph *graph = s->graph;
  tx_stage *states, *ones = state_map(s, TX_F64, true, tx_real(graph, TX_F64, 1));
  tx_body_copy copy = begin_segments(s, tx_zero(graph, s->final->type), &states);
  tx_stage *so_far = tx_carry(graph, states->loop, ones);
  tx_expr next = tx_read_copy(&copy, s->final->base, s->indices + 1),
          slope = tx_convert(graph, tx_read_copy(&copy, s->slope, s->indices + 1), TX_F64),
          product = tx_min(graph, tx_multiply(graph, slope, per_segment(s, so_far)),
                           tx_real(graph, TX_F64, DBL_MAX));
  *offsets = carry_on_while_inside(s, &copy, states, next);
  *factors = carry_on_while_inside(s, &copy, so_far,
                                   tx_binary(graph, TX_OP_MAX, product, tx_real(graph, TX_F64, -DBL_MAX)));
}

// Gives the first state of each segment.
static tx_stage *compose(const segmenter *s, tx_stage *offsets, tx_stage *factors) {
  tx_graph *graph = s->graph;
  tx_stage *first = state_map(
      s, TX_F64, false, tx_convert(graph, tx_read(graph, s->final->twin->base, s->indices + 1), TX_F64));
  tx_loop *loop = begin_like(s, tx_extent(s->segment));
  tx_stage *carried = tx_carry(graph, loop, first);
  tx_expr next =
      tx_add(graph, tx_multiply(graph, per_segment(s, factors), tx_read(graph, carried, s->indices + 1)),
             tx_convert(graph, per_segment(s, offsets), TX_F64));
  next = tx_substitute(graph, next, &s->segment, (tx_expr[]){tx_round_of(graph, loop)}, 1);
  tx_carry_on(graph, carried, state_map(s, TX_F64, false, next));
  return tx_stack(graph, loop, carried, 0, false);
}

// Any other carried value is only there for what the last round leaves.
static void replace_exit(const segmenter *s, tx_body_copy *copy, tx_stage *exit, tx_stage *states) {
  tx_graph *graph = s->graph;
  if (!exit->twin) {
    tx_fill_stack(graph, exit, states->loop, tx_copy_from_body(copy, exit->base), copy->index, copy->round);
    return;
  }
  tx_expr next = tx_read_copy(copy, exit->base, s->indices + 1),
          element[TX_MAX_RANK + 1] = {tx_plus(graph, tx_extent(s->segment), -1)};
  tx_stage *carried = exit == s->final ? states
                                       : tx_carry(graph, states->loop,
                                                  state_map(s, next->type, true, tx_zero(graph, next->type)));
  memcpy(element + 1, tx_indices_of_shape(graph, exit), (size_t)exit->rank * sizeof *element);
  tx_become_map(graph, exit, tx_read(graph, carry_on_while_inside(s, copy, carried, next), element));
}

static void cut_into_segments(segmenter *s, tx_expr slope) {
  tx_graph *graph = s->graph;
  s->slope = tx_stage_map(graph, slope->type, tx_indices_of_shape(graph, s->final), s->final->rank, slope);
  s->slope->stays_in = s->slope->runs_in = s->loop;
  s->segment = s->indices[0] = tx_fresh_index(graph, tx_quotient_up(graph, s->loop->bound, s->length));
  for (int k = 0; k < s->final->rank; k++)
    s->indices[k + 1] = tx_fresh_index(graph, s->final->shape[k]);
  tx_stage *offsets, *factors, *states;
  summarise(s, &offsets, &factors);
  tx_expr first_states = per_segment(s, compose(s, offsets, factors));
  tx_body_copy copy =
      begin_segments(s, tx_convert(graph, first_states, tx_compute_type(s->final->type)), &states);
  TX_EACH (exit, s->loop->exits)
    replace_exit(s, &copy, *exit, states);
  s->loop->exits.count = 0;
  tx_graph_prune(graph);
}

// ---- Where it pays

// The final value of the one carried float that the body reads; or NULL.
static tx_stage *find_state(tx_graph *graph, const tx_loop *loop) {
  const tx_usage *usage = tx_find_uses(graph);
  tx_stage *state = NULL;
  TX_EACH (exit, loop->exits)
    if ((*exit)->twin && usage[(*exit)->twin->id].uses.count > 0) {
      if (state)
        return NULL;
      state = *exit;
    }
  for (int id = loop->counter->id; state && id <= loop->exits.items[loop->exits.count - 1]->id; id++) {
    const tx_stage *stage = graph->stages.items[id];
    if (!tx_has_room_for_round(stage) ||
        (stage->twin &&
         (stage->rank != state->rank || !tx_are_same(stage->shape, state->shape, state->rank))))
      return NULL;
  }
  return state && tx_is_float(state->type) && (state->unrounded || !tx_is_narrow_float(state->type)) ? state
                                                                                                     : NULL;
}

// 0 if the chains are better left whole. Tests scale the shortest down, so that small programs are cut too.
static int64_t segment_length(const tx_graph *graph, const tx_loop *loop, int64_t chains) {
  if (chains == 0 || chains >= FEW_CHAINS)
    return 0;
  int64_t rounds = loop->bound->range.high,
          length = tx_is_at_least(graph, 4, SHORTEST_SEGMENT) ? 4 : SHORTEST_SEGMENT;
  while (rounds / (2 * length) >= ENOUGH_CHAINS / chains)
    length *= 2;
  return rounds >= FEWEST_SEGMENTS * length ? length : 0;
}

static bool cut_if_affine(tx_graph *graph, tx_loop *loop) {
  segmenter s = {graph, loop,
                 .final = tx_is_counted(loop) && tx_has_chains(graph, loop) ? find_state(graph, loop) : NULL};
  s.length = s.final ? segment_length(graph, loop, tx_stage_elements(s.final)) : 0;
  tx_expr slope = s.length ? find_slope(graph, s.final) : NULL;
  if (slope)
    cut_into_segments(&s, slope);
  return slope;
}

void tx_cut_chains(tx_graph *graph) {
  for (int k = 0; k < graph->loops.count;)
    k += !cut_if_affine(graph, graph->loops.items[k]);
}
