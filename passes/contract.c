// a * b + c => fma(a, b, c), where nothing else can see the product.
//
// Left to the CUDA compiler, this would fuse `x * 0.3` into `x * 0.3 - max(x * 0.3)` but not into the maximum, and
// the largest element would not cancel. So a product stays if it has another user, and also where the other
// operand holds a smaller computed tensor, which may be a statistic of the same product written out again.
#include "passes/edit.h"
#include "passes/passes.h"

enum { USED = 1, USED_AGAIN = 2, HAS_STATISTIC = 4 };

typedef struct {
  tx_graph *graph;
  tx_map facts;
} contractor;

static tx_expr negated_if(tx_graph *graph, bool negate, tx_expr value) {
  return negate ? tx_unary(graph, TX_OP_NEGATE, value) : value;
}

static tx_expr contract_node(void *state, tx_expr original, tx_expr node) {
  const contractor *contractor = state;
  if ((node->op != TX_OP_ADD && node->op != TX_OP_SUBTRACT) || !tx_is_float(node->type))
    return node;
  for (int side = 0; side < 2; side++) {
    tx_expr product = node->operands[side], other = node->operands[1 - side];
    if (product->op != TX_OP_MULTIPLY || tx_bits_at(&contractor->facts, original->operands[side]) & USED_AGAIN ||
        tx_bits_at(&contractor->facts, original->operands[1 - side]) & HAS_STATISTIC)
      continue;
    bool subtracts = node->op == TX_OP_SUBTRACT;
    tx_graph *graph = contractor->graph;
    return tx_apply(graph, TX_OP_FMA, (tx_expr[]){negated_if(graph, subtracts && side == 1, product->operands[0]), product->operands[1],
                                                  negated_if(graph, subtracts && side == 0, other)});
  }
  return node;
}

static void contract_stage(tx_graph *graph, tx_stage *stage) {
  contractor contractor = {.graph = graph};
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  TX_EACH (at, nodes) {
    tx_expr node = *at;
    bool is_statistic = node->op == TX_OP_READ && node->stage->body && node->stage->rank < stage->depth;
    unsigned facts = is_statistic ? HAS_STATISTIC : 0;
    for (int k = 0; k < node->count; k++) {
      unsigned known = tx_bits_at(&contractor.facts, node->operands[k]);
      tx_set_bits(graph->context, &contractor.facts, node->operands[k], known | (known & USED ? USED_AGAIN : USED));
      facts |= known & HAS_STATISTIC;
    }
    tx_set_bits(graph->context, &contractor.facts, node, facts);
  }
  tx_stage_rewrite(graph, stage, contract_node, &contractor);
}

void tx_contract(tx_graph *graph) {
  TX_EACH (stage, graph->stages)
    contract_stage(graph, *stage);
}
