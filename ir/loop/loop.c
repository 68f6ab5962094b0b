#include "ir/loop/loop.h"
#include "ir/domain.h"

// A loop that data ends is taken to run no longer than this.
enum { USUAL_ROUNDS = 64 };

static tx_stage *add_mark(tx_graph *graph, tx_stage_kind kind, tx_loop *loop, tx_stage *base) {
  tx_stage *stage = TX_NEW(graph->context, tx_stage);
  *stage = (tx_stage){.kind = kind, .type = TX_I64, .loop = loop, .span = graph->span};
  if (base) {
    stage->base = base;
    stage->type = base->type;
    stage->rank = base->rank;
    stage->shape = base->shape;
  }
  stage->is_derived = graph->is_derived;
  tx_put_stage(graph, stage);
  if (tx_is_exit(stage))
    TX_PUSH(graph->context, loop->exits, stage);
  return stage;
}

tx_loop *tx_begin_loop(tx_graph *graph, tx_expr bound, tx_stage *count) {
  tx_loop *loop = TX_NEW(graph->context, tx_loop);
  loop->bound = bound;
  loop->counter = add_mark(graph, TX_STAGE_COUNTER, loop, count);
  TX_PUSH(graph->context, graph->loops, loop);
  return loop;
}

tx_stage *tx_carry(tx_graph *graph, tx_loop *loop, tx_stage *first) {
  return add_mark(graph, TX_STAGE_CARRIED, loop, first);
}

tx_stage *tx_carry_on(tx_graph *graph, tx_stage *carried, tx_stage *next) {
  tx_stage *final = carried->twin = add_mark(graph, TX_STAGE_FINAL, carried->loop, next);
  final->twin = carried;
  final->type = carried->type;
  final->name = carried->name;
  return final;
}

tx_stage *tx_stack(tx_graph *graph, tx_loop *loop, tx_stage *value, int axis, bool is_reversed) {
  tx_stage *stack = add_mark(graph, TX_STAGE_STACKED, loop, value);
  tx_expr *shape = TX_NEW_ARRAY(graph->context, tx_expr, ++stack->rank);
  for (int k = 0; k < stack->rank; k++)
    shape[k] = k == axis ? loop->bound : value->shape[k - (k > axis)];
  stack->shape = shape;
  stack->axis = axis;
  stack->is_reversed = is_reversed;
  return stack;
}

void tx_replace_exit(tx_graph *graph, tx_stage *made, tx_stage *old) {
  graph->stages.count--;
  made->id = old->id;
  *old = *made;
  old->loop->exits.items[old->loop->exits.count - 1] = old;
  if (old->twin)
    old->twin->twin = old;
}

tx_expr tx_position_of(tx_graph *graph, const tx_loop *loop, tx_expr round, bool is_reversed) {
  return is_reversed ? tx_subtract(graph, tx_plus(graph, loop->bound, -1), round) : round;
}

tx_expr tx_read_stack(tx_graph *graph, tx_stage *stack, tx_expr round, const tx_expr *subscripts) {
  tx_expr all[TX_MAX_RANK];
  for (int k = 0; k < stack->rank; k++)
    all[k] = k == stack->axis ? tx_position_of(graph, stack->loop, round, stack->is_reversed)
                              : subscripts[k - (k > stack->axis)];
  return tx_read(graph, stack, all);
}

bool tx_is_within(const tx_loop *inner, const tx_loop *outer) {
  while (inner && inner != outer)
    inner = inner->parent;
  return inner == outer;
}

tx_loop *tx_outlasts(const tx_stage *stage, tx_loop *reader) {
  tx_loop *outermost = NULL;
  for (; reader && !tx_is_within(tx_varies_in(stage), reader); reader = reader->parent)
    outermost = reader;
  return outermost;
}

double tx_repetitions(const tx_loop *loop) {
  double times = 1;
  for (; loop; loop = loop->parent)
    times *=
        (double)TX_MAX(TX_MIN(loop->bound->range.high, tx_is_counted(loop) ? INT64_MAX : USUAL_ROUNDS), 1);
  return times;
}

static bool reads_own_elements(tx_graph *graph, const tx_stage *stage, const tx_map *chained) {
  tx_exprs reads = tx_stage_reads(graph, stage);
  TX_EACH (read, reads)
    if (tx_map_get(chained, (*read)->stage) && !tx_is_at(*read, stage->domain, stage->depth))
      return false;
  return true;
}

// Those that its exits need, as a set.
static tx_map find_body(tx_graph *graph, const tx_loop *loop) {
  tx_map body = {0};
  tx_stages pending = loop->exits;
  TX_UNSHARE(graph->context, pending);
  while (pending.count > 0) {
    tx_stage *stage = pending.items[--pending.count];
    if (!tx_is_within(stage->runs_in, loop) || tx_map_get(&body, stage))
      continue;
    tx_map_put(graph->context, &body, stage, stage);
    tx_stages inputs = tx_stage_inputs(graph, stage);
    TX_EACH (input, inputs)
      TX_PUSH(graph->context, pending, *input);
  }
  return body;
}

