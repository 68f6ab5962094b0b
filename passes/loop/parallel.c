// A few long chains whose step is affine in their state, `h = a * h + b`, are cut into segments, where the
// `recurrence` template would not do: the chains are reduced, or it is they that are contiguous in memory.
// One loop finds what each segment does to a state, a second composes those, and a third runs all segments
// from their true first states.
#include "ir/affine.h"
#include "ir/domain.h"
#include "ir/loop/copy.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/loop/slope.h"
#include "passes/loop/stacks.h"
#include "passes/passes.h"
#include <float.h>
#include <string.h>

enum {
  ENOUGH_CHAINS = 1 << 17,
  FEW_CHAINS = 1 << 14,
  CACHED_ELEMENTS = 1 << 19,
  SHORTEST_SEGMENT = 32,
  FEWEST_SEGMENTS = 8,
  MOST_NODES = 400
};

// Each tile of a `recurrence` kernel leaves a note in memory, even if the loop itself touches none.
static const double MOST_SCANNED = 0x1p35;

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

// Over the carried value's indices; with no factor if its step is not affine.
static tx_slope find_slope(tx_graph *graph, tx_stage *final) {
  const tx_expr *indices = tx_indices_of_shape(graph, final);
  step_tracer tracer = {graph, final->loop};
  tx_expr state = tx_read(graph, final->twin, indices),
          step = tx_expand(graph, tx_read(graph, final->base, indices), expand_map, &tracer, MOST_NODES,
                           MOST_NODES);
  tx_exprs reads = tx_find_nodes(graph, step, TX_OP_READ);
  TX_EACH (read, reads)
    if (*read != state && (*read)->stage->runs_in == final->loop && !tx_is_round(*read))
      return (tx_slope){0};
  return tx_is_affine_in(graph, step, (tx_exprs){&state, 1, 1}) ? tx_slope_by(graph, step, state)
                                                                : (tx_slope){0};
}

// ---- Three loops for one

