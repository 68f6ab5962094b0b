#include "passes/gemm/precision.h"
#include <math.h>

// The largest f32 would round to infinity.
static tx_expr finite_bf16(tx_graph *graph, tx_expr x) {
  x = tx_binary(graph, TX_OP_MIN, x, tx_real(graph, TX_F32, 0x1.fep127));
  return tx_convert(graph, tx_binary(graph, TX_OP_MAX, x, tx_real(graph, TX_F32, -0x1.fep127)), TX_BF16);
}

void tx_split_precision(tx_graph *graph, tx_expr x, int count, tx_expr *parts) {
  tx_expr scale = tx_real(graph, TX_F32, 256);
  tx_expr is_finite = tx_below(graph, tx_unary(graph, TX_OP_ABS, x), tx_real(graph, TX_F32, INFINITY));
  tx_expr rest = tx_select(graph, is_finite, x, tx_unary(graph, TX_OP_SIGN, x));
  for (int part = 0; part < count - 1; part++) {
    parts[part] = finite_bf16(graph, rest);
    rest = tx_multiply(graph, tx_subtract(graph, rest, parts[part]), scale);
  }
  parts[count - 1] = tx_convert(graph, tx_select(graph, is_finite, rest, x), TX_BF16);
}
