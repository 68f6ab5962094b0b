// a * b + c => fma(a, b, c), where nothing else can see the product.
//
// Left to the CUDA compiler, this would fuse `x * 0.3` into `x * 0.3 - max(x * 0.3)` but not into the
// maximum, and the largest element would not cancel. A statistic is a smaller computed tensor, or a maximum
// that is written out. A product stays
//   - if it has another user;
//   - if the other operand holds a statistic, which may be of the same product;
//   - if the other has the same factor, as in `x * 0.3 - max(x) * 0.3`;
//   - if it only scales a statistic, so that `x - sum(x) * (1 / N)` remains a deviation from the mean.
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

static bool share_a_factor(tx_expr a, tx_expr b) {
  if (a->op != TX_OP_MULTIPLY || b->op != TX_OP_MULTIPLY)
    return false;
  const tx_expr *first = a->operands, *second = b->operands;
  return first[0] == second[0] || first[0] == second[1] || first[1] == second[0] || first[1] == second[1];
}

static bool may_fuse(const contractor *contractor, tx_expr sum, int side) {
  tx_expr product = sum->operands[side];
  unsigned own = tx_bits_at(&contractor->facts, product),
           other = tx_bits_at(&contractor->facts, sum->operands[1 - side]);
  bool is_smaller = tx_bits_at(&contractor->indices, product) != tx_bits_at(&contractor->indices, sum);
  return !(own & USED_AGAIN) && !(other & HAS_STATISTIC) && !(own & HAS_STATISTIC && is_smaller) &&
         !share_a_factor(sum->operands[0], sum->operands[1]);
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

// `extremes` says by stage id which hold a maximum or minimum, or pass one on.
static bool is_statistic(const tx_stage *stage, tx_expr node, const bool *extremes) {
  if (node->op != TX_OP_READ)
    return tx_is_extreme(node);
  return node->stage->body && (node->stage->rank < stage->depth || extremes[node->stage->id]);
}

static bool may_pass_on(tx_expr body) {
  return body->op == TX_OP_MAX || body->op == TX_OP_MIN || body->op == TX_OP_SELECT || body->op == TX_OP_READ;
}

static void contract_stage(tx_graph *graph, tx_stage *stage, bool *extremes) {
  contractor contractor = {.graph = graph, .indices = tx_indices_used(graph, stage)};
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  TX_EACH (at, nodes) {
    tx_expr node = *at;
    unsigned facts = is_statistic(stage, node, extremes) ? HAS_STATISTIC : 0;
    for (int k = 0; k < node->count; k++) {
      unsigned known = tx_bits_at(&contractor.facts, node->operands[k]);
      tx_set_bits(graph->context, &contractor.facts, node->operands[k],
                  known | (known & USED ? USED_AGAIN : USED));
      facts |= known & HAS_STATISTIC;
    }
    tx_set_bits(graph->context, &contractor.facts, node, facts);
  }
  extremes[stage->id] =
      stage->kind == TX_STAGE_MAP
          ? may_pass_on(stage->body) && tx_bits_at(&contractor.facts, stage->body) & HAS_STATISTIC
          : stage->combine == TX_COMBINE_MAX || stage->combine == TX_COMBINE_MIN;
  tx_stage_rewrite(graph, stage, contract_node, &contractor);
}

void tx_contract(tx_graph *graph) {
  bool *extremes = TX_NEW_ARRAY(graph->context, bool, graph->stages.count);
  TX_EACH (stage, graph->stages)
    contract_stage(graph, *stage, extremes);
}
