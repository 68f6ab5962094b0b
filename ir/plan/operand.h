// The two operands of a product that the passes have prepared (passes/gemm/prepare.c).
#pragma once

#include "ir/plan/quantised.h"

enum { TX_PRECISION_PARTS = 3 };

// What threads make of each element of a tile that has been loaded, on its way to the tensor cores. They then
// round or split that, as the product needs.
typedef struct {
  tx_expr value;   // it may also read small tensors; NULL if the tensor cores take the tile as it is
  tx_expr element; // a variable
  const tx_decoded
      *decoded; // NULL; or the element is a level, and the tile that is read only stands for those
} tx_conversion;

typedef struct {
  tx_expr reads[TX_PRECISION_PARTS]; // whose tiles are loaded; one for each part that is in memory
  int parts;
  tx_conversion conversion;
} tx_product_operand;

// Of a product that `scales_blocks`; otherwise NULL.
static inline tx_expr tx_block_scale_of(const tx_stage *product) {
  return product->scales_blocks ? product->body->operands[1] : NULL;
}

bool tx_find_product_operands(tx_graph *graph, const tx_stage *product, tx_product_operand sides[2]);

// The read in a value whose tiles would be loaded, which is that of the largest tensor; or NULL.
tx_expr tx_find_tile_read(tx_graph *graph, tx_expr value);
// For an operand that is converted only so that it passes through registers.
tx_conversion tx_plain_conversion(tx_graph *graph, tx_dtype type);
bool tx_are_same_conversions(tx_graph *graph, const tx_conversion *a, const tx_conversion *b);

// The value that reads of an operand's parts stand for. One part is the operand itself.
tx_expr tx_join_parts(tx_graph *graph, const tx_expr *reads, int count);
tx_expr tx_first_part(tx_expr value);
