// What the warp-specialised kernels, which use wgmma and TMA, have in common.
#pragma once

#include "codegen/tensor_core/tile.h"

// Adds to the kernel's preludes the specialisation of `wgmma` for a product with so many columns, or of
// `wgmma_rs`.
void tx_define_wgmma(tx_emitter *emitter, const tx_product_form *form, int columns, bool a_in_registers);

// Prefetches the tensor maps so far, declares a main loop of this type and awaits the inputs. Gives its name.
const char *tx_declare_specialized(tx_emitter *emitter, const char *type);

// The warps' roles follow in this order. Opening the consumers' block closes the producers', and gives the
// warp.
void tx_open_producers(const tx_tiling *tiling);
void tx_open_producer_warp(tx_emitter *emitter, int number, bool has_one_thread);
tx_expr tx_open_consumers(const tx_tiling *tiling);
