// Split precision. An f32 operand is split, exactly, into three bf16 parts: x = p0 + p1 / 2^8 + p2 / 2^16.
// The six largest of the nine products of parts have the accuracy of f32. The scales keep tiny values from
// underflowing. An infinity or NaN goes into the last part, which meets only the other's p0 and so no zero
// that is not really one.
#pragma once

#include "ir/graph.h"

// With fewer rows than this against it, an operand takes longer to split than to multiply as it is.
enum { TX_FEWEST_SPLIT_ROWS = 48 };

// Two parts keep 16 bits.
void tx_split_precision(tx_graph *graph, tx_expr x, int count, tx_expr *parts);
