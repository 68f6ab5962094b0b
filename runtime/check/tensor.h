// Tensors in host memory: made at random, and summarised.
#pragma once

#include "ir/graph.h"
#include "runtime/formats/elements.h"
#include "runtime/formats/files.h"

// Zeros, which the caller may overwrite.
tx_tensor tx_tensor_new(tx_context *context, const char *name, tx_dtype type, int rank, const int64_t *shape);
tx_tensor tx_tensor_for(tx_context *context, const char *name, const tx_stage *stage, const int64_t *sizes);

// As in NumPy, one NaN makes all of these NaN. They mean nothing for a tensor with no elements.
typedef struct {
  tx_scalar minimum, maximum;
  double mean;
} tx_summary;

tx_summary tx_summarise(const tx_tensor *tensor);

// Floats are standard normal, and integers and bools uniform over `range`, in order if asked. The values
// depend only on the seed, the tensor's name and their position.
void tx_fill_random(const tx_tensor *tensor, uint64_t seed, tx_interval range, bool ascends);

// `f32[2, 3]`
const char *tx_tensor_type_text(tx_context *context, const tx_tensor *tensor);
