// a * b + c => fma(a, b, c), where nothing else can see the product.
//
// Left to the CUDA compiler, this would fuse `x * 0.3` into `x * 0.3 - max(x * 0.3)` but not into the
// maximum, and the largest element would not cancel. So a product stays if it has another user, and also
// where the other operand holds a statistic (a smaller computed tensor, or a maximum written out), which may
// be of the same product. And it stays where it is itself a multiple of a statistic: `x * 0.3 - max(x) * 0.3`
// must cancel too, and `x - sum(x) * (1 / N)` must remain a deviation from the mean.
#include "passes/edit.h"
#include "passes/passes.h"

enum { USED = 1, USED_AGAIN = 2, HAS_STATISTIC = 4 };

typedef struct {
  tx_graph *graph;
  tx_map facts, indices;
} contractor;

static tx_expr negated_if(tx_graph *graph, bool negate, tx_expr value) {
  return negate ? tx_unary(graph, TX_OP_NEGATE, value) : value;
}

static bool may_fuse(const contractor *contractor, tx_expr sum, int side) {
  tx_expr product = sum->operands[side];
  unsigned own = tx_bits_at(&contractor->facts, product),
           other = tx_bits_at(&contractor->facts, sum->operands[1 - side]);
  bool is_smaller = tx_bits_at(&contractor->indices, product) != tx_bits_at(&contractor->indices, sum);
  return !(own & USED_AGAIN) && !(other & HAS_STATISTIC) && !(own & HAS_STATISTIC && is_smaller);
}

static tx_expr contract_node(void *state, tx_expr original, tx_expr node) {
  const contractor *contractor = state;
  if ((node->op != TX_OP_ADD && node->op != TX_OP_SUBTRACT) || !tx_is_float(node->type))
    return node;
  for (int side = 0; side < 2; side++) {
    tx_expr product = node->operands[side], other = node->operands[1 - side];
    if (product->op != TX_OP_MULTIPLY || !may_fuse(contractor, original, side))
      continue;
    bool subtracts = node->op == TX_OP_SUBTRACT;
    tx_graph *graph = contractor->graph;
    return tx_apply(graph, TX_OP_FMA,
                    (tx_expr[]){negated_if(graph, subtracts && side == 1, product->operands[0]),
                                product->operands[1], negated_if(graph, subtracts && side == 0, other)});
  }
  return node;
}

static bool is_statistic(const tx_stage *stage, tx_expr node) {
  return node->op == TX_OP_READ ? node->stage->body && node->stage->rank < stage->depth : tx_is_extreme(node);
}

static void contract_stage(tx_graph *graph, tx_stage *stage) {
  contractor contractor = {.graph = graph, .indices = tx_indices_used(graph, stage)};
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  TX_EACH (at, nodes) {
    tx_expr node = *at;
    unsigned facts = is_statistic(stage, node) ? HAS_STATISTIC : 0;
    for (int k = 0; k < node->count; k++) {
      unsigned known = tx_bits_at(&contractor.facts, node->operands[k]);
      tx_set_bits(graph->context, &contractor.facts, node->operands[k],
                  known | (known & USED ? USED_AGAIN : USED));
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
