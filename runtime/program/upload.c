#include "runtime/program/upload.h"

enum {
  LARGE_BYTES = 64 << 10, // a smaller input would gain less than a second copy costs
  SPARE_SHARE = 64,       // the inbox takes at most one part in so many of the free memory
};

static tx_binding_list inputs_of(const tx_queue *queue) { return queue->specialisation->table->declared; }

bool tx_is_uploaded(const tx_binding *input) {
  return input->role == TX_ROLE_INPUT && input->origin == TX_FROM_HOST && input->bytes > 0 &&
         !tx_takes_block(input);
}

// Like its store, it has room for the whole bucket of a bounded size.
static size_t room_in_inbox(const tx_binding *input) {
  return tx_is_uploaded(input) && input->store.capacity >= LARGE_BYTES
             ? tx_aligned_bytes(input->store.capacity)
             : 0;
}

static size_t inbox_bytes(const tx_queue *queue) {
  size_t bytes = 0;
  TX_EACH (input, inputs_of(queue))
    bytes += room_in_inbox(*input);
  return bytes;
}

void tx_close_inbox(tx_queue *queue) {
  if (queue->inbox.capacity == 0 || queue->capturing)
    return;
  tx_require_idle(queue);
  tx_release_store(&queue->inbox);
}

static void allocate_inbox(tx_context *owner, void *argument) {
  tx_queue *queue = argument;
  queue->inbox.address = tx_gpu_allocate(owner, &queue->device->gpu, inbox_bytes(queue));
  queue->inbox.capacity = inbox_bytes(queue);
}

void tx_open_inbox(tx_queue *queue) {
  tx_context *context = queue->device->host->context;
  const tx_gpu *gpu = &queue->device->gpu;
  size_t bytes = inbox_bytes(queue);
  if (bytes <= queue->inbox.capacity || queue->capturing)
    return;
  tx_close_inbox(queue);
  if ((!gpu->allowance || gpu->held + bytes <= gpu->allowance) &&
      bytes <= tx_gpu_free_bytes(context, gpu) / SPARE_SHARE)
    tx_delegate(context, &queue->inbox.owner, allocate_inbox, queue);
}

// The inbox is free once the last upload is over, which is before the run that it was for.
static void upload_through_inbox(const tx_queue *queue, CUstream stream) {
  tx_context *context = queue->device->host->context;
  tx_gpu *gpu = &queue->device->gpu;
  tx_gpu_follow_upload(context, gpu, gpu->stream);
  CUdeviceptr place = queue->inbox.address;
  TX_EACH (input, inputs_of(queue)) {
    if (room_in_inbox(*input))
      tx_gpu_upload(context, gpu, place, (*input)->data, (*input)->bytes, gpu->stream);
    place += room_in_inbox(*input);
  }
  tx_gpu_follow_upload(context, gpu, stream);
  place = queue->inbox.address;
  TX_EACH (input, inputs_of(queue)) {
    if (room_in_inbox(*input))
      tx_gpu_forward(context, gpu, (*input)->address, place, (*input)->bytes, stream);
    place += room_in_inbox(*input);
  }
}

void tx_upload_inputs(const tx_queue *queue, CUstream stream, bool follows_a_run) {
  tx_context *context = queue->device->host->context;
  TX_EACH (input, inputs_of(queue))
    if (queue->capturing && tx_is_uploaded(*input))
      TX_MISUSE(context, "a run cannot be captured while `%s` is in host memory", (*input)->name);
  size_t bytes = follows_a_run ? inbox_bytes(queue) : 0;
  bool uses_inbox = bytes > 0 && bytes <= queue->inbox.capacity;
  if (uses_inbox)
    upload_through_inbox(queue, stream);
  TX_EACH (input, inputs_of(queue))
    if (tx_is_uploaded(*input) && !(uses_inbox && room_in_inbox(*input)))
      tx_gpu_upload(context, &queue->device->gpu, (*input)->address, (*input)->data, (*input)->bytes, stream);
    else if (tx_is_realigned(queue->specialisation->table, *input) && (*input)->bytes > 0)
      TX_CUDA(context, &queue->device->gpu, cuMemcpyDtoDAsync, (*input)->address, (uintptr_t)(*input)->data,
              (*input)->bytes, stream);
}
