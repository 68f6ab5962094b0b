// How far a loop's rounds matter to a derivative. Those after the last one that is used, such as padding,
// must add nothing even if they are NaN. This is found before the loop that runs backwards, so that carries
// nothing more, and may still run in parallel.
#pragma once

#include "ir/autodiff/flow.h"
#include "ir/loop/loop.h"

typedef struct {
  unsigned axes;  // as bits, the dimensions of the carried values along which no element needs another
  tx_stage *last; // over those, the last round that is used; NULL if that is evidently the loop's last
} tx_horizon;

// `adjoints` has one for each exit, or NULL.
tx_horizon tx_find_horizon(tx_graph *graph, const tx_loop *loop, const tx_adjoint *const *adjoints);
// Whether what a round leaves for an element of a carried value may be used.
tx_expr tx_is_before_horizon(tx_graph *graph, tx_horizon horizon, tx_expr round, const tx_expr *element);
