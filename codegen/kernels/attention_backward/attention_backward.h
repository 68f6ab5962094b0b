// The emitter of attention's backward pass. A work tile is a tile of keys, and a step is one of its tiles of
// queries (codegen/device/attention/backward.cuh).
#pragma once

#include "codegen/tensor_core/epilogue.h"
#include "codegen/tensor_core/heads.h"
#include "passes/schedule/attention_backward.h"

// The operands of each product: the keys' side stays, and the queries' side streams.
enum { TX_KEY_SIDE, TX_QUERY_SIDE };

typedef struct {
  tx_emitter *emitter;
  const tx_attention_backward *backward;
  const tx_lowered_attention_backward *lowered;
  const tx_attention_backward_params *params;
  tx_tiling products[2], results[TX_ATTENTION_OPERANDS];
  tx_head_tile sources[2][2]; // by product and side; one that is not read has no view
  tx_expr heads, key_tiles, steps, work_tiles;

  // What the code so far has declared.
  const char *config, *counters, *staging;
  tx_expr warp, head, key_tile;
  tx_epilogue_writer epilogues[TX_ATTENTION_OPERANDS];
  tx_work_tile work;
} tx_backward_writer;

// ---- attention_backward.c

// The tile of keys that has this place in the order of work tiles.
tx_expr tx_key_tile_at(const tx_backward_writer *writer, tx_expr place);
// Declares the `head`, `key_tile` and `work` of a work tile.
void tx_locate_key_tile(tx_backward_writer *writer, tx_expr number);
// Declares the lambda `name(step, ...)`, and opens its body. Gives the work tile at that step.
tx_work_tile tx_open_step_lambda(const tx_backward_writer *writer, const char *name, const char *parameters);
// The arguments `key_tile, key_tiles, steps, counters` of a main loop, where each step has so many counters.
const char *tx_ordering_arguments(const tx_backward_writer *writer, int counters);

// These stand before the first work tile, and after each.
void tx_begin_backward_epilogues(tx_backward_writer *writer);
void tx_emit_backward_epilogues(const tx_backward_writer *writer);

// ---- pairs.c: each declares the lambdas of these names.

// is_needed(step, key_tile)
void tx_define_is_needed(const tx_backward_writer *writer);
// is_whole(step), fetch(step, query, table)
void tx_define_step_tests(const tx_backward_writer *writer);
// `rows`, precompute(step), weigh(step, needs, table), derive(step, needs, table)
void tx_define_terms(const tx_backward_writer *writer);

// Whether a key of the tile is to be read; if not, it is zero.
tx_row_test tx_is_key_wanted;

void tx_emit_mma_attention_backward(tx_backward_writer *writer);
void tx_emit_wgmma_attention_backward(tx_backward_writer *writer);
