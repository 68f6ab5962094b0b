// The parts of the CUDA driver and NVRTC that we call, declared here so that building needs no toolkit. Both
// libraries are opened at run time by load.c, which the simulator replaces when linking.
#pragma once

#include "base/context.h"

typedef int CUresult, CUdevice, nvrtcResult;
typedef unsigned long long CUdeviceptr;
typedef uint64_t CUgraphConditionalHandle;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUkern_st *CUkernel;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;
typedef struct _nvrtcProgram *nvrtcProgram;
typedef struct {
  _Alignas(128) uint64_t opaque[16];
} CUtensorMap;

typedef struct {
  unsigned id;
  union {
    _Alignas(8) char pad[64];
    struct {
      unsigned x, y, z;
    } clusterDim;
    int programmaticStreamSerializationAllowed;
  } value;
} CUlaunchAttribute;

typedef struct {
  unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
  CUstream hStream;
  CUlaunchAttribute *attrs;
  unsigned numAttrs;
} CUlaunchConfig;

// The second version, which ignores its last two members when it has `func`.
typedef struct {
  CUfunction func;
  unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
  void **kernelParams, **extra;
  CUkernel kern;
  CUcontext ctx;
} CUDA_KERNEL_NODE_PARAMS;

typedef struct {
  unsigned char from_port, to_port, type, reserved[5];
} CUgraphEdgeData;

typedef struct {
  CUgraphConditionalHandle handle;
  unsigned type, size;
  CUgraph *phGraph_out;
  CUcontext ctx;
} CUDA_CONDITIONAL_NODE_PARAMS;

typedef struct {
  unsigned type;
  int reserved0[3];
  union {
    long long reserved1[29];
    CUDA_CONDITIONAL_NODE_PARAMS conditional;
  };
  long long reserved2;
} CUgraphNodeParams;

