// Moves a view's boxes between global memory and swizzled tiles: by TMA, or by the threads with cp.async.
#pragma once

#include "codegen/tensor_core/tile.h"

enum { TX_ROW_CHUNKS = TX_SWIZZLE_BYTES / TX_VECTOR_BYTES };

// Adds a tensor map for boxes of a view that have these sizes along the axes, and gives the argument's name.
const char *tx_map_argument(const tx_tiling *tiling, const tx_view *view, int part, const int *sizes,
                            bool to_write);
// Loads the data in a view's coordinates that is the same for all of a work tile, so that its steps need not.
void tx_load_choices(const tx_tiling *tiling, const tx_view *view, const tx_work_tile *work);
// The coordinates, as arguments, of the box that starts at a point of the axes.
const char *tx_box_at(const tx_tiling *tiling, const tx_view *view, const tx_expr *point);

// With cp.async, eight threads take a row, so a thread's rows are all swizzled alike. Declares the offset of
// its chunk among the first rows.
tx_expr tx_define_own_chunk(tx_emitter *emitter);
// Begins a thread's copy of the chunk at a point, to `offset` in a stage, where the view's parts are
// `part_bytes` apart.
void tx_copy_chunk(const tx_tiling *tiling, const tx_view *view, const tx_expr *point, tx_expr wanted,
                   const char *stage, tx_expr offset, int part_bytes);
