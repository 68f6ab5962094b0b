// Lines stages up: says, for each, which of its elements belongs to a kernel's row and column.
#pragma once

#include "ir/plan.h"

typedef struct {
  tx_stage *stage;
  tx_exprs inner_reads; // of the kernel's other stages
  bool placed, per_row;
  tx_expr point[TX_MAX_DOMAIN]; // its indices, in the kernel's
  tx_expr offset;               // of that element
} tx_placement;

// Sets the kernel's row and column, and returns a placement for each of its stages such that they read each
// other only at those elements. Returns NULL, and says why in `refusal`, if it finds none.
tx_placement *tx_place_stages(tx_graph *graph, tx_kernel *kernel, const char **refusal);

// That for a kernel with an attention (passes/attention/placement.c). Returns the refusal.
const char *tx_place_around_attention(tx_graph *graph, tx_kernel *kernel, tx_placement *placements);

// The position of a stage among the kernel's, or -1.
int tx_kernel_position(const tx_kernel *kernel, const tx_stage *stage);
