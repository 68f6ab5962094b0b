// The direct template's emitter. Its tiles, rounds and stores are the same whether each thread multiplies for
// itself, or a warp together.
#pragma once

#include "codegen/fragment.h"
#include "passes/schedule/direct/direct.h"

typedef struct {
  tx_emitter *emitter;
  const tx_direct_params *params;
  const tx_stage *sum;
  tx_expr origin[TX_MAX_DOMAIN]; // of the tile, and of the round
  tx_expr own[TX_MAX_RANK];      // where the outputs start that no earlier tile has
} tx_direct_writer;

tx_expr tx_count_direct_tiles(const tx_direct_writer *writer, int index);
// Takes the tile along an index from the last digit of `rest`.
void tx_place_direct_tile(tx_direct_writer *writer, int index, tx_expr *rest);
// Moves the origin along a set of indices to a position in their box.
void tx_locate_in_box(const tx_direct_writer *writer, unsigned indices, tx_expr position, tx_expr *point);

// Opens the loop over so many rounds along an index, and gives the round.
tx_expr tx_open_rounds(const tx_direct_writer *writer, tx_expr count);
// Opens a scope for the guard's tests that are the same throughout a round, and gives the others.
tx_expr tx_open_direct_guard(const tx_direct_writer *writer);

// An expression of the sum at a point of its indices. Its reads become loads.
tx_expr tx_direct_term_at(const tx_direct_writer *writer, tx_expr expr, const tx_expr *point);
// Loads under the values that make up an aligned vector become that.
void tx_join_loads(const tx_direct_writer *writer, tx_expr *values, int count);

// The array has a tile's sums in row-major order.
void tx_store_direct_tile(const tx_direct_writer *writer, const char *sums);

void tx_emit_direct_by_warps(tx_direct_writer *tile, const tx_warp_product *product);
