// Derivatives: `grad`, `stop_grad` and backward programs. A value is known to ir/autodiff by its stage.
#pragma once

#include "frontend/semantics/value.h"

tx_value tx_lower_grad(tx_lowering *l, const tx_syntax *call);
tx_value tx_lower_stop_grad(tx_lowering *l, const tx_syntax *call);

// Replaces the results by those of the backward program. That is done on the graph, where an input is still
// there when its name has been given to something else, and where the shapes of the outputs are known.
void tx_make_backward(tx_lowering *l);
