// A kernel's parameters have 4,096 bytes on every driver: 512 pointers or numbers, where a tensor map takes
// the room of 16. A product has up to nine maps for its operands, and eight for its results.
#pragma once

#include "ir/graph.h"

enum { TX_PARAMETER_WORDS = 512, TX_MOST_STAGE_ARGUMENTS = 128, TX_MOST_KERNEL_ARGUMENTS = 200 };

// The distinct tensors, slices and bounded extents that a kernel must be given to compute a stage.
int tx_count_arguments(tx_graph *graph, const tx_stage *stage);
