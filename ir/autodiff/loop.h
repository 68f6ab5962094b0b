// The derivative of a loop.
#pragma once

#include "ir/autodiff/flow.h"
#include "ir/loop/loop.h"

typedef struct tx_loop_derivative tx_loop_derivative;

// What a derivative passes on to from a stage. From an exit, those are outside its loop.
tx_stages tx_differentiated_inputs(tx_graph *graph, tx_stage *stage);

// `adjoints` has that of each exit, or NULL where nothing flows.
tx_loop_derivative *tx_derive_loop(tx_graph *graph, tx_loop *loop, const tx_adjoint *const *adjoints);
// What flows through the loop to an element of a stage outside it.
tx_flow tx_flow_from_loop(tx_loop_derivative *derivative, tx_stage *stage, const tx_expr *subscripts);
