// Opening a GPU, explaining its errors, and resources that a context gives back to it.
#include "runtime/cuda/gpu.h"
#include "base/work.h"
#include <unistd.h>

static const char *explain(CUresult result) {
  switch (result) {
  case CUDA_ERROR_NO_DEVICE: return "the NVIDIA driver found no GPU; see nvidia-smi and CUDA_VISIBLE_DEVICES";
  case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    return "libcuda.so.1 does not match the kernel's NVIDIA driver; a reboot usually mends that";
  case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
    return "this GPU does not support the forward-compatible libcuda.so.1; remove the cuda-compat package";
  default: return NULL;
  }
}

void tx_gpu_fail(tx_context *context, const tx_gpu *gpu, CUresult result, const char *doing) {
  if (gpu->process != getpid())
    TX_REFUSE(context, TX_ERROR_DEVICE, "CUDA cannot be used in a process that was forked after it started");
  if (explain(result))
    TX_REFUSE(context, TX_ERROR_DEVICE, "%s", explain(result));
  const char *name = NULL, *text = NULL;
  gpu->driver.cuGetErrorName(result, &name);
  gpu->driver.cuGetErrorString(result, &text);
  TX_REFUSE(context, TX_ERROR_DEVICE, "%s failed: %s (%s, %d)", doing, text ? text : "unknown error",
            name ? name : "no name", result);
}

int tx_gpu_start_driver(tx_context *context, tx_gpu *gpu) {
  gpu->process = getpid();
  tx_load_driver(context, &gpu->driver);
  TX_CUDA(context, gpu, cuDriverGetVersion, &gpu->driver_version);
  TX_CUDA(context, gpu, cuInit, 0);
  int count = 0;
  TX_CUDA(context, gpu, cuDeviceGetCount, &count);
  if (count == 0)
    tx_gpu_fail(context, gpu, CUDA_ERROR_NO_DEVICE, "cuDeviceGetCount");
  return count;
}

static int attribute(tx_context *context, const tx_gpu *gpu, unsigned which) {
  int value = 0;
  TX_CUDA(context, gpu, cuDeviceGetAttribute, &value, which, gpu->device);
  return value;
}

// Some drivers do not tell their clocks, and only the roofline misses them.
static double hertz(const tx_gpu *gpu, unsigned which) {
  int kilohertz = 0;
  return gpu->driver.cuDeviceGetAttribute(&kilohertz, which, gpu->device) == CUDA_SUCCESS ? kilohertz * 1e3
                                                                                          : 0;
}

