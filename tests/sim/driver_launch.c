// The driver's functions for modules, and for launching their kernels singly or in graphs.
#include "tests/sim/driver.h"
#include "tests/sim/graph.h"
#include "tests/sim/module.h"
#include "tests/sim/queue.h"
#include "tests/sim/tensor_map.h"
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { PORTABLE_CLUSTER = 8, SHARED_WITHOUT_OPT_IN = 48 << 10 };

struct CUfunc_st {
  CUfunction next;
  const tx_sim_kernel *kernel;
  unsigned most_shared_bytes, largest_cluster;
};

struct CUmod_st {
  void *library;
  CUfunction functions;
};

// ---- Modules and launches

int cuModuleLoadData(CUmodule *module, const void *image) {
  DRIVER_CALL(NO_CAPTURE);
  void *library;
  const int result = tx_sim_load(image, &library);
  if (result)
    return result;
  *module = tx_sim_new_resource(sizeof **module);
  (*module)->library = library;
  return CUDA_SUCCESS;
}

int cuModuleUnload(CUmodule module) {
  ENTER(NO_CAPTURE);
  if (!module)
    return TX_SIM_INVALID_HANDLE;
  tx_sim_wait(NULL);
  for (CUfunction function = module->functions, next; function; function = next) {
    next = function->next;
    free(function);
  }
  dlclose(module->library);
  tx_sim_free_resource(module);
  return refusal;
}

int cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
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

int cuFuncSetAttribute(CUfunction function, unsigned attribute, int value) {
  DRIVER_CALL(NO_FAULT);
  if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)
    function->largest_cluster = value ? TX_SIM_LARGEST_CLUSTER : PORTABLE_CLUSTER;
  else if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value >= 0 &&
           value <= tx_sim_device_limits().shared_bytes_a_block)
    function->most_shared_bytes = value;
  else
    return INVALID("attribute %u cannot be %d", attribute, value);
  return CUDA_SUCCESS;
}

static bool has_room_for_cluster(const tx_sim_kernel *kernel) {
  return (int)kernel->cluster <= tx_sim_configuration()->largest_cluster;
}

int cuOccupancyMaxActiveClusters(int *count, CUfunction function, const CUlaunchConfig *shape) {
  DRIVER_CALL(NO_FAULT);
  const unsigned cluster = function->kernel->cluster;
  if (shape->numAttrs != 1 || shape->attrs->id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION ||
      shape->attrs->value.clusterDim.x != cluster || shape->gridDimX % cluster)
    return INVALID("the configuration must be of clusters of %u", cluster);
  *count = has_room_for_cluster(function->kernel);
  return CUDA_SUCCESS;
}

