// A kernel seen as all pairs. Its rows are a batch of grids, and what its terms take from memory are operands
// that many pairs share, since each varies along only some of down, across and the column.
#pragma once

#include "ir/plan/plan.h"

typedef enum {
  TX_OPERAND_DOWN,   // varies along the column and down the grid
  TX_OPERAND_ACROSS, // along the column and across the grid
  TX_OPERAND_COMMON, // along the column alone
  TX_OPERAND_HELD,   // not along the column
} tx_operand_kind;

typedef struct {
  tx_operand_kind kind;
  const char *name;  // of a tensor that it comes from, or NULL
  tx_expr value;     // over the pairing's indices and the column
  tx_expr variable;  // stands for it in the terms
  bool along_column; // its memory runs that way
} tx_pair_operand;

typedef struct {
  tx_expr batch, down, across;         // indices, in place of the row; `across` may have a single value
  tx_kernel kernel;                    // over those; its terms load nothing
  TX_VECTOR(tx_pair_operand) operands; // the wider types first
} tx_pairing;

// NULL unless the kernel makes one pass, stores only per row, and shares every load of its terms among rows.
// With `in_lines`, nothing goes across.
tx_pairing *tx_find_pairing(tx_graph *graph, const tx_kernel *kernel, bool in_lines);
