#include "runtime/launch/launcher.h"
#include "base/work.h"
#include <inttypes.h>
#include <string.h>

// All that may differ from one packing of a tensor map to the next.
typedef struct {
  CUdeviceptr address;
  uint64_t extents[TX_TMA_RANK];
} map_view;

typedef struct {
  CUtensorMap encoded; // first, so that the driver's argument is the address of the whole
  map_view view;       // zeros until it is encoded
} packed_map;

// The context does not align as strictly as the driver wants.
static void *new_map(tx_context *context) {
  char *room = tx_allocate(context, sizeof(packed_map) + _Alignof(packed_map), 1);
  return room + -(uintptr_t)room % _Alignof(packed_map);
}

tx_launcher tx_launcher_new(tx_context *context, CUfunction function, const tx_code *code) {
  int count = code->arguments.count;
  tx_launcher launcher = {.code = code,
                          .function = function,
                          .values = TX_NEW_ARRAY(context, uint64_t, count),
                          .arguments = TX_NEW_ARRAY(context, void *, count)};
  for (int k = 0; k < count; k++)
    launcher.arguments[k] =
        code->arguments.items[k].kind == TX_ARGUMENT_TENSOR_MAP ? new_map(context) : &launcher.values[k];
  return launcher;
}

tx_launcher tx_launcher_load(tx_context *context, const tx_gpu *gpu, CUmodule module, const char *entry,
                             const tx_code *code) {
  tx_launcher launcher = tx_launcher_new(context, NULL, code);
  TX_CUDA(context, gpu, cuModuleGetFunction, &launcher.function, module, entry);
  if (code->shared_bytes > TX_PLAIN_SHARED_BYTES)
    TX_CUDA(context, gpu, cuFuncSetAttribute, launcher.function,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)code->shared_bytes);
  if (code->cluster > TX_PORTABLE_CLUSTER)
    TX_CUDA(context, gpu, cuFuncSetAttribute, launcher.function,
            CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  return launcher;
}

static CUlaunchConfig configure(const tx_code *code, unsigned blocks, CUstream stream,
                                CUlaunchAttribute *attribute) {
  return (CUlaunchConfig){.gridDimX = blocks,
                          .gridDimY = 1,
                          .gridDimZ = 1,
                          .blockDimX = (unsigned)code->threads,
                          .blockDimY = 1,
                          .blockDimZ = 1,
                          .sharedMemBytes = (unsigned)code->shared_bytes,
                          .hStream = stream,
                          .attrs = attribute,
                          .numAttrs = 1};
}

bool tx_cluster_fits(tx_context *context, const tx_gpu *gpu, const tx_launcher *launcher) {
  unsigned blocks = (unsigned)launcher->code->cluster;
  if (blocks == 1)
    return true;
  CUlaunchAttribute size = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {blocks, 1, 1}};
  CUlaunchConfig configuration = configure(launcher->code, blocks, gpu->stream, &size);
  int clusters = 0;
  CUresult result = gpu->driver.cuOccupancyMaxActiveClusters(&clusters, launcher->function, &configuration);
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_INVALID_CLUSTER_SIZE)
    tx_gpu_fail(context, gpu, result, "cuOccupancyMaxActiveClusters");
  return result == CUDA_SUCCESS && clusters > 0;
}

static uint64_t value_of(const tx_argument *argument, const tx_places *places) {
  switch (argument->kind) {
  case TX_ARGUMENT_BUFFER:
  case TX_ARGUMENT_TENSOR_MAP: return places->locate(places->buffers, argument->buffer);
  case TX_ARGUMENT_SIZE: return (uint64_t)places->sizes[argument->number];
  case TX_ARGUMENT_NUMBER: return (uint64_t)argument->number;
  case TX_ARGUMENT_COUNT: return (uint64_t)TX_MAX(tx_evaluate_size(argument->count, places->sizes), 0);
  case TX_ARGUMENT_ROUND:
  case TX_ARGUMENT_STRIDE: return 0;
  case TX_ARGUMENT_WORKSPACE: return places->workspace;
  case TX_ARGUMENT_COUNTERS: return places->counters;
  case TX_ARGUMENT_FAULT: return places->fault;
  }
  return 0;
}

// A copy only moves bits, and only floats are added, so the size of an element is all that matters.
static const unsigned map_types[] = {[1] = CU_TENSOR_MAP_DATA_TYPE_UINT8,
                                     [2] = CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                     [4] = CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
                                     [8] = CU_TENSOR_MAP_DATA_TYPE_UINT64};

