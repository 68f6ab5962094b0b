// Products with few rows: sums in which each element of a large matrix meets only a few others.
#pragma once

#include "passes/schedule/schedule.h"

enum { TX_FEW_ROWS = 8, TX_SHORTEST_SUM = 64, TX_FEWEST_OUTPUTS = 32 };

// A kernel's row stands for several indices. The matrix uses its `own`; the others number the inputs.
typedef struct {
  const tx_access *matrix;
  int matrices; // of about its size
  int rank;
  tx_expr digits[TX_MAX_RANK], extents[TX_MAX_RANK];
  bool own[TX_MAX_RANK];
  int inputs;        // at most
  tx_expr outputs;   // for each input
  bool column_major; // the matrix is contiguous from output to output, and not along the sum
  double bits;       // what one step in that direction takes of it
} tx_few_rows;

bool tx_find_few_rows(const tx_access_analysis *analysis, tx_few_rows *found);

// Makes each input's sums and stores siblings of the first one's, so that a row is a row of the matrix, and
// all that is computed from the matrix alone is shared.
void tx_fold_inputs(tx_graph *graph, tx_kernel *kernel, const tx_few_rows *found);
