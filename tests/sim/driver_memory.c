// The driver's functions for memory and transfers.
#include "tests/sim/driver.h"
#include "tests/sim/memory.h"
#include "tests/sim/queue.h"

static size_t available_bytes(void) {
  const size_t total = tx_sim_configuration()->memory_bytes;
  return total - TX_MIN(tx_sim_bytes_in(TX_SIM_DEVICE), total);
}

int cuMemGetInfo(size_t *available, size_t *total) {
  DRIVER_CALL(NO_FAULT);
  *available = available_bytes() - TX_MIN(tx_sim_configuration()->cached_bytes, available_bytes());
  *total = tx_sim_configuration()->memory_bytes;
  return CUDA_SUCCESS;
}

static void *allocate(tx_sim_space space, size_t bytes) {
  tx_sim_count_resources(+1);
  return tx_sim_create_region(space, bytes)->start;
}

static int release(tx_sim_space space, const void *start) {
  tx_sim_region *region = tx_sim_region_holding(start, 0);
  if (!region || region->space != space || region->start != start)
    return start ? tx_sim_complain(TX_SIM_INVALID_VALUE, "freeing %s", tx_sim_describe_address(start)) : 0;
  const int fault = tx_sim_wait(NULL);
  tx_sim_destroy_region(region);
  tx_sim_count_resources(-1);
  return fault;
}

int cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  DRIVER_CALL(NO_CAPTURE);
  if (!bytes)
    return INVALID("%zu bytes", bytes);
  if (bytes > available_bytes())
    return CUDA_ERROR_OUT_OF_MEMORY;
  *address = (CUdeviceptr)allocate(TX_SIM_DEVICE, bytes);
  return CUDA_SUCCESS;
}

int cuMemFree(CUdeviceptr address) {
  ENTER(NO_CAPTURE);
  const int result = release(TX_SIM_DEVICE, (void *)address);
  return refusal ? refusal : result;
}

int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
  DRIVER_CALL(NO_CAPTURE);
  (void)flags;
  *memory = allocate(TX_SIM_PINNED, bytes);
  return CUDA_SUCCESS;
}

int cuMemFreeHost(void *memory) {
  ENTER(NO_CAPTURE);
  const int result = release(TX_SIM_PINNED, memory);
  return refusal ? refusal : result;
}

int cuMemHostGetDevicePointer(CUdeviceptr *address, void *memory, unsigned flags) {
  DRIVER_CALL(NO_FAULT);
  const tx_sim_region *region = tx_sim_region_holding(memory, 1);
  if (flags || !region || region->space != TX_SIM_PINNED)
    return INVALID("flags %u for %s", flags, tx_sim_describe_address(memory));
  *address = (CUdeviceptr)memory;
  return CUDA_SUCCESS;
}

static int check_range(CUdeviceptr start, size_t bytes) {
  if (!bytes || tx_sim_region_holding((void *)start, bytes))
    return CUDA_SUCCESS;
  return tx_sim_complain(TX_SIM_INVALID_VALUE, "a transfer of %zu bytes at %s", bytes,
                         tx_sim_describe_address((void *)start));
}

// A copy from or to memory that is not pinned is over when the call returns.
static int copy(void *to, const void *from, size_t bytes, CUstream stream) {
  if (!bytes)
    return CUDA_SUCCESS;
  tx_sim_enqueue(stream, (tx_sim_work){.kind = TX_SIM_COPY, .to = to, .from = from, .bytes = bytes});
  const bool pinned = tx_sim_region_holding(to, bytes) && tx_sim_region_holding(from, bytes);
  return pinned ? CUDA_SUCCESS : tx_sim_wait_for_stream(stream);
}

int cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  DRIVER_CALL(NO_FAULT);
  return check_range(to, bytes) ? TX_SIM_INVALID_VALUE : copy((void *)to, from, bytes, stream);
}

int cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  DRIVER_CALL(NO_FAULT);
  return check_range(from, bytes) ? TX_SIM_INVALID_VALUE : copy(to, (void *)from, bytes, stream);
}

int cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  DRIVER_CALL(NO_FAULT);
  if (check_range(to, bytes) || check_range(from, bytes))
    return TX_SIM_INVALID_VALUE;
  return copy((void *)to, (void *)from, bytes, stream);
}

int cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  DRIVER_CALL(NO_FAULT);
  if (check_range(to, bytes))
    return TX_SIM_INVALID_VALUE;
  tx_sim_enqueue(stream,
                 (tx_sim_work){.kind = TX_SIM_FILL, .to = (void *)to, .value = value, .bytes = bytes});
  return CUDA_SUCCESS;
}
