// The graph is a chain, built node by node. Capturing a stream would be shorter, but in every mode of capture
// a thread that waits for the whole context meanwhile would both fail and spoil the capture.
#include "runtime/cuda/graph.h"

// Below this, launches keep ahead of the GPU anyway, and the first kernel starts sooner without a graph.
enum { FEWEST_KERNELS = 8 };

typedef struct {
  CUgraphNode handle; // NULL for a kernel that had no blocks
  uint64_t revision;  // of the launcher, when the node took its arguments
} cuda_graph_node;

struct tx_cuda_graph {
  const tx_driver *driver;
  const tx_launcher *launchers;
  cuda_graph_node *nodes;
  int count;
  CUgraph graph; // owns the nodes, by which those of the executable are named
  CUgraphExec executable;
};

static void destroy(void *resource) {
  const tx_cuda_graph *cuda_graph = resource;
  if (cuda_graph->executable)
    cuda_graph->driver->cuGraphExecDestroy(cuda_graph->executable);
  if (cuda_graph->graph)
    cuda_graph->driver->cuGraphDestroy(cuda_graph->graph);
}

static CUDA_KERNEL_NODE_PARAMS parameters_of(const tx_launcher *launcher) {
  return (CUDA_KERNEL_NODE_PARAMS){.func = launcher->function,
                                   .gridDimX = launcher->blocks,
                                   .gridDimY = 1,
                                   .gridDimZ = 1,
                                   .blockDimX = (unsigned)launcher->code->threads,
                                   .blockDimY = 1,
                                   .blockDimZ = 1,
                                   .sharedMemBytes = (unsigned)launcher->code->shared_bytes,
                                   .kernelParams = launcher->arguments};
}

static void add_nodes(tx_context *context, const tx_gpu *gpu, tx_cuda_graph *cuda_graph) {
  static const CUgraphEdgeData programmatic = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                               .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  CUgraphNode previous = NULL, added;
  for (int k = 0; k < cuda_graph->count; k++) {
    const tx_launcher *launcher = &cuda_graph->launchers[k];
    if (launcher->blocks == 0)
      continue;
    CUDA_KERNEL_NODE_PARAMS parameters = parameters_of(launcher);
    bool early = previous && tx_launches_early(gpu, launcher), waits = previous && !early;
    TX_CUDA(context, gpu, cuGraphAddKernelNode, &added, cuda_graph->graph, waits ? &previous : NULL, waits,
            &parameters);
    if (early)
      TX_CUDA(context, gpu, cuGraphAddDependencies, cuda_graph->graph, &previous, &added, &programmatic, 1);
    cuda_graph->nodes[k] = (cuda_graph_node){added, launcher->revision};
    previous = added;
  }
}

tx_cuda_graph *tx_cuda_graph_new(tx_context *context, const tx_gpu *gpu, const tx_launcher *launchers,
                                 int count) {
  int launched = 0;
  for (int k = 0; k < count; k++)
    launched += launchers[k].blocks > 0;
  if (launched < FEWEST_KERNELS)
    return NULL;
  tx_cuda_graph *cuda_graph = TX_NEW(context, tx_cuda_graph);
  *cuda_graph = (tx_cuda_graph){.driver = &gpu->driver,
                                .launchers = launchers,
                                .nodes = TX_NEW_ARRAY(context, cuda_graph_node, count),
                                .count = count};
  tx_defer(context, destroy, cuda_graph);
  TX_CUDA(context, gpu, cuGraphCreate, &cuda_graph->graph, 0);
  add_nodes(context, gpu, cuda_graph);
  TX_CUDA(context, gpu, cuGraphInstantiateWithFlags, &cuda_graph->executable, cuda_graph->graph, 0);
  TX_CUDA(context, gpu, cuGraphUpload, cuda_graph->executable, gpu->stream);
  tx_gpu_finish(context, gpu);
  return cuda_graph;
}

// Launches that are under way keep the arguments that they had.
static bool bring_up_to_date(const tx_cuda_graph *cuda_graph, cuda_graph_node *node,
                             const tx_launcher *launcher) {
  if (!node->handle || launcher->blocks == 0)
    return !node->handle && launcher->blocks == 0;
  if (node->revision == launcher->revision)
    return true;
  CUDA_KERNEL_NODE_PARAMS parameters = parameters_of(launcher);
  if (cuda_graph->driver->cuGraphExecKernelNodeSetParams(cuda_graph->executable, node->handle, &parameters) !=
      CUDA_SUCCESS)
    return false;
  node->revision = launcher->revision;
  return true;
}

bool tx_cuda_graph_launch(tx_context *context, const tx_gpu *gpu, tx_cuda_graph *cuda_graph,
                          CUstream stream) {
  if (!cuda_graph)
    return false;
  for (int k = 0; k < cuda_graph->count; k++)
    if (!bring_up_to_date(cuda_graph, &cuda_graph->nodes[k], &cuda_graph->launchers[k]))
      return false;
  TX_CUDA(context, gpu, cuGraphLaunch, cuda_graph->executable, stream);
  return true;
}
