// An attention's operand in shared memory: some rows, each a head, with a swizzled tile for each 128 bytes.
// In split precision, each part has such tiles in turn.
#pragma once

#include "codegen/tensor_core/tile.h"

typedef struct {
  const tx_tiling *tiling;
  const tx_view *view;
  int rows;
  const char *map; // for TMA
  int offset;      // in the stage
  int blocks;      // swizzled tiles, where they are more than the head needs; the rest is zeros
} tx_head_tile;

// Adds the `map`.
void tx_map_heads(tx_head_tile *source);

// Both begin to move the heads from a point on to `stage`. This one has TMA signal `full`.
void tx_load_heads(const tx_head_tile *source, tx_work_tile at);

// Whether the tile has a key, where its view has no zeros beyond the last (ir/attention.h); elsewhere true.
tx_expr tx_has_paged_key(const tx_head_tile *source, const tx_work_tile *at, tx_expr key);

// Whether a row of the tile is to be read; if not, it is zero.
typedef tx_expr tx_row_test(const void *state, tx_work_tile at, tx_expr row);
// By all threads, with cp.async. The test may be NULL.
void tx_copy_heads(const tx_head_tile *source, tx_work_tile at, tx_expr own_chunk, tx_row_test *is_wanted,
                   const void *state);
