// A filter's gradient has few outputs, and sums over all pixels of a batch. This takes the pixels a box at a
// time, each of which is one tile of K, and deals the boxes to as many partial sums as fill the GPU:
//
//   sum[b, h, w](t[b, h, w])  =>  sum[part](sum[step, b < 4, h < 4, w < 4](t[corner(part, step) + (b, h,
//   w)]))
#pragma once

#include "ir/graph.h"
#include "ir/plan/target.h"

typedef struct {
  tx_stage *partial; // a product, whose first index is the part if there are several; or NULL
  int parts;
  tx_expr outputs[TX_MAX_RANK]; // the sum's indices, in the order that the product has them in
  double copying_time;          // for the operands that did not have their channels last
} tx_boxed_sum;

tx_boxed_sum tx_cut_into_boxes(tx_graph *graph, const tx_variant *variant, const tx_stage *sum);

// Appends the stage that has the value of the sum.
tx_stage *tx_join_boxed_sum(tx_graph *graph, const tx_boxed_sum *boxed, const tx_stage *sum);
