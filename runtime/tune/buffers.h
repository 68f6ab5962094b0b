// Made-up tensors on the GPU for trying one kernel's candidates, so that tuning never touches the user's.
#pragma once

#include "runtime/cuda/launcher.h"

typedef struct tx_tuning_buffers tx_tuning_buffers;

// With room for what any of the codes needs, and every bounded size at the top of the plan's interval.
tx_tuning_buffers *tx_tuning_buffers_new(tx_context *context, tx_gpu *gpu, const tx_plan *plan,
                                         const tx_kernel *kernel, const tx_code *const *codes, int count);

const tx_places *tx_tuning_buffers_places(const tx_tuning_buffers *buffers);

// Restores all that a candidate may have written.
void tx_tuning_buffers_reset(tx_tuning_buffers *buffers);

// The first call keeps samples of what has been written since the reset. Later ones compare with those, and
// give NULL or what differs.
const char *tx_tuning_buffers_compare(tx_tuning_buffers *buffers);
