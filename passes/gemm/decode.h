// Quantised weights that a product's kernel decodes in its registers (ir/plan/quantised.h).
#pragma once

#include "ir/plan/quantised.h"
#include "passes/gemm/convert.h"
#include "passes/gemm/operands.h"

// Appends the shuffled tensors for one operand of a sum, whose `other` has those indices, and gives its value
// in terms of them, rounded to `type`; or NULL. The maps that it takes in join the graph's `recomputed`.
tx_expr tx_shuffle_operand(tx_graph *graph, const tx_operand_sources *sources, const tx_stage *sum,
                           tx_gemm_operand operand, unsigned other, tx_dtype type, tx_decoding *decoding);
