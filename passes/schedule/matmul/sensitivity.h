// A rounding that the program allows need not be made. This says whether one would hardly show.
#pragma once

#include "ir/plan/plan.h"

// Whether the error of rounding these values to bf16 reaches each store at about the size of the store's own.
bool tx_bears_rounding(tx_graph *graph, const tx_kernel *kernel, tx_exprs values);
