// Runs of elements to and from f64, with the results of ir/type.h at the speed that whole tensors need.
// Tensor memory need not be aligned.
#pragma once

#include "ir/type.h"

// A run of this many reals stays in the first cache.
enum { TX_RUN = 1024 };

// From any type.
void tx_load_reals(tx_dtype type, const void *data, size_t count, double *reals);
// To a float type.
void tx_store_reals(tx_dtype type, void *data, size_t count, const double *reals);

// Between float types. Returns how many finite values were too large for the new one.
size_t tx_convert_floats(tx_dtype to_type, void *to, tx_dtype from_type, const void *from, size_t count);

// How many threads it pays to start for one pass over a tensor.
int tx_workers_for(size_t elements);
// Zeros, for a tensor that may be large.
void *tx_allocate_elements(tx_context *context, tx_dtype type, size_t count);
