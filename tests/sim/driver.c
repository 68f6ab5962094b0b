// The driver's interface: it checks each call as the real one does, and hands the work to the queue. All
// devices share one memory and one queue, and one lock lets a single thread in at a time.
#include "tests/sim/boundary.h"
#include "tests/sim/control.h"
#include "tests/sim/graph.h"
#include "tests/sim/memory.h"
#include "tests/sim/module.h"
#include "tests/sim/queue.h"
#include "tests/sim/tensor_map.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DEVICES = 8, DEEPEST_CONTEXT = 16, PORTABLE_CLUSTER = 8, SHARED_WITHOUT_OPT_IN = 48 << 10 };

struct CUctx_st {
  int holds;
};

struct CUstream_st {
  unsigned flags;
};

struct CUfunc_st {
  CUfunction next;
  const tx_sim_kernel *kernel;
  unsigned most_shared_bytes, largest_cluster;
};

struct CUmod_st {
  void *library;
  CUfunction functions;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool initialized;
static struct CUctx_st contexts[MOST_DEVICES];
static _Thread_local CUcontext context_stack[DEEPEST_CONTEXT];
static _Thread_local int context_depth;

// ---- What every call goes through

// Each needs all that those before it do.
typedef enum { NOTHING, DRIVER, CONTEXT, NO_FAULT, NO_CAPTURE } call_need;

static int enter(const char *function, call_need need) {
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
  return need >= NO_CAPTURE ? tx_sim_refuse_in_capture(function) : CUDA_SUCCESS;
}

static void leave(const int *refusal) {
  (void)refusal;
  pthread_mutex_unlock(&lock);
  tx_sim_leave();
}

// A function that gives something back starts with ENTER alone. It does its work whatever it returns, so that
// all that is left over after a failure is the caller's leak.
#define ENTER(need) __attribute__((cleanup(leave))) const int refusal = enter(__func__, need)
#define DRIVER_CALL(need) \
  ENTER(need);            \
  if (refusal)            \
  return refusal

#define INVALID(format, ...) tx_sim_complain(TX_SIM_INVALID_VALUE, "%s: " format, __func__, __VA_ARGS__)

static void *new_resource(size_t bytes) {
  tx_sim_count_resources(+1);
  return tx_sim_zeros(bytes);
}

static void free_resource(void *resource) {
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
    {TX_SIM_INVALID_CLUSTER_SIZE, "CUDA_ERROR_INVALID_CLUSTER_SIZE", "invalid cluster size"},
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

static int cuGetErrorName(CUresult error, const char **name) {
  DRIVER_CALL(NOTHING);
  return describe_error(error, true, name);
}

static int cuGetErrorString(CUresult error, const char **text) {
  DRIVER_CALL(NOTHING);
  return describe_error(error, false, text);
}

static int device_count(void) { return TX_MIN(tx_sim_configuration()->devices, MOST_DEVICES); }
static int check_device(CUdevice device) {
  return device >= 0 && device < device_count() ? 0 : TX_SIM_INVALID_DEVICE;
}

static int cuInit(unsigned flags) {
  DRIVER_CALL(NOTHING);
  if (flags)
    return INVALID("flags %u", flags);
  initialized = device_count() > 0;
  return initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

static int cuDriverGetVersion(int *version) {
  DRIVER_CALL(NOTHING);
  *version = tx_sim_configuration()->driver_version;
  return CUDA_SUCCESS;
}

static int cuDeviceGetCount(int *count) {
  DRIVER_CALL(DRIVER);
  *count = device_count();
  return CUDA_SUCCESS;
}

static int cuDeviceGet(CUdevice *device, int ordinal) {
  DRIVER_CALL(DRIVER);
  *device = ordinal;
  return check_device(ordinal);
}

static int cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  DRIVER_CALL(DRIVER);
  *bytes = tx_sim_configuration()->memory_bytes;
  return check_device(device);
}

static int cuDeviceGetName(char *name, int capacity, CUdevice device) {
  DRIVER_CALL(DRIVER);
  snprintf(name, capacity, "Simulated GPU");
  return check_device(device);
}

typedef struct {
  int shared_bytes_a_block, threads_a_multiprocessor;
} device_limits;

static device_limits limits(void) {
  switch (tx_sim_configuration()->architecture) {
  case 75: return (device_limits){64 << 10, 1024};
  case 80: return (device_limits){163 << 10, 2048};
  case 87: return (device_limits){163 << 10, 1536};
  case 90:
  case 100:
  case 103: return (device_limits){227 << 10, 2048};
  case 110: return (device_limits){227 << 10, 1536};
  default: return (device_limits){99 << 10, 1536};
  }
}

static int cuDeviceGetAttribute(int *value, unsigned attribute, CUdevice device) {
  DRIVER_CALL(DRIVER);
  const tx_sim_settings *settings = tx_sim_configuration();
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
  case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: *value = 1000000; break;
  case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: *value = 128 * settings->multiprocessors; break;
  case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = settings->l2_bytes; break;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = settings->multiprocessors; break;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: *value = limits().threads_a_multiprocessor; break;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = limits().shared_bytes_a_block; break;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = settings->architecture / 10; break;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = settings->architecture % 10; break;
  default: return INVALID("attribute %u is not simulated", attribute);
  }
  return check_device(device);
}

static int cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  DRIVER_CALL(DRIVER);
  if (check_device(device))
    return TX_SIM_INVALID_DEVICE;
  *context = &contexts[device];
  contexts[device].holds++;
  tx_sim_count_resources(+1);
  return CUDA_SUCCESS;
}

