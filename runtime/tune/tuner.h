// Chooses each kernel's schedule by timing the candidates on the GPU.
#pragma once

#include "ir/plan/plan.h"
#include "runtime/cuda/compiler.h"
#include "runtime/cuda/gpu.h"
#include "runtime/tune/integers.h"

// The tuner compiles each kernel alone, and loading then finds it in the cache. Beyond so many kernels, most
// are not raced, and fewer modules compile sooner.
enum { TX_MOST_TUNED_MODULES = 128 };

// The plan's context must be protected, since candidates are emitted in it.
typedef struct {
  tx_host *host;
  tx_gpu *gpu;
  tx_compiler *compiler;
  const tx_plan *plan;
  int *schedules; // gets the position of each kernel's winner
  tx_integer_source integers;
} tx_tuner;

// A tx_work on a tx_tuner. Kernels with equal text and candidates are tuned once, and none whose winner is in
// the cache. A quick search keeps to a budget (see budget.h). What keeps a kernel from being tuned becomes a
// note.
void tx_tune_schedules(tx_context *context, void *argument);

typedef enum { TX_TRIAL_TIMED, TX_TRIAL_FAILED, TX_TRIAL_DISAGREED, TX_TRIAL_SKIPPED } tx_trial_verdict;

typedef struct {
  tx_trial_verdict verdict;
  const char *problem; // unless it was timed
  double microseconds;
} tx_trial;

// Times every schedule of a run's kernels, to the end and past the cache. The result is by kernel and
// schedule.
const tx_trial **tx_try_all_schedules(tx_context *context, const tx_tuner *tuner);
