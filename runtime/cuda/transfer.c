// Copies between the caller's pageable memory and the GPU, through pinned staging. Each half of the staging
// has an event that follows the last copy to use it.
#include "runtime/cuda/gpu.h"
#include <string.h>

enum { PIECE_ALIGNMENT = 256 };

static tx_staging *staging_of(tx_context *context, tx_gpu *gpu) {
  tx_staging *staging = &gpu->staging;
  for (int half = 0; half < 2; half++)
    if (!staging->done[half])
      TX_CUDA(context, gpu, cuEventCreate, &staging->done[half], CU_EVENT_DISABLE_TIMING);
  if (!staging->bytes) {
    void *bytes;
    TX_CUDA(context, gpu, cuMemHostAlloc, &bytes, 2 * (size_t)TX_STAGED_BYTES, 0);
    staging->bytes = bytes;
  }
  return staging;
}

typedef struct {
  char *bytes;
  CUevent done;
} staged_piece;

// Small pieces share a half, so that a run with a few host scalars never waits for the one before it.
static staged_piece take(tx_context *context, tx_gpu *gpu, size_t bytes) {
  tx_staging *staging = staging_of(context, gpu);
  if (staging->used + bytes > TX_STAGED_BYTES) {
    TX_CUDA(context, gpu, cuEventSynchronize, staging->done[!staging->half]);
    staging->half = !staging->half;
    staging->used = 0;
  }
  staged_piece taken = {staging->bytes + staging->half * (size_t)TX_STAGED_BYTES + staging->used,
                        staging->done[staging->half]};
  staging->used += (bytes + PIECE_ALIGNMENT - 1) / PIECE_ALIGNMENT * PIECE_ALIGNMENT;
  return taken;
}

char *tx_gpu_borrow_staging(tx_context *context, tx_gpu *gpu, size_t bytes) {
  return take(context, gpu, bytes).bytes;
}

void tx_gpu_upload(tx_context *context, tx_gpu *gpu, CUdeviceptr to, const void *from, size_t bytes,
                   CUstream stream) {
  for (size_t at = 0; at < bytes; at += TX_STAGED_BYTES) {
    size_t length = TX_MIN(bytes - at, (size_t)TX_STAGED_BYTES);
    staged_piece piece = take(context, gpu, length);
    memcpy(piece.bytes, (const char *)from + at, length);
    TX_CUDA(context, gpu, cuMemcpyHtoDAsync, to + at, piece.bytes, length, stream);
    TX_CUDA(context, gpu, cuEventRecord, piece.done, stream);
  }
}

static CUevent last_done(tx_context *context, tx_gpu *gpu) {
  const tx_staging *staging = staging_of(context, gpu);
  return staging->done[staging->half];
}

void tx_gpu_forward(tx_context *context, tx_gpu *gpu, CUdeviceptr to, CUdeviceptr from, size_t bytes,
                    CUstream stream) {
  TX_CUDA(context, gpu, cuMemcpyDtoDAsync, to, from, bytes, stream);
  TX_CUDA(context, gpu, cuEventRecord, last_done(context, gpu), stream);
}

void tx_gpu_follow_upload(tx_context *context, tx_gpu *gpu, CUstream stream) {
  TX_CUDA(context, gpu, cuStreamWaitEvent, stream, last_done(context, gpu), 0);
}

static staged_piece start_download(tx_context *context, tx_gpu *gpu, CUdeviceptr from, size_t remaining) {
  if (remaining == 0)
    return (staged_piece){0};
  size_t length = TX_MIN(remaining, (size_t)TX_STAGED_BYTES);
  staged_piece piece = take(context, gpu, length);
  TX_CUDA(context, gpu, cuMemcpyDtoHAsync, piece.bytes, from, length, gpu->stream);
  TX_CUDA(context, gpu, cuEventRecord, piece.done, gpu->stream);
  return piece;
}

void tx_gpu_download(tx_context *context, tx_gpu *gpu, void *to, CUdeviceptr from, size_t bytes) {
  staged_piece next = start_download(context, gpu, from, bytes);
  for (size_t at = 0; at < bytes;) {
    size_t length = TX_MIN(bytes - at, (size_t)TX_STAGED_BYTES);
    staged_piece arriving = next;
    next = start_download(context, gpu, from + at + length, bytes - at - length);
    TX_CUDA(context, gpu, cuEventSynchronize, arriving.done);
    memcpy((char *)to + at, arriving.bytes, length);
    at += length;
  }
}
