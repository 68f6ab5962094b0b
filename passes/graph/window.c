// A reduction over a small window that slides along contiguous data, such as a depthwise convolution or a
// pooling with channels first, is written out. As a map, a thread takes neighbouring outputs, whose windows
// share their loads.
#include "passes/edit.h"
#include "passes/passes.h"

enum { MOST_TERMS = 49, MOST_NODES = 2048 };

// Whether a read's last subscript slides: it has both an output's index and a reduced one.
static bool has_window(tx_graph *graph, const tx_stage *stage) {
  tx_map used = tx_indices_used(graph, stage);
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  TX_EACH (node, nodes) {
    if ((*node)->op != TX_OP_READ || (*node)->count == 0)
      continue;
    tx_expr last = (*node)->operands[(*node)->count - 1];
    unsigned indices = tx_bits_at(&used, last);
    if (indices >> stage->rank && indices & ((1U << stage->rank) - 1) && !(last->contents & TX_HAS_DATA))
      return true;
  }
  return false;
}

void tx_unroll_windows(tx_graph *graph) {
  TX_EACH (stage, graph->stages)
    if ((*stage)->kind == TX_STAGE_REDUCE && !(*stage)->precision_parts && has_window(graph, *stage))
      tx_unroll_reduction(graph, *stage, MOST_TERMS, MOST_NODES);
}
