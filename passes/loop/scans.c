// A cumulative sum or its kin over many short rows, which is then only reduced along them, becomes a loop.
// Its readers can sink into that, so that a Monte Carlo simulation never stores its paths.
#include "ir/domain.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/loop/sink.h"
#include "passes/passes.h"

static bool is_only_reduced(const tx_stage *stage, int axis, const tx_usage *usage, int room) {
  TX_EACH (use, usage[stage->id].uses) {
    const tx_stage *reader = use->reader;
    bool follows = use->read && reader->kind == TX_STAGE_MAP && room > 0 &&
                   tx_is_at(use->read, reader->domain, reader->depth) &&
                   tx_are_same(reader->shape, stage->shape, stage->rank);
    if (follows ? !is_only_reduced(reader, axis, usage, room - 1)
                : !(use->read && tx_reduces_rounds(reader, use->read, axis)))
      return false;
  }
  return !usage[stage->id].is_result;
}

static void make_loop(tx_graph *graph, tx_stage *scan) {
  tx_dtype type = scan->body->type;
  tx_expr indices[TX_MAX_DOMAIN];
  int rank = tx_pick_indices(scan, ~(1U << scan->axis), indices);
  tx_stage *first = tx_stage_map(graph, type, indices, rank,
                                 tx_constant(graph, type, tx_combine_identity(scan->combine, type)));
  tx_loop *loop = tx_begin_loop(graph, scan->shape[scan->axis], NULL);
  loop->counter->span = scan->span;
  tx_stage *carried = tx_carry(graph, loop, tx_placed_like(first, scan));
  tx_expr term =
      tx_substitute(graph, scan->body, &scan->domain[scan->axis], (tx_expr[]){tx_round_of(graph, loop)}, 1);
  tx_stage *next =
      tx_stage_map(graph, type, indices, rank,
                   tx_binary(graph, tx_combine_op(scan->combine), tx_read(graph, carried, indices), term));
  tx_carry_on(graph, carried, tx_placed_like(next, scan));
  tx_stage *stack = tx_placed_like(tx_stack(graph, loop, next, scan->axis, false), scan);
  stack->type = scan->type;
  stack->unrounded = scan->unrounded;
  stack->name = next->name = scan->name;
  tx_replace_exit(graph, stack, scan);
}

void tx_roll_scans(tx_graph *graph) {
  enum { MOST_MAPS = 4 };
  const tx_usage *usage = NULL;
  for (int id = 0, count = graph->stages.count; id < count; id++) {
    tx_stage *stage = graph->stages.items[id];
    if (stage->kind != TX_STAGE_SCAN || !tx_is_float(stage->type) ||
        !tx_may_reduce_in_loop(graph, stage, stage->axis))
      continue;
    usage = usage ? usage : tx_find_uses(graph);
    if (is_only_reduced(stage, stage->axis, usage, MOST_MAPS))
      make_loop(graph, stage);
  }
}
