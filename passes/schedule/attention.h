// Attention, as passes/attention has prepared it. Tiles are of queries by keys, and splits are along the
// keys.
#pragma once

#include "ir/attention.h"
#include "passes/schedule/tensor_core.h"

// Of shared memory, in which the producer tells the other warps what an irregular mask needs.
enum { TX_NOTICE_BYTES = 96 };

typedef struct {
  const tx_product_form *forms;           // of the two products, over whose axes all expressions are
  int head_blocks[TX_ATTENTION_OPERANDS]; // the swizzled tiles that a head spans in 16 bits, with any padding
  int slices;                             // of the values, each with warps of its own
  bool is_widened[TX_ATTENTION_OPERANDS]; // it arrives as bytes
  int precision_parts, parts[TX_ATTENTION_OPERANDS]; // of the weights, and of each operand
  tx_expr mask, score, gate, value_mask, verdicts;   // the values of those stages, or NULL
  tx_pair_variable condition;                        // a costly part of the gate; its value may be NULL
  bool is_ragged; // data, such as their lengths, leaves some heads more keys than others
  // Besides those, masks with verdicts or gaps. The tiles that they need are sought out one by one, and
  // blocks take work tiles as they become free.
  bool is_irregular;
  tx_epilogue epilogue; // of the output
  tx_kernel per_query;  // the stores that have no index of a value
} tx_lowered_attention;

// Those that one warp has accumulators for.
static inline int tx_output_columns(const tx_lowered_attention *lowered) {
  return lowered->head_blocks[TX_VALUES] / lowered->slices * TX_SWIZZLE_COLUMNS;
}

// The swizzled tiles that a head spans as it arrives.
static inline int tx_loaded_blocks(const tx_lowered_attention *lowered, tx_attention_operand which) {
  return (int)tx_divide_up(lowered->head_blocks[which], lowered->is_widened[which] ? 2 : 1);
}

typedef struct {
  tx_tile_params tile;
  bool paired;   // a block takes tiles of queries in pairs from both ends, to even out a triangular mask
  bool is_dealt; // each block has an equal share of all the heads' tiles of keys, as in stream-K
  int fewest_key_tiles;  // of a split
  int interleaved_heads; // work tiles go through so many for one tile of queries before they take the next
  // In shared memory: each operand's first tile and its size, and the distance between stages where keys and
  // values share them.
  int offsets[TX_ATTENTION_OPERANDS], bytes[TX_ATTENTION_OPERANDS], stage_bytes;
  int widened[TX_ATTENTION_OPERANDS]; // the one tile of 16 bits that bytes are widened to
  int handover;                       // where one warpgroup leaves its weights for the other slice's
  int key_barriers, value_barriers, landed_barriers; // from the queries' on; the last only with a value mask
  int notices;                                       // likewise, under an irregular mask
} tx_attention_params;

// Whether there is a schedule in split precision, where the parts of each operand's head span so many
// swizzled tiles.
bool tx_split_attention_fits(const tx_target *target, const int *tiles);

double tx_estimate_attention(const tx_access_analysis *analysis);
void tx_lower_attention(const tx_access_analysis *analysis, tx_kernel *kernel);
void tx_list_attention(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_attention(tx_writer *text, const tx_kernel *kernel, const void *params);
