// The attention template's emitter. A work tile is a tile of queries and a stretch of their keys. All but how
// the operands reach the tensor cores is the same with wgmma and with mma.sync
// (codegen/device/attention.cuh).
#pragma once

#include "codegen/tensor_core/epilogue.h"
#include "passes/schedule/attention.h"

// An operand's tile is a box of its view for each block of its head.
typedef struct {
  const char *loader; // the name of the lambda that copies it
  const tx_tiling *tiling;
  const tx_view *view;
  int rows, head_blocks;
} tx_attention_source;

typedef struct {
  tx_emitter *emitter;
  const tx_lowered_attention *lowered;
  const tx_attention_params *params;
  tx_tiling qk, pv; // of the two products
  tx_attention_source sources[TX_ATTENTION_OPERANDS];
  const char *config;
  // The tiles of queries go from last to first, since under a causal mask those are the longest; then come
  // the heads, then the splits. Where tiles are paired, a pair counts as one.
  tx_expr work_tiles;
} tx_attention_writer;

// Opens a work tile's block, and declares its place.
tx_work_tile tx_open_query_tile(const tx_attention_writer *writer, tx_expr number);
// Declares the lambda `name(tile, ...)`, and opens its body. Gives the work tile as it is at that tile of
// keys.
tx_work_tile tx_open_key_tile_lambda(const tx_attention_writer *writer, const tx_work_tile *work,
                                     const char *name, const char *parameters);

// Declares the KeyTiles that the mask does not rule out, and gives their name.
const char *tx_declare_key_tiles(const tx_attention_writer *writer, const tx_work_tile *work);
// Whether the value of a key of the tile is to be read; if not, it is zero.
tx_expr tx_is_value_wanted(const tx_attention_writer *writer, const tx_work_tile *at_keys, tx_expr key);
// Declares a warp's QueryRows and their softmax, and has `mainloop` run them, with `loaders` as further
// arguments. Gives their name.
const char *tx_emit_attention_mainloop(const tx_attention_writer *writer, const tx_work_tile *work,
                                       const char *key_tiles, tx_expr warp, const char *mainloop,
                                       const char *loaders);
// Merges the splits, and computes and stores all that follows from the QueryRows.
void tx_emit_attention_epilogue(const tx_attention_writer *writer, const tx_epilogue_writer *epilogue,
                                const tx_work_tile *work, const char *key_tiles, tx_expr warp,
                                const char *rows);

void tx_emit_mma_attention(const tx_attention_writer *writer);
void tx_emit_wgmma_attention(const tx_attention_writer *writer);
