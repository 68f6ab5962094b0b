// Products of 8-bit floats whose terms are scaled block by block along K (ir/plan/quantised.h).
#pragma once

#include "ir/graph.h"

// If a sum is one, gives the scale, and leaves the product of the two floats in `term`; otherwise NULL. The
// maps that it takes in join the graph's `recomputed`.
tx_expr tx_take_block_scale(tx_graph *graph, const tx_stage *sum, tx_expr *term);

// The same scale, from copies in f32 of what might otherwise be rounded for the tensor cores.
tx_expr tx_with_wide_scales(tx_graph *graph, tx_expr scale);
