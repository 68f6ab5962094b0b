// The tiles of tensors that an epilogue loads, such as a residual. They may be prefetched into the L2 cache,
// and staged in shared memory a subtile ahead of their use.
#pragma once

#include "codegen/tensor_core/subtile.h"

// So many columns of a block of rows.
void tx_prefetch_tile_loads(const tx_subtile *block, tx_exprs loads, int columns);

// Declares a warp's buffer, and gives the name of each load's tensor map.
const char **tx_declare_load_buffer(const tx_tiling *tiling, const tx_epilogue *plan, tx_expr warp);
// Begins to copy a subtile of each load into the buffer.
void tx_request_tile_loads(const tx_subtile *subtile, const tx_epilogue *plan, const char **maps);
// Waits for those, and moves them to registers. Gives the name of each one's array of pairs.
const char **tx_take_tile_loads(tx_emitter *emitter, const tx_epilogue *plan);

// Those of a tensor that one swizzled tile holds.
static inline int tx_staged_columns(const tx_stage *stage) {
  return TX_MIN(TX_SWIZZLE_BYTES / tx_type_bytes(stage->type), TX_SUBTILE_COLUMNS);
}
