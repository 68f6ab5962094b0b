#include "passes/conv/convolution.h"
#include "ir/affine.h"
#include "passes/edit.h"
#include <stdlib.h>

// Of these indices, the one that moves a subscript by the shortest even steps; or -1.
static int find_finest(tx_graph *graph, const tx_stage *sum, tx_expr subscript, unsigned indices) {
  int finest = -1;
  int64_t least = TX_UNEVEN_STRIDE;
  for (int k = 0; k < sum->depth; k++) {
    int64_t stride = indices >> k & 1 ? llabs(tx_stride_along(graph, subscript, sum->domain[k])) : 0;
    if (stride > 0 && stride < least) {
      least = stride;
      finest = k;
    }
  }
  return finest;
}

// A group's channels are no window, since the filter has the group too. Gives all the taps, as bits.
static unsigned find_windows(tx_graph *graph, const tx_stage *sum, tx_convolution *found) {
  unsigned taps = 0;
  for (int k = 0; k < found->image->count; k++) {
    tx_expr subscript = found->image->operands[k];
    int slide = find_finest(graph, sum, subscript, tx_output_indices(sum) & ~found->filter->indices),
        tap = find_finest(graph, sum, subscript, tx_reduced_indices(sum) & found->filter->indices);
    if (slide >= 0 && tap >= 0) {
      found->slide = slide;
      found->tap = tap;
      taps |= 1U << tap;
    }
    found->channel = slide >= 0 ? -1 : find_finest(graph, sum, subscript, ~0U);
  }
  return taps;
}

static int find_longest(const tx_stage *sum, unsigned indices) {
  int longest = -1;
  for (int k = 0; k < sum->depth; k++)
    if (indices >> k & 1 && tx_size_along(sum, k) >= (longest < 0 ? 2 : tx_size_along(sum, longest)))
      longest = k;
  return longest;
}

static bool try_operands(tx_graph *graph, const tx_stage *sum, tx_expr image, tx_expr filter,
                         tx_convolution *found) {
  *found = (tx_convolution){image, filter,
                            .filters = find_longest(sum, filter->indices & ~image->indices &
                                                             tx_output_indices(sum))};
  unsigned taps = find_windows(graph, sum, found);
  return taps && filter->indices & ~taps;
}

static bool gathers(tx_expr read) {
  for (int k = 0; k < read->count; k++)
    if (read->operands[k]->contents & TX_HAS_DATA && read->operands[k]->indices)
      return true;
  return false;
}

bool tx_find_convolution(tx_graph *graph, const tx_stage *sum, tx_convolution *found) {
  if (!tx_is_plain_sum(sum) || !tx_is_float(sum->type) || tx_guarded_term(sum)->op != TX_OP_MULTIPLY ||
      sum->body->contents & TX_HAS_CHECK)
    return false;
  tx_exprs reads = tx_find_nodes(graph, sum->body, TX_OP_READ);
  TX_EACH (read, reads)
    if (gathers(*read))
      return false;
  TX_EACH (image, reads)
    TX_EACH (filter, reads)
      if (try_operands(graph, sum, *image, *filter, found))
        return true;
  return false;
}
