// The scratch arena. A tensor is live from a store to the last read of what was stored, and has one place for
// all such ranges.
#pragma once

#include "ir/plan/plan.h"

// Start with the first field. Tensors go by their position in `buffers`.
typedef struct {
  const tx_plan *plan;
  TX_VECTOR(tx_buffer *) buffers;
  tx_map positions; // by buffer, plus one
} tx_arena;

typedef TX_VECTOR(int) tx_arena_tensors;

// What a kernel does with the scratch.
typedef struct {
  tx_arena_tensors reads, writes;
} tx_arena_use;

// The distinct stages that a kernel takes from memory, with the bases of its updates.
tx_stages tx_loaded_stages(tx_graph *graph, const tx_kernel *kernel);
// Those, and what its conditions test.
tx_stages tx_needed_stages(tx_graph *graph, const tx_kernel *kernel);

// The tensor that a stage is stored in, which is added if it is new; or -1 if that is not scratch.
int tx_arena_tensor(tx_arena *arena, const tx_stage *stage);
tx_arena_use tx_arena_use_of(tx_arena *arena, const tx_kernel *kernel, tx_stages operands);

// Sets the buffers' offsets for these launches, and returns the size of the arena.
size_t tx_arena_pack(tx_context *context, const tx_arena *arena, const tx_arena_use *launches, int count);
