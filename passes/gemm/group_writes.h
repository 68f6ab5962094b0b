// A `+=` of outer products to chosen matrices, such as the gradient of a grouped product's weights, becomes a
// product with a ragged K. The sort is stable, so it has the same bits on every run.
//
//   w[e[m], n, k] += a[m, n] * b[m, k]  =>  w[g, n, k] + sum[p < rows of g](a[row(g, p), n] * b[row(g, p),
//   k])
#pragma once

#include "passes/gemm/groups.h"

// Rewrites the grouper's stage, which is a float `+=`, if it is of that kind.
void tx_group_writes(tx_grouper *g);
