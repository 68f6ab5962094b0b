// A `where` after a product may leave whole tiles of it unused, as one that keeps a triangle does.
#pragma once

#include "passes/schedule/tensor_core.h"

// A condition on the axes alone, outside which no store of the lowered kernel needs the sums; or NULL.
tx_expr tx_find_output_mask(tx_graph *graph, const tx_kernel *kernel, const tx_product_form *form);

// The share of the tiles of this shape in which the mask may hold. Of many, it looks at a sample.
double tx_needed_share(tx_graph *graph, const tx_product_form *form, tx_expr mask,
                       const tx_tile_params *tile);
