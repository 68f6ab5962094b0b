// The launches of a plan's steps, in order, as the host makes them: a loop's once for each round.
#pragma once

#include "runtime/launch/collectives.h"

typedef struct {
  const tx_gpu *gpu;
  const tx_plan *plan;
  tx_steps steps;
  const tx_launcher *launchers; // by kernel, packed
  const int64_t *sizes;
  CUdeviceptr scratch;
  const tx_launcher *next_stride;    // NULL if the plan has no strides, or the GPU cannot repeat them
  const tx_collectives *collectives; // NULL if it has none
} tx_sequence;

// Launches a kernel, which has its rounds among its arguments. `begun` and the result are tx_launch_kernel's.
typedef bool tx_launch_visitor(void *state, const tx_launcher *launcher, bool begun);

// The kernels of a round that data rules out end at once. Where there could be very many such rounds, this
// now and then waits for the stream to see whether the loop has ended, unless it `cannot_wait`.
void tx_follow_sequence(tx_context *context, const tx_sequence *sequence, CUstream stream, bool cannot_wait,
                        tx_launch_visitor *visit, void *state);
