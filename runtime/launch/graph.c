// The graph is a chain, built node by node. Capturing a stream would be shorter, but in every mode of capture
// a thread that waits for the whole context meanwhile would both fail and spoil the capture.
//
// A loop with a stride becomes `next_stride; while (condition) { so many rounds; next_stride }`. Collectives
// make a second chain beside the first, but cannot stand in such a loop.
#include "runtime/launch/graph.h"
#include <string.h>

// Below this, launches keep ahead of the GPU anyway, and the first kernel starts sooner without a graph.
enum { FEWEST_KERNELS = 8 };
// A graph whose collectives have changed is built again once they have stayed the same for so many runs.
enum { STEADY_RUNS = 8 };

typedef enum { KERNEL, COLLECTIVE, AWAIT, FIRST_STRIDE, NEXT_STRIDE } node_kind;

typedef struct {
  node_kind kind;
  const tx_launcher *launcher; // of an AWAIT, that of its collective
  const tx_round *round;       // of a KERNEL
  const tx_step *loop;         // of the last two kinds

  // In the program's own graph:
  CUgraphNode handle; // NULL for a kernel that had no blocks
  CUgraphConditionalHandle condition;
  uint64_t version; // of the arguments that it has
} cuda_graph_node;

struct tx_cuda_graph {
  const tx_sequence *sequence;
  TX_VECTOR(cuda_graph_node) nodes; // a loop's body follows its FIRST_STRIDE, and ends with its NEXT_STRIDE
  CUdeviceptr scratch;              // that they use
  CUgraph graph;                    // owns their handles, by which those of the executable are named
  CUgraphExec executable;
  uint64_t collectives_version; // at the last run that it could not serve
  int steady_runs;              // since that changed
};

// ---- Laying out the nodes

static void lay_out(tx_context *context, tx_cuda_graph *cuda_graph, tx_steps steps, const tx_round *round);

static void lay_out_rounds(tx_context *context, tx_cuda_graph *cuda_graph, const tx_step *step,
                           tx_round round, int64_t count) {
  for (; count > 0; count--, round.number++)
    lay_out(context, cuda_graph, step->body, tx_duplicate(context, &round, 1, sizeof round));
}

static void lay_out_loop(tx_context *context, tx_cuda_graph *cuda_graph, const tx_step *step,
                         const tx_round *outer) {
  const tx_launcher *next_stride = cuda_graph->sequence->next_stride;
  if (step->stride) {
    TX_PUSH(context, cuda_graph->nodes, (cuda_graph_node){FIRST_STRIDE, next_stride, .loop = step});
    lay_out_rounds(context, cuda_graph, step, (tx_round){outer, step->loop, 0, true}, step->stride);
    TX_PUSH(context, cuda_graph->nodes, (cuda_graph_node){NEXT_STRIDE, next_stride, .loop = step});
  }
  int64_t rest = tx_rounds_laid_out(step), first = step->loop->bound->range.high - rest;
  lay_out_rounds(context, cuda_graph, step, (tx_round){outer, step->loop, first, false}, rest);
}

static void lay_out(tx_context *context, tx_cuda_graph *cuda_graph, tx_steps steps, const tx_round *round) {
  const tx_sequence *sequence = cuda_graph->sequence;
  TX_EACH (step, steps) {
    const tx_launcher *launcher = &sequence->launchers[step->kernel];
    if (step->kind == TX_STEP_KERNEL)
      TX_PUSH(
          context, cuda_graph->nodes,
          (cuda_graph_node){launcher->code->is_collective ? COLLECTIVE : KERNEL, launcher, .round = round});
    else if (step->kind == TX_STEP_AWAIT)
      TX_PUSH(context, cuda_graph->nodes, (cuda_graph_node){AWAIT, .launcher = launcher});
    else if (tx_has_rounds(sequence->plan, step))
      lay_out_loop(context, cuda_graph, step, round);
    else
      lay_out(context, cuda_graph, step->body, round);
  }
}

// ---- Their arguments

