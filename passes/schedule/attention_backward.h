// Attention's backward pass, as passes/attention has prepared it. A tile's rows are keys, and its columns
// queries.
#pragma once

#include "ir/attention_backward.h"
#include "passes/schedule/tensor_core.h"

// All expressions are over the forms' axes. Those of pairs have these variables: the results of the two
// products, `mask`, `center`, `condition`, `weight` and the `query_values`.
typedef struct {
  const tx_product_form *forms;  // keys by queries, and values by upstream gradients
  int head_blocks[2];            // the swizzled tiles that a head of each spans
  tx_pair_variable mask, center; // their values may be NULL
  tx_pair_variable condition;    // a costly one, or with no value
  tx_pair_variable weight;       // its value is NULL unless the terms need no more of the scores than it
  TX_VECTOR(tx_pair_variable) query_values; // that all keys share, and that come through shared memory
  tx_expr key_mask, verdicts;               // or NULL

  tx_expr terms[TX_ATTENTION_OPERANDS]; // of each gradient that is wanted
  TX_VECTOR(tx_pair_variable) sums;     // the results that are sums for each key, with their terms
  TX_VECTOR(tx_kernel_store) stored_terms;

  tx_product_form result_forms[TX_ATTENTION_OPERANDS];
  tx_epilogue epilogues[TX_ATTENTION_OPERANDS]; // the queries' has only its store
  tx_kernel per_key;                            // the stores that follow from the sums
} tx_lowered_attention_backward;

typedef struct {
  tx_tile_params tile;
  int key_stages;
  // Work tiles go through so many heads for one tile of keys before they take the next. That spaces out the
  // blocks that add to the same queries' gradient in turn, but the L2 cache must hold all those heads.
  int interleaved_heads;
  // Tiles of keys go from last to first, and steps the other way. Then nobody waits for its turn behind the
  // first keys, which under some masks have far more queries than the others.
  bool reversed;
  int key_stage_bytes, stage_bytes;
  int query_offset, transposed_offset, tables, headers, barriers; // in shared memory
} tx_attention_backward_params;

// As tx_split_attention_fits, with the tiles of the gradient by the output too.
bool tx_split_backward_fits(const tx_target *target, const int *tiles, int upstream);

double tx_estimate_attention_backward(const tx_access_analysis *analysis);
void tx_lower_attention_backward(const tx_access_analysis *analysis, tx_kernel *kernel);
void tx_list_attention_backward(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_attention_backward(tx_writer *text, const tx_kernel *kernel, const void *params);
