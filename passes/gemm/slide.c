#include "passes/gemm/slide.h"
#include "ir/affine.h"
#include "passes/edit.h"

typedef struct {
  tx_graph *graph;
  tx_expr value;
  int rank;
  tx_expr indices[TX_MAX_DOMAIN], subscripts[TX_MAX_DOMAIN]; // of the image, and in the sum
} image;

// Puts one index for `solved + other + phase`, if the value then no longer needs the index within `other`.
static bool try_combination(image *image, tx_term solved, tx_term other, tx_expr phase) {
  tx_graph *graph = image->graph;
  if (other.factor % solved.factor != 0 || !tx_is_multiple(phase, solved.factor))
    return false;
  tx_expr shift = tx_add(graph, tx_times(graph, other.atom, other.factor / solved.factor),
                         tx_binary(graph, TX_OP_FLOOR_DIVIDE, phase, tx_integer(graph, solved.factor))),
          place = tx_add(graph, solved.atom, shift);
  if (place->contents & TX_HAS_SIZE)
    return false;
  tx_expr index = tx_fresh_index(graph, tx_integer(graph, place->range.high - place->range.low + 1));
  tx_expr solution = tx_subtract(graph, tx_plus(graph, index, place->range.low), shift);
  tx_expr value = tx_substitute(graph, image->value, &solved.atom, &solution, 1);
  if (tx_mentions(graph, value, other.atom))
    return false;
  image->value = value;
  image->indices[image->rank] = index;
  image->subscripts[image->rank++] = tx_plus(graph, place, -place->range.low);
  return true;
}

static bool is_index_of(const tx_stage *sum, tx_expr atom, bool summed) {
  return atom->op == TX_OP_INDEX && atom->number < sum->depth && (atom->number >= sum->rank) == summed;
}

// Takes out the shift that a transposed convolution's phase gives its window (passes/conv/phases.h), or the
// part of a tap that is folded (passes/conv/fold.h). The latter stays in the image.
static tx_expr take_phase(tx_graph *graph, const tx_stage *sum, tx_affine *terms) {
  for (int k = 0; terms->count == 3 && k < terms->count; k++) {
    tx_term term = terms->terms[k];
    bool is_folded = term.atom->indices >> (sum->depth - 1);
    if (term.atom->contents & TX_HAS_DATA ||
        !(is_folded ||
          (term.atom->op == TX_OP_FLOOR_DIVIDE && !tx_varies_by_term(sum, term.atom) && term.factor == 1)))
      continue;
    terms->terms[k] = terms->terms[--terms->count];
    return is_folded ? tx_integer(graph, 0) : term.atom;
  }
  return tx_integer(graph, 0);
}

static bool combine_a_pair(image *image, const tx_stage *sum) {
  tx_exprs nodes = tx_nodes(image->graph, &image->value, 1);
  TX_EACH (node, nodes) {
    if ((*node)->type != TX_I64 || (*node)->op != TX_OP_ADD)
      continue;
    tx_affine terms = tx_affine_of(*node);
    tx_expr phase = take_phase(image->graph, sum, &terms);
    for (int first = 0; terms.count == 2 && first < 2; first++) {
      tx_term output = terms.terms[first], tap = terms.terms[1 - first];
      if (is_index_of(sum, output.atom, false) && is_index_of(sum, tap.atom, true) &&
          (try_combination(image, output, tap, phase) || try_combination(image, tap, output, phase)))
        return true;
    }
  }
  return false;
}

// The image may have elements that the sum never reads, so it may not check any.
tx_expr tx_as_sliding_read(tx_graph *graph, const tx_stage *sum, tx_expr value, bool is_filter) {
  image image = {.graph = graph, .value = value};
  while (!(value->contents & TX_HAS_CHECK) && combine_a_pair(&image, sum))
    continue;
  if (image.rank == 0 && (!is_filter || value->contents & TX_HAS_CHECK))
    return NULL;
  // Other outputs' indices go first, as a batch does, and the summed ones last, as channels do.
  tx_expr indices[TX_MAX_DOMAIN], subscripts[TX_MAX_DOMAIN];
  int rank = 0;
  for (int k = 0; k <= sum->depth; k++) {
    for (int pair = 0; k == sum->rank && pair < image.rank; pair++) {
      indices[rank] = image.indices[pair];
      subscripts[rank++] = image.subscripts[pair];
    }
    if (k < sum->depth && tx_mentions(graph, image.value, sum->domain[k])) {
      indices[rank] = subscripts[rank] = sum->domain[k];
      rank++;
    }
  }
  if (rank > TX_MAX_RANK)
    return NULL;
  return tx_read(graph, tx_placed_like(tx_stage_map(graph, value->type, indices, rank, image.value), sum),
                 subscripts);
}