void tx_gpu_select(tx_context *context, tx_gpu *gpu, int ordinal) {
  tx_gpu_facts *facts = &gpu->facts;
  TX_CUDA(context, gpu, cuDeviceGet, &gpu->device, ordinal);
  TX_CUDA(context, gpu, cuDeviceGetName, facts->name, (int)sizeof facts->name, gpu->device);
  TX_CUDA(context, gpu, cuDeviceTotalMem, &facts->memory_bytes, gpu->device);
  int arch = 10 * attribute(context, gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
             attribute(context, gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (arch < TX_OLDEST_ARCH)
    TX_REFUSE(context, TX_ERROR_DEVICE, "%s is sm_%d, and sm_%d or later is needed", facts->name, arch,
              TX_OLDEST_ARCH);
  tx_target *target = &facts->target;
  *target = tx_target_for(arch);
  target->multiprocessors = attribute(context, gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  target->threads_per_multiprocessor =
      attribute(context, gpu, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  target->shared_bytes = attribute(context, gpu, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  facts->l2_bytes = (size_t)attribute(context, gpu, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  // Memory moves data on both edges of its clock.
  facts->peak_bytes_per_second = 2 * hertz(gpu, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                                 attribute(context, gpu, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  double cycles = hertz(gpu, CU_DEVICE_ATTRIBUTE_CLOCK_RATE) * target->multiprocessors;
  facts->peak_flops = 2 * cycles * target->fmas;
  facts->peak_tensor_flops = 2 * cycles * target->tensor_fmas;
}

void tx_gpu_open(tx_context *context, tx_gpu *gpu) {
  CUcontext primary;
  TX_CUDA(context, gpu, cuDevicePrimaryCtxRetain, &primary, gpu->device);
  gpu->primary = primary;
  tx_gpu_enter(context, gpu);
  TX_CUDA(context, gpu, cuStreamCreate, &gpu->stream, CU_STREAM_NON_BLOCKING);
}

void tx_gpu_close(tx_gpu *gpu) {
  for (int half = 0; half < 2; half++)
    if (gpu->staging.done[half])
      gpu->driver.cuEventDestroy(gpu->staging.done[half]);
  if (gpu->staging.bytes)
    gpu->driver.cuMemFreeHost(gpu->staging.bytes);
  if (gpu->stream)
    gpu->driver.cuStreamDestroy(gpu->stream);
  tx_gpu_leave(gpu);
  if (gpu->primary)
    gpu->driver.cuDevicePrimaryCtxRelease(gpu->device);
  *gpu = (tx_gpu){0};
}

void tx_gpu_enter(tx_context *context, tx_gpu *gpu) {
  if (gpu->entered)
    return;
  CUcontext current = NULL;
  TX_CUDA(context, gpu, cuCtxGetCurrent, &current);
  if (current != gpu->primary) {
    TX_CUDA(context, gpu, cuCtxPushCurrent, gpu->primary);
    gpu->pushed = true;
  }
  gpu->entered = true;
}

void tx_gpu_leave(tx_gpu *gpu) {
  CUcontext popped;
  if (gpu->pushed)
    gpu->driver.cuCtxPopCurrent(&popped);
  gpu->entered = gpu->pushed = false;
}

size_t tx_gpu_free_bytes(tx_context *context, const tx_gpu *gpu) {
  size_t available = 0, total = 0;
  TX_CUDA(context, gpu, cuMemGetInfo, &available, &total);
  return available;
}

static _Noreturn void too_little_memory(tx_context *context, const tx_gpu *gpu, size_t bytes) {
  TX_REFUSE(context, TX_ERROR_DEVICE, "the GPU is out of memory: %s is needed, and %s has %s free of %s",
            tx_bytes_text(context, bytes), gpu->facts.name,
            tx_bytes_text(context, tx_gpu_free_bytes(context, gpu)),
            tx_bytes_text(context, gpu->facts.memory_bytes));
}

static CUdeviceptr allocate(tx_context *context, const tx_gpu *gpu, size_t bytes) {
  CUdeviceptr memory = 0;
  CUresult result = gpu->driver.cuMemAlloc(&memory, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    too_little_memory(context, gpu, bytes);
  if (result != CUDA_SUCCESS)
    tx_gpu_fail(context, gpu, result, "cuMemAlloc");
  return memory;
}

// An integrated GPU does not count as free what the system would take back from its page cache, or swap out.
void tx_gpu_require(tx_context *context, const tx_gpu *gpu, size_t bytes) {
  if (bytes > gpu->facts.memory_bytes)
    too_little_memory(context, gpu, bytes);
  if (bytes > tx_gpu_free_bytes(context, gpu))
    TX_CUDA(context, gpu, cuMemFree, allocate(context, gpu, bytes));
}

// What a context holds of the driver's. It is recorded first and filled after, so nothing can be lost.
typedef struct {
  const tx_driver *driver;
  CUdeviceptr memory;
  size_t bytes, *account; // of that
  void *mapped;
  CUevent event;
  CUmodule module;
} holding;

static void give_back(void *resource) {
  const holding *held = resource;
  if (held->memory) {
    held->driver->cuMemFree(held->memory);
    *held->account -= held->bytes;
  }
  if (held->mapped)
    held->driver->cuMemFreeHost(held->mapped);
  if (held->event)
    held->driver->cuEventDestroy(held->event);
  if (held->module)
    held->driver->cuModuleUnload(held->module);
}

static holding *hold(tx_context *context, const tx_gpu *gpu) {
  holding *held = TX_NEW(context, holding);
  held->driver = &gpu->driver;
  tx_defer(context, give_back, held);
  return held;
}

CUdeviceptr tx_gpu_allocate(tx_context *context, tx_gpu *gpu, size_t bytes) {
  if (bytes == 0)
    return 0;
  if (gpu->allowance && gpu->held + bytes > gpu->allowance)
    TX_REFUSE(context, TX_ERROR_DEVICE, "the memory limit leaves no room for %s beside the %s in use",
              tx_bytes_text(context, bytes), tx_bytes_text(context, gpu->held));
  holding *held = hold(context, gpu);
  held->memory = allocate(context, gpu, bytes);
  held->account = &gpu->held;
  gpu->held += held->bytes = bytes;
  return held->memory;
}

void *tx_gpu_allocate_mapped(tx_context *context, const tx_gpu *gpu, size_t bytes, CUdeviceptr *address) {
  holding *held = hold(context, gpu);
  TX_CUDA(context, gpu, cuMemHostAlloc, &held->mapped, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
  TX_CUDA(context, gpu, cuMemHostGetDevicePointer, address, held->mapped, 0);
  return held->mapped;
}

CUevent tx_gpu_event(tx_context *context, const tx_gpu *gpu, unsigned flags) {
  holding *held = hold(context, gpu);
  TX_CUDA(context, gpu, cuEventCreate, &held->event, flags);
  return held->event;
}

CUmodule tx_gpu_load_module(tx_context *context, const tx_gpu *gpu, const void *image) {
  holding *held = hold(context, gpu);
  TX_CUDA(context, gpu, cuModuleLoadData, &held->module, image);
  return held->module;
}

void tx_gpu_fill(tx_context *context, const tx_gpu *gpu, CUdeviceptr to, int byte, size_t bytes) {
  if (bytes)
    TX_CUDA(context, gpu, cuMemsetD8Async, to, (unsigned char)byte, bytes, gpu->stream);
}

void tx_gpu_copy(tx_context *context, const tx_gpu *gpu, CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  if (bytes)
    TX_CUDA(context, gpu, cuMemcpyDtoDAsync, to, from, bytes, gpu->stream);
}

void tx_gpu_finish(tx_context *context, const tx_gpu *gpu) {
  TX_CUDA(context, gpu, cuStreamSynchronize, gpu->stream);
}
