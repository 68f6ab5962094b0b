// One GPU, in its primary context: memory, transfers and errors. A failure is TX_ERROR_DEVICE.
#pragma once

#include "ir/plan/target.h"
#include "runtime/cuda/driver.h"
#include <sys/types.h>

enum { TX_OLDEST_ARCH = 75 };

typedef struct {
  char name[128];
  tx_target target;
  size_t memory_bytes, l2_bytes;
  double peak_bytes_per_second;
  double peak_flops;        // of f32 multiply-adds outside the tensor cores, each counted as two
  double peak_tensor_flops; // likewise on them, with dense 16-bit operands and f32 sums
} tx_gpu_facts;

// What plans may count on of so much memory. The rest is for the driver, the kernels' code and tuning.
static inline size_t tx_usable_bytes(size_t bytes) { return bytes - TX_MIN(bytes / 8, (size_t)1 << 30); }

// Pinned memory that transfers pass through, in two halves, so that the host fills or drains one while the
// GPU works on the other.
typedef struct {
  char *bytes;
  CUevent done[2];
  int half;
  size_t used;
} tx_staging;

enum { TX_STAGED_BYTES = 2 << 20 }; // in a half

// All zeros is closed.
typedef struct {
  tx_driver driver;
  int driver_version;
  tx_gpu_facts facts;
  CUdevice device;
  CUcontext primary;
  bool entered, pushed;
  pid_t process;
  CUstream stream; // for all but the caller's runs
  tx_staging staging;
  size_t held;      // the bytes that tx_gpu_allocate has given out
  size_t allowance; // the most that it may; 0 for no limit
} tx_gpu;

// The steps of opening. The first two make no context, and `driver_version` is set as soon as it is known.
int tx_gpu_start_driver(tx_context *context, tx_gpu *gpu); // gives the number of GPUs
void tx_gpu_select(tx_context *context, tx_gpu *gpu, int ordinal);
void tx_gpu_open(tx_context *context, tx_gpu *gpu);

// Leaves it too. What was allocated on it must have been released.
void tx_gpu_close(tx_gpu *gpu);

// Makes the GPU's context current, if it is not, until it is left. All that follows needs this.
void tx_gpu_enter(tx_context *context, tx_gpu *gpu);
void tx_gpu_leave(tx_gpu *gpu);

_Noreturn void tx_gpu_fail(tx_context *context, const tx_gpu *gpu, CUresult result, const char *doing);

#define TX_CUDA(context, gpu, function, ...)                    \
  do {                                                          \
    CUresult cuda_result = (gpu)->driver.function(__VA_ARGS__); \
    if (cuda_result != CUDA_SUCCESS)                            \
      tx_gpu_fail(context, gpu, cuda_result, #function);        \
  } while (0)

// Fails, with the amounts, unless that many bytes can be allocated.
void tx_gpu_require(tx_context *context, const tx_gpu *gpu, size_t bytes);
size_t tx_gpu_free_bytes(tx_context *context, const tx_gpu *gpu);

// These last until the context is released.
CUdeviceptr tx_gpu_allocate(tx_context *context, tx_gpu *gpu, size_t bytes);
void *tx_gpu_allocate_mapped(tx_context *context, const tx_gpu *gpu, size_t bytes, CUdeviceptr *address);
CUevent tx_gpu_event(tx_context *context, const tx_gpu *gpu, unsigned flags);
CUmodule tx_gpu_load_module(tx_context *context, const tx_gpu *gpu, const void *image);

// On the GPU's own stream.
void tx_gpu_fill(tx_context *context, const tx_gpu *gpu, CUdeviceptr to, int byte, size_t bytes);
void tx_gpu_copy(tx_context *context, const tx_gpu *gpu, CUdeviceptr to, CUdeviceptr from, size_t bytes);
void tx_gpu_finish(tx_context *context, const tx_gpu *gpu);

// Returns once `from` has been read, which may be before the data has arrived.
void tx_gpu_upload(tx_context *context, tx_gpu *gpu, CUdeviceptr to, const void *from, size_t bytes,
                   CUstream stream);
// Copies on what an upload has brought, and counts as a part of that upload.
void tx_gpu_forward(tx_context *context, tx_gpu *gpu, CUdeviceptr to, CUdeviceptr from, size_t bytes,
                    CUstream stream);
// Makes the stream wait for the last upload, on whichever stream that was.
void tx_gpu_follow_upload(tx_context *context, tx_gpu *gpu, CUstream stream);
// Staging for up to TX_STAGED_BYTES that are copied on any stream. It is the caller's until the next
// transfer.
char *tx_gpu_borrow_staging(tx_context *context, tx_gpu *gpu, size_t bytes);
// On the GPU's own stream. Returns once the data has arrived.
void tx_gpu_download(tx_context *context, tx_gpu *gpu, void *to, CUdeviceptr from, size_t bytes);