int cuTensorMapEncodeTiled(CUtensorMap *map, unsigned type, unsigned rank, void *address,
                           const uint64_t *extents, const uint64_t *strides, const unsigned *box,
                           const unsigned *steps, unsigned interleave, unsigned swizzle, unsigned promotion,
                           unsigned fill) {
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
  if (kernel->cluster > function->largest_cluster || !has_room_for_cluster(kernel) ||
      launch->blocks % kernel->cluster)
    return REFUSE_LAUNCH(CUDA_ERROR_INVALID_CLUSTER_SIZE, "%u blocks in clusters of %u", launch->blocks,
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

int cuLaunchKernel(CUfunction function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                   CUstream stream, void **arguments, void **extra) {
  DRIVER_CALL(NO_FAULT);
  const CUDA_KERNEL_NODE_PARAMS given = {function,  blocks_x,     blocks_y,  blocks_z, threads_x, threads_y,
                                         threads_z, shared_bytes, arguments, extra,    NULL,      NULL};
  return launch_kernel(&given, stream, false);
}

int cuLaunchKernelEx(const CUlaunchConfig *shape, CUfunction function, void **arguments, void **extra) {
  DRIVER_CALL(NO_FAULT);
  if (shape->numAttrs != 1 || shape->attrs->id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
    return INVALID("%s", "programmatic serialization is the one attribute that is simulated");
  if (tx_sim_configuration()->driver_version < TX_DEPENDENT_LAUNCH_ABI && tx_sim_is_capturing(shape->hStream))
    return tx_sim_refuse_in_capture(__func__, true);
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

int cuGraphCreate(CUgraph *graph, unsigned flags) {
  DRIVER_CALL(NO_FAULT);
  if (flags)
    return INVALID("flags %u", flags);
  *graph = tx_sim_new_graph();
  tx_sim_count_resources(+1);
  return CUDA_SUCCESS;
}

int cuGraphDestroy(CUgraph graph) {
  ENTER(DRIVER);
  tx_sim_free_graph(graph);
  tx_sim_count_resources(-1);
  return refusal;
}

static int add_edges(CUgraph graph, const CUgraphNode *awaited, size_t count, CUgraphNode node) {
  int result = CUDA_SUCCESS;
  for (size_t k = 0; k < count && !result; k++)
    result = tx_sim_add_edge(graph, awaited[k], node, false);
  return result;
}

int cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *awaited, size_t count,
                         const CUDA_KERNEL_NODE_PARAMS *parameters) {
  DRIVER_CALL(NO_FAULT);
  tx_sim_launch launch;
  const int result = describe_launch(parameters, &launch);
  if (result)
    return result;
  *node = tx_sim_add_node(graph, launch);
  return add_edges(graph, awaited, count, *node);
}

int cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *awaited, size_t count,
                             CUgraph child) {
  DRIVER_CALL(NO_FAULT);
  const int result = tx_sim_add_child(graph, child, node);
  return result ? result : add_edges(graph, awaited, count, *node);
}

int cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                           const CUgraphEdgeData *edges, size_t count) {
  DRIVER_CALL(NO_FAULT);
  static const CUgraphEdgeData programmatic = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                               .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  if (count != 1 || !edges || memcmp(edges, &programmatic, sizeof programmatic) != 0)
    return INVALID("%s", "only one programmatic edge at a time is simulated");
  return tx_sim_add_edge(graph, *from, *to, true);
}

int cuGraphConditionalHandleCreate(CUgraphConditionalHandle *handle, CUgraph graph, CUcontext context,
                                   unsigned first_value, unsigned flags) {
  DRIVER_CALL(NO_FAULT);
  if (!context || first_value || flags)
    return INVALID("%s", "only a condition with a context and no first value is simulated");
  *handle = tx_sim_new_condition(graph);
  return CUDA_SUCCESS;
}

int cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *awaited, const CUgraphEdgeData *edges,
                   size_t count, CUgraphNodeParams *parameters) {
  DRIVER_CALL(NO_FAULT);
  CUDA_CONDITIONAL_NODE_PARAMS *loop = &parameters->conditional;
  if (parameters->type != CU_GRAPH_NODE_TYPE_CONDITIONAL || loop->type != CU_GRAPH_COND_TYPE_WHILE ||
      loop->size != 1 || !loop->ctx || edges || !count)
    return INVALID("%s", "only a while loop after plain edges is simulated");
  for (size_t k = sizeof *loop / sizeof(long long); k < sizeof parameters->reserved1 / sizeof(long long); k++)
    if (parameters->reserved1[k])
      return INVALID("%s", "the unused bytes must be zeros");
  const int result = tx_sim_add_loop(graph, loop->handle, node, &loop->phGraph_out);
  return result ? result : add_edges(graph, awaited, count, *node);
}

int cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  DRIVER_CALL(NO_CAPTURE);
  return flags ? INVALID("flags %llu", flags) : tx_sim_instantiate(graph, executable);
}

int cuGraphExecDestroy(CUgraphExec executable) {
  ENTER(DRIVER);
  tx_sim_free_executable(executable);
  return refusal;
}

int cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                   const CUDA_KERNEL_NODE_PARAMS *parameters) {
  DRIVER_CALL(NO_FAULT);
  tx_sim_launch launch;
  const int result = describe_launch(parameters, &launch);
  return result ? result : tx_sim_update_node(executable, node, launch);
}

int cuGraphUpload(CUgraphExec executable, CUstream stream) {
  DRIVER_CALL(NO_CAPTURE);
  (void)stream;
  return executable ? CUDA_SUCCESS : TX_SIM_INVALID_VALUE;
}

int cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  DRIVER_CALL(NO_FAULT);
  return tx_sim_is_capturing(stream) ? tx_sim_refuse_in_capture(__func__, true)
                                     : tx_sim_launch_graph(executable, stream);
}