static int cuDevicePrimaryCtxRelease(CUdevice device) {
  ENTER(DRIVER);
  if (check_device(device) || !contexts[device].holds)
    return INVALID("the context of device %d is not held", device);
  contexts[device].holds--;
  tx_sim_count_resources(-1);
  return refusal;
}

static int cuCtxGetCurrent(CUcontext *context) {
  DRIVER_CALL(DRIVER);
  *context = context_depth ? context_stack[context_depth - 1] : NULL;
  return CUDA_SUCCESS;
}

static int cuCtxPushCurrent(CUcontext context) {
  DRIVER_CALL(DRIVER);
  if (!context || context_depth == DEEPEST_CONTEXT)
    return INVALID("%s", context ? "many pushes with no pop" : "no context");
  context_stack[context_depth++] = context;
  return CUDA_SUCCESS;
}

static int cuCtxPopCurrent(CUcontext *context) {
  ENTER(DRIVER);
  if (!context_depth)
    return tx_sim_complain(TX_SIM_INVALID_CONTEXT, "cuCtxPopCurrent with no current context");
  context_depth--;
  if (context)
    *context = context_stack[context_depth];
  return refusal;
}

static int cuCtxSynchronize(void) {
  DRIVER_CALL(NO_CAPTURE);
  return tx_sim_wait(NULL);
}

// ---- Memory

static size_t available_bytes(void) {
  const size_t total = tx_sim_configuration()->memory_bytes;
  return total - TX_MIN(tx_sim_bytes_in(TX_SIM_DEVICE), total);
}

static int cuMemGetInfo(size_t *available, size_t *total) {
  DRIVER_CALL(NO_FAULT);
  *available = available_bytes();
  *total = tx_sim_configuration()->memory_bytes;
  return CUDA_SUCCESS;
}

static void *allocate(tx_sim_space space, size_t bytes) {
  tx_sim_count_resources(+1);
  return tx_sim_create_region(space, bytes)->start;
}

