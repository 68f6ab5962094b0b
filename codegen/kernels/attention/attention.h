// The attention template's emitter. A work tile is a tile of queries and a stretch of their keys. All but how
// the operands reach the tensor cores is the same with wgmma and with mma.sync
// (codegen/device/attention/forward.cuh).
#pragma once

#include "codegen/tensor_core/epilogue.h"
#include "codegen/tensor_core/heads.h"
#include "passes/schedule/attention.h"

typedef struct {
  tx_emitter *emitter;
  const tx_lowered_attention *lowered;
  const tx_attention_params *params;
  tx_tiling qk, pv; // of the two products
  tx_head_tile sources[TX_ATTENTION_OPERANDS];
  // The tiles of queries go from last to first, since under a causal mask those are the longest; then come
  // the heads, then the splits. Where tiles are paired, a pair counts as one. Interleaved heads come first.
  tx_expr work_tiles;

  // What the code so far has declared.
  const char *config, *mainloop, *key_tiles, *rows;
  tx_expr warp, own_chunk;
  tx_epilogue_writer epilogue;
  tx_work_tile work;
} tx_attention_writer;

// Whether the values arrive with this operand.
static inline bool tx_holds_values(const tx_attention_writer *writer, tx_attention_operand which) {
  return which == (writer->emitter->kernel->composite->attention->has_values_in_keys ? TX_KEYS : TX_VALUES);
}
static inline bool tx_is_loaded(const tx_attention_writer *writer, tx_attention_operand which) {
  return which != TX_VALUES || tx_holds_values(writer, which);
}

// The first of the warp's queries in a tile, and the slice of the values that it takes.
tx_expr tx_top_of_warp(const tx_attention_writer *writer);
tx_expr tx_slice_of_warp(const tx_attention_writer *writer);

// Opens a work tile's block, and declares its `work`.
void tx_open_query_tile(tx_attention_writer *writer, tx_expr number);
// Loads the data that chooses the operands of a whole work tile, such as a slot.
void tx_load_operand_choices(const tx_attention_writer *writer);
// Declares the lambda `name(tile, ...)`, and opens its body. Gives the work tile at that tile of keys.
tx_work_tile tx_open_key_lambda(const tx_attention_writer *writer, const char *name, const char *parameters);
// Declares such a lambda for each operand, and gives them as further arguments.
typedef void tx_loader(const tx_attention_writer *writer, tx_attention_operand which, tx_work_tile at);
const char *tx_define_loaders(const tx_attention_writer *writer, const char *parameters, tx_loader *body);

// Declares the `key_tiles` that the mask does not rule out: KeyTiles, or under an irregular mask SparseTiles.
void tx_declare_key_tiles(tx_attention_writer *writer);
// Returns how many those are, before any split, as one thread counts them.
void tx_return_key_tile_count(const tx_attention_writer *writer);
// Declares the lambda `is_whole(tile)`, by which the main loop of an irregular mask tells the softmax.
void tx_define_is_whole(const tx_attention_writer *writer);
// Whether the value of a key of the tile is to be read; if not, it is zero.
tx_expr tx_is_value_wanted(const tx_attention_writer *writer, tx_work_tile at, tx_expr key);
// Declares a warp's `rows` and their softmax, and has the main loop run them, with these further arguments.
void tx_emit_attention_mainloop(tx_attention_writer *writer, const char *loaders);
// The groups of warps that merge their splits, each with a counter.
int64_t tx_count_merging_groups(const tx_attention_writer *writer);
// Merges the splits, and computes and stores all that follows from the `rows`.
void tx_emit_attention_epilogue(const tx_attention_writer *writer);

// Declares how 8-bit keys and values are converted, and gives the main loop's argument that widens them.
const char *tx_define_byte_cache(const tx_attention_writer *writer);

void tx_emit_mma_attention(tx_attention_writer *writer);
void tx_emit_wgmma_attention(tx_attention_writer *writer);
