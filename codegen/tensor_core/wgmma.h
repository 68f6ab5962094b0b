// What the warp-specialised kernels, which use wgmma and TMA, have in common.
#pragma once

#include "codegen/tensor_core/tile.h"

// Where an operand is. The first two are in shared memory, and have the values that PTX gives them.
typedef enum { TX_ALONG_K, TX_ACROSS_K, TX_IN_REGISTERS } tx_wgmma_operand;

// Adds to the kernel's preludes the specialisation of `wgmma` for a product with so many columns, or of
// `wgmma_rs`.
void tx_define_wgmma(tx_emitter *emitter, tx_dtype type, int columns, tx_wgmma_operand a, tx_wgmma_operand b);

// The warps' roles follow in this order, and opening one closes the last. The first prefetches the tensor
// maps so far, declares a main loop of this type and awaits the inputs; it gives that loop's name. The last
// gives the warp.
const char *tx_open_producers(const tx_tiling *tiling, const char *type);
void tx_open_producer_warp(tx_emitter *emitter, int number, bool has_one_thread);
tx_expr tx_open_consumers(const tx_tiling *tiling);
