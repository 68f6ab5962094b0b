// Values for the integer and bool parameters of a program that is being tuned. As subscripts, masks and
// bounds they decide what work there is, so zeros would make every page the same and every row empty.
#pragma once

#include "ir/graph.h"
#include "runtime/cuda/driver.h"

// In the memory of the host or of the GPU. With no bytes, there are no values.
typedef struct {
  const void *host;
  CUdeviceptr device;
  size_t bytes;
} tx_elements_at;

// Start one with its first three fields; the last two of those may be NULL.
typedef struct {
  const tx_graph *graph; // the program's own
  tx_elements_at (*find_bound)(tx_context *context, const void *bindings, int parameter);
  const void *bindings;
  tx_context *context;       // for the next
  const tx_interval *ranges; // by parameter, once they are needed
} tx_integer_source;

// Whether bound values, by a sample, are worth tuning on. Zeros are bound for the sake of a shape. Offsets in
// no order are memory that has yet to be filled, and would make every segment take much of the data.
bool tx_are_plausible(tx_context *context, const tx_integer_source *source, int parameter, const void *sample,
                      size_t bytes);

// The first elements of a parameter with so many bytes, to be repeated. They are spread over the range that
// keeps subscripts within their tensors: ascending if they are the offsets of segments, and otherwise
// scattered, and distinct if there is room for that.
tx_elements_at tx_spread_integers(tx_context *context, tx_integer_source *source, const int64_t *sizes,
                                  int parameter, size_t bytes);