static int release(tx_sim_space space, const void *start) {
  tx_sim_region *region = tx_sim_region_holding(start, 0);
  if (!region || region->space != space || region->start != start)
    return start ? tx_sim_complain(TX_SIM_INVALID_VALUE, "freeing %s", tx_sim_describe_address(start)) : 0;
  const int fault = tx_sim_wait(NULL);
  tx_sim_destroy_region(region);
  tx_sim_count_resources(-1);
  return fault;
}

static int cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  DRIVER_CALL(NO_CAPTURE);
  if (!bytes)
    return INVALID("%zu bytes", bytes);
  if (bytes > available_bytes())
    return CUDA_ERROR_OUT_OF_MEMORY;
  *address = (CUdeviceptr)allocate(TX_SIM_DEVICE, bytes);
  return CUDA_SUCCESS;
}

static int cuMemFree(CUdeviceptr address) {
  ENTER(NO_CAPTURE);
  const int result = release(TX_SIM_DEVICE, (void *)address);
  return refusal ? refusal : result;
}

static int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
  DRIVER_CALL(NO_CAPTURE);
  (void)flags;
  *memory = allocate(TX_SIM_PINNED, bytes);
  return CUDA_SUCCESS;
}

static int cuMemFreeHost(void *memory) {
  ENTER(NO_CAPTURE);
  const int result = release(TX_SIM_PINNED, memory);
  return refusal ? refusal : result;
}

static int cuMemHostGetDevicePointer(CUdeviceptr *address, void *memory, unsigned flags) {
  DRIVER_CALL(NO_FAULT);
  const tx_sim_region *region = tx_sim_region_holding(memory, 1);
  if (flags || !region || region->space != TX_SIM_PINNED)
    return INVALID("flags %u for %s", flags, tx_sim_describe_address(memory));
  *address = (CUdeviceptr)memory;
  return CUDA_SUCCESS;
}

static int check_range(CUdeviceptr start, size_t bytes) {
  if (!bytes || tx_sim_region_holding((void *)start, bytes))
    return CUDA_SUCCESS;
  return tx_sim_complain(TX_SIM_INVALID_VALUE, "a transfer of %zu bytes at %s", bytes,
                         tx_sim_describe_address((void *)start));
}

// A copy from or to memory that is not pinned is over when the call returns.
static int copy(void *to, const void *from, size_t bytes, CUstream stream) {
  if (!bytes)
    return CUDA_SUCCESS;
  tx_sim_enqueue(stream, (tx_sim_work){.kind = TX_SIM_COPY, .to = to, .from = from, .bytes = bytes});
  const bool pinned = tx_sim_region_holding(to, bytes) && tx_sim_region_holding(from, bytes);
  return pinned ? CUDA_SUCCESS : tx_sim_wait(NULL);
}

static int cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  DRIVER_CALL(NO_FAULT);
  return check_range(to, bytes) ? TX_SIM_INVALID_VALUE : copy((void *)to, from, bytes, stream);
}

static int cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  DRIVER_CALL(NO_FAULT);
  return check_range(from, bytes) ? TX_SIM_INVALID_VALUE : copy(to, (void *)from, bytes, stream);
}

static int cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  DRIVER_CALL(NO_FAULT);
  if (check_range(to, bytes) || check_range(from, bytes))
    return TX_SIM_INVALID_VALUE;
  return copy((void *)to, (void *)from, bytes, stream);
}

static int cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  DRIVER_CALL(NO_FAULT);
  if (check_range(to, bytes))
    return TX_SIM_INVALID_VALUE;
  tx_sim_enqueue(stream,
                 (tx_sim_work){.kind = TX_SIM_FILL, .to = (void *)to, .value = value, .bytes = bytes});
  return CUDA_SUCCESS;
}

// ---- Streams and events

static int cuStreamCreate(CUstream *stream, unsigned flags) {
  DRIVER_CALL(NO_FAULT);
  *stream = new_resource(sizeof **stream);
  (*stream)->flags = flags;
  return CUDA_SUCCESS;
}

