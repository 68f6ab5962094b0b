// How the templates that scan go through the tiles of their rows. Their parameters are tx_thread_params.
#pragma once

#include "codegen/partial.h"

// Sets the blocks, and gives a thread's row and the first vector of its block's first tile.
tx_expr tx_place_scan(tx_emitter *emitter, tx_expr *first);
// Opens a scope for each of the block's tiles, and gives the thread's fragment there.
tx_fragment tx_open_scan_tile(tx_emitter *emitter, tx_expr row, tx_expr first);
// Declares `whole`, the total of the tile, and replaces each of the array `running` by all that precedes it
// in its row. `before` must be there, as what precedes the row.
void tx_scan_totals(tx_emitter *emitter, const tx_partial *partial);
// Adds `whole` to `before` for the next tile.
void tx_close_scan_tile(tx_emitter *emitter);