static CUdeviceptr address_of(const tx_sequence *sequence, const tx_stage *scalar) {
  return scalar ? sequence->scratch + sequence->plan->buffers[scalar->id]->offset : 0;
}

static uint64_t end_of_strides(const tx_sequence *sequence, const tx_step *step) {
  return (uint64_t)(tx_evaluate_size(step->loop->bound, sequence->sizes) - tx_rounds_laid_out(step));
}

// As long as the scratch stays where it is, its arguments change only when this does.
static uint64_t version_of(const tx_sequence *sequence, const cuda_graph_node *node) {
  return node->loop ? end_of_strides(sequence, node->loop) : node->launcher->revision;
}

static void set_arguments(const tx_sequence *sequence, const cuda_graph_node *node,
                          CUgraphConditionalHandle condition) {
  CUdeviceptr strides = sequence->scratch + sequence->plan->rounds_offset;
  if (node->kind == KERNEL) {
    tx_launcher_set_rounds(node->launcher, node->round, strides);
    return;
  }
  const tx_loop *loop = node->loop->loop;
  tx_stride_arguments arguments = {condition,
                                   tx_stride_address(strides, loop),
                                   node->kind == NEXT_STRIDE ? (uint64_t)node->loop->stride : 0,
                                   end_of_strides(sequence, node->loop),
                                   address_of(sequence, loop->counter->base),
                                   address_of(sequence, loop->condition)};
  memcpy(node->launcher->values, &arguments, sizeof arguments);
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

// ---- Adding them to a graph

// The end of a chain in a graph, or in the body of a loop.
typedef struct {
  CUgraph graph;
  const CUgraphNode *before; // what its first node waits for
  size_t before_count;
  CUgraphNode last;
  bool ends_in_kernel;
  CUgraphNode collective, awaited; // the last, and the one that the next kernel waits for; or NULL
} node_chain;

typedef struct {
  tx_context *context;
  const tx_sequence *sequence;
  cuda_graph_node *node, *end;
  bool is_own; // the graph is the program's, so its nodes are remembered
} node_adder;

typedef TX_VECTOR(CUgraphNode) node_list;

// The end of the chain, and `other` unless that is NULL.
static node_list predecessors(const node_adder *b, const node_chain *chain, CUgraphNode other) {
  node_list all = {0};
  for (size_t k = 0; k < (chain->last ? 1 : chain->before_count); k++)
    TX_PUSH(b->context, all, chain->last ? chain->last : chain->before[k]);
  if (other)
    TX_PUSH(b->context, all, other);
  return all;
}

static void add_kernel(node_adder *b, node_chain *chain, CUgraphConditionalHandle condition) {
  static const CUgraphEdgeData programmatic = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                               .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  const tx_gpu *gpu = b->sequence->gpu;
  cuda_graph_node *node = b->node++;
  CUgraphNode added = NULL;
  if (node->launcher->blocks > 0) {
    CUDA_KERNEL_NODE_PARAMS parameters = parameters_of(node->launcher);
    bool early = chain->ends_in_kernel && !chain->awaited && tx_launches_early(gpu, node->launcher);
    node_list awaited = early ? (node_list){0} : predecessors(b, chain, chain->awaited);
    set_arguments(b->sequence, node, condition);
    TX_CUDA(b->context, gpu, cuGraphAddKernelNode, &added, chain->graph, awaited.items, (size_t)awaited.count,
            &parameters);
    tx_launcher_set_rounds(node->launcher, NULL, 0);
    if (early)
      TX_CUDA(b->context, gpu, cuGraphAddDependencies, chain->graph, &chain->last, &added, &programmatic, 1);
    chain->last = added;
    chain->ends_in_kernel = true;
    chain->awaited = NULL;
  }
  if (b->is_own) {
    node->handle = added;
    node->condition = condition;
    node->version = version_of(b->sequence, node);
  }
}

static void add_collective(node_adder *b, node_chain *chain) {
  cuda_graph_node *node = b->node++;
  node_list awaited = predecessors(b, chain, chain->collective);
  node->handle = chain->collective =
      tx_add_collective(b->context, b->sequence->collectives, (int)(node->launcher - b->sequence->launchers),
                        node->launcher, chain->graph, awaited.items, (size_t)awaited.count);
  node->version = version_of(b->sequence, node);
}

static void await_collective(node_adder *b, node_chain *chain) {
  const cuda_graph_node *node = b->node++, *collective = node;
  while (collective->kind != COLLECTIVE || collective->launcher != node->launcher)
    collective--;
  chain->awaited = collective->handle;
}

static void add_nodes(node_adder *b, node_chain *chain);

static void add_loop(node_adder *b, node_chain *outer) {
  const tx_gpu *gpu = b->sequence->gpu;
  CUgraphNodeParams parameters;
  memset(&parameters, 0, sizeof parameters); // all of the union, as the driver demands
  CUDA_CONDITIONAL_NODE_PARAMS *loop = &parameters.conditional;
  parameters.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
  *loop = (CUDA_CONDITIONAL_NODE_PARAMS){.type = CU_GRAPH_COND_TYPE_WHILE, .size = 1, .ctx = gpu->primary};
  TX_CUDA(b->context, gpu, cuGraphConditionalHandleCreate, &loop->handle, outer->graph, gpu->primary, 0, 0);
  add_kernel(b, outer, loop->handle);
  CUgraphNode first_stride = outer->last;
  TX_CUDA(b->context, gpu, cuGraphAddNode, &outer->last, outer->graph, &first_stride, NULL, 1, &parameters);
  outer->ends_in_kernel = false;
  node_chain body = {.graph = loop->phGraph_out[0]};
  add_nodes(b, &body);
  add_kernel(b, &body, loop->handle);
}

static void add_nodes(node_adder *b, node_chain *chain) {
  while (b->node < b->end && b->node->kind != NEXT_STRIDE)
    if (b->node->kind == KERNEL)
      add_kernel(b, chain, 0);
    else if (b->node->kind == COLLECTIVE)
      add_collective(b, chain);
    else if (b->node->kind == AWAIT)
      await_collective(b, chain);
    else
      add_loop(b, chain);
}

static void add_all(tx_context *context, const tx_cuda_graph *cuda_graph, node_chain *chain) {
  cuda_graph_node *nodes = cuda_graph->nodes.items;
  add_nodes(&(node_adder){context, cuda_graph->sequence, nodes, nodes + cuda_graph->nodes.count,
                          chain->graph == cuda_graph->graph},
            chain);
}

// The edges from what the stream had are plain, whatever the caller made them, as for any run's first kernel.
bool tx_cuda_graph_record(tx_context *context, const tx_cuda_graph *cuda_graph, CUstream stream) {
  if (!cuda_graph || !cuda_graph->sequence->plan->has_strides)
    return false;
  const tx_gpu *gpu = cuda_graph->sequence->gpu;
  node_chain chain = {0};
  unsigned status;
  const CUgraphEdgeData *edges;
  TX_CUDA(context, gpu, cuStreamGetCaptureInfo, stream, &status, NULL, &chain.graph, &chain.before, &edges,
          &chain.before_count);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) // it has been spoilt, as a launch will report
    return false;
  add_all(context, cuda_graph, &chain);
  TX_CUDA(context, gpu, cuStreamUpdateCaptureDependencies, stream, &chain.last, NULL, 1,
          CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  return true;
}

// ---- The program's own graph

// The driver lets the launches that are under way finish.
static void destroy(void *resource) {
  tx_cuda_graph *cuda_graph = resource;
  const tx_driver *driver = &cuda_graph->sequence->gpu->driver;
  if (cuda_graph->executable)
    driver->cuGraphExecDestroy(cuda_graph->executable);
  if (cuda_graph->graph)
    driver->cuGraphDestroy(cuda_graph->graph);
  cuda_graph->executable = NULL;
  cuda_graph->graph = NULL;
}

static void build(tx_context *context, tx_cuda_graph *cuda_graph) {
  const tx_gpu *gpu = cuda_graph->sequence->gpu;
  destroy(cuda_graph);
  TX_CUDA(context, gpu, cuGraphCreate, &cuda_graph->graph, 0);
  add_all(context, cuda_graph, &(node_chain){.graph = cuda_graph->graph});
  cuda_graph->scratch = cuda_graph->sequence->scratch;
  TX_CUDA(context, gpu, cuGraphInstantiateWithFlags, &cuda_graph->executable, cuda_graph->graph, 0);
}

tx_cuda_graph *tx_cuda_graph_new(tx_context *context, const tx_sequence *sequence) {
  if (sequence->plan->has_strides && (!sequence->next_stride || sequence->collectives))
    return NULL;
  tx_cuda_graph *cuda_graph = TX_NEW(context, tx_cuda_graph);
  cuda_graph->sequence = sequence;
  lay_out(context, cuda_graph, sequence->steps, NULL);
  int launched = 0;
  TX_EACH (node, cuda_graph->nodes)
    launched += node->kind <= COLLECTIVE && node->launcher->blocks > 0;
  if (launched < FEWEST_KERNELS && !sequence->plan->has_strides)
    return NULL;
  tx_defer(context, destroy, cuda_graph);
  build(context, cuda_graph);
  TX_CUDA(context, sequence->gpu, cuGraphUpload, cuda_graph->executable, sequence->gpu->stream);
  tx_gpu_finish(context, sequence->gpu);
  return cuda_graph;
}

// Launches that are under way keep the arguments that they had.
static bool update_node(const tx_cuda_graph *cuda_graph, cuda_graph_node *node) {
  const tx_sequence *sequence = cuda_graph->sequence;
  if (node->launcher->code->is_collective) // only NCCL knows the arguments of its kernels
    return node->kind == AWAIT || node->version == version_of(sequence, node);
  if (!node->handle || node->launcher->blocks == 0)
    return !node->handle && node->launcher->blocks == 0;
  uint64_t version = version_of(sequence, node);
  if (node->version == version && cuda_graph->scratch == sequence->scratch)
    return true;
  CUDA_KERNEL_NODE_PARAMS parameters = parameters_of(node->launcher);
  set_arguments(sequence, node, node->condition);
  CUresult result =
      sequence->gpu->driver.cuGraphExecKernelNodeSetParams(cuda_graph->executable, node->handle, &parameters);
  tx_launcher_set_rounds(node->launcher, NULL, 0);
  node->version = result == CUDA_SUCCESS ? version : node->version;
  return result == CUDA_SUCCESS;
}

static bool has_steady_collectives(tx_cuda_graph *cuda_graph) {
  if (!cuda_graph->sequence->collectives)
    return false;
  uint64_t version = 0;
  TX_EACH (node, cuda_graph->nodes)
    version += node->kind == COLLECTIVE ? version_of(cuda_graph->sequence, node) : 0;
  cuda_graph->steady_runs = version == cuda_graph->collectives_version ? cuda_graph->steady_runs + 1 : 1;
  cuda_graph->collectives_version = version;
  return cuda_graph->steady_runs == STEADY_RUNS;
}

// A graph with strides is built again if need be, since without one the host would have to wait.
bool tx_cuda_graph_update(tx_context *context, tx_cuda_graph *cuda_graph) {
  if (!cuda_graph)
    return false;
  bool is_current = cuda_graph->executable != NULL;
  TX_EACH (node, cuda_graph->nodes)
    is_current = is_current && update_node(cuda_graph, node);
  if (is_current)
    cuda_graph->scratch = cuda_graph->sequence->scratch;
  else if (cuda_graph->sequence->plan->has_strides || has_steady_collectives(cuda_graph))
    build(context, cuda_graph);
  else
    return false;
  return true;
}

bool tx_cuda_graph_launch(tx_context *context, tx_cuda_graph *cuda_graph, CUstream stream) {
  if (!tx_cuda_graph_update(context, cuda_graph))
    return false;
  TX_CUDA(context, cuda_graph->sequence->gpu, cuGraphLaunch, cuda_graph->executable, stream);
  return true;
}
