// What this machine has of all that running on a GPU takes. Each part is tried whatever became of the others.
#include "runtime/inspect.h"

typedef struct {
  tx_context *context;
  tx_machine machine;
  tx_gpu gpu;
  int ordinal, count;
} checkup;

static void check_driver(void *argument) {
  checkup *checkup = argument;
  checkup->count = tx_gpu_start_driver(checkup->context, &checkup->gpu);
}

static void check_gpu(void *argument) {
  checkup *checkup = argument;
  check_driver(checkup);
  tx_gpu_select(checkup->context, &checkup->gpu, checkup->ordinal);
  tx_gpu_open(checkup->context, &checkup->gpu);
  TX_PUSH(checkup->context, checkup->machine.gpus, checkup->gpu.facts);
}

static void check_nvrtc(void *argument) {
  checkup *checkup = argument;
  tx_machine *machine = &checkup->machine;
  machine->nvrtc_path = tx_find_nvrtc(
      checkup->context, machine->driver_version ? machine->driver_version / 1000 : TX_NEWEST_NVRTC);
  tx_nvrtc nvrtc;
  tx_load_nvrtc(checkup->context, machine->nvrtc_path, &nvrtc);
  nvrtc.nvrtcVersion(&machine->nvrtc_major, &machine->nvrtc_minor);
}

static const char *problem_of(checkup *checkup, void (*check)(void *)) {
  return tx_protect(checkup->context, check, checkup) == TX_OK ? NULL : tx_reason(checkup->context);
}

static void check_cache(tx_context *context, tx_machine *machine) {
  const char *directory = machine->cache_directory = tx_cache_directory(context, NULL);
  if (!directory) {
    machine->cache_problem = "there is no cache, so every run compiles; set TX_CACHE_DIR to a folder";
    return;
  }
  if (!tx_cache_create(context, directory))
    machine->cache_problem =
        tx_format(context, "%s cannot be written (%m); set TX_CACHE_DIR to another folder", directory);
  tx_cache_measure(context, directory, &machine->cache_entries, &machine->cache_bytes);
  machine->cache_limit = tx_cache_limit(context);
}

tx_machine tx_inspect_machine(tx_context *context) {
  checkup checkup = {.context = context};
  tx_machine *machine = &checkup.machine;
  const char *problem = problem_of(&checkup, check_driver);
  machine->driver_version = checkup.gpu.driver_version;
  machine->driver_problem = machine->driver_version ? NULL : problem;
  machine->gpu_problem = machine->driver_problem ? "no GPU can be used without a driver" : problem;
  for (; checkup.ordinal < checkup.count && !machine->gpu_problem; checkup.ordinal++) {
    machine->gpu_problem = problem_of(&checkup, check_gpu);
    tx_gpu_close(&checkup.gpu);
  }
  machine->nvrtc_problem = problem_of(&checkup, check_nvrtc);
  check_cache(context, machine);
  return *machine;
}
