// Recognises a product: a sum whose body is two operands multiplied, each with output indices that the other
// lacks.
#pragma once

#include "ir/graph.h"

typedef struct {
  tx_expr value;
  unsigned indices; // of the sum's domain, as bits
  tx_dtype type;    // that it has, or may be rounded to
} tx_factor;

// Looks through transposes, reshapes and widening conversions.
bool tx_find_factors(tx_graph *graph, const tx_stage *sum, tx_factor factors[2]);
