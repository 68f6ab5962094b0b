#include "runtime/launch/collectives.h"

const tx_collectives *tx_load_collectives(tx_context *context, tx_world *world, const tx_plan *plan) {
  const tx_mesh *mesh = &plan->graph->mesh;
  tx_collectives *all = NULL;
  for (int k = 0; k < plan->launches; k++) {
    if (!tx_is_collective(plan->kernels.items[k]))
      continue;
    if (!all) {
      all = TX_NEW(context, tx_collectives);
      *all = (tx_collectives){world, plan, .fork = tx_gpu_event(context, world->gpu, CU_EVENT_DISABLE_TIMING),
                              .ends = TX_NEW_ARRAY(context, CUevent, plan->launches)};
    }
    int axis = plan->kernels.items[k]->stages.items[0]->collective.axis;
    all->groups[axis] = tx_communicator_of(world, tx_mesh_stride(mesh, axis), mesh->axes[axis].size);
    all->ends[k] = tx_gpu_event(context, world->gpu, CU_EVENT_DISABLE_TIMING);
  }
  return all;
}

// ---- The calls

typedef struct {
  const tx_kernel *kernel;
  const uint64_t *values; // TX_COLLECTIVE_ARGUMENTS for each stage
  int place, size;        // along the axis
  CUstream stream;
} collective_call;

static int type_of_sum(tx_dtype type) {
  static const int types[TX_TYPE_COUNT] = {
      [TX_I32] = ncclInt32,  [TX_U32] = ncclUint32,  [TX_I64] = ncclInt64,
      [TX_U64] = ncclUint64, [TX_F32] = ncclFloat32, [TX_F64] = ncclFloat64};
  return types[type];
}

static int shift(const tx_nccl *nccl, ncclComm_t communicator, const collective_call *call,
                 const uint64_t *values, size_t bytes, int step) {
  int result = nccl->ncclSend((void *)values[0], bytes, ncclUint8, (call->place + step) % call->size,
                              communicator, call->stream);
  return result != ncclSuccess
             ? result
             : nccl->ncclRecv((void *)values[1], bytes, ncclUint8,
                              (call->place + call->size - step) % call->size, communicator, call->stream);
}

static int call_for_stage(const tx_nccl *nccl, ncclComm_t communicator, const collective_call *call,
                          int number) {
  const tx_stage *stage = call->kernel->stages.items[number];
  const uint64_t *values = call->values + (ptrdiff_t)number * TX_COLLECTIVE_ARGUMENTS;
  void *from = (void *)values[0], *to = (void *)values[1];
  size_t count = values[2], bytes = count * (size_t)tx_type_bytes(stage->type);
  if (count == 0)
    return ncclSuccess;
  switch (stage->collective.kind) {
  case TX_ALL_REDUCE:
    return nccl->ncclAllReduce(from, to, count, type_of_sum(stage->type), ncclSum, communicator,
                               call->stream);
  case TX_REDUCE_SCATTER:
    return nccl->ncclReduceScatter(from, to, count / (size_t)call->size, type_of_sum(stage->type), ncclSum,
                                   communicator, call->stream);
  case TX_ALL_GATHER: return nccl->ncclAllGather(from, to, bytes, ncclUint8, communicator, call->stream);
  case TX_FROM_PREVIOUS: return shift(nccl, communicator, call, values, bytes, 1);
  case TX_FROM_NEXT: return shift(nccl, communicator, call, values, bytes, call->size - 1);
  }
  return ncclInvalidArgument;
}

// A group is one launch.
static int call_as_group(const tx_nccl *nccl, ncclComm_t *communicator, const void *argument) {
  const collective_call *call = argument;
  int result = nccl->ncclGroupStart();
  for (int k = 0; result == ncclSuccess && k < call->kernel->stages.count; k++)
    result = call_for_stage(nccl, *communicator, call, k);
  int ending = nccl->ncclGroupEnd();
  return result == ncclSuccess ? ending : result;
}

typedef struct {
  tx_context *context;
  const tx_collectives *collectives;
  int kernel;
  const tx_launcher *launcher;
} collective_launch;

static void issue(void *argument) {
  const collective_launch *launch = argument;
  tx_world *world = launch->collectives->world;
  const tx_plan *plan = launch->collectives->plan;
  const tx_kernel *kernel = plan->kernels.items[launch->kernel];
  const tx_mesh *mesh = &plan->graph->mesh;
  int axis = kernel->stages.items[0]->collective.axis;
  tx_call_nccl(launch->context, &world->watchdog, launch->collectives->groups[axis], call_as_group,
               &(collective_call){kernel, launch->launcher->values,
                                  tx_mesh_coordinate(mesh, axis, world->meeting.rank), mesh->axes[axis].size,
                                  world->stream});
}

// ---- In streams and in graphs

void tx_launch_collective(tx_context *context, const tx_collectives *collectives, int kernel,
                          const tx_launcher *launcher, CUstream stream) {
  const tx_world *world = collectives->world;
  TX_CUDA(context, world->gpu, cuEventRecord, collectives->fork, stream);
  TX_CUDA(context, world->gpu, cuStreamWaitEvent, world->stream, collectives->fork, 0);
  issue(&(collective_launch){context, collectives, kernel, launcher});
  TX_CUDA(context, world->gpu, cuEventRecord, collectives->ends[kernel], world->stream);
}

void tx_await_collective(tx_context *context, const tx_collectives *collectives, int kernel,
                         CUstream stream) {
  TX_CUDA(context, collectives->world->gpu, cuStreamWaitEvent, stream, collectives->ends[kernel], 0);
}

// NCCL enters a graph only by capture, which must end whatever becomes of it.
CUgraphNode tx_add_collective(tx_context *context, const tx_collectives *collectives, int kernel,
                              const tx_launcher *launcher, CUgraph graph, const CUgraphNode *awaited,
                              size_t count) {
  const tx_world *world = collectives->world;
  const tx_driver *driver = &world->gpu->driver;
  CUgraph captured = NULL;
  CUgraphNode node = NULL;
  TX_CUDA(context, world->gpu, cuStreamBeginCapture, world->stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  tx_status status = tx_protect(context, issue, &(collective_launch){context, collectives, kernel, launcher});
  CUresult result = driver->cuStreamEndCapture(world->stream, &captured);
  if (status == TX_OK && result == CUDA_SUCCESS)
    result = driver->cuGraphAddChildGraphNode(&node, graph, awaited, count, captured);
  if (captured)
    driver->cuGraphDestroy(captured);
  if (status != TX_OK)
    tx_fail_again(context);
  if (result != CUDA_SUCCESS)
    tx_gpu_fail(context, world->gpu, result, "capturing a collective");
  return node;
}
