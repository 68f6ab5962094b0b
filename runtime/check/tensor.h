// Tensors in host memory: made at random, and summarised.
#pragma once

#include "ir/graph.h"
#include "runtime/formats/files.h"

// Zeros, which the caller may overwrite.
tx_tensor tx_tensor_new(tx_context *context, const char *name, tx_dtype type, int rank, const int64_t *shape);
tx_tensor tx_tensor_for(tx_context *context, const char *name, const tx_stage *stage, const int64_t *sizes);

// Threads share out a tensor in pieces of at most TX_RUN elements. A tensor always has the same TX_SHARES
// shares, each done in order by one thread, so sums kept by share do not depend on the machine.
enum { TX_SHARES = 256 };
typedef void tx_piece_work(void *state, int share, size_t first, size_t count);
void tx_for_pieces(size_t elements, tx_piece_work *work, void *state);
// Elements `first` to `first + count - 1`, as f64.
void tx_tensor_reals(const tx_tensor *tensor, size_t first, size_t count, double *reals);

// As in NumPy, one NaN makes all of these NaN. They mean nothing for a tensor with no elements.
typedef struct {
  tx_scalar minimum, maximum;
  double mean;
} tx_summary;

tx_summary tx_summarise(const tx_tensor *tensor);

// Floats are standard normal, and integers and bools uniform over `range`. The values depend only on the
// seed, the tensor's name and their position.
void tx_fill_random(const tx_tensor *tensor, uint64_t seed, tx_interval range);

// `f32[2, 3]`
const char *tx_tensor_type_text(tx_context *context, const tx_tensor *tensor);
