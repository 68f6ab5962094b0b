// A stack is a carried tensor of which each round updates one slice, in place.
#include "passes/loop/stacks.h"
#include "ir/domain.h"
#include "passes/edit.h"
#include "passes/passes.h"

static tx_stage *like_stack(tx_stage *stage, const tx_stage *stack) {
  stage->name = stack->name;
  stage->unrounded = stack->unrounded;
  return tx_placed_like(stage, stack);
}

void tx_fill_stack(tx_graph *graph, tx_stage *stack, tx_loop *loop, tx_stage *value, tx_expr index,
                   tx_expr round) {
  tx_stage *zeros = tx_stage_map(graph, stack->type, tx_indices_of_shape(graph, stack), stack->rank,
                                 tx_zero(graph, stack->type));
  tx_stage *carried = like_stack(tx_carry(graph, loop, like_stack(zeros, stack)), stack);
  carried->is_filled = tx_is_counted(loop);
  const tx_expr *indices = tx_indices_of_shape(graph, value);
  round = index ? tx_substitute(graph, round, &index, indices, 1) : round;
  const tx_expr *target = tx_read_stack(graph, stack, round, indices + (index != NULL))->operands;
  tx_stage *update = tx_stage_update(graph, carried, TX_COMBINE_REPLACE, indices, value->rank, target,
                                     tx_read(graph, value, indices));
  update->never_collides = true;
  tx_replace_exit(graph, like_stack(tx_carry_on(graph, carried, like_stack(update, stack)), stack), stack);
}

void tx_lower_stacks(tx_graph *graph) {
  TX_EACH (at, graph->loops) {
    tx_loop *loop = *at;
    tx_stages exits = loop->exits;
    loop->exits = (tx_stages){0};
    TX_EACH (exit, exits)
      if ((*exit)->twin)
        TX_PUSH(graph->context, loop->exits, *exit);
      else
        tx_fill_stack(graph, *exit, loop, (*exit)->base, NULL, tx_round_of(graph, loop));
  }
}
