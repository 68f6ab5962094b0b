// The matmul template's emitter. The tile scheduler and the epilogue are the same for each family's main
// loop.
#pragma once

#include "codegen/tensor_core/epilogue.h"
#include "passes/schedule/matmul/matmul.h"

// One operand's part of a stage.
typedef struct {
  const tx_view *view;
  const int *axes; // what it has in the tile besides K
  int count;
  int offset, bytes;
  int blocks; // that share it, each of which multicasts a part of every box
  const char *maps[TX_PRECISION_PARTS];
  const char *rows; // if it is gathered, the array of the coordinates that a thread copies
} tx_matmul_source;

typedef struct {
  tx_emitter *emitter;
  tx_tiling tiling;
  const tx_matmul *matmul;
  const tx_matmul_params *params;
  TX_VECTOR(tx_matmul_source) sources;
  tx_expr grouped_tiles;            // the most that there can be along the grouped axis
  tx_expr work_tiles;               // for all clusters together; likewise, until tx_count_work_tiles
  tx_expr whole_tiles, split_tiles; // those that come first, and the tiles of which the rest are splits
  tx_expr k_tiles;                  // in each of the rest, unless the sum is ragged or guarded

  // What the code so far has declared.
  const char *mainloop;
  tx_expr member; // the warp, among those that share a work tile
  tx_accumulators accumulators;
} tx_matmul_writer;

// Only the run's own data tells how many a grouped product has. Whole warps call this and the next.
void tx_count_work_tiles(tx_matmul_writer *writer);
// Declares the place of a work tile in the output.
tx_work_tile tx_decode_work_tile(const tx_matmul_writer *writer, tx_expr number);
// Only its batch, where K is not split.
tx_work_tile tx_decode_batch(const tx_matmul_writer *writer, tx_expr number);
// Its steps, of which it has at least one.
tx_expr tx_count_k_tiles(const tx_matmul_writer *writer, const tx_work_tile *work);
// Moves its origin to one of its tiles of K. Beyond the end of the sum, the operands are zeros.
void tx_move_to_k_tile(const tx_matmul_writer *writer, tx_work_tile *work, tx_expr step);

// Opens the Config, with what every main loop needs.
void tx_open_matmul_config(const tx_matmul_writer *writer);
// Closes it, and gives the first arguments of the main loop's class template.
const char *tx_close_matmul_config(const tx_matmul_writer *writer);
void tx_declare_accumulators(tx_matmul_writer *writer, const char *initializer);
// Of a tile's splits, only the last to end goes on to the epilogue.
void tx_merge_and_store(const tx_matmul_writer *writer, const tx_epilogue_writer *epilogue,
                        tx_work_tile work);

// Runs a tile's epilogue while the main loop multiplies the next into its accumulators. After the last tile,
// it breaks out of the loop over them.
void tx_emit_overlapped_epilogue(const tx_matmul_writer *writer, tx_work_tile work, tx_expr has_next);

void tx_emit_mma_matmul(tx_matmul_writer *writer);
void tx_emit_wgmma_matmul(tx_matmul_writer *writer);

// These stand before and after the main loop of a tile that is narrow.
void tx_fetch_for_narrow_tile(const tx_matmul_writer *writer, const tx_work_tile *work);
void tx_store_narrow_tile(const tx_matmul_writer *writer, const tx_work_tile *work);
