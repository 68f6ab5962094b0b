// What a condition is throughout a box of indices, where the box, and data that the condition reads, may be
// known only when running. It is interval arithmetic whose ends are expressions.
#pragma once

#include "ir/expression.h"

// Both ends are included, and are at most `width` apart.
typedef struct {
  tx_expr low, high;
  double width;
} tx_ends;

// `always` is true only if the condition holds everywhere, and `sometimes` false only if it holds nowhere.
typedef struct {
  tx_expr always, sometimes;
} tx_verdict;

// Any other index has one value throughout the box. An expression whose ends are known may stand among the
// `indices` too.
tx_verdict tx_judge_box(tx_graph *graph, tx_expr condition, const tx_expr *indices, const tx_ends *box,
                        int count);

// Whether the ends of a node follow from those of its operands.
bool tx_follows_intervals(tx_expr node);

// Whether the boxes in which a condition `sometimes` holds may lie apart along an index, as those of a window
// and the first few keys do. It may err either way.
bool tx_leaves_gaps(tx_graph *graph, tx_expr condition, tx_expr index);
