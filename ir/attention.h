// Attention: two products joined through an index j, the key. With q for all the indices of a query, it is a
// composite stage with this body, whose last three are its results:
//
//   scores[q, j]     = sum[d](queries[q, d] * keys[q, j, d])
//   modified_scores[q, j], mask[q, j], gates[q, j]    maps, of which only the first reads `scores`
//   value_mask[q, j]                                  a map, the same for all queries that share their values
//   verdicts[q, j]                                    a map, which tells the kernel of the mask around a pair
//   row_max[q]       = max[j](modified_scores where the mask holds)
//   row_sum[q]       = sum[j](weight)
//   output[q, e]     = sum[j](weight * gates * where(value_mask, values[q, j, e], 0))
//
// Where the mask holds, a weight is exp(scale * (modified_scores - row_max)), with 0 for an infinite maximum;
// or, if there is no row_max, the modified score itself. Elsewhere it is 0.
//
// In split precision, the products' `precision_parts` are those of the weights. Each operand has as many,
// joined by tx_join_parts, or is a single read of bf16. Keys and values may also be reads of bytes, or
// conversions to 16 bits of some work on such a read.
#pragma once

#include "ir/plan/product.h"

// A verdict is of a granule: so many indices, from a multiple of that on, along each axis of a tile.
enum { TX_GRANULE = 64 };
typedef enum { TX_HOLDS_NEVER, TX_HOLDS_SOMETIMES, TX_HOLDS_ALWAYS } tx_granule_verdict;

// What each inner stage is for.
typedef struct tx_attention {
  tx_stage *scores, *modified_scores, *output;
  tx_stage *mask, *gates, *value_mask, *verdicts, *row_max, *row_sum; // each may be NULL
  double scale;
  bool row_sum_is_gated; // the row sum has the gates too
  bool has_wide_weights; // they may lie outside the range of the values' type
  bool has_short_pages;  // of keys or values, which TMA cannot move
  bool has_byte_cache;   // keys or values have 8 bits, and the kernel widens them
  // The values are the keys' elements from `first_value` on, and whatever `value_mask` hides has no weight.
  bool has_values_in_keys;
  int first_value;
} tx_attention;

// The same with each stage replaced by its copy.
const tx_attention *tx_clone_attention(tx_context *context, const tx_attention *original,
                                       const tx_map *copies);

typedef enum { TX_QUERIES, TX_KEYS, TX_VALUES, TX_ATTENTION_OPERANDS } tx_attention_operand;

// The two products, Q K^T and P V, which share the axes of a query and their rows. The first has the keys as
// its columns, and the second as its depth. The composite's last axis is the value axis, e.
enum { TX_QK, TX_PV };

// TMA moves a page to a swizzled tile if it has a multiple of the first. No tile has more keys than the
// second.
enum { TX_SHORTEST_TMA_PAGE = 8, TX_LONGEST_PAGE = 128 };

// One warp has the registers for the output of heads up to the first size. In an attention with a **large**
// head, two warps take the same queries, each with a slice of the values.
enum { TX_LARGEST_PLAIN_HEAD = 256, TX_LARGEST_KEY = 576, TX_LARGEST_VALUE = 2 * TX_LARGEST_PLAIN_HEAD };
static inline bool tx_has_large_head(const tx_product_form forms[2]) {
  const tx_product_form *qk = &forms[TX_QK], *pv = &forms[TX_PV];
  return TX_MAX(tx_axis_size(qk, qk->depth), tx_axis_size(pv, pv->column)) > TX_LARGEST_PLAIN_HEAD;
}

// As tx_find_view, for keys or values, which run along these two axes. Where data chooses them, it is enough
// that they lie evenly within each page of some power of two. Such a view has no zeros beyond the last key.
bool tx_find_key_view(tx_graph *graph, const tx_product_form *form, tx_expr read, int head, int key,
                      tx_view *view);
// Whether a tile may so have keys that do not exist, and are not zero.
bool tx_overruns_keys(const tx_product_form *form, const tx_view *view);
static inline bool tx_has_short_pages(const tx_view *view) {
  return view->page > 0 && view->page < TX_SHORTEST_TMA_PAGE;
}

static inline bool tx_has_bytes(const tx_view *view) { return tx_type_bytes(view->parts[0]->type) == 1; }

// Finds both forms, given the operands over the axes. Returns, as bits, the operands that are no views.
unsigned tx_find_attention_forms(tx_graph *graph, const tx_stage *scores, tx_expr value_axis,
                                 const tx_expr operands[TX_ATTENTION_OPERANDS], tx_product_form forms[2]);

// The same for stages that the passes have prepared.
const tx_product_form *tx_forms_of_attention(tx_graph *graph, const tx_attention *attention);
