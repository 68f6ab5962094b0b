// The normal form of i64 arithmetic: a sum of multiples of atoms, plus a constant. An atom is whatever is no
// such sum: an index, a quotient, a read.
#pragma once

#include "ir/expression.h"

enum { TX_MAX_TERMS = 32 };

typedef struct {
  tx_expr atom;
  int64_t factor;
} tx_term;

typedef struct {
  int count;
  tx_term terms[TX_MAX_TERMS + 1];
  int64_t constant;
} tx_affine;

tx_affine tx_affine_of(tx_expr expr);
tx_expr tx_affine_expr(tx_graph *graph, const tx_affine *sum);

// What the expression gains when `index` rises by one. If that varies, as under a division, it counts as the
// longest stride of all.
#define TX_UNEVEN_STRIDE INT64_MAX
int64_t tx_stride_along(tx_graph *graph, tx_expr expr, tx_expr index);

int64_t tx_common_divisor(int64_t a, int64_t b);
// A number that always divides the expression; 0 if it is always zero.
int64_t tx_known_divisor(tx_expr expr);
static inline bool tx_is_multiple(tx_expr expr, int64_t of) { return tx_known_divisor(expr) % of == 0; }
// The widest vector, up to `width`, of which the expression is always a whole number.
static inline int tx_aligned_width(tx_expr expr, int width) {
  return (int)tx_common_divisor(tx_known_divisor(expr), width);
}

// For the constructors of ir/expression.h alone. The first returns NULL where it has no rule; the second
// makes a node just as it is given.
tx_expr tx_affine_apply(tx_graph *graph, tx_op op, tx_expr a, tx_expr b);
tx_expr tx_verbatim(tx_graph *graph, tx_op op, tx_expr a, tx_expr b);
