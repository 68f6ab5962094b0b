#include "ir/analysis/factors.h"

// Shared operands make a term's tree exponentially larger than its DAG.
enum { MOST_SPLITS = 16 };

typedef struct {
  tx_graph *graph;
  tx_split_test *splits;
  tx_factor_test *leaves;
  void *state;
  tx_factors *found;
  int room; // for more splits
} factoriser;

static void list(factoriser *f, tx_factor factor) {
  tx_expr node = factor.value;
  bool splits =
      factor.op == TX_OP_MULTIPLY && (f->splits ? f->splits(f->state, node) : node->op == TX_OP_MULTIPLY);
  if (!splits || f->room-- <= 0) {
    TX_PUSH(f->graph->context, *f->found, factor);
    return;
  }
  for (int k = 0; k < node->count; k++)
    list(f, (tx_factor){node->operands[k], k ? node->op : TX_OP_MULTIPLY});
}

tx_factors tx_list_factors(tx_graph *graph, tx_expr term, tx_split_test *splits, void *state) {
  tx_factors found = {0};
  list(&(factoriser){graph, splits, NULL, state, &found, MOST_SPLITS}, (tx_factor){term, TX_OP_MULTIPLY});
  return found;
}

static bool try_taking(const factoriser *f, tx_factor *factor) {
  bool leaves = f->leaves(f->state, factor);
  if (leaves)
    TX_PUSH(f->graph->context, *f->found, *factor);
  return leaves;
}

static tx_expr take(factoriser *f, tx_expr term) {
  tx_factor whole = {term, TX_OP_MULTIPLY};
  if (try_taking(f, &whole))
    return NULL;
  tx_op op = whole.value->op;
  const tx_expr *operands = whole.value->operands;
  if ((op != TX_OP_MULTIPLY && op != TX_OP_DIVIDE && op != TX_OP_NEGATE) || f->room-- <= 0)
    return term;
  if (op != TX_OP_MULTIPLY) {
    tx_expr by =
        op == TX_OP_DIVIDE ? operands[1] : tx_convert(f->graph, tx_integer(f->graph, -1), term->type);
    if (try_taking(f, &(tx_factor){by, op}))
      return take(f, operands[0]);
    if (op == TX_OP_NEGATE)
      return term;
  }
  int taken = f->found->count;
  tx_expr a = take(f, operands[0]), b = op == TX_OP_MULTIPLY ? take(f, operands[1]) : operands[1];
  if (!a && op == TX_OP_DIVIDE) // 1 / b would save nothing
    f->found->count = taken;
  if (f->found->count == taken)
    return term;
  return b ? tx_apply_factor(f->graph, a, (tx_factor){b, op}) : a;
}

tx_expr tx_take_factors(tx_graph *graph, tx_expr term, tx_factor_test *leaves, void *state,
                        tx_factors *taken) {
  return take(&(factoriser){graph, NULL, leaves, state, taken, MOST_SPLITS}, term);
}

tx_expr tx_apply_factor(tx_graph *graph, tx_expr product, tx_factor factor) {
  if (!product && factor.op == TX_OP_MULTIPLY)
    return factor.value;
  product = product ? product : tx_real(graph, factor.value->type, 1);
  return tx_apply(graph, factor.op, (tx_expr[]){product, factor.value});
}

tx_expr tx_apply_factors(tx_graph *graph, tx_expr product, tx_factors factors) {
  TX_EACH (factor, factors)
    product = tx_apply_factor(graph, product, *factor);
  return product;
}
