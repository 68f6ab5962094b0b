// A run of many kernels as a CUDA graph, so that launching it is one call of the driver.
#pragma once

#include "runtime/cuda/launcher.h"

typedef struct tx_replay tx_replay;

// Gives NULL if the kernels are too few to gain by it. They must be packed, and outlive the context, which
// has the graph. It waits for the GPU's own stream.
tx_replay *tx_replay_new(tx_context *context, const tx_gpu *gpu, const tx_launcher *launchers, int count);

// Launches the kernels as they are packed now, into a stream that is not being captured. Gives false, and
// launches nothing, if the graph cannot stand for them or `replay` is NULL.
bool tx_replay_launch(tx_context *context, const tx_gpu *gpu, tx_replay *replay, CUstream stream);