// What a pass has made stay in the loop follows the chains already.
bool tx_has_chains(tx_graph *graph, const tx_loop *loop) {
  tx_map body = find_body(graph, loop), chained = {0}; // the second is what depends on a carried value
  const tx_stage *model = NULL;
  for (int id = loop->counter->id + 1; id < graph->stages.count; id++) {
    tx_stage *stage = graph->stages.items[id];
    bool is_chained = stage->kind == TX_STAGE_CARRIED;
    if (!tx_map_get(&body, stage) || stage->stays_in == loop || (stage->loop == loop && !is_chained))
      continue;
    if (stage->runs_in != loop || !(is_chained || stage->kind == TX_STAGE_MAP) ||
        !reads_own_elements(graph, stage, &chained))
      return false;
    tx_stages inputs = stage->loop ? (tx_stages){0} : tx_stage_inputs(graph, stage);
    TX_EACH (input, inputs)
      is_chained |= tx_map_get(&chained, *input) != NULL;
    if (!is_chained)
      continue;
    tx_map_put(graph->context, &chained, stage, stage);
    model = model ? model : stage;
    if (stage->rank != model->rank || !tx_are_same(stage->shape, model->shape, model->rank))
      return false;
  }
  return true;
}

// ---- Nesting

// What depends on two loops shows that the one which was opened later is inside the other.
static tx_loop *innermost(tx_loop *a, tx_loop *b) {
  if (!a || !b || a == b)
    return a ? a : b;
  tx_loop *inner = a->number > b->number ? a : b;
  inner->parent = innermost(inner->parent, inner == a ? b : a);
  return inner;
}

void tx_find_nesting(tx_graph *graph) {
  TX_EACH (loop, graph->loops) {
    (*loop)->number = (int)(loop - graph->loops.items);
    (*loop)->parent = NULL;
  }
  tx_stages stages = graph->loops.count ? tx_outer_stages(graph) : (tx_stages){0};
  TX_EACH (at, stages) {
    tx_stage *stage = *at;
    tx_loop *loop = innermost(stage->loop, stage->stays_in);
    tx_stages inputs = tx_stage_dependencies(graph, stage);
    TX_EACH (input, inputs)
      loop = innermost(loop, tx_varies_in(*input));
    stage->runs_in = loop;
    TX_EACH (inner, stage->inner)
      (*inner)->runs_in = loop;
  }
}

// ---- Arranging

typedef struct {
  tx_graph *graph;
  tx_stages *bodies; // by the number of a loop plus one. An inner loop is there as its counter.
  int block;
} arranger;

static void place(const arranger *arranger, tx_stage *stage) {
  tx_put_stage(arranger->graph, stage);
  stage->block = arranger->block;
  TX_EACH (inner, stage->inner)
    (*inner)->block = arranger->block;
}

static void place_body(arranger *arranger, tx_stages body);

static void place_loop(arranger *arranger, tx_loop *loop) {
  loop->first_block = ++arranger->block;
  place(arranger, loop->counter);
  TX_EACH (exit, loop->exits)
    if ((*exit)->twin)
      place(arranger, (*exit)->twin);
  place_body(arranger, arranger->bodies[loop->number + 1]);
  TX_EACH (exit, loop->exits)
    place(arranger, *exit);
  loop->last_block = arranger->block++;
}

static void place_body(arranger *arranger, tx_stages body) {
  TX_EACH (stage, body)
    if ((*stage)->loop)
      place_loop(arranger, (*stage)->loop);
    else
      place(arranger, *stage);
}

static void forget_pruned(tx_graph *graph) {
  int loops = 0;
  TX_EACH (at, graph->loops) {
    tx_loop *loop = *at;
    int exits = 0;
    TX_EACH (exit, loop->exits)
      if (tx_is_in_graph(graph, *exit))
        loop->exits.items[exits++] = *exit;
    loop->exits.count = exits;
    loop->rounds = tx_is_in_graph(graph, loop->rounds) ? loop->rounds : NULL;
    if (exits > 0)
      graph->loops.items[loops++] = loop;
  }
  graph->loops.count = loops;
}

// A loop goes where its first exit was, since each comes after all that any of them needs.
void tx_arrange_loops(tx_graph *graph) {
  forget_pruned(graph);
  tx_restore_order(graph);
  TX_EACH (stage, graph->stages)
    (*stage)->runs_in = NULL;
  tx_find_nesting(graph);
  arranger arranger = {graph, TX_NEW_ARRAY(graph->context, tx_stages, graph->loops.count + 1), 0};
  bool *is_listed = TX_NEW_ARRAY(graph->context, bool, graph->loops.count);
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (at, stages) {
    tx_stage *stage = *at;
    if (stage->loop && (!tx_is_exit(stage) || is_listed[stage->loop->number]))
      continue;
    if (stage->loop)
      is_listed[stage->loop->number] = true;
    const tx_loop *home = tx_varies_in(stage);
    TX_PUSH(graph->context, arranger.bodies[home ? home->number + 1 : 0], stage);
  }
  place_body(&arranger, arranger.bodies[0]);
}
