// Recognises a convolution: a sum of products in which a window slides over one factor, the image, and not
// over the other, the filter. The filter's gradient is one too, with the output's gradient for a filter.
#pragma once

#include "ir/graph.h"

// With fewer terms, it is left as it is spelled.
enum { TX_LEAST_CONVOLUTION = 1 << 17 };

// Indices are given by their numbers.
typedef struct {
  tx_expr image, filter; // reads
  int slide, tap;        // an output index and a summed one that meet in the image's last window
  unsigned taps;         // those of all its windows, as bits
  int filters;           // the longest output index that only the filter has, or -1
  int channel;           // the index along which the image is contiguous, unless that slides; or -1
} tx_convolution;

// It needs no taps if it `is_transposed`, skips pixels in several dimensions and has several filters, or
// is a filter's gradient; `slide` and `tap` are then -1. A stencil, whose one filter has nothing but taps,
// does not count.
bool tx_find_convolution(tx_graph *graph, const tx_stage *sum, bool is_transposed, tx_convolution *found);

// Its window is longer than the way that it slides. With none, it sums over a batch and several dimensions of
// pixels, for few outputs.
bool tx_is_filter_gradient(const tx_stage *sum, const tx_convolution *convolution);

static inline int64_t tx_size_along(const tx_stage *stage, int index) {
  return tx_extent(stage->domain[index])->range.high;
}
// Of these indices, the last with the most values; -1 if none has several.
int tx_longest_index(const tx_stage *sum, unsigned indices);
