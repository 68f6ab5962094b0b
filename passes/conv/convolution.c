#include "passes/conv/convolution.h"
#include "ir/affine.h"
#include "passes/edit.h"
#include <stdlib.h>

// Without a window, the filter is known by being this many times smaller than the image.
enum { SMALL_FILTER = 4 };
enum { FEWEST_PIXEL_INDICES = 3, MOST_OUTPUTS_PER_TERM = 64 };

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

// A group's channels are no window, since the filter has the group too. Gives the number of dimensions in
// which the image's pixels are skipped, with no window.
static int find_windows(tx_graph *graph, const tx_stage *sum, tx_convolution *found) {
  int skipped = 0;
  for (int k = 0; k < found->image->count; k++) {
    tx_expr subscript = found->image->operands[k];
    int slide = find_finest(graph, sum, subscript, tx_output_indices(sum) & ~found->filter->indices),
        tap = find_finest(graph, sum, subscript, tx_reduced_indices(sum) & found->filter->indices);
    if (slide >= 0 && tap >= 0) {
      found->slide = slide;
      found->tap = tap;
      found->taps |= 1U << tap;
    } else {
      skipped += slide >= 0 && tx_stride_along(graph, subscript, sum->domain[slide]) > 1;
    }
    found->channel = slide >= 0 ? -1 : find_finest(graph, sum, subscript, ~0U);
  }
  return skipped;
}

int tx_longest_index(const tx_stage *sum, unsigned indices) {
  int longest = -1;
  for (int k = 0; k < sum->depth; k++)
    if (indices >> k & 1 && tx_size_along(sum, k) >= (longest < 0 ? 2 : tx_size_along(sum, longest)))
      longest = k;
  return longest;
}

bool tx_is_filter_gradient(const tx_stage *sum, const tx_convolution *convolution) {
  if (convolution->taps)
    return tx_size_along(sum, convolution->tap) > tx_size_along(sum, convolution->slide);
  unsigned image = convolution->image->indices, filter = convolution->filter->indices;
  return __builtin_popcount(image & filter & tx_reduced_indices(sum)) >= FEWEST_PIXEL_INDICES &&
         convolution->filters >= 0 && tx_longest_index(sum, image & ~filter & tx_output_indices(sum)) >= 0 &&
         tx_most_points(sum, tx_reduced_indices(sum)) * MOST_OUTPUTS_PER_TERM >
             (double)tx_stage_elements(sum);
}

static bool try_operands(tx_graph *graph, const tx_stage *sum, tx_expr image, tx_expr filter,
                         bool is_transposed, tx_convolution *found) {
  *found = (tx_convolution){
      image, filter, .slide = -1, .tap = -1,
      .filters = tx_longest_index(sum, filter->indices & ~image->indices & tx_output_indices(sum))};
  int skipped = find_windows(graph, sum, found);
  if (!found->taps && !is_transposed && tx_is_filter_gradient(sum, found))
    return true;
  if (!found->taps)
    return is_transposed ? tx_stage_elements(image->stage) >= SMALL_FILTER * tx_stage_elements(filter->stage)
                         : skipped > 1 && found->filters >= 0 && tx_varies_by_term(sum, image);
  return filter->indices & ~found->taps;
}

// Of a factor's reads, the last with the most indices; or NULL.
static tx_expr main_read(tx_graph *graph, tx_expr factor) {
  tx_expr found = NULL;
  tx_exprs reads = tx_find_nodes(graph, factor, TX_OP_READ);
  TX_EACH (read, reads)
    if (!found || __builtin_popcount((*read)->indices) >= __builtin_popcount(found->indices))
      found = *read;
  return found;
}

static bool gathers(tx_expr read) {
  for (int k = 0; k < read->count; k++)
    if (read->operands[k]->contents & TX_HAS_DATA && read->operands[k]->indices)
      return true;
  return false;
}

bool tx_find_convolution(tx_graph *graph, const tx_stage *sum, bool is_transposed, tx_convolution *found) {
  if (!tx_is_plain_sum(sum) || !tx_is_float(sum->type) || tx_guarded_term(sum)->op != TX_OP_MULTIPLY ||
      sum->body->contents & TX_HAS_CHECK)
    return false;
  tx_exprs reads = tx_find_nodes(graph, sum->body, TX_OP_READ);
  TX_EACH (read, reads)
    if (gathers(*read))
      return false;
  tx_expr left = main_read(graph, tx_guarded_term(sum)->operands[0]),
          right = main_read(graph, tx_guarded_term(sum)->operands[1]);
  if (!left || !right)
    return false;
  tx_convolution other;
  bool is_found = try_operands(graph, sum, left, right, is_transposed, found);
  if (!try_operands(graph, sum, right, left, is_transposed, &other))
    return is_found;
  *found = is_found && (found->taps || !other.taps) ? *found : other;
  return true;
}
