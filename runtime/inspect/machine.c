// What this machine has of all that running on a GPU takes. Each part is tried whatever became of the others.
#include "runtime/cuda/nccl.h"
#include "runtime/inspect.h"

typedef struct {
  tx_context *context;
  tx_machine machine;
  tx_gpu gpu;
  int ordinal, count;
} checkup;

#define FIND(checkup, part, found, ...)                    \
  TX_PUSH((checkup)->context, (checkup)->machine.findings, \
          (tx_finding){part, tx_format((checkup)->context, __VA_ARGS__), found})

static void start_driver(void *argument) {
  checkup *checkup = argument;
  checkup->count = tx_gpu_start_driver(checkup->context, &checkup->gpu);
}

static void check_gpu(void *argument) {
  checkup *checkup = argument;
  tx_context *context = checkup->context;
  const tx_gpu_facts *gpu = &checkup->gpu.facts;
  start_driver(checkup);
  tx_gpu_select(context, &checkup->gpu, checkup->ordinal);
  tx_gpu_open(context, &checkup->gpu);
  FIND(checkup, "GPU", true, "cuda:%d, %s, sm_%d, %d multiprocessors, %s at %s", checkup->ordinal, gpu->name,
       gpu->target.arch, gpu->target.multiprocessors,
       tx_quantity_text(context, (double)gpu->memory_bytes, "B"),
       tx_quantity_text(context, gpu->peak_bytes_per_second, "B/s"));
}

static void check_nvrtc(void *argument) {
  checkup *checkup = argument;
  int driver = checkup->gpu.driver_version, major = 0, minor = 0;
  const char *path = tx_find_nvrtc(checkup->context, driver ? driver / 1000 : TX_NEWEST_NVRTC);
  tx_nvrtc nvrtc;
  tx_load_nvrtc(checkup->context, path, &nvrtc);
  nvrtc.nvrtcVersion(&major, &minor);
  FIND(checkup, "NVRTC", true, "%d.%d, %s", major, minor, path);
}

static void check_nccl(void *argument) {
  checkup *checkup = argument;
  tx_nccl nccl;
  const char *path = tx_load_nccl(checkup->context, &nccl);
  int version = 0;
  nccl.ncclGetVersion(&version);
  FIND(checkup, "NCCL", true, "%d.%d.%d, %s", version / 10000, version / 100 % 100, version % 100, path);
}

static bool passes(checkup *checkup, const char *part, void (*check)(void *)) {
  bool passed = tx_protect(checkup->context, check, checkup) == TX_OK;
  if (!passed)
    FIND(checkup, part, false, "%s", tx_reason(checkup->context));
  return passed;
}

static void check_cache(checkup *checkup) {
  tx_context *context = checkup->context;
  const char *directory = tx_cache_directory(context, NULL);
  int64_t entries = 0, bytes = 0;
  if (directory)
    tx_cache_measure(context, directory, &entries, &bytes);
  if (!directory)
    FIND(checkup, "cache", false, "there is no cache, so every run compiles; set TX_CACHE_DIR to a folder");
  else if (!tx_cache_create(context, directory))
    FIND(checkup, "cache", false, "%s cannot be written (%m); set TX_CACHE_DIR to another folder", directory);
  else
    FIND(checkup, "cache", true, "%s, %lld entries, %s of at most %s", directory, (long long)entries,
         tx_bytes_text(context, (size_t)bytes), tx_bytes_text(context, (size_t)tx_cache_limit(context)));
}

tx_machine tx_inspect_machine(tx_context *context) {
  checkup checkup = {.context = context};
  tx_machine *machine = &checkup.machine;
  machine->has_gpu = tx_protect(context, start_driver, &checkup) == TX_OK;
  const char *problem = machine->has_gpu ? NULL : tx_reason(context);
  int version = checkup.gpu.driver_version;
  if (version)
    FIND(&checkup, "driver", true, "for CUDA %d.%d", version / 1000, version % 1000 / 10);
  else
    FIND(&checkup, "driver", false, "%s", problem);
  machine->has_nvrtc = passes(&checkup, "NVRTC", check_nvrtc);
  if (problem)
    FIND(&checkup, "GPU", false, "%s", version ? problem : "no GPU can be used without a driver");
  for (; machine->has_gpu && checkup.ordinal < checkup.count; checkup.ordinal++) {
    machine->has_gpu = passes(&checkup, "GPU", check_gpu);
    tx_gpu_close(&checkup.gpu);
  }
  passes(&checkup, "NCCL", check_nccl);
  check_cache(&checkup);
  return *machine;
}