typedef struct {
  tx_graph *graph;
  tx_loop *loop;
  tx_stage *final, *factor, *counts; // the last two are its slope
  int64_t length;                    // of a segment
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

// By segment: what it makes of a zero, by how much it multiplies any other state, and whether that counts.
typedef struct {
  tx_stage *offsets, *factors, *counts;
} summaries;

// A product of coefficients may overflow where no state does, so it is kept finite: a zero then stays one.
static summaries summarise(const segmenter *s) {
  tx_graph *graph = s->graph;
  tx_stage *states, *ones = state_map(s, TX_F64, true, tx_real(graph, TX_F64, 1)),
                    *all = state_map(s, TX_BOOL, true, tx_boolean(graph, true));
  tx_body_copy copy = begin_segments(s, tx_zero(graph, s->final->type), &states);
  tx_stage *so_far = tx_carry(graph, states->loop, ones), *counted = tx_carry(graph, states->loop, all);
  tx_expr next = tx_read_copy(&copy, s->final->base, s->indices + 1),
          counts = tx_and(graph, per_segment(s, counted), tx_read_copy(&copy, s->counts, s->indices + 1)),
          product =
              tx_multiply(graph, tx_read_copy(&copy, s->factor, s->indices + 1), per_segment(s, so_far));
  product = tx_binary(graph, TX_OP_MAX, tx_min(graph, product, tx_real(graph, TX_F64, DBL_MAX)),
                      tx_real(graph, TX_F64, -DBL_MAX));
  summaries found = {.offsets = carry_on_while_inside(s, &copy, states, next)};
  found.factors = carry_on_while_inside(s, &copy, so_far, product);
  found.counts = carry_on_while_inside(s, &copy, counted, counts);
  return found;
}

// Gives the first state of each segment.
static tx_stage *compose(const segmenter *s, summaries found) {
  tx_graph *graph = s->graph;
  tx_stage *first = state_map(
      s, TX_F64, false, tx_convert(graph, tx_read(graph, s->final->twin->base, s->indices + 1), TX_F64));
  tx_loop *loop = begin_like(s, tx_extent(s->segment));
  tx_stage *carried = tx_carry(graph, loop, first);
  tx_expr kept = tx_multiply(graph, per_segment(s, found.factors), tx_read(graph, carried, s->indices + 1)),
          next = tx_add(graph, tx_select(graph, per_segment(s, found.counts), kept, tx_zero(graph, TX_F64)),
                        tx_convert(graph, per_segment(s, found.offsets), TX_F64));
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

static tx_stage *map_in_body(const segmenter *s, tx_expr body) {
  tx_stage *map =
      tx_stage_map(s->graph, body->type, tx_indices_of_shape(s->graph, s->final), s->final->rank, body);
  map->stays_in = map->runs_in = s->loop;
  return map;
}

static void cut_into_segments(segmenter *s, tx_slope slope) {
  tx_graph *graph = s->graph;
  s->factor = map_in_body(s, slope.factor);
  s->counts = map_in_body(s, slope.counts);
  s->segment = s->indices[0] = tx_fresh_index(graph, tx_quotient_up(graph, s->loop->bound, s->length));
  for (int k = 0; k < s->final->rank; k++)
    s->indices[k + 1] = tx_fresh_index(graph, s->final->shape[k]);
  tx_stage *states;
  tx_expr first_states = per_segment(s, compose(s, summarise(s)));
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

// 1 if a thread's next round is at the next element, -1 if it is further away, and 0 if it is at the same.
static int vote_of(tx_graph *graph, const tx_loop *loop, tx_expr read) {
  tx_expr round = tx_round_of(graph, loop), index = tx_fresh_index(graph, loop->bound);
  tx_expr offset = tx_flatten(graph, read->operands, read->stage->shape, read->count);
  int64_t stride = tx_stride_along(graph, tx_substitute(graph, offset, &round, &index, 1), index);
  return stride == 0 ? 0 : stride == 1 || stride == -1 ? 1 : -1;
}

// As passes/schedule/recurrence.c sees it. What is small comes from the cache, whatever its layout.
static bool suits_one_pass(tx_graph *graph, const tx_loop *loop, int64_t chains) {
  int votes = 0;
  for (int id = loop->counter->id; id <= loop->exits.items[loop->exits.count - 1]->id; id++) {
    tx_stage *stage = graph->stages.items[id];
    if (stage->kind == TX_STAGE_REDUCE)
      return false;
    tx_exprs reads = tx_stage_reads(graph, stage);
    if (stage->kind == TX_STAGE_STACKED)
      TX_PUSH(graph->context, reads,
              tx_read_stack(graph, stage, tx_round_of(graph, loop), tx_indices_of_shape(graph, stage->base)));
    TX_EACH (read, reads)
      votes += tx_stage_elements((*read)->stage) > loop->bound->range.high ? vote_of(graph, loop, *read) : 0;
  }
  double elements = (double)chains * (double)loop->bound->range.high;
  return loop->bound->range.low > 0 && elements < MOST_SCANNED &&
         (votes >= 0 || !tx_is_at_least(graph, elements, CACHED_ELEMENTS));
}

// 0 if the chains are better left whole. Tests scale the shortest down, so that small programs are cut too.
static int64_t segment_length(tx_graph *graph, const tx_loop *loop, int64_t chains) {
  if (chains == 0 || chains >= FEW_CHAINS || suits_one_pass(graph, loop, chains))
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
  tx_slope slope = s.length ? find_slope(graph, s.final) : (tx_slope){0};
  if (slope.factor)
    cut_into_segments(&s, slope);
  return slope.factor;
}

void tx_cut_chains(tx_graph *graph) {
  for (int k = 0; k < graph->loops.count;)
    k += !cut_if_affine(graph, graph->loops.items[k]);
}
