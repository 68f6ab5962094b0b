// A round that reads a carried value at other elements than its own cannot store the next one over it. With
// an even number of rounds in the body, two buffers take turns and nothing is copied back. Rounds that are
// only maps, as a stencil's are, can also share kernels, so the body gets more of those. Unless the count is
// fixed, the loop may end within a body, whose second round then hands on what it was given.
#include "ir/domain.h"
#include "ir/loop/copy.h"
#include "passes/edit.h"
#include "passes/passes.h"

enum { ROUNDS_OF_MAPS = 12, MOST_STAGES = 96 };

static bool is_read_elsewhere(const tx_stage *final, const tx_usage *usage) {
  TX_EACH (use, usage[final->twin->id].uses)
    if (use->read && final->base->kind != TX_STAGE_UPDATE &&
        !tx_is_at(use->read, use->reader->domain, use->reader->depth) && final->rank > 0)
      return true;
  return false;
}

// A round that data rules out would have to undo its updates.
static bool can_unroll(const tx_loop *loop) {
  TX_EACH (exit, loop->exits)
    if (!tx_is_fixed(loop) && (*exit)->base->kind == TX_STAGE_UPDATE)
      return false;
  return loop->first_block == loop->last_block && loop->bound->range.high >= 2;
}

typedef struct {
  tx_graph *graph;
  tx_loop *loop;
  int rounds; // in the new body
  bool has_only_maps;
  tx_stage **values; // for each exit, after the rounds so far
} round_copier;

// No more than 1 if the loop is better left as it is.
static void choose_rounds(round_copier *u, const tx_usage *usage) {
  const tx_loop *loop = u->loop;
  int stages = 0;
  bool needs_two_buffers = false;
  u->has_only_maps = true;
  for (int id = loop->counter->id; id < loop->exits.items[0]->id; id++) {
    const tx_stage *stage = u->graph->stages.items[id];
    stages += !stage->loop;
    u->has_only_maps &= stage->loop || stage->kind == TX_STAGE_MAP;
  }
  TX_EACH (exit, loop->exits)
    needs_two_buffers |= is_read_elsewhere(*exit, usage);
  if (!needs_two_buffers || !can_unroll(loop) || 2 * stages > MOST_STAGES)
    return;
  int rounds =
      u->has_only_maps && tx_is_fixed(loop) ? TX_MIN(ROUNDS_OF_MAPS, MOST_STAGES / TX_MAX(stages, 1)) : 2;
  u->rounds = (int)TX_MIN(rounds, loop->bound->range.high) / 2 * 2;
}

static tx_stage **value_of(const round_copier *u, const tx_stage *carried) {
  return &u->values[tx_find_stage(u->loop->exits, carried->twin)];
}

// Whether the loop gets as far as a round that follows those so far.
static tx_expr reaches(const round_copier *u, tx_expr round) {
  const tx_loop *loop = u->loop;
  if (loop->condition) {
    tx_stage *holds = *value_of(u, loop->condition);
    while (tx_copied_stage(holds))
      holds = tx_copied_stage(holds);
    holds->must_store = holds->mostly_holds = true;
    return tx_read(u->graph, holds, NULL);
  }
  return tx_below(u->graph, round,
                  loop->counter->base ? tx_read(u->graph, loop->counter->base, NULL) : loop->bound);
}

static tx_stage *choose(tx_graph *graph, tx_expr runs, tx_stage *next, tx_stage *old, const tx_stage *final) {
  const tx_expr *indices = tx_indices_of_shape(graph, next);
  tx_stage *chosen =
      tx_stage_map(graph, next->type, indices, next->rank,
                   tx_select(graph, runs, tx_read(graph, next, indices), tx_read(graph, old, indices)));
  chosen->name = final->name;
  chosen->unrounded = final->twin->unrounded;
  return tx_placed_like(chosen, next);
}

// `runs` is NULL if it is sure to. What a round leaves for the next is not computed again there, unless the
// rounds are to share kernels: the second buffer is the point.
static void copy_round(const round_copier *u, tx_expr round, tx_expr runs) {
  tx_graph *graph = u->graph;
  tx_stages exits = u->loop->exits;
  tx_body_copy copy = {graph, u->loop, .round = round, .exists = runs};
  int first = graph->stages.count;
  for (int k = 0; k < exits.count; k++)
    tx_map_put(graph->context, &copy.copies, exits.items[k]->twin, u->values[k]);
  for (int k = 0; k < exits.count; k++) {
    tx_stage *next = tx_copy_from_body(&copy, exits.items[k]->base);
    next = u->values[k] = runs ? choose(graph, runs, next, u->values[k], exits.items[k]) : next;
    if (next->id >= first && next->kind == TX_STAGE_MAP && next->rank > 0)
      next->must_store |= !u->has_only_maps || u->rounds == 2;
  }
}

