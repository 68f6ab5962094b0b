// The tensor cores move whole tiles, which needs rows that start on 16-byte boundaries. A tensor that only
// kernels see can be stored with such a pitch at no cost, where a caller's has to be repacked.
#pragma once

#include "passes/edit.h"

// The length that rows of so many elements are padded to.
int64_t tx_padded_length(int64_t length, tx_dtype type);

// Whether a stage has odd rows, and all that use it would be served as well by padded ones.
bool tx_may_pad(const tx_stage *stage, const tx_usage *usage);
void tx_pad_rows(tx_stage *stage);

// Whether it is a matrix product on the tensor cores, or made from one of its shape by a few maps.
bool tx_follows_a_product(tx_graph *graph, const tx_stage *stage);
