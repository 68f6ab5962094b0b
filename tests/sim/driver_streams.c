// The driver's functions for streams and events.
#include "tests/sim/driver.h"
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
  tx_sim_free_resource(stream);
  return refusal;
}

int cuStreamSynchronize(CUstream stream) {
  DRIVER_CALL(NO_CAPTURE);
  (void)stream;
  return tx_sim_wait(NULL);
}

// The one queue has that order already.
int cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  DRIVER_CALL(NO_FAULT);
  (void)stream;
  (void)flags;
  return event ? CUDA_SUCCESS : TX_SIM_INVALID_HANDLE;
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
  static const CUgraphEdgeData plain;
  *status = tx_sim_is_capturing(stream);
  if (*status) {
    tx_sim_capture *capture = tx_sim_present_capture();
    *graph = capture->graph;
    *awaited = &capture->last;
    *edges = &plain;
    *count = capture->last != NULL;
  }
  return CUDA_SUCCESS;
}

int cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *awaited, const CUgraphEdgeData *edges,
                                      size_t count, unsigned flags) {
  DRIVER_CALL(CONTEXT);
  if (!tx_sim_is_capturing(stream) || edges || count != 1 || flags != CU_STREAM_SET_CAPTURE_DEPENDENCIES)
    return INVALID("%s", "only setting one plain edge of a captured stream is simulated");
  tx_sim_present_capture()->last = *awaited;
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
