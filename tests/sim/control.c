// The settings, counters and planted failures behind sim.h.
#include "tests/sim/control.h"

#include "runtime/cuda/nccl.h"
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define AS_NAME(name, ...) #name,
static const char *const functions[] = {"*",
                                        "tx_load_driver",
                                        "tx_find_nvrtc",
                                        "tx_load_nccl",
                                        "ncclGetLastError",
                                        TX_NCCL_FUNCTIONS(AS_NAME) TX_DRIVER_FUNCTIONS(AS_NAME)
                                            TX_DEPENDENT_LAUNCH_FUNCTIONS(AS_NAME)
                                                TX_GRAPH_LOOP_FUNCTIONS(AS_NAME) TX_NVRTC_FUNCTIONS(AS_NAME)};
enum { ANY = 0 };

static struct { atomic_int calls, first_failing, last_failing, result; } counters[TX_COUNT(functions)];

static tx_sim_settings settings;
static atomic_int live_resources;
static char complaint[1024];

void tx_sim_require(bool met, const char *need) {
  if (met)
    return;
  fprintf(stderr, "simulator: cannot %s: %s\n", need, strerror(errno));
  abort();
}

void *tx_sim_zeros(size_t bytes) {
  void *memory = calloc(1, bytes);
  tx_sim_require(memory, "allocate memory");
  return memory;
}

static int number_of(const char *function) {
  for (int k = 0; k < TX_COUNT(functions); k++)
    if (!strcmp(functions[k], function))
      return k;
  fprintf(stderr, "simulator: there is no function `%s`\n", function);
  abort();
}

static void plant_failure(const char *function, int nth, bool lasting, int result) {
  const int k = number_of(function);
  counters[k].result = result;
  counters[k].first_failing = counters[k].calls + nth;
  counters[k].last_failing = lasting && nth ? INT_MAX : counters[k].first_failing;
}

static uint64_t from_environment(const char *name, uint64_t otherwise) {
  const char *text = getenv(name);
  if (!text)
    return otherwise;
  char *end;
  const uint64_t value = strtoull(text, &end, 10);
  if (end == text || *end) {
    fprintf(stderr, "simulator: %s must be a number, not `%s`\n", name, text);
    abort();
  }
  return value;
}

void tx_sim_read_environment(void) {
  settings = (tx_sim_settings){.architecture = from_environment("TX_SIM_ARCH", 90),
                               .multiprocessors = from_environment("TX_SIM_MULTIPROCESSORS", 4),
                               .devices = from_environment("TX_SIM_DEVICES", 1),
                               .driver_version = from_environment("TX_SIM_DRIVER", 13000),
                               .memory_bytes = from_environment("TX_SIM_MEMORY", 8ull << 30),
                               .largest_cluster = from_environment("TX_SIM_CLUSTER", 16),
                               .l2_bytes = 256 << 10,
                               .seed = from_environment("TX_SIM_SEED", 1),
                               .optimizes = from_environment("TX_SIM_OPTIMIZE", 1)};
  const char *request = getenv("TX_SIM_FAIL");
  char function[64];
  int nth = 1, result = 0;
  if (request && sscanf(request, "%63[^:]:%d:%d", function, &nth, &result) >= 1)
    plant_failure(function, nth, false, result);
}

tx_sim_settings *tx_sim_configuration(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, tx_sim_read_environment);
  return &settings;
}

void tx_sim_fail_call(const char *function, int nth, int result) {
  tx_sim_configuration();
  plant_failure(function, nth, false, result);
}

void tx_sim_fail_calls_from(const char *function, int nth, int result) {
  tx_sim_configuration();
  plant_failure(function, nth, true, result);
}

static int fitting_result(const char *function) {
  if (!strncmp(function, "nvrtc", strlen("nvrtc")))
    return TX_SIM_NVRTC_COMPILATION;
  if (!strncmp(function, "nccl", strlen("nccl")))
    return ncclSystemError;
  return strstr(function, "Alloc") ? CUDA_ERROR_OUT_OF_MEMORY : TX_SIM_UNKNOWN;
}

static int count(int k, const char *function) {
  const int call = ++counters[k].calls;
  if (call < counters[k].first_failing || call > counters[k].last_failing)
    return 0;
  return counters[k].result ? counters[k].result : fitting_result(function);
}

// NCCL is left out, since a watchdog's polls would make the numbers of the calls vary.
static bool is_any(const char *function) {
  return !strncmp(function, "cu", strlen("cu")) || !strncmp(function, "nvrtc", strlen("nvrtc"));
}

int tx_sim_count_call(const char *function) {
  tx_sim_configuration();
  const int k = number_of(function);
  const int own = count(k, function), any = is_any(function) ? count(ANY, function) : 0;
  return own ? own : any;
}

int tx_sim_call_count(const char *function) { return counters[number_of(function)].calls; }

void tx_sim_count_resources(int change) { live_resources += change; }
int tx_sim_live_resources(void) { return live_resources; }

int tx_sim_complain(int result, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(complaint, sizeof complaint, format, arguments);
  va_end(arguments);
  fprintf(stderr, "simulator: %s\n", complaint);
  return result;
}

const char *tx_sim_last_complaint(void) { return complaint; }