// Gives whether it has changed.
static bool pack_map(tx_context *context, const tx_gpu *gpu, packed_map *packed, const tx_tensor_map *map,
                     CUdeviceptr buffer, const int64_t *sizes) {
  map_view view = {.address = buffer};
  uint64_t strides[TX_TMA_RANK];
  unsigned box[TX_TMA_RANK], steps[TX_TMA_RANK];
  for (int k = 0; k < TX_TMA_RANK; k++) {
    int64_t extent = tx_evaluate_size(map->extents[k], sizes);
    view.extents[k] = (uint64_t)TX_MAX(extent, 1);
    strides[k] = k == 0 || map->strides[k] ? (uint64_t)map->strides[k] : strides[k - 1] * view.extents[k - 1];
    box[k] = (unsigned)map->box[k];
    steps[k] = (unsigned)map->steps[k];
  }
  if (memcmp(&view, &packed->view, sizeof view) == 0)
    return false;
  packed->view = (map_view){0}; // a failure may leave the old encoding spoilt
  TX_CUDA(context, gpu, cuTensorMapEncodeTiled, &packed->encoded, map_types[map->strides[0]], TX_TMA_RANK,
          (void *)view.address, view.extents, strides + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
          CU_TENSOR_MAP_SWIZZLE_128B,
          map->takes_single_lines ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B : CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  packed->view = view;
  return true;
}

void tx_launcher_pack(tx_context *context, const tx_gpu *gpu, tx_launcher *launcher,
                      const tx_places *places) {
  const tx_code *code = launcher->code;
  int64_t blocks = tx_evaluate_size(code->blocks, places->sizes);
  if (blocks < 0 || blocks > INT32_MAX)
    TX_REFUSE(context, TX_ERROR_DEVICE, "the kernel %s needs %" PRId64 " blocks, which no GPU can launch",
              code->name, blocks);
  launcher->revision += launcher->blocks != blocks;
  launcher->blocks = (unsigned)blocks;
  for (int k = 0; k < code->arguments.count; k++) {
    const tx_argument *argument = &code->arguments.items[k];
    uint64_t value = value_of(argument, places);
    launcher->revision += launcher->values[k] != value;
    launcher->values[k] = value;
    if (argument->kind == TX_ARGUMENT_TENSOR_MAP && blocks > 0)
      launcher->revision +=
          pack_map(context, gpu, launcher->arguments[k], argument->map, value, places->sizes);
  }
}

void tx_launcher_set_rounds(const tx_launcher *launcher, const tx_round *round, CUdeviceptr strides) {
  const tx_argument *arguments = launcher->code->arguments.items;
  for (int k = 0; k < launcher->code->arguments.count; k++) {
    if (arguments[k].kind != TX_ARGUMENT_ROUND)
      continue;
    const tx_round *own = round;
    while (own && own->loop->number != arguments[k].number)
      own = own->outer;
    launcher->values[k] = own ? (uint64_t)own->number : 0;
    launcher->values[k + 1] = own && own->is_in_stride ? tx_stride_address(strides, own->loop) : 0;
  }
}

// An older driver could launch it so, but not while the caller captures the stream.
bool tx_launches_early(const tx_gpu *gpu, const tx_launcher *launcher) {
  return launcher->code->is_dependent_launch && gpu->driver_version >= TX_DEPENDENT_LAUNCH_ABI;
}

static CUresult launch_in_turn(const tx_gpu *gpu, const tx_launcher *launcher, CUstream stream) {
  const tx_code *code = launcher->code;
  return gpu->driver.cuLaunchKernel(launcher->function, launcher->blocks, 1, 1, (unsigned)code->threads, 1, 1,
                                    (unsigned)code->shared_bytes, stream, launcher->arguments, NULL);
}

static CUresult launch_early(const tx_gpu *gpu, const tx_launcher *launcher, CUstream stream) {
  CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  attribute.value.programmaticStreamSerializationAllowed = 1;
  CUlaunchConfig configuration = configure(launcher->code, launcher->blocks, stream, &attribute);
  return gpu->driver.cuLaunchKernelEx(&configuration, launcher->function, launcher->arguments, NULL);
}

bool tx_launch_kernel(tx_context *context, const tx_gpu *gpu, const tx_launcher *launcher, CUstream stream,
                      bool begun) {
  if (launcher->blocks == 0)
    return begun;
  CUresult result = begun && tx_launches_early(gpu, launcher) ? launch_early(gpu, launcher, stream)
                                                              : launch_in_turn(gpu, launcher, stream);
  if (result != CUDA_SUCCESS)
    tx_gpu_fail(context, gpu, result, tx_format(context, "launching the kernel %s", launcher->code->name));
  return true;
}