#define TX_CUDA_CONSTANTS(X)                                   \
  X(CUDA_SUCCESS, 0)                                           \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                               \
  X(CUDA_ERROR_STUB_LIBRARY, 34)                               \
  X(CUDA_ERROR_NO_DEVICE, 100)                                 \
  X(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, 803)                    \
  X(CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, 804)            \
  X(CUDA_ERROR_INVALID_CLUSTER_SIZE, 912)                      \
  X(CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 13)                        \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)              \
  X(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 36)                 \
  X(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 37)           \
  X(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38)                     \
  X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 39)    \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)          \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)          \
  X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
  X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)        \
  X(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 14)   \
  X(CU_MEMHOSTALLOC_DEVICEMAP, 2)                              \
  X(CU_STREAM_NON_BLOCKING, 1)                                 \
  X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                          \
  X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                        \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                         \
  X(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4)                  \
  X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)  \
  X(CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 1)                 \
  X(CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, 1)                  \
  X(CU_GRAPH_NODE_TYPE_CONDITIONAL, 13)                        \
  X(CU_GRAPH_COND_TYPE_WHILE, 1)                               \
  X(CU_STREAM_SET_CAPTURE_DEPENDENCIES, 1)                     \
  X(CU_EVENT_DEFAULT, 0)                                       \
  X(CU_EVENT_DISABLE_TIMING, 2)                                \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                          \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                         \
  X(CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 7)                        \
  X(CU_TENSOR_MAP_DATA_TYPE_UINT64, 4)                         \
  X(CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                          \
  X(CU_TENSOR_MAP_SWIZZLE_128B, 3)                             \
  X(CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)                     \
  X(CU_TENSOR_MAP_L2_PROMOTION_L2_256B, 3)                     \
  X(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)                      \
  X(NVRTC_SUCCESS, 0)

#define TX_AS_CONSTANT(name, value) name = (value),
enum { TX_CUDA_CONSTANTS(TX_AS_CONSTANT) };

// The prototypes are those of this version, which is what the driver is asked for.
enum { TX_DRIVER_ABI = 12000 };

#define TX_DRIVER_FUNCTIONS(X)                                                                            \
  X(cuInit, unsigned flags)                                                                               \
  X(cuDriverGetVersion, int *version)                                                                     \
  X(cuGetErrorName, CUresult error, const char **name)                                                    \
  X(cuGetErrorString, CUresult error, const char **text)                                                  \
  X(cuDeviceGetCount, int *count)                                                                         \
  X(cuDeviceGet, CUdevice *device, int ordinal)                                                           \
  X(cuDeviceGetName, char *name, int capacity, CUdevice device)                                           \
  X(cuDeviceTotalMem, size_t *bytes, CUdevice device)                                                     \
  X(cuDeviceGetAttribute, int *value, unsigned attribute, CUdevice device)                                \
  X(cuDevicePrimaryCtxRetain, CUcontext *context, CUdevice device)                                        \
  X(cuDevicePrimaryCtxRelease, CUdevice device)                                                           \
  X(cuCtxGetCurrent, CUcontext *context)                                                                  \
  X(cuCtxPushCurrent, CUcontext context)                                                                  \
  X(cuCtxPopCurrent, CUcontext *context)                                                                  \
  X(cuCtxSynchronize, void)                                                                               \
  X(cuMemGetInfo, size_t *available, size_t *total)                                                       \
  X(cuMemAlloc, CUdeviceptr *address, size_t bytes)                                                       \
  X(cuMemFree, CUdeviceptr address)                                                                       \
  X(cuMemHostAlloc, void **memory, size_t bytes, unsigned flags)                                          \
  X(cuMemHostGetDevicePointer, CUdeviceptr *address, void *memory, unsigned flags)                        \
  X(cuMemFreeHost, void *memory)                                                                          \
  X(cuMemcpyHtoDAsync, CUdeviceptr to, const void *from, size_t bytes, CUstream stream)                   \
  X(cuMemcpyDtoHAsync, void *to, CUdeviceptr from, size_t bytes, CUstream stream)                         \
  X(cuMemcpyDtoDAsync, CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)                   \
  X(cuMemsetD8Async, CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream)                  \
  X(cuStreamCreate, CUstream *stream, unsigned flags)                                                     \
  X(cuStreamDestroy, CUstream stream)                                                                     \
  X(cuStreamSynchronize, CUstream stream)                                                                 \
  X(cuStreamWaitEvent, CUstream stream, CUevent event, unsigned flags)                                    \
  X(cuStreamIsCapturing, CUstream stream, unsigned *status)                                               \
  X(cuStreamBeginCapture, CUstream stream, unsigned mode)                                                 \
  X(cuStreamEndCapture, CUstream stream, CUgraph *graph)                                                  \
  X(cuThreadExchangeStreamCaptureMode, unsigned *mode)                                                    \
  X(cuEventCreate, CUevent *event, unsigned flags)                                                        \
  X(cuEventDestroy, CUevent event)                                                                        \
  X(cuEventRecord, CUevent event, CUstream stream)                                                        \
  X(cuEventSynchronize, CUevent event)                                                                    \
  X(cuEventElapsedTime, float *milliseconds, CUevent start, CUevent end)                                  \
  X(cuModuleLoadData, CUmodule *module, const void *image)                                                \
  X(cuModuleUnload, CUmodule module)                                                                      \
  X(cuModuleGetFunction, CUfunction *function, CUmodule module, const char *name)                         \
  X(cuFuncSetAttribute, CUfunction function, unsigned attribute, int value)                               \
  X(cuOccupancyMaxActiveClusters, int *count, CUfunction function, const CUlaunchConfig *configuration)   \
  X(cuTensorMapEncodeTiled, CUtensorMap *map, unsigned type, unsigned rank, void *address,                \
    const uint64_t *extents, const uint64_t *strides, const unsigned *box, const unsigned *steps,         \
    unsigned interleave, unsigned swizzle, unsigned promotion, unsigned fill)                             \
  X(cuLaunchKernel, CUfunction function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,         \
    unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream stream,   \
    void **arguments, void **extra)                                                                       \
  X(cuLaunchKernelEx, const CUlaunchConfig *configuration, CUfunction function, void **arguments,         \
    void **extra)                                                                                         \
  X(cuGraphCreate, CUgraph *graph, unsigned flags)                                                        \
  X(cuGraphDestroy, CUgraph graph)                                                                        \
  X(cuGraphAddKernelNode, CUgraphNode *node, CUgraph graph, const CUgraphNode *awaited, size_t count,     \
    const CUDA_KERNEL_NODE_PARAMS *parameters)                                                            \
  X(cuGraphAddChildGraphNode, CUgraphNode *node, CUgraph graph, const CUgraphNode *awaited, size_t count, \
    CUgraph child)                                                                                        \
  X(cuGraphInstantiateWithFlags, CUgraphExec *executable, CUgraph graph, unsigned long long flags)        \
  X(cuGraphExecDestroy, CUgraphExec executable)                                                           \
  X(cuGraphExecKernelNodeSetParams, CUgraphExec executable, CUgraphNode node,                             \
    const CUDA_KERNEL_NODE_PARAMS *parameters)                                                            \
  X(cuGraphUpload, CUgraphExec executable, CUstream stream)                                               \
  X(cuGraphLaunch, CUgraphExec executable, CUstream stream)

// From this version on, a graph can hold programmatic dependent launches. These have its prototypes, and are
// NULL under an older driver.
enum { TX_DEPENDENT_LAUNCH_ABI = 12030 };

#define TX_DEPENDENT_LAUNCH_FUNCTIONS(X)                                                   \
  X(cuGraphAddDependencies, CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, \
    const CUgraphEdgeData *edges, size_t count)

// Likewise for loops in a graph.
enum { TX_GRAPH_LOOP_ABI = 12040 };

#define TX_GRAPH_LOOP_FUNCTIONS(X)                                                                          \
  X(cuGraphConditionalHandleCreate, CUgraphConditionalHandle *handle, CUgraph graph, CUcontext context,     \
    unsigned first_value, unsigned flags)                                                                   \
  X(cuGraphAddNode, CUgraphNode *node, CUgraph graph, const CUgraphNode *awaited,                           \
    const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *parameters)                              \
  X(cuStreamGetCaptureInfo, CUstream stream, unsigned *status, uint64_t *id, CUgraph *graph,                \
    const CUgraphNode **awaited, const CUgraphEdgeData **edges, size_t *count)                              \
  X(cuStreamUpdateCaptureDependencies, CUstream stream, CUgraphNode *awaited, const CUgraphEdgeData *edges, \
    size_t count, unsigned flags)

#define TX_NVRTC_FUNCTIONS(X)                                                                          \
  X(nvrtcVersion, int *major, int *minor)                                                              \
  X(nvrtcGetNumSupportedArchs, int *count)                                                             \
  X(nvrtcGetSupportedArchs, int *archs)                                                                \
  X(nvrtcCreateProgram, nvrtcProgram *program, const char *source, const char *name, int header_count, \
    const char *const *headers, const char *const *header_names)                                       \
  X(nvrtcDestroyProgram, nvrtcProgram *program)                                                        \
  X(nvrtcCompileProgram, nvrtcProgram program, int option_count, const char *const *options)           \
  X(nvrtcGetProgramLogSize, nvrtcProgram program, size_t *bytes)                                       \
  X(nvrtcGetProgramLog, nvrtcProgram program, char *log)                                               \
  X(nvrtcGetCUBINSize, nvrtcProgram program, size_t *bytes)                                            \
  X(nvrtcGetCUBIN, nvrtcProgram program, char *cubin)                                                  \
  X(nvrtcGetPTXSize, nvrtcProgram program, size_t *bytes)                                              \
  X(nvrtcGetPTX, nvrtcProgram program, char *ptx)

// Every function returns a CUresult or an nvrtcResult.
#define TX_AS_MEMBER(name, ...) int (*name)(__VA_ARGS__);

typedef struct {
  TX_DRIVER_FUNCTIONS(TX_AS_MEMBER)
  TX_DEPENDENT_LAUNCH_FUNCTIONS(TX_AS_MEMBER)
  TX_GRAPH_LOOP_FUNCTIONS(TX_AS_MEMBER)
} tx_driver;

// Programs are compiled on several threads at once.
typedef struct {
  TX_NVRTC_FUNCTIONS(TX_AS_MEMBER)
} tx_nvrtc;

// These fail with TX_ERROR_DEVICE and one line that says what is missing. Libraries stay loaded for good.

// Does not call cuInit.
void tx_load_driver(tx_context *context, tx_driver *driver);

// The path of an NVRTC whose major version is at most `newest_major`, found without opening it where that is
// possible. The path, with its file's size and time if it has any, is part of the cache's keys.
const char *tx_find_nvrtc(tx_context *context, int newest_major);
void tx_load_nvrtc(tx_context *context, const char *path, tx_nvrtc *nvrtc);
