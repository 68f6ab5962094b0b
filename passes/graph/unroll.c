// Unrolling makes a reduction the map that joins its terms one by one:
//
//   sum[k < 3](t[i, k])  =>  t[i, 0] + t[i, 1] + t[i, 2]
//
// There are three reasons to, each at its own place in the pipeline.
#include "passes/graph/unroll.h"
#include "ir/analysis/rounding.h"
#include "passes/conv/prepare.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"
#include "passes/sort/ranks.h"

typedef struct {
  int terms, nodes;
} unroll_limit;

// It is short, up to a 3 x 3 stencil. As a map it fuses with anything.
static const unroll_limit SHORT = {.terms = 9, .nodes = 256};

// It is made for all pairs, only to be reduced again, as the squared distance under an argmin is. As a map it
// goes into its readers, and never reaches memory. A thread must hold a row's operands in registers.
static const unroll_limit ALL_PAIRS = {.terms = 64, .nodes = 1024};

// It is over a window, up to 7 x 7, that slides along contiguous data, as in a depthwise convolution or a
// pooling with channels first. In a map a thread takes neighbouring outputs, whose windows share their loads.
static const unroll_limit WINDOW = {.terms = 49, .nodes = 2048};

// False if it is beyond the limit, finds a position, is segmented or has a template of its own.
static bool unroll(tx_graph *graph, tx_stage *reduction, unroll_limit limit) {
  tx_expr terms = tx_count_terms(graph, reduction);
  if (tx_finds_position(reduction->combine) || reduction->length || reduction->is_direct ||
      !tx_is_constant(terms) || terms->value.integer > limit.terms ||
      terms->value.integer * tx_stage_nodes(graph, reduction).count > limit.nodes)
    return false;
  tx_become_map(graph, reduction, tx_unrolled(graph, reduction, reduction->domain));
  return true;
}

void tx_unroll_if_short(tx_graph *graph, tx_stage *reduction) {
  if (tx_most_points(reduction, tx_reduced_indices(reduction)) <= SHORT.terms &&
      !tx_is_better_as_convolution(graph, reduction))
    unroll(graph, reduction, SHORT);
}

// ---- All pairs

// Readers may have a few components for each pair.
enum { MOST_COMPONENTS = 4, LEAST_REUSE = 8, RARELY = 64, FEWEST_PAIRS = 1 << 14 };

static bool is_for_all_pairs(tx_graph *graph, const tx_stage *stage) {
  int64_t pairs = tx_stage_elements(stage);
  tx_stages inputs = tx_stage_inputs(graph, stage);
  TX_EACH (input, inputs)
    if (tx_stage_elements(*input) > pairs / 2)
      return false;
  return tx_is_at_least(graph, (double)pairs, FEWEST_PAIRS);
}

// Whether all readers reduce it by far, or are maps of which that is known. Others may take a few
// elements, as of the nearest neighbours their distances.
static bool is_only_reduced(tx_graph *graph, const tx_stage *stage, const tx_usage *usage,
                            const bool *only_reduced) {
  double pairs = (double)tx_stage_elements(stage);
  bool is_reduced = false;
  TX_EACH (use, usage[stage->id].uses) {
    const tx_stage *reader = use->reader;
    if (reader->kind == TX_STAGE_MAP && tx_stage_points(reader) * RARELY <= pairs)
      continue;
    is_reduced = true;
    bool reduces =
        (reader->kind == TX_STAGE_REDUCE && (double)tx_stage_elements(reader) * LEAST_REUSE <= pairs) ||
        tx_reduces_its_keys(graph, reader, &usage[reader->id]);
    if (tx_stage_points(reader) > pairs * MOST_COMPONENTS ||
        !(reduces || (reader->kind == TX_STAGE_MAP && only_reduced[reader->id])))
      return false;
  }
  return is_reduced && !usage[stage->id].is_result;
}

// As a transposed convolution does whose windows lie apart. Unrolled, it would load both factors of each
// term.
static bool picks_taps(tx_graph *graph, const tx_stage *sum) {
  tx_exprs remainders = tx_find_nodes(graph, sum->body, TX_OP_MODULO);
  TX_EACH (remainder, remainders)
    if (tx_is_grouping(*remainder) && !tx_varies_by_term(sum, *remainder))
      return tx_is_product(graph, sum);
  return false;
}

void tx_unroll_all_pairs(tx_graph *graph) {
  const tx_usage *usage = tx_find_uses(graph);
  bool *only_reduced = TX_NEW_ARRAY(graph->context, bool, graph->stages.count);
  for (int k = graph->stages.count - 1; k >= 0; k--)
    only_reduced[k] = is_only_reduced(graph, graph->stages.items[k], usage, only_reduced);
  tx_stages stages = tx_outer_stages(graph);
  TX_EACH (at, stages) {
    tx_stage *stage = *at;
    if (only_reduced[stage->id] && stage->kind == TX_STAGE_REDUCE && is_for_all_pairs(graph, stage) &&
        !picks_taps(graph, stage))
      stage->must_inline = unroll(graph, stage, ALL_PAIRS);
    TX_EACH (use, usage[stage->id].uses)
      use->reader->must_inline |= stage->must_inline && use->reader->kind == TX_STAGE_MAP &&
                                  tx_stage_points(use->reader) * RARELY > tx_stage_points(stage);
  }
}

// ---- Windows

// Whether a read's last subscript slides: it has both an output's index and a reduced one. Of a short window,
// any subscript may.
static bool has_window(tx_graph *graph, const tx_stage *stage) {
  bool is_short = tx_most_points(stage, tx_reduced_indices(stage)) <= SHORT.terms;
  tx_exprs reads = tx_find_nodes(graph, stage->body, TX_OP_READ);
  TX_EACH (read, reads)
    for (int k = is_short ? 0 : TX_MAX((*read)->count - 1, 0); k < (*read)->count; k++) {
      tx_expr subscript = (*read)->operands[k];
      if (tx_varies_by_term(stage, subscript) && subscript->indices & tx_output_indices(stage) &&
          !(subscript->contents & TX_HAS_DATA))
        return true;
    }
  return false;
}

void tx_unroll_windows(tx_graph *graph) {
  tx_stages stages = tx_outer_stages(graph);
  TX_EACH (stage, stages)
    if ((*stage)->kind == TX_STAGE_REDUCE && !(*stage)->precision_parts && has_window(graph, *stage))
      unroll(graph, *stage, WINDOW);
}
