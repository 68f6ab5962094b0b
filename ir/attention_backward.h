// The backward pass of an attention (ir/attention.h), as a composite stage. It computes the scores again, and
// the gradient by the weights from `upstream`, that by the attention's output. All else is element-wise work
// on those two, and sums of it:
//
//   scores[q, j]           = sum[d](queries[q, d] * keys[q, j, d])
//   weight_gradients[q, j] = sum[e](upstream[q, e] * values[q, j, e])
//   mask[q, j]             where it fails, all terms are zero
//   key_mask[q, j]         the same for all queries that share their keys; where it fails, so does the mask
//   verdicts[q, j]         of the mask, as in the forward pass
//   center[q]              is subtracted from the scores; it is zero unless they are huge
//   weights[q, j]          an exponential of the scores
//   terms[q, j]            maps, one for each result
//
//   gradients[TX_QUERIES][q, d] = sum[j](term * where(key_mask, keys[q, j, d], 0))
//   gradients[TX_KEYS][q, j, d] = sum[shared](term * queries[q, d])
//   gradients[TX_VALUES][q, j, e] = sum[shared](term * upstream[q, e])
//
// Any other result is `sum[shared](term)`, as for a slope, or a term itself, as for a bias. Such a term is
// written only where the mask holds, and may be read only there.
#pragma once

#include "ir/attention.h"

// What each inner stage is for. All but the scores may be NULL.
typedef struct tx_attention_backward {
  tx_stage *scores, *weight_gradients, *mask, *key_mask, *verdicts, *center, *weights;
  tx_stage *terms[TX_ATTENTION_OPERANDS], *gradients[TX_ATTENTION_OPERANDS];
  unsigned shared; // as bits, axes of a query along which the keys and values stay the same
  int row;         // the one of those that tiles extend along; the queries' gradient has it last but one
} tx_attention_backward;

// The same with each stage replaced by its copy.
const tx_attention_backward *
tx_clone_attention_backward(tx_context *context, const tx_attention_backward *original, const tx_map *copies);

// Keys by queries, or values by upstream gradients, over the first axes of `scores` and `depth`. The keys are
// the rows. Returns, as bits, the operands that are no views; one that is NULL counts as a view.
unsigned tx_find_pair_form(tx_graph *graph, const tx_stage *scores, int row, tx_expr depth,
                           const tx_expr operands[2], tx_product_form *form);

// Those two forms for stages that the passes have prepared, by TX_QK and TX_PV.
const tx_product_form *tx_forms_of_attention_backward(tx_graph *graph, const tx_attention_backward *backward);
