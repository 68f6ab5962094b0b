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

typedef struct tx_pairing {
  tx_expr batch, down, across;         // indices, in place of the row; `across` may have a single value
  tx_kernel kernel;                    // over those; its terms load nothing
  TX_VECTOR(tx_pair_operand) operands; // the wider types first
} tx_pairing;

// A slice holds the operands of one column for a block. An odd number of 16 bytes keeps neighbouring slices
// in different banks.
static inline int tx_slice_elements(const tx_pair_operand *operand, const tx_schedule *schedule) {
  return operand->kind == TX_OPERAND_DOWN     ? schedule->tile_rows
         : operand->kind == TX_OPERAND_ACROSS ? schedule->tile_columns
                                              : operand->kind == TX_OPERAND_COMMON;
}
static inline int tx_slice_bytes(const tx_pairing *pairing, const tx_schedule *schedule) {
  int bytes = 0;
  TX_EACH (operand, pairing->operands)
    bytes += tx_slice_elements(operand, schedule) * tx_type_bytes(operand->value->type);
  return ((bytes + 15) / 16 | 1) * 16;
}
