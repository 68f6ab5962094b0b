// What the passes before "prepare products" may ask of it.
#pragma once

#include "ir/plan/plan.h"

// Whether a sum is a product of a type and size that the tensor cores take.
bool tx_suits_tensor_cores(tx_graph *graph, const tx_variant *variant, const tx_stage *sum);

// Its time there, with what must be repacked; or INFINITY. That is for doubtful cases, whose tiles are
// narrow. It leaves stages to be pruned.
double tx_time_on_tensor_cores(tx_graph *graph, const tx_variant *variant, const tx_stage *sum);
// Whether they take it as a product of 8-bit floats with scales for its blocks (passes/gemm/scales.h).
bool tx_scales_blocks(tx_graph *graph, const tx_variant *variant, const tx_stage *sum);
