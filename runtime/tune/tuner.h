// Chooses each kernel's schedule by timing the candidates on the GPU.
#pragma once

#include "runtime/cuda/compiler.h"
#include "runtime/cuda/gpu.h"

// The plan's context must be protected, since candidates are emitted in it.
typedef struct {
  tx_gpu *gpu;
  tx_compiler *compiler;
  const tx_plan *plan;
  const tx_options *options;
} tx_tuner;

// `schedules` gets a position for each kernel. Kernels with equal text and candidates are tuned once.
// Recalling gives true if the cache had them all, and leaves -1 for the rest, which tuning then settles. What
// keeps a kernel from being tuned becomes a remark of `context`.
bool tx_recall_schedules(tx_context *context, const tx_tuner *tuner, int *schedules);
void tx_tune_schedules(tx_context *context, const tx_tuner *tuner, int *schedules);

// For tx_inspect_trials.
const tx_trial *tx_try_all_schedules(tx_context *context, const tx_tuner *tuner, int *count);
