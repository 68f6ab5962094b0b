// Rows that each choose a matrix, as in `w[expert[m], n, k]`, and the tables that put those which choose
// alike side by side. The tables are ordinary stages, so no count reaches the host.
#pragma once

#include "ir/plan/plan.h"

// The subscripts that choose, in a read or an update's target. They are the digits of a row's key.
typedef struct {
  unsigned rows;       // the stage's indices that tell its rows apart, as bits
  unsigned dimensions; // of the tensor, likewise
  const tx_stage *tensor;
  const tx_expr *subscripts;
} tx_choice;

// The rows are the indices that data is read at, and those of `others` that no subscript has. False if data
// makes no choice, or a subscript has both a row and another index.
bool tx_find_choice(const tx_stage *tensor, const tx_expr *subscripts, unsigned others, tx_choice *choice);
// How many matrices there are to choose from.
double tx_count_matrices(const tx_choice *choice);

// A subscript that may be out of range has two more digits, for below and above, so every row is in a group.
// These give a chosen dimension's subscript in a group; and the group of such subscripts, by dimension.
tx_expr tx_subscript_in_group(tx_graph *graph, const tx_choice *choice, int dimension, tx_expr group);
tx_expr tx_group_of_subscripts(tx_graph *graph, const tx_choice *choice, const tx_expr *subscripts);

// A stage that is being grouped by a choice.
typedef struct {
  tx_graph *graph;
  const tx_variant *variant;
  tx_map *tables; // that earlier stages have made, and others with the same keys share
  tx_stage *stage;
  tx_choice choice;
} tx_grouper;

static inline double tx_rows_to_group(const tx_grouper *g) {
  return tx_most_points(g->stage, g->choice.rows);
}
// Whether there are as many rows as matrices, and positions fit 32 bits.
bool tx_can_group(const tx_grouper *g);
// Appends a set of the stage's indices to a list.
void tx_add_indices(const tx_grouper *g, tx_exprs *list, unsigned indices);
// An expression of the stage, at the row that has this number in row-major order.
tx_expr tx_at_row(const tx_grouper *g, tx_expr expr, tx_expr row);

typedef struct {
  tx_expr index;
  tx_expr group;    // of the row of that number
  tx_expr row;      // at that position. Those of a group keep their order.
  tx_stage *starts; // by group, its first position; and then the end of the last
} tx_group_tables;

// Appends the tables, unless they are there already.
const tx_group_tables *tx_sort_into_groups(const tx_grouper *g);
