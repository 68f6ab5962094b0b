// A block's rows as one slab in shared memory, moved there and back in whole vectors.
#pragma once

#include "codegen/emitter.h"

typedef struct {
  tx_stage *tensor, *stand_in;
  bool is_output;
} tx_slab;

typedef struct {
  TX_VECTOR(tx_slab) list;
  tx_expr first, available; // the offset of the block's first element, and how many there are from there on
  int64_t count;
} tx_slabs;

// Copies in what the kernel reads densely, and turns the emitter's kernel into one that uses the slabs.
tx_slabs tx_load_slabs(tx_emitter *emitter);
void tx_store_slabs(tx_emitter *emitter, const tx_slabs *slabs);
