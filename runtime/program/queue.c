#include "runtime/program/queue.h"
#include <string.h>

static tx_context *context_of(const tx_queue *queue) { return queue->device->host->context; }
static tx_binding_list outputs_of(const tx_queue *queue) { return queue->specialisation->table->outputs; }

// ---- Failed checks

void tx_map_fault(tx_queue *queue) {
  if (queue->fault)
    return;
  tx_compute_device *device = queue->device;
  queue->fault =
      tx_gpu_allocate_mapped(&device->host->lasting, &device->gpu, sizeof(tx_fault), &queue->fault_address);
  *queue->fault = (tx_fault){0};
}

// A kernel tells only the site and the subscript. Gives -1 if the site's checks disagree on the extent.
static int64_t extent_at(tx_context *context, const tx_graph *graph, const int64_t *sizes, int site) {
  tx_graph scratch = {.context = context, .node_count = graph->node_count};
  int64_t extent = -1;
  TX_EACH (stage, graph->stages) {
    tx_exprs nodes = tx_stage_nodes(&scratch, *stage);
    TX_EACH (node, nodes) {
      if ((*node)->op != TX_OP_CHECK || (*node)->number != site)
        continue;
      tx_expr limit = (*node)->operands[3];
      if (limit->contents & ~(unsigned)TX_HAS_SIZE ||
          (extent >= 0 && extent != tx_evaluate_size(limit, sizes)))
        return -1;
      extent = tx_evaluate_size(limit, sizes);
    }
  }
  return extent;
}

static _Noreturn void report_fault(tx_queue *queue) {
  tx_context *context = context_of(queue);
  tx_fault fault = *queue->fault;
  *queue->fault = (tx_fault){0};
  TX_EACH (output, outputs_of(queue))
    (*output)->owed = 0;
  const tx_graph *graph = queue->specialisation->graph;
  int site = fault.site - 1;
  if (site < 0 || site >= graph->sites.count)
    TX_BUG(context, "a kernel reported the check %d, which does not exist", site);
  tx_site_fail(context, &graph->sites.items[site], fault.subscript,
               extent_at(context, graph, queue->specialisation->run_sizes, site));
}

// ---- Launching and waiting

void tx_notice_capture(tx_queue *queue, CUstream stream) {
  unsigned status = CU_STREAM_CAPTURE_STATUS_NONE;
  tx_use_device(queue->device);
  if (tx_on_gpu(queue->device))
    TX_CUDA(context_of(queue), &queue->device->gpu, cuStreamIsCapturing, stream, &status);
  queue->capturing = status != CU_STREAM_CAPTURE_STATUS_NONE;
  queue->was_captured |= queue->capturing;
}

static void owe(tx_binding *output) { output->owed = TX_MAX(output->owed, output->bytes); }

void tx_expect_outputs(tx_queue *queue) {
  TX_EACH (output, outputs_of(queue)) {
    (*output)->written = (*output)->stage != NULL; // a group may have lost the member
    if ((*output)->origin != TX_FROM_HOST || !tx_on_gpu(queue->device))
      continue;
    if (queue->capturing)
      (*output)->captured = true;
    else
      owe(*output);
  }
}

static tx_watchdog *watchdog_of(const tx_queue *queue) { return &queue->device->world.watchdog; }

static void check_run(const tx_queue *queue, CUresult result) {
  tx_require_ranks(context_of(queue), watchdog_of(queue));
  if (result != CUDA_SUCCESS)
    tx_gpu_fail(context_of(queue), &queue->device->gpu, result, "the run");
}

void tx_copy_to_host(tx_compute_device *device, void *to, const tx_binding *binding, size_t bytes) {
  if (!binding->address && bytes > 0) // a blank state
    memset(to, 0, bytes);
  else if (tx_on_gpu(device))
    tx_gpu_download(device->host->context, &device->gpu, to, binding->address, bytes);
  else if (bytes > 0)
    memmove(to, (const void *)binding->address, bytes);
}

// Outputs that fit the staging follow the run on its stream, so that one wait serves for all. Gives where
// they will lie, one after another, or NULL.
static const char *stage_outputs(tx_queue *queue, CUstream stream) {
  tx_gpu *gpu = &queue->device->gpu;
  size_t total = 0;
  TX_EACH (output, outputs_of(queue))
    total += (*output)->owed;
  if (total == 0 || total > TX_STAGED_BYTES)
    return NULL;
  char *staged = tx_gpu_borrow_staging(context_of(queue), gpu, total), *next = staged;
  TX_EACH (output, outputs_of(queue)) {
    size_t bytes = (*output)->owed;
    if (bytes > 0)
      check_run(queue, gpu->driver.cuMemcpyDtoHAsync(next, (*output)->address, bytes, stream));
    next += bytes;
  }
  return staged;
}

// For when no run is under way.
static void deliver(tx_queue *queue, const char *staged) {
  queue->pending = false;
  if (queue->fault && queue->fault->site != 0)
    report_fault(queue);
  size_t offset = 0;
  TX_EACH (output, outputs_of(queue)) {
    size_t bytes = (*output)->owed;
    if (bytes > 0 && staged)
      memcpy((*output)->data, staged + offset, bytes);
    else if (bytes > 0)
      tx_copy_to_host(queue->device, (*output)->data, *output, bytes);
    offset += bytes;
    (*output)->owed = 0;
  }
}

// It waits for the whole context, since the stream of the run may be gone by now.
void tx_require_idle(tx_queue *queue) {
  if (!tx_on_gpu(queue->device))
    return;
  if (queue->capturing)
    TX_MISUSE(
        context_of(queue),
        "the stream is being captured, so tx_prepare must come first, with these shapes and alignments");
  tx_use_device(queue->device);
  if (queue->pending) {
    tx_begin_waiting(watchdog_of(queue));
    check_run(queue, queue->device->gpu.driver.cuCtxSynchronize());
  }
  deliver(queue, NULL);
}

void tx_wait_for_stream(tx_queue *queue, CUstream stream) {
  if (!tx_on_gpu(queue->device))
    return;
  tx_use_device(queue->device);
  if (queue->pending && stream != queue->stream)
    tx_require_idle(queue);
  TX_EACH (output, outputs_of(queue))
    if ((*output)->captured && (*output)->written)
      owe(*output);
  const char *staged = stage_outputs(queue, stream);
  tx_begin_waiting(watchdog_of(queue));
  check_run(queue, queue->device->gpu.driver.cuStreamSynchronize(stream));
  deliver(queue, staged);
}
