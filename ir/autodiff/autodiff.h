// Derivatives in reverse mode, from stages to stages. What they add to a graph is like any other part of it,
// so it is fused, tiled and differentiated in the same way.
#pragma once

#include "ir/graph.h"

// The backward pass of one float scalar. It grows as gradients are asked for, and they share it.
typedef struct tx_backward tx_backward;

tx_backward *tx_backward_new(tx_graph *graph, tx_stage *scalar);

// Whether the scalar was computed from the stage, other than through integers and stages that `stop`.
bool tx_feeds(const tx_backward *backward, const tx_stage *stage);

// Whether it may have reached the scalar through the earlier rounds of a loop that this is in, which no
// derivative follows.
bool tx_feeds_through_rounds(const tx_backward *backward, const tx_stage *stage);

// The derivative by the element of a float stage at these subscripts, in the type that the stage is computed
// in.
tx_expr tx_gradient(tx_backward *backward, tx_stage *stage, const tx_expr *subscripts);
