// Follows a rounding error through a kernel.
#include "passes/schedule/matmul/sensitivity.h"
#include "ir/analysis/exponential.h"
#include "passes/edit.h"

typedef enum {
  EXACT,
  SQUARE,   // relative, in a square. What one is added to, such as a second moment, is taken to have its sign
  RELATIVE, // a few units in the value's last place
  ABSOLUTE, // the same of terms that may have cancelled
  AMPLIFIED
} error;

static error error_at(const tx_map *errors, tx_expr node) { return (error)tx_bits_at(errors, node); }

static bool has_factor(tx_expr product, tx_expr factor) {
  return product == factor || (product->op == TX_OP_MULTIPLY &&
                               (product->operands[0] == factor || product->operands[1] == factor));
}

static error of_product(const tx_map *errors, tx_expr a, tx_expr b) {
  error left = error_at(errors, a), right = error_at(errors, b);
  bool is_square = left == RELATIVE && right == RELATIVE && (has_factor(a, b) || has_factor(b, a));
  return is_square ? SQUARE : TX_MAX(left, right);
}

static error of_sum(error worst_term) { return worst_term == RELATIVE ? ABSOLUTE : worst_term; }

// Only in a sigmoid, 1 / (1 + exp(x)), is the slope bounded.
static error of_reciprocal(const tx_map *errors, tx_expr divisor) {
  tx_expr power = tx_match_offset_exponential(divisor, TX_OP_FAST_EXP).exponential;
  return power ? TX_MAX(error_at(errors, power->operands[0]), ABSOLUTE) : AMPLIFIED;
}

// A choice between the two values that are compared, as in a ReLU, has no jump.
static error of_choice(const tx_map *errors, tx_expr condition, tx_expr yes, tx_expr no) {
  const tx_expr *sides = condition->operands;
  bool is_extreme = (condition->op == TX_OP_LESS || condition->op == TX_OP_LESS_EQUAL) &&
                    ((sides[0] == yes && sides[1] == no) || (sides[0] == no && sides[1] == yes));
  error chosen = TX_MAX(error_at(errors, yes), error_at(errors, no));
  return TX_MAX(chosen, is_extreme ? ABSOLUTE : error_at(errors, condition));
}

static error of_node(const tx_map *errors, tx_expr node) {
  const tx_expr *operands = node->operands;
  error worst = EXACT;
  for (int k = 0; k < node->count; k++)
    worst = TX_MAX(worst, error_at(errors, operands[k]));
  if (worst == EXACT)
    return error_at(errors, node);
  switch (node->op) {
  case TX_OP_MULTIPLY: return of_product(errors, operands[0], operands[1]);
  case TX_OP_ADD: return of_sum(worst);
  case TX_OP_FMA:
    return of_sum(TX_MAX(of_product(errors, operands[0], operands[1]), error_at(errors, operands[2])));
  case TX_OP_NEGATE: return TX_MAX(worst, RELATIVE);
  case TX_OP_ABS: return worst;
  case TX_OP_SELECT: return of_choice(errors, operands[0], operands[1], operands[2]);
  case TX_OP_CONVERT: return tx_is_float(node->target) ? worst : AMPLIFIED;
  case TX_OP_SUBTRACT:
  case TX_OP_MIN:
  case TX_OP_MAX:
  case TX_OP_TANH:
  case TX_OP_FAST_TANH:
  case TX_OP_ERF: return TX_MAX(worst, ABSOLUTE);
  case TX_OP_DIVIDE:
  case TX_OP_FAST_DIVIDE: return error_at(errors, operands[1]) <= RELATIVE ? worst : AMPLIFIED;
  case TX_OP_SQRT:
  case TX_OP_FAST_SQRT:
  case TX_OP_RSQRT:
  case TX_OP_NORMAL_RSQRT: return worst <= RELATIVE ? worst : AMPLIFIED;
  case TX_OP_FAST_RECIPROCAL: return of_reciprocal(errors, operands[0]);
  default: return AMPLIFIED;
  }
}

// Down a column the errors average out, as those of a product's operands do.
static bool hides_rounding(const tx_kernel_store *store) {
  tx_dtype type = store->stage->type;
  return store->is_summed || (tx_is_narrow_float(type) && type != TX_F16);
}

bool tx_bears_rounding(tx_graph *graph, const tx_kernel *kernel, tx_exprs values) {
  tx_map errors = {0};
  TX_EACH (value, values)
    tx_set_bits(graph->context, &errors, *value, RELATIVE);
  tx_exprs nodes = tx_kernel_nodes(graph, kernel);
  TX_EACH (node, nodes)
    tx_set_bits(graph->context, &errors, *node, of_node(&errors, *node));
  TX_EACH (store, kernel->stores) {
    error found = error_at(&errors, store->value);
    if (found == AMPLIFIED || (found != EXACT && !hides_rounding(store)))
      return false;
  }
  return true;
}