static void copy_rounds(const round_copier *u, int64_t first, int64_t end) {
  for (int64_t round = first; round < end; round++)
    copy_round(u, tx_integer(u->graph, round), NULL);
}

// A condition tests the count too.
static tx_loop *begin_longer_loop(const round_copier *u, tx_expr bound) {
  tx_graph *graph = u->graph;
  tx_stage *count = u->loop->condition ? NULL : u->loop->counter->base;
  if (count) {
    tx_expr rounds = tx_binary(graph, TX_OP_MAX, tx_read(graph, count, NULL), tx_integer(graph, 0));
    count =
        tx_placed_like(tx_stage_map(graph, TX_I64, NULL, 0, tx_quotient_up(graph, rounds, u->rounds)), count);
  }
  tx_loop *longer = tx_begin_loop(graph, bound, count);
  longer->counter->name = u->loop->counter->name;
  longer->counter->span = u->loop->counter->span;
  return longer;
}

// Its first round is `first` of the old loop's.
static void add_longer_loop(const round_copier *u, int64_t first, tx_expr bound) {
  tx_graph *graph = u->graph;
  tx_stages exits = u->loop->exits;
  tx_loop *longer = begin_longer_loop(u, bound);
  tx_stage **carried = TX_NEW_ARRAY(graph->context, tx_stage *, exits.count);
  for (int k = 0; k < exits.count; k++) {
    const tx_stage *old = exits.items[k]->twin;
    u->values[k] = carried[k] = tx_placed_like(tx_carry(graph, longer, u->values[k]), old);
    carried[k]->name = old->name;
    carried[k]->unrounded = old->unrounded;
    carried[k]->is_filled = old->is_filled;
  }
  longer->condition = u->loop->condition ? *value_of(u, u->loop->condition) : NULL;
  for (int k = 0; k < u->rounds; k++) {
    tx_expr round = tx_plus(graph, tx_times(graph, tx_round_of(graph, longer), u->rounds), first + k);
    copy_round(u, round, k == 0 || tx_is_fixed(u->loop) ? NULL : reaches(u, round));
  }
  for (int k = 0; k < exits.count; k++) {
    u->values[k] = tx_placed_like(tx_carry_on(graph, carried[k], u->values[k]), exits.items[k]);
    u->values[k]->unrounded = carried[k]->unrounded;
  }
}

// The rounds that do not fill a body go before the loop, where they spare it the copy of an input that it
// overwrites. But a stack's first value does not count.
static int64_t rounds_before(const round_copier *u, int64_t total) {
  bool copies_an_input = false;
  TX_EACH (exit, u->loop->exits) {
    if ((*exit)->twin->is_filled)
      return 0;
    copies_an_input |= (*exit)->twin->base->kind == TX_STAGE_PARAMETER && (*exit)->rank > 0;
  }
  return total % u->rounds == 0 && copies_an_input && u->has_only_maps && total > u->rounds
             ? u->rounds
             : total % u->rounds;
}

static void unroll(round_copier *u) {
  tx_graph *graph = u->graph;
  tx_stages exits = u->loop->exits;
  u->values = TX_NEW_ARRAY(graph->context, tx_stage *, exits.count);
  for (int k = 0; k < exits.count; k++)
    u->values[k] = exits.items[k]->twin->base;
  if (tx_is_fixed(u->loop)) {
    int64_t total = u->loop->bound->value.integer, before = rounds_before(u, total),
            bodies = (total - before) / u->rounds;
    copy_rounds(u, 0, before);
    add_longer_loop(u, before, tx_integer(graph, bodies));
    copy_rounds(u, before + bodies * u->rounds, total);
  } else {
    add_longer_loop(u, 0, tx_quotient_up(graph, u->loop->bound, u->rounds));
  }
  for (int k = 0; k < exits.count; k++)
    tx_become_map(graph, exits.items[k],
                  tx_read(graph, u->values[k], tx_indices_of_shape(graph, u->values[k])));
  u->loop->exits.count = 0;
}

void tx_unroll_rounds(tx_graph *graph) {
  const tx_usage *usage = graph->loops.count ? tx_find_uses(graph) : NULL;
  for (int k = 0, count = graph->loops.count; k < count; k++) {
    round_copier u = {graph, .loop = graph->loops.items[k]};
    choose_rounds(&u, usage);
    if (u.rounds > 1)
      unroll(&u);
  }
}
