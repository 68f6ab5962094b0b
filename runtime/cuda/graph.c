// The graph is a chain, built node by node. Capturing a stream would be shorter, but in every mode of capture
// a thread that waits for the whole context meanwhile would both fail and spoil the capture.
#include "runtime/cuda/graph.h"

// Below this, launches keep ahead of the GPU anyway, and the first kernel starts sooner without a graph.
enum { FEWEST_KERNELS = 8 };
// A loop has a node for each launch of each round, and beyond this they would take long to make.
enum { MOST_KERNELS = 1 << 15 };

typedef struct {
  CUgraphNode handle; // NULL for a kernel that had no blocks
  uint64_t revision;  // of the launcher, when the node took its arguments
} cuda_graph_node;

struct tx_cuda_graph {
  const tx_driver *driver;
  tx_sequence sequence;
  cuda_graph_node *nodes; // one for each of its launches
  CUgraph graph;          // owns the nodes, by which those of the executable are named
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

// Goes through the launches and their nodes together.
typedef struct {
  tx_context *context;
  tx_cuda_graph *cuda_graph;
  cuda_graph_node *node;
  CUgraphNode previous;
  int launched;
  bool is_stale;
} node_walk;

static void walk_nodes(node_walk *walk, tx_launch_visitor *visit) {
  walk->node = walk->cuda_graph->nodes;
  tx_follow_sequence(walk->context, &walk->cuda_graph->sequence, NULL, true, visit, walk);
}

static void count_launch(void *state, const tx_launcher *launcher) {
  ((node_walk *)state)->launched += launcher->blocks > 0;
}

static void add_node(void *state, const tx_launcher *launcher) {
  static const CUgraphEdgeData programmatic = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                               .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  node_walk *walk = state;
  const tx_gpu *gpu = walk->cuda_graph->sequence.gpu;
  CUgraph graph = walk->cuda_graph->graph;
  cuda_graph_node *node = walk->node++;
  if (launcher->blocks == 0)
    return;
  CUDA_KERNEL_NODE_PARAMS parameters = parameters_of(launcher);
  bool early = walk->previous && tx_launches_early(gpu, launcher), waits = walk->previous && !early;
  TX_CUDA(walk->context, gpu, cuGraphAddKernelNode, &node->handle, graph, waits ? &walk->previous : NULL,
          waits, &parameters);
  if (early)
    TX_CUDA(walk->context, gpu, cuGraphAddDependencies, graph, &walk->previous, &node->handle, &programmatic,
            1);
  node->revision = launcher->revision;
  walk->previous = node->handle;
}

tx_cuda_graph *tx_cuda_graph_new(tx_context *context, tx_sequence sequence) {
  const tx_gpu *gpu = sequence.gpu;
  double count = tx_fixed_launches(&sequence);
  if (count > MOST_KERNELS)
    return NULL;
  tx_cuda_graph *cuda_graph = TX_NEW(context, tx_cuda_graph);
  *cuda_graph = (tx_cuda_graph){
      .driver = &gpu->driver, .sequence = sequence, .nodes = TX_NEW_ARRAY(context, cuda_graph_node, count)};
  node_walk walk = {.context = context, .cuda_graph = cuda_graph};
  walk_nodes(&walk, count_launch);
  if (walk.launched < FEWEST_KERNELS)
    return NULL;
  tx_defer(context, destroy, cuda_graph);
  TX_CUDA(context, gpu, cuGraphCreate, &cuda_graph->graph, 0);
  walk_nodes(&walk, add_node);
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

static void update_node(void *state, const tx_launcher *launcher) {
  node_walk *walk = state;
  walk->is_stale = walk->is_stale || !bring_up_to_date(walk->cuda_graph, walk->node++, launcher);
}

bool tx_cuda_graph_launch(tx_context *context, const tx_gpu *gpu, tx_cuda_graph *cuda_graph,
                          CUstream stream) {
  if (!cuda_graph)
    return false;
  node_walk walk = {.context = context, .cuda_graph = cuda_graph};
  walk_nodes(&walk, update_node);
  if (walk.is_stale)
    return false;
  TX_CUDA(context, gpu, cuGraphLaunch, cuda_graph->executable, stream);
  return true;
}
