// Copies a loop's body: for one round, or for all rounds at once, with a first dimension for the round.
#pragma once

#include "ir/loop/loop.h"

// Start with the fields before `copies`. The graph's nesting must have been found.
typedef struct {
  tx_graph *graph;
  const tx_loop *loop;
  tx_expr index;      // of the first dimension, a fresh one; or NULL for one round
  tx_expr round;      // what the counter is
  tx_expr exists;     // NULL, or where the checks count
  bool is_derivative; // the copy has no checks, and reads floats from outside through `proxies`
  tx_map copies;      // by stage. The caller puts there those of the carried values that are read.
  tx_map proxies;     // by stage, a map of it that only the copy reads
} tx_body_copy;

// The copy of a stage of the body, which is made with all that it needs; for any other, what stands for it.
tx_stage *tx_copy_from_body(tx_body_copy *copy, tx_stage *stage);
// An element of that, in the round at hand.
tx_expr tx_read_copy(tx_body_copy *copy, tx_stage *stage, const tx_expr *subscripts);
// Whether a stage of the body has room for one more dimension.
static inline bool tx_has_room_for_round(const tx_stage *stage) {
  return stage->rank < TX_MAX_RANK - 1 && stage->depth < TX_MAX_DOMAIN - 1;
}
