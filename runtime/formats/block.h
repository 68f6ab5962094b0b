// The part of a tensor that one rank has.
#pragma once

#include "ir/expression.h"

typedef struct {
  int rank;
  int64_t whole[TX_MAX_RANK], first[TX_MAX_RANK], shape[TX_MAX_RANK];
} tx_block_place;

size_t tx_block_elements(const tx_block_place *block);

// Elements that lie together, both in the block and in the whole.
typedef struct {
  size_t offset, length; // in the whole
} tx_block_run;

// From this element of the block on, in row-major order.
tx_block_run tx_block_run_at(const tx_block_place *block, size_t position);

// These copy between a whole tensor and a dense block, whose elements have `size` bytes.
void tx_take_block(const tx_block_place *block, size_t size, const void *whole, void *part);
void tx_put_block(const tx_block_place *block, size_t size, void *whole, const void *part);
