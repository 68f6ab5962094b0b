// The driver's gate, its errors, devices and contexts, and the table of all its functions.
#include "tests/sim/driver.h"
#include "tests/sim/boundary.h"
#include "tests/sim/queue.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_DEVICES = 8, DEEPEST_CONTEXT = 16 };

struct CUctx_st {
  int holds;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool initialized;
static struct CUctx_st contexts[MOST_DEVICES];
static _Thread_local CUcontext context_stack[DEEPEST_CONTEXT];
static _Thread_local int context_depth;
static _Thread_local unsigned capture_mode;

// ---- What every call goes through

int tx_sim_begin_call(const char *function, tx_sim_need need) {
  tx_sim_enter();
  pthread_mutex_lock(&lock);
  const int planted = tx_sim_count_call(function);
  if (planted)
    return planted;
  if (need >= DRIVER && !initialized)
    return tx_sim_complain(TX_SIM_NOT_INITIALIZED, "%s before cuInit", function);
  if (need >= CONTEXT && !(context_depth && context_stack[context_depth - 1]->holds))
    return tx_sim_complain(TX_SIM_INVALID_CONTEXT, "%s with no current context", function);
  if (need >= NO_FAULT && tx_sim_fault())
    return tx_sim_fault();
  const bool relaxed = capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED;
  return need >= (relaxed ? NEVER_IN_CAPTURE : NO_CAPTURE)
             ? tx_sim_refuse_in_capture(function, need == NEVER_IN_CAPTURE)
             : CUDA_SUCCESS;
}

void tx_sim_end_call(const int *refusal) {
  (void)refusal;
  pthread_mutex_unlock(&lock);
  tx_sim_leave();
}

int tx_sim_current_device(void) {
  return context_depth ? (int)(context_stack[context_depth - 1] - contexts) : -1;
}

void tx_sim_finish_all(void) {
  pthread_mutex_lock(&lock);
  tx_sim_wait(NULL);
  pthread_mutex_unlock(&lock);
}

void *tx_sim_new_resource(size_t bytes) {
  tx_sim_count_resources(+1);
  return tx_sim_zeros(bytes);
}

void tx_sim_free_resource(void *resource) {
  tx_sim_count_resources(-1);
  free(resource);
}

// ---- Errors, devices and contexts

static const struct {
  int code;
  const char *name, *text;
} errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    {TX_SIM_INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {CUDA_ERROR_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {TX_SIM_NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED", "initialization error"},
    {CUDA_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "no device"},
    {TX_SIM_INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {TX_SIM_INVALID_IMAGE, "CUDA_ERROR_INVALID_IMAGE", "invalid kernel image"},
    {TX_SIM_INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT", "invalid context"},
    {TX_SIM_NO_BINARY_FOR_GPU, "CUDA_ERROR_NO_BINARY_FOR_GPU", "no kernel image for this device"},
    {TX_SIM_INVALID_PTX, "CUDA_ERROR_INVALID_PTX", "PTX did not compile"},
    {TX_SIM_INVALID_HANDLE, "CUDA_ERROR_INVALID_HANDLE", "invalid handle"},
    {TX_SIM_NOT_FOUND, "CUDA_ERROR_NOT_FOUND", "symbol not found"},
    {TX_SIM_NOT_READY, "CUDA_ERROR_NOT_READY", "device not ready"},
    {TX_SIM_ILLEGAL_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS", "illegal memory access"},
    {TX_SIM_LAUNCH_FAILED, "CUDA_ERROR_LAUNCH_FAILED", "launch failure"},
    {TX_SIM_CAPTURE_UNSUPPORTED, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "not permitted during capture"},
    {CUDA_ERROR_INVALID_CLUSTER_SIZE, "CUDA_ERROR_INVALID_CLUSTER_SIZE", "invalid cluster size"},
    {TX_SIM_UNKNOWN, "CUDA_ERROR_UNKNOWN", "unknown error"},
};

// Like the toolkit's stub, it leaves NULL for a code that it does not know.
static int describe_error(int code, bool by_name, const char **description) {
  *description = NULL;
  for (int k = 0; k < TX_COUNT(errors); k++)
    if (errors[k].code == code)
      *description = by_name ? errors[k].name : errors[k].text;
  return *description ? CUDA_SUCCESS : TX_SIM_INVALID_VALUE;
}

int cuGetErrorName(CUresult error, const char **name) {
  DRIVER_CALL(NOTHING);
  return describe_error(error, true, name);
}

int cuGetErrorString(CUresult error, const char **text) {
  DRIVER_CALL(NOTHING);
  return describe_error(error, false, text);
}

static int device_count(void) { return TX_MIN(tx_sim_configuration()->devices, MOST_DEVICES); }
static int check_device(CUdevice device) {
  return device >= 0 && device < device_count() ? 0 : TX_SIM_INVALID_DEVICE;
}

int cuInit(unsigned flags) {
  DRIVER_CALL(NOTHING);
  if (flags)
    return INVALID("flags %u", flags);
  initialized = device_count() > 0;
  return initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

int cuDriverGetVersion(int *version) {
  DRIVER_CALL(NOTHING);
  *version = tx_sim_configuration()->driver_version;
  return CUDA_SUCCESS;
}

int cuDeviceGetCount(int *count) {
  DRIVER_CALL(DRIVER);
  *count = device_count();
  return CUDA_SUCCESS;
}

int cuDeviceGet(CUdevice *device, int ordinal) {
  DRIVER_CALL(DRIVER);
  *device = ordinal;
  return check_device(ordinal);
}

int cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  DRIVER_CALL(DRIVER);
  *bytes = tx_sim_configuration()->memory_bytes;
  return check_device(device);
}

int cuDeviceGetName(char *name, int capacity, CUdevice device) {
  DRIVER_CALL(DRIVER);
  snprintf(name, capacity, "Simulated GPU");
  return check_device(device);
}

tx_sim_limits tx_sim_device_limits(void) {
  switch (tx_sim_configuration()->architecture) {
  case 75: return (tx_sim_limits){64 << 10, 1024};
  case 80: return (tx_sim_limits){163 << 10, 2048};
  case 87: return (tx_sim_limits){163 << 10, 1536};
  case 90:
  case 100:
  case 103: return (tx_sim_limits){227 << 10, 2048};
  case 110: return (tx_sim_limits){227 << 10, 1536};
  default: return (tx_sim_limits){99 << 10, 1536};
  }
}

int cuDeviceGetAttribute(int *value, unsigned attribute, CUdevice device) {
  DRIVER_CALL(DRIVER);
  const tx_sim_settings *settings = tx_sim_configuration();
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
  case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: *value = 1000000; break;
  case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: *value = 128 * settings->multiprocessors; break;
  case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = settings->l2_bytes; break;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = settings->multiprocessors; break;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
    *value = tx_sim_device_limits().threads_a_multiprocessor;
    break;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    *value = tx_sim_device_limits().shared_bytes_a_block;
    break;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = settings->architecture / 10; break;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = settings->architecture % 10; break;
  default: return INVALID("attribute %u is not simulated", attribute);
  }
  return check_device(device);
}

int cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  DRIVER_CALL(DRIVER);
  if (check_device(device))
    return TX_SIM_INVALID_DEVICE;
  *context = &contexts[device];
  contexts[device].holds++;
  tx_sim_count_resources(+1);
  return CUDA_SUCCESS;
}

int cuDevicePrimaryCtxRelease(CUdevice device) {
  ENTER(DRIVER);
  if (check_device(device) || !contexts[device].holds)
    return INVALID("the context of device %d is not held", device);
  contexts[device].holds--;
  tx_sim_count_resources(-1);
  return refusal;
}

int cuCtxGetCurrent(CUcontext *context) {
  DRIVER_CALL(DRIVER);
  *context = context_depth ? context_stack[context_depth - 1] : NULL;
  return CUDA_SUCCESS;
}

int cuCtxPushCurrent(CUcontext context) {
  DRIVER_CALL(DRIVER);
  if (!context || context_depth == DEEPEST_CONTEXT)
    return INVALID("%s", context ? "many pushes with no pop" : "no context");
  context_stack[context_depth++] = context;
  return CUDA_SUCCESS;
}

int cuCtxPopCurrent(CUcontext *context) {
  ENTER(DRIVER);
  if (!context_depth)
    return tx_sim_complain(TX_SIM_INVALID_CONTEXT, "cuCtxPopCurrent with no current context");
  context_depth--;
  if (context)
    *context = context_stack[context_depth];
  return refusal;
}

int cuCtxSynchronize(void) {
  DRIVER_CALL(NEVER_IN_CAPTURE);
  return tx_sim_wait(NULL);
}

int cuThreadExchangeStreamCaptureMode(unsigned *mode) {
  DRIVER_CALL(DRIVER);
  const unsigned before = capture_mode;
  capture_mode = *mode;
  *mode = before;
  return CUDA_SUCCESS;
}

void tx_load_driver(tx_context *context, tx_driver *driver) {
  if (tx_sim_count_call(__func__))
    tx_fail(context, TX_ERROR_DEVICE, "no NVIDIA driver was found (simulated)");
  *driver = (tx_driver){TX_DRIVER_FUNCTIONS(TX_SIM_AS_ENTRY)};
#define AS_ASSIGNMENT(name, ...) driver->name = name;
  if (tx_sim_configuration()->driver_version >= TX_DEPENDENT_LAUNCH_ABI) {
    TX_DEPENDENT_LAUNCH_FUNCTIONS(AS_ASSIGNMENT)
  }
  if (tx_sim_configuration()->driver_version >= TX_GRAPH_LOOP_ABI) {
    TX_GRAPH_LOOP_FUNCTIONS(AS_ASSIGNMENT)
  }
}
