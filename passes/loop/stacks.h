#pragma once

#include "ir/loop/loop.h"

// Turns a stack into a tensor that `loop` carries, each of whose rounds writes `value` at the place of
// `round`. If `index` is not NULL, the value has a first dimension for it, and the round depends on it.
void tx_fill_stack(tx_graph *graph, tx_stage *stack, tx_loop *loop, tx_stage *value, tx_expr index,
                   tx_expr round);