static int cuStreamDestroy(CUstream stream) {
  ENTER(DRIVER);
  if (!stream)
    return TX_SIM_INVALID_HANDLE;
  free_resource(stream);
  return refusal;
}

static int cuStreamSynchronize(CUstream stream) {
  DRIVER_CALL(NO_CAPTURE);
  (void)stream;
  return tx_sim_wait(NULL);
}

static int cuStreamIsCapturing(CUstream stream, unsigned *status) {
  DRIVER_CALL(CONTEXT);
  *status = tx_sim_is_capturing(stream);
  return CUDA_SUCCESS;
}

static int cuEventCreate(CUevent *event, unsigned flags) {
  DRIVER_CALL(NO_FAULT);
  *event = new_resource(sizeof **event);
  (*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
  return CUDA_SUCCESS;
}

static int cuEventDestroy(CUevent event) {
  ENTER(DRIVER);
  if (!event)
    return TX_SIM_INVALID_HANDLE;
  tx_sim_wait(event);
  free_resource(event);
  return refusal;
}

static int cuEventRecord(CUevent event, CUstream stream) {
  DRIVER_CALL(NO_FAULT);
  tx_sim_enqueue(stream, (tx_sim_work){.kind = TX_SIM_RECORD, .event = event});
  return CUDA_SUCCESS;
}

static int cuEventSynchronize(CUevent event) {
  DRIVER_CALL(NO_CAPTURE);
  return tx_sim_wait(event);
}

static int cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  DRIVER_CALL(NO_FAULT);
  if (start->pending || end->pending)
    return TX_SIM_NOT_READY;
  if (!start->timed || !end->timed || !start->recorded || !end->recorded)
    return TX_SIM_INVALID_HANDLE;
  *milliseconds = end->milliseconds - start->milliseconds;
  return CUDA_SUCCESS;
}

// ---- Modules and launches

static int cuModuleLoadData(CUmodule *module, const void *image) {
  DRIVER_CALL(NO_CAPTURE);
  void *library;
  const int result = tx_sim_load(image, &library);
  if (result)
    return result;
  *module = new_resource(sizeof **module);
  (*module)->library = library;
  return CUDA_SUCCESS;
}

static int cuModuleUnload(CUmodule module) {
  ENTER(NO_CAPTURE);
  if (!module)
    return TX_SIM_INVALID_HANDLE;
  tx_sim_wait(NULL);
  for (CUfunction function = module->functions, next; function; function = next) {
    next = function->next;
    free(function);
  }
  dlclose(module->library);
  free_resource(module);
  return refusal;
}

static int cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  DRIVER_CALL(NO_FAULT);
  const tx_sim_kernel *kernel = tx_sim_find_kernel(module->library, name);
  if (!kernel)
    return TX_SIM_NOT_FOUND;
  for (*function = module->functions; *function; *function = (*function)->next)
    if ((*function)->kernel == kernel)
      return CUDA_SUCCESS;
  *function = tx_sim_zeros(sizeof **function);
  **function = (struct CUfunc_st){module->functions, kernel, SHARED_WITHOUT_OPT_IN, PORTABLE_CLUSTER};
  module->functions = *function;
  return CUDA_SUCCESS;
}

static int cuFuncSetAttribute(CUfunction function, unsigned attribute, int value) {
  DRIVER_CALL(NO_FAULT);
  if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)
    function->largest_cluster = value ? TX_SIM_LARGEST_CLUSTER : PORTABLE_CLUSTER;
  else if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value >= 0 &&
           value <= limits().shared_bytes_a_block)
    function->most_shared_bytes = value;
  else
    return INVALID("attribute %u cannot be %d", attribute, value);
  return CUDA_SUCCESS;
}

