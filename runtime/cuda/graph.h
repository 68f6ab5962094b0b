// A run of many kernels as a CUDA graph, so that launching it is one call of the driver.
#pragma once

#include "runtime/cuda/sequence.h"

typedef struct tx_cuda_graph tx_cuda_graph;

// Gives NULL if the launches are too few to gain by it, too many, or not the same in every run. The launchers
// must be packed, and outlive the context, which has the graph. It waits for the GPU's own stream.
tx_cuda_graph *tx_cuda_graph_new(tx_context *context, tx_sequence sequence);

// Launches the kernels as they are packed now, into a stream that is not being captured. Gives false, and
// launches nothing, if the graph cannot stand for them or `cuda_graph` is NULL.
bool tx_cuda_graph_launch(tx_context *context, const tx_gpu *gpu, tx_cuda_graph *cuda_graph, CUstream stream);
