// A step of a loop as an affine function of its states.
#pragma once

#include "ir/graph.h"

// `states` are nodes of the step. An operation that rounds to fewer bits than f32 has is not affine.
bool tx_is_affine_in(tx_graph *graph, tx_expr step, tx_exprs states);

typedef struct {
  tx_expr factor; // in f64, since `1 - rate` in f32 would lose most of a small rate; NULL if there is none
  tx_expr counts; // false where a `where` discards the state, which may then be NaN
} tx_slope;

// Of a step that is affine.
tx_slope tx_slope_by(tx_graph *graph, tx_expr step, tx_expr state);
