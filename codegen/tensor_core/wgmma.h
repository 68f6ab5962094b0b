// What the kernels that use wgmma and the copy engine have in common.
#pragma once

#include "codegen/emitter.h"

// Adds to the kernel's preludes the specialisation of `wgmma` for a product with so many columns, or of
// `wgmma_of_registers`.
void tx_define_wgmma(tx_emitter *emitter, const tx_product_form *form, int columns, bool of_registers);

// Has one thread fetch the tensor maps, which must be the only arguments so far.
void tx_prefetch_maps(tx_emitter *emitter);
