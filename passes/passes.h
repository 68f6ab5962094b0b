#pragma once

#include "ir/plan.h"

// Optimises a copy of the graph, which must outlive the plan, and turns it into kernels.
tx_plan *tx_plan_graph(tx_context *context, const tx_graph *graph, const tx_variant *variant);
