// A loop that goes through a carried tensor and rewrites one slice in each round, as `y[i + 1, j] := y[i, j]
// * 0.9` does, is a recurrence on slices. It then carries one slice and stacks the others, so its chains can
// stay in registers, and a derivative saves no more than the tensor.
#pragma once

#include "ir/loop/loop.h"

typedef struct {
  tx_stage *tensor; // that was carried
  tx_stage *slice;  // what a round writes; NULL if the loop is no such recurrence
  tx_stage *before; // the carried slice
  int axis;
  int64_t first, step; // where the first round writes, and 1 or -1
} tx_sliced;

// For a loop that has no exits yet, and whose round leaves `next` for this value and for no other. It
// rewrites the body, and renumbers the stages from the carried value on.
tx_sliced tx_carry_slices(tx_graph *graph, tx_stage *carried, tx_stage *next);
// Adds the exits, and gives the tensor after the last round.
tx_stage *tx_join_slices(tx_graph *graph, const tx_sliced *sliced);
