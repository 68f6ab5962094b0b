// A loaded kernel with its arguments packed, so that launching it is one call of the driver.
#pragma once

#include "codegen/codegen.h"
#include "runtime/cuda/gpu.h"

typedef struct {
  const tx_code *code;
  CUfunction function;
  unsigned blocks;
  uint64_t *values;
  void **arguments;  // each points to its value, or to its encoded tensor map
  uint64_t revision; // grows whenever packing changes any of that
} tx_launcher;

// What a kernel's arguments stand for.
typedef struct {
  CUdeviceptr (*locate)(const void *buffers, const tx_buffer *buffer);
  const void *buffers;
  const int64_t *sizes;
  CUdeviceptr workspace, counters, fault;
} tx_places;

tx_launcher tx_launcher_new(tx_context *context, CUfunction function, const tx_code *code);
tx_launcher tx_launcher_load(tx_context *context, const tx_gpu *gpu, CUmodule module, const char *entry,
                             const tx_code *code);
// Whether the GPU has room for a cluster of it. A small one, or a MIG slice, may lack it for the portable
// size.
bool tx_cluster_fits(tx_context *context, const tx_gpu *gpu, const tx_launcher *launcher);
void tx_launcher_pack(tx_context *context, const tx_gpu *gpu, tx_launcher *launcher, const tx_places *places);

// A round of a loop, within those of the loops around it.
typedef struct tx_round {
  const struct tx_round *outer;
  const tx_loop *loop;
  int64_t number;
  bool is_in_stride; // it counts from the stride's first round, which only the GPU knows
} tx_round;

// `strides` is the address of the plan's `rounds_offset`.
static inline CUdeviceptr tx_stride_address(CUdeviceptr strides, const tx_loop *loop) {
  return strides + (size_t)loop->number * sizeof(int64_t);
}
// A launcher is packed for the first round, and must be set back to that, by NULL, after it has been used.
void tx_launcher_set_rounds(const tx_launcher *launcher, const tx_round *round, CUdeviceptr strides);

// Programmatic dependent launch: whether it may start while the kernel before it in its run still works.
bool tx_launches_early(const tx_gpu *gpu, const tx_launcher *launcher);
// A run's first kernel waits for all that the stream has, and the others may start early. `begun` says
// whether the run has launched one before this call, and the result whether it has now.
bool tx_launch_kernel(tx_context *context, const tx_gpu *gpu, const tx_launcher *launcher, CUstream stream,
                      bool begun);
