// A product whose sides are the same, as a covariance's are, is symmetric. Only its lower triangle is then
// kept, by a mask that lets its kernel skip the other tiles (passes/schedule/matmul/mask.h), and its readers
// mirror that.
#pragma once

#include "passes/edit.h"
#include "passes/gemm/operands.h"

// Whether a sum is symmetric, and the time that its tiles would take is well above that of another pass over
// the result.
bool tx_gains_from_symmetry(tx_graph *graph, const tx_stage *sum, const tx_gemm_operands *factors,
                            double time);

// Whether the maps that follow a stage choose by its position, so that they may have a mask of their own.
bool tx_is_masked(tx_graph *graph, const tx_stage *stage, const tx_usage *usage);

// Appends the triangle of such a sum, and gives the value of the whole over the sum's indices.
tx_expr tx_mirror_triangle(tx_graph *graph, tx_stage *product, const tx_gemm_operands *factors);
