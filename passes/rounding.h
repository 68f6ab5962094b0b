// Whether a kernel can bear having a sum rounded to its 16-bit type before the rest is computed from it.
#pragma once

#include "ir/plan.h"

bool tx_bears_rounded_sums(tx_graph *graph, const tx_kernel *kernel);
