// Prepares a convolution for the `direct` template, which reads its image as it lies.
#pragma once

#include "ir/plan/target.h"
#include "passes/conv/convolution.h"

// By the model.
double tx_time_directly(tx_graph *graph, const tx_variant *variant, const tx_stage *sum,
                        const tx_convolution *convolution);

// Appends stages, of which the last, which it returns, equals the sum.
tx_stage *tx_prepare_direct(tx_graph *graph, const tx_variant *variant, const tx_stage *sum,
                            const tx_convolution *convolution);
