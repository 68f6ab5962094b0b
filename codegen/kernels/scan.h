// How the templates that scan go through the tiles of their rows. Their parameters are tx_thread_params.
#pragma once

#include "codegen/partial.h"

typedef struct {
  tx_expr row, tile; // a thread's, and the first that its block takes there
} tx_scan_place;

// Also sets the blocks.
tx_scan_place tx_place_scan(tx_emitter *emitter);
// Opens a scope for each of the block's tiles, and gives the thread's fragment there.
tx_fragment tx_open_scan_tile(tx_emitter *emitter, tx_scan_place place);
// Declares `whole`, the total of the tile, and replaces each of the array `running` by all that precedes it
// in its row. `before` must be there, as what precedes the row.
void tx_scan_totals(tx_emitter *emitter, const tx_partial *partial, tx_scan_place place);
// Adds `whole` to `before` for the next tile.
void tx_close_scan_tile(tx_emitter *emitter);
