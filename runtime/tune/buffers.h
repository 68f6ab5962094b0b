// Tensors on the GPU for trying one kernel's candidates, so that tuning never writes to the user's.
#pragma once

#include "runtime/launch/launcher.h"
#include "runtime/tune/integers.h"

typedef struct tx_tuning_buffers tx_tuning_buffers;

// With room for what any of the codes needs, and every bounded size at the top of the plan's interval. The
// first `rehearsed` codes are those that lead up to the kernel (see rehearsal.h), and the rest its
// candidates.
tx_tuning_buffers *tx_tuning_buffers_new(tx_context *context, tx_gpu *gpu, const tx_plan *plan,
                                         const tx_kernel *kernel, const tx_code *const *codes, int rehearsed,
                                         int count);

const tx_places *tx_tuning_buffers_places(const tx_tuning_buffers *buffers);

// For the integer parameters, from the most realistic to the safest. Bound values are spread ones where there
// are none, or none that are plausible.
typedef enum { TX_BOUND_INTEGERS, TX_SPREAD_INTEGERS, TX_ZERO_INTEGERS } tx_integer_choice;

// Starts afresh, for the rehearsal. Gives whether the choice matters.
bool tx_tuning_buffers_fill(tx_tuning_buffers *buffers, tx_integer_source *source, tx_integer_choice choice);
// After the rehearsal: makes what they now hold the state that a reset restores.
void tx_tuning_buffers_keep(tx_tuning_buffers *buffers);
// Whether a range check has failed since they were filled.
bool tx_tuning_buffers_faulted(tx_tuning_buffers *buffers);

// Restores all that a candidate may have written; or only the integers that its next launch would read.
void tx_tuning_buffers_reset(tx_tuning_buffers *buffers);
void tx_tuning_buffers_rewind(void *buffers);

// The first call keeps samples of what has been written since the reset. Later ones compare with those, and
// give NULL or what differs.
const char *tx_tuning_buffers_compare(tx_tuning_buffers *buffers);
