#pragma once

#include "ir/graph.h"

// Whether a sum should wait for tx_prepare_convolutions, though it is short enough to be unrolled.
bool tx_is_better_as_convolution(tx_graph *graph, const tx_stage *sum);
