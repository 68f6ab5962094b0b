// A run of many kernels as a CUDA graph, so that launching it is one call of the driver, and the GPU repeats
// its loops by itself.
#pragma once

#include "runtime/launch/sequence.h"

typedef struct tx_cuda_graph tx_cuda_graph;

// Gives NULL if the launches are too few to gain by it, or have strides that the GPU cannot repeat. The
// sequence must be packed, and outlive the context, which has the graph. It waits for the GPU's own stream.
tx_cuda_graph *tx_cuda_graph_new(tx_context *context, const tx_sequence *sequence);

// These take the kernels as they are packed now. They give false, and do nothing more, if the graph cannot
// stand for those or `cuda_graph` is NULL.

bool tx_cuda_graph_update(tx_context *context, tx_cuda_graph *cuda_graph); // launching does that too
bool tx_cuda_graph_launch(tx_context *context, tx_cuda_graph *cuda_graph, CUstream stream);
// For a stream that is being captured: adds the same nodes to the caller's graph.
bool tx_cuda_graph_record(tx_context *context, const tx_cuda_graph *cuda_graph, CUstream stream);
