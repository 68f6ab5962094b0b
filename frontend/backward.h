// Turns a lowered program into its backward program. That is done on the graph, where an input is still there
// when its name has been given to something else, and where the shapes of the outputs are known.
#pragma once

#include "frontend/semantics/lowering.h"

// Replaces the results by those of the backward program.
void tx_turn_backward(tx_lowering *l);
