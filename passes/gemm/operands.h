// Recognises a product: a sum whose body is two operands multiplied, each with output indices that the other
// lacks.
#pragma once

#include "ir/graph.h"

typedef struct {
  tx_expr value;
  unsigned indices; // of the sum's domain, as bits
  tx_dtype type;    // that it has, or may be rounded to
  bool keeps_range; // it may be beyond f16, and so needs TF32, which has the same precision
} tx_gemm_operand;

typedef struct {
  tx_gemm_operand sides[2];
  tx_expr scale; // of the finished sum; or NULL
} tx_gemm_operands;

// Looks through transposes, reshapes and widening conversions.
bool tx_find_gemm_operands(tx_graph *graph, const tx_stage *sum, tx_gemm_operands *found);

// One factor of a sum's term, seen in the same way. It has no `indices`.
tx_gemm_operand tx_operand_of(tx_graph *graph, const tx_stage *sum, tx_expr value);

// In a grouped convolution one index picks the filter, and its quotient the channels. This appends the same
// reduction with an index for the group and one within it, which equals `sum` at `subscripts`; or gives NULL.
tx_stage *tx_split_groups(tx_graph *graph, const tx_stage *sum, tx_expr *subscripts);
