// The driver's functions for streams and events.
#include "tests/sim/driver.h"
#include "tests/sim/nccl.h"
#include "tests/sim/queue.h"

struct CUstream_st {
  unsigned flags;
};

int cuStreamCreate(CUstream *stream, unsigned flags) {
  DRIVER_CALL(NO_FAULT);
  *stream = tx_sim_new_resource(sizeof **stream);
  (*stream)->flags = flags;
  return CUDA_SUCCESS;
}

int cuStreamDestroy(CUstream stream) {
  ENTER(DRIVER);
  if (!stream)
    return TX_SIM_INVALID_HANDLE;
  tx_sim_forget_stream(stream);
  tx_sim_free_resource(stream);
  return refusal;
}

int cuStreamSynchronize(CUstream stream) {
  DRIVER_CALL(NO_CAPTURE);
  if (tx_sim_is_capturing(stream))
    return tx_sim_refuse_in_capture(__func__, true);
  return tx_sim_check_settled(stream, __func__) ? TX_SIM_INVALID_VALUE : tx_sim_wait_for_stream(stream);
}

int cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  DRIVER_CALL(NO_FAULT);
  (void)flags;
  return event ? tx_sim_await_place(stream, &event->place) : TX_SIM_INVALID_HANDLE;
}

int cuStreamBeginCapture(CUstream stream, unsigned mode) {
  DRIVER_CALL(NO_FAULT);
  if (!stream || tx_sim_is_capturing(stream) || mode != CU_STREAM_CAPTURE_MODE_RELAXED)
    return INVALID("%s",
                   "it needs a stream that is not being captured, and only the relaxed mode is simulated");
  tx_sim_start_capture(stream, true);
  return CUDA_SUCCESS;
}

int cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  ENTER(CONTEXT);
  *graph = NULL;
  if (!tx_sim_is_capturing(stream) || tx_sim_find_stream(stream)->capture->origin != stream)
    return INVALID("%s", "no capture began on that stream");
  const tx_sim_capture ended = tx_sim_finish_capture(stream);
  const int result = refusal         ? refusal
                     : ended.spoiled ? TX_SIM_CAPTURE_UNSUPPORTED
                                     : tx_sim_check_settled(stream, __func__);
  if (result) {
    tx_sim_free_graph(ended.graph);
    return result;
  }
  tx_sim_count_resources(+1);
  *graph = ended.graph;
  return CUDA_SUCCESS;
}

int cuStreamIsCapturing(CUstream stream, unsigned *status) {
  DRIVER_CALL(CONTEXT);
  *status = tx_sim_is_capturing(stream);
  return CUDA_SUCCESS;
}

int cuStreamGetCaptureInfo(CUstream stream, unsigned *status, uint64_t *id, CUgraph *graph,
                           const CUgraphNode **awaited, const CUgraphEdgeData **edges, size_t *count) {
  DRIVER_CALL(CONTEXT);
  if (id || !edges)
    return INVALID("%s", "the id is not simulated, and the edges may have data that must be asked for");
  static const CUgraphEdgeData plain[TX_SIM_MOST_EDGES];
  *status = tx_sim_is_capturing(stream);
  if (*status) {
    const tx_sim_stream *state = tx_sim_find_stream(stream);
    *graph = state->capture->graph;
    *awaited = state->place.nodes.items;
    *edges = plain;
    *count = state->place.nodes.count;
  }
  return CUDA_SUCCESS;
}

int cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *awaited, const CUgraphEdgeData *edges,
                                      size_t count, unsigned flags) {
  DRIVER_CALL(CONTEXT);
  if (!tx_sim_is_capturing(stream) || edges || flags != CU_STREAM_SET_CAPTURE_DEPENDENCIES)
    return INVALID("%s", "only setting plain edges of a captured stream is simulated");
  tx_sim_nodes nodes = {0};
  for (size_t k = 0; k < count; k++)
    tx_sim_include_node(&nodes, awaited[k]);
  tx_sim_find_stream(stream)->place.nodes = nodes;
  return CUDA_SUCCESS;
}

int cuEventCreate(CUevent *event, unsigned flags) {
  DRIVER_CALL(NO_FAULT);
  *event = tx_sim_new_resource(sizeof **event);
  (*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
  return CUDA_SUCCESS;
}

int cuEventDestroy(CUevent event) {
  ENTER(DRIVER);
  if (!event)
    return TX_SIM_INVALID_HANDLE;
  tx_sim_wait(event);
  tx_sim_free_resource(event);
  return refusal;
}

int cuEventRecord(CUevent event, CUstream stream) {
  DRIVER_CALL(NO_FAULT);
  if (tx_sim_check_settled(stream, __func__))
    return TX_SIM_INVALID_VALUE;
  tx_sim_enqueue(stream, (tx_sim_work){.kind = TX_SIM_RECORD, .event = event});
  return CUDA_SUCCESS;
}

int cuEventSynchronize(CUevent event) {
  DRIVER_CALL(NO_CAPTURE);
  return tx_sim_wait(event);
}

int cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  DRIVER_CALL(NO_FAULT);
  if (start->pending || end->pending)
    return TX_SIM_NOT_READY;
  if (!start->timed || !end->timed || !start->recorded || !end->recorded)
    return TX_SIM_INVALID_HANDLE;
  *milliseconds = end->milliseconds - start->milliseconds;
  return CUDA_SUCCESS;
}