static int cuTensorMapEncodeTiled(CUtensorMap *map, unsigned type, unsigned rank, void *address,
                                  const uint64_t *extents, const uint64_t *strides, const unsigned *box,
                                  const unsigned *steps, unsigned interleave, unsigned swizzle,
                                  unsigned promotion, unsigned fill) {
  DRIVER_CALL(CONTEXT);
  if (tx_sim_configuration()->architecture < 90)
    return INVALID("sm_%d has no tensor maps", tx_sim_configuration()->architecture);
  if (interleave != CU_TENSOR_MAP_INTERLEAVE_NONE || swizzle != CU_TENSOR_MAP_SWIZZLE_128B ||
      fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
    return INVALID("%s", "only the 128-byte swizzle is simulated, with no interleaving and zeros outside");
  if (promotion > CU_TENSOR_MAP_L2_PROMOTION_L2_256B)
    return INVALID("L2 promotion %u", promotion);
  const char *problem = tx_sim_encode_map(map, type, rank, address, extents, strides, box, steps);
  return problem ? INVALID("%s", problem) : CUDA_SUCCESS;
}

#define REFUSE_LAUNCH(result, format, ...) \
  tx_sim_complain(result, "launch of %s: " format, kernel->name, __VA_ARGS__)

static int check_launch(CUfunction function, const tx_sim_launch *launch) {
  const tx_sim_kernel *kernel = launch->kernel;
  const unsigned most_threads = TX_MIN(kernel->most_threads, TX_SIM_MOST_THREADS);
  if (!launch->blocks || launch->blocks > INT32_MAX)
    return REFUSE_LAUNCH(TX_SIM_INVALID_VALUE, "%u blocks", launch->blocks);
  if (!launch->threads || launch->threads > most_threads)
    return REFUSE_LAUNCH(TX_SIM_INVALID_VALUE, "%u threads, where 1 to %u may be", launch->threads,
                         most_threads);
  if (launch->shared_bytes > function->most_shared_bytes)
    return REFUSE_LAUNCH(TX_SIM_INVALID_VALUE, "%zu bytes of shared memory, where %u may be",
                         launch->shared_bytes, function->most_shared_bytes);
  if (kernel->cluster > function->largest_cluster || launch->blocks % kernel->cluster)
    return REFUSE_LAUNCH(TX_SIM_INVALID_CLUSTER_SIZE, "%u blocks in clusters of %u", launch->blocks,
                         kernel->cluster);
  return tx_sim_check_pointers(launch);
}

// A node's parameters say all that any kind of launch does.
static int describe_launch(const CUDA_KERNEL_NODE_PARAMS *given, tx_sim_launch *launch) {
  *launch = (tx_sim_launch){given->func->kernel, given->gridDimX, given->blockDimX, given->sharedMemBytes,
                            given->kernelParams};
  if (given->gridDimY != 1 || given->gridDimZ != 1 || given->blockDimY != 1 || given->blockDimZ != 1 ||
      given->extra || given->kern || given->ctx)
    return tx_sim_complain(TX_SIM_INVALID_VALUE, "y and z must be 1; `extra` and `kern` are not simulated");
  return check_launch(given->func, launch);
}

static int launch_kernel(const CUDA_KERNEL_NODE_PARAMS *given, CUstream stream, bool overlaps) {
  tx_sim_work work = {.kind = TX_SIM_LAUNCH, .overlaps = overlaps};
  const int result = describe_launch(given, &work.launch);
  if (!result)
    tx_sim_enqueue(stream, work);
  return result;
}

static int cuLaunchKernel(CUfunction function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                          unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                          CUstream stream, void **arguments, void **extra) {
  DRIVER_CALL(NO_FAULT);
  const CUDA_KERNEL_NODE_PARAMS given = {function,  blocks_x,     blocks_y,  blocks_z, threads_x, threads_y,
                                         threads_z, shared_bytes, arguments, extra,    NULL,      NULL};
  return launch_kernel(&given, stream, false);
}

static int cuLaunchKernelEx(const CUlaunchConfig *shape, CUfunction function, void **arguments,
                            void **extra) {
  DRIVER_CALL(NO_FAULT);
  if (shape->numAttrs != 1 || shape->attrs->id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
    return INVALID("%s", "programmatic serialization is the one attribute that is simulated");
  if (tx_sim_configuration()->driver_version < TX_OVERLAP_ABI && tx_sim_is_capturing(shape->hStream))
    return tx_sim_refuse_in_capture(__func__);
  const CUDA_KERNEL_NODE_PARAMS given = {function,
                                         shape->gridDimX,
                                         shape->gridDimY,
                                         shape->gridDimZ,
                                         shape->blockDimX,
                                         shape->blockDimY,
                                         shape->blockDimZ,
                                         shape->sharedMemBytes,
                                         arguments,
                                         extra,
                                         NULL,
                                         NULL};
  return launch_kernel(&given, shape->hStream, shape->attrs->value.programmaticStreamSerializationAllowed);
}

// ---- Graphs

static int cuGraphCreate(CUgraph *graph, unsigned flags) {
  DRIVER_CALL(NO_FAULT);
  if (flags)
    return INVALID("flags %u", flags);
  *graph = tx_sim_new_graph();
  return CUDA_SUCCESS;
}

static int cuGraphDestroy(CUgraph graph) {
  ENTER(DRIVER);
  tx_sim_free_graph(graph);
  return refusal;
}

static int cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *awaited, size_t count,
                                const CUDA_KERNEL_NODE_PARAMS *parameters) {
  DRIVER_CALL(NO_FAULT);
  tx_sim_launch launch;
  int result = describe_launch(parameters, &launch);
  if (!result)
    *node = tx_sim_add_node(graph, launch);
  for (size_t k = 0; k < count && !result; k++)
    result = tx_sim_add_edge(graph, awaited[k], *node, false);
  return result;
}

static int cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                  const CUgraphEdgeData *edges, size_t count) {
  DRIVER_CALL(NO_FAULT);
  static const CUgraphEdgeData programmatic = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                               .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  if (count != 1 || !edges || memcmp(edges, &programmatic, sizeof programmatic) != 0)
    return INVALID("%s", "only one programmatic edge at a time is simulated");
  return tx_sim_add_edge(graph, *from, *to, true);
}

