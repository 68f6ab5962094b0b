// Near ties. Where a float decides something discrete (a comparison, a rounding, an argmin), an error within
// the float's tolerance may change the decision. A value's tie tolerance is how far such changes could move
// it. It is zero away from ties, so a wrong integer there is still caught.
#pragma once

#include "ir/check/precision.h"

// Adds stages for the tolerance of the graph's results. Returns, for each result there was, the position
// among the results of its tolerance, an f64 tensor of the same shape, or -1 if it has none.
//
// The graph also gains parameters. Those that are states hold the tolerance of states, and start as zeros.
// Each other one has the name of an output, and must hold the values that are being judged.
const int *tx_add_tie_tolerances(tx_graph *graph, const tx_precisions *precisions);
