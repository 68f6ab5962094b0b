// Makes one axis of several, where a transposed operand lets a tile run over them all. A filter's gradient
// needs that twice: its K is a box of pixels, and its taps lie beside its channels.
#pragma once

#include "ir/plan/product.h"

// How many of the last axes make a box, which is just one tile of K for operands of this type; or 0.
int tx_count_box_axes(const tx_product_form *form, tx_dtype type);

// Makes the K axis of those, along each of which both views have a dimension. False if TMA could not take it.
bool tx_join_box(tx_graph *graph, tx_product_form *form);

// Each 64 rows or columns of a transposed operand are loaded on their own, so they may be of different taps.
void tx_join_taps(tx_graph *graph, tx_product_form *form);
