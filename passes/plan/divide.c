// Many elements divided by one value share its reciprocal. A GPU divides by estimating the reciprocal,
// multiplying, and correcting the product by its remainder; the first step, and the branch for extreme
// divisors, need not be repeated. The quotient is still the nearest f32, unless it or the dividend is below
// 2^-100, where it may be one off.
#include "passes/passes.h"

typedef struct {
  tx_graph *graph;
  const tx_kernel *kernel;
} divider;

// Makes the divisor positive, and far enough from the ends of the range to have a normal reciprocal.
static tx_expr scale_for(tx_graph *graph, tx_expr divisor) {
  tx_expr size = tx_unary(graph, TX_OP_ABS, divisor), one = tx_real(graph, TX_F32, 1);
  tx_expr scale = tx_select(graph, tx_below(graph, size, tx_real(graph, TX_F32, 0x1p-125)),
                            tx_real(graph, TX_F32, 0x1p24),
                            tx_select(graph, tx_below(graph, tx_real(graph, TX_F32, 0x1p125), size),
                                      tx_real(graph, TX_F32, 0.125), one));
  return tx_select(graph, tx_below(graph, divisor, tx_zero(graph, TX_F32)),
                   tx_unary(graph, TX_OP_NEGATE, scale), scale);
}

static tx_expr scaled(tx_graph *graph, tx_expr value, tx_expr scale) {
  return tx_is_constant(scale) && scale->value.real == 1 ? value : tx_multiply(graph, value, scale);
}

static tx_expr divide_node(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const divider *divider = state;
  tx_graph *graph = divider->graph;
  if (node->op != TX_OP_DIVIDE || node->type != TX_F32 ||
      tx_mentions(graph, node->operands[1], divider->kernel->column) ||
      !tx_mentions(graph, node->operands[0], divider->kernel->column))
    return node;
  tx_expr divisor =
      tx_is_constant(node->operands[1]) ? tx_convert(graph, node->operands[1], TX_F32) : node->operands[1];
  tx_expr scale = scale_for(graph, divisor), a = scaled(graph, node->operands[0], scale),
          b = scaled(graph, divisor, scale);
  tx_expr reciprocal = tx_binary(graph, TX_OP_DIVIDE, tx_real(graph, TX_F32, 1), b),
          estimate = tx_multiply(graph, a, reciprocal);
  tx_expr excess = tx_apply(graph, TX_OP_FMA, (tx_expr[]){estimate, b, tx_unary(graph, TX_OP_NEGATE, a)});
  tx_expr corrected =
      tx_apply(graph, TX_OP_FMA, (tx_expr[]){tx_unary(graph, TX_OP_NEGATE, excess), reciprocal, estimate});
  // With an infinity about, the estimate is already right.
  return tx_select(graph, tx_unary(graph, TX_OP_IS_NAN, corrected), estimate, corrected);
}

void tx_share_divisors(tx_plan *plan) {
  TX_EACH (kernel, plan->kernels)
    if (!(*kernel)->template || !(*kernel)->template->takes_slopes)
      tx_kernel_rewrite(plan->graph, *kernel, divide_node, &(divider){plan->graph, *kernel});
}
