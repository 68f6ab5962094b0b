// A round that reads a carried value at other elements than its own cannot store the next one over it. With
// an even number of rounds in the body, two buffers take turns and nothing is copied back. Rounds that are
// only maps, as a stencil's are, can also share kernels, so the body gets more of those.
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

// 1 if the loop is better left as it is.
static int rounds_in_body(tx_graph *graph, const tx_loop *loop, const tx_usage *usage) {
  int stages = 0;
  bool has_only_maps = true, needs_two_buffers = false;
  for (int id = loop->counter->id; id < loop->exits.items[0]->id; id++) {
    const tx_stage *stage = graph->stages.items[id];
    stages += !stage->loop;
    has_only_maps &= stage->loop || stage->kind == TX_STAGE_MAP;
  }
  TX_EACH (exit, loop->exits)
    needs_two_buffers |= is_read_elsewhere(*exit, usage);
  if (!needs_two_buffers || !tx_is_counted(loop) || !tx_is_constant(loop->bound) ||
      loop->first_block != loop->last_block || 2 * stages > MOST_STAGES || loop->bound->value.integer < 2)
    return 1;
  int rounds = has_only_maps ? TX_MIN(ROUNDS_OF_MAPS, MOST_STAGES / TX_MAX(stages, 1)) : 2;
  return (int)TX_MIN(rounds, loop->bound->value.integer) / 2 * 2;
}

// `values` has one for each exit, and is left with those of the next round.
static void copy_round(tx_graph *graph, const tx_loop *loop, tx_expr round, tx_stage **values) {
  tx_body_copy copy = {graph, loop, .round = round};
  for (int k = 0; k < loop->exits.count; k++)
    tx_map_put(graph->context, &copy.copies, loop->exits.items[k]->twin, values[k]);
  for (int k = 0; k < loop->exits.count; k++)
    values[k] = tx_copy_from_body(&copy, loop->exits.items[k]->base);
}

// The rounds that do not fill a body come after the loop.
static void unroll(tx_graph *graph, tx_loop *loop, int rounds) {
  int64_t total = loop->bound->value.integer;
  tx_loop *longer = tx_begin_loop(graph, tx_integer(graph, total / rounds), NULL);
  longer->counter->name = loop->counter->name;
  longer->counter->span = loop->counter->span;
  tx_stages exits = loop->exits;
  tx_stage **carried = TX_NEW_ARRAY(graph->context, tx_stage *, exits.count),
           **values = TX_NEW_ARRAY(graph->context, tx_stage *, exits.count);
  for (int k = 0; k < exits.count; k++) {
    const tx_stage *old = exits.items[k]->twin;
    values[k] = carried[k] = tx_placed_like(tx_carry(graph, longer, old->base), old);
    carried[k]->name = old->name;
    carried[k]->unrounded = old->unrounded;
    carried[k]->is_filled = old->is_filled;
  }
  for (int round = 0; round < rounds; round++)
    copy_round(graph, loop, tx_plus(graph, tx_times(graph, tx_round_of(graph, longer), rounds), round),
               values);
  for (int k = 0; k < exits.count; k++) {
    values[k] = tx_placed_like(tx_carry_on(graph, carried[k], values[k]), exits.items[k]);
    values[k]->unrounded = carried[k]->unrounded;
  }
  for (int64_t round = total / rounds * rounds; round < total; round++)
    copy_round(graph, loop, tx_integer(graph, round), values);
  for (int k = 0; k < exits.count; k++)
    tx_become_map(graph, exits.items[k], tx_read(graph, values[k], tx_indices_of_shape(graph, values[k])));
  loop->exits.count = 0;
}

void tx_unroll_rounds(tx_graph *graph) {
  const tx_usage *usage = graph->loops.count ? tx_find_uses(graph) : NULL;
  for (int k = 0, count = graph->loops.count; k < count; k++) {
    int rounds = rounds_in_body(graph, graph->loops.items[k], usage);
    if (rounds > 1)
      unroll(graph, graph->loops.items[k], rounds);
  }
}
