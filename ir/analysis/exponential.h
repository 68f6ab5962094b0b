#pragma once

#include "ir/graph.h"

// Whether a factor of a product grows with a high power, or with an exponential from whose argument no
// maximum is subtracted. It may be close to overflowing, so the scales beside it must be applied before it is
// summed or multiplied further.
bool tx_has_unstabilised_exp(tx_graph *graph, tx_expr product);

// A positive constant plus an exponential, as a sigmoid's divisor is. Both are NULL for any other node.
typedef struct {
  tx_expr offset, exponential;
} tx_offset_exponential;

tx_offset_exponential tx_match_offset_exponential(tx_expr sum, tx_op exponential);
