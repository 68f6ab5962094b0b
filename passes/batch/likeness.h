// Kernels are alike if one piece of code can serve for all, given each one's tensors and numbers.
#pragma once

#include "ir/plan/plan.h"

// Like kernels have equal text, and their lists match item for item.
typedef struct {
  const char *text;  // NULL for a kernel that no batch takes
  tx_stages tensors; // once memory is planned, one for each buffer
  tx_exprs numbers;  // its slices and f32 constants
} tx_likeness;

tx_likeness tx_find_likeness(const tx_plan *plan, const tx_kernel *kernel);

// A family has the positions of like kernels, in order.
typedef TX_VECTOR(int) tx_family;
typedef TX_VECTOR(tx_family *) tx_families;

// A kernel that no batch takes is a family by itself.
tx_families tx_find_families(tx_context *context, const tx_likeness *likenesses, int count);

// The kernel that does what all of these do. None may need another.
tx_kernel *tx_join_kernels(const tx_graph *graph, tx_members members);
