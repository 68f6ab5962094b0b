#include "runtime/formats/block.h"
#include <string.h>

size_t tx_block_elements(const tx_block_place *block) {
  size_t elements = 1;
  for (int k = 0; k < block->rank; k++)
    elements *= (size_t)block->shape[k];
  return elements;
}

tx_block_run tx_block_run_at(const tx_block_place *block, size_t position) {
  size_t offset = 0, stride = 1, together = 1, rest = position;
  for (int k = block->rank - 1; k >= 0; k--) {
    size_t extent = (size_t)block->shape[k];
    offset += ((size_t)block->first[k] + rest % extent) * stride;
    rest /= extent;
    together *= together == stride ? extent : 1;
    stride *= (size_t)block->whole[k];
  }
  return (tx_block_run){offset, together - position % together};
}

void tx_take_block(const tx_block_place *block, size_t size, const void *whole, void *part) {
  for (size_t at = 0, count = tx_block_elements(block); at < count;) {
    tx_block_run run = tx_block_run_at(block, at);
    memcpy((char *)part + at * size, (const char *)whole + run.offset * size, run.length * size);
    at += run.length;
  }
}

void tx_put_block(const tx_block_place *block, size_t size, void *whole, const void *part) {
  for (size_t at = 0, count = tx_block_elements(block); at < count;) {
    tx_block_run run = tx_block_run_at(block, at);
    memcpy((char *)whole + run.offset * size, (const char *)part + at * size, run.length * size);
    at += run.length;
  }
}
