// Made-up tensors on the GPU for trying one kernel's candidates, so that tuning never touches the user's.
#pragma once

#include "runtime/cuda/launcher.h"

typedef struct tx_testbed tx_testbed;

// With room for what any of the codes needs, and every bounded size at the top of the plan's interval.
tx_testbed *tx_testbed_new(tx_context *context, tx_gpu *gpu, const tx_plan *plan, const tx_kernel *kernel,
                           const tx_code *const *codes, int count);

const tx_places *tx_testbed_places(const tx_testbed *bed);

// Restores all that a candidate may have written.
void tx_testbed_reset(tx_testbed *bed);

// The first call keeps samples of what has been written since the reset. Later ones compare with those, and
// give NULL or what differs.
const char *tx_testbed_compare(tx_testbed *bed);