static int cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  DRIVER_CALL(NO_CAPTURE);
  return flags ? INVALID("flags %llu", flags) : tx_sim_instantiate(graph, executable);
}

static int cuGraphExecDestroy(CUgraphExec executable) {
  ENTER(DRIVER);
  tx_sim_free_executable(executable);
  return refusal;
}

static int cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                          const CUDA_KERNEL_NODE_PARAMS *parameters) {
  DRIVER_CALL(NO_FAULT);
  tx_sim_launch launch;
  const int result = describe_launch(parameters, &launch);
  return result ? result : tx_sim_update_node(executable, node, launch);
}

static int cuGraphUpload(CUgraphExec executable, CUstream stream) {
  DRIVER_CALL(NO_CAPTURE);
  (void)stream;
  return executable ? CUDA_SUCCESS : TX_SIM_INVALID_VALUE;
}

static int cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  DRIVER_CALL(NO_FAULT);
  return tx_sim_is_capturing(stream) ? tx_sim_refuse_in_capture(__func__)
                                     : tx_sim_launch_graph(executable, stream);
}

void tx_load_driver(tx_context *context, tx_driver *driver) {
  if (tx_sim_count_call(__func__))
    tx_fail(context, TX_ERROR_DEVICE, "no NVIDIA driver was found (simulated)");
  if (tx_sim_configuration()->driver_version < TX_OVERLAP_ABI)
    *driver = (tx_driver){TX_DRIVER_FUNCTIONS(TX_SIM_AS_ENTRY)};
  else
    *driver = (tx_driver){TX_DRIVER_FUNCTIONS(TX_SIM_AS_ENTRY) TX_OVERLAP_FUNCTIONS(TX_SIM_AS_ENTRY)};
}
