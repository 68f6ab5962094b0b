// What a run costs the host, beside a bare cuLaunchKernel with the same number of arguments. Launches come in
// bursts too short to fill the driver's queue, the ways take turns, and the median burst is reported.
#include "tests/gpu/driver.h"
#include <time.h>

enum { BURST = 200, ROUNDS = 201, COUNT = 256 };
enum { BARE, READY, REBOUND, NO_CONTEXT, WAYS };

static const char *const names[WAYS] = {"cuLaunchKernel", "tx_launch",
                                        "tx_bind of another pointer, then tx_launch",
                                        "tx_launch with no current context"};

static const double MOST_EXTRA_MICROSECONDS = 2;

static const char empty_kernel[] = ".version 6.3\n.target sm_75\n.address_size 64\n"
                                   ".visible .entry empty(.param .u64 x, .param .u64 y) { ret; }\n";

typedef struct {
  CUstream stream;
  CUfunction bare;
  tx_program *program;
  float *inputs[2];
} rig;

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

static void bind_input(const rig *rig, int which) {
  TX(rig->program, tx_bind(rig->program, "x", TX_DEVICE, TX_F32, 1, (int64_t[]){COUNT}, rig->inputs[which]));
}

static double time_burst(rig *rig, int way) {
  void *arguments[] = {&rig->inputs[0], &rig->inputs[1]};
  CUcontext popped;
  if (way == NO_CONTEXT)
    CUDA(cuCtxPopCurrent(&popped));
  double start = microseconds();
  for (int k = 0; k < BURST; k++) {
    if (way == REBOUND)
      bind_input(rig, k % 2);
    if (way == BARE)
      CUDA(cuLaunchKernel(rig->bare, 1, 1, 1, COUNT, 1, 1, 0, rig->stream, arguments, NULL));
    else
      TX(rig->program, tx_launch(rig->program, rig->stream));
  }
  double each = (microseconds() - start) / BURST;
  if (way == NO_CONTEXT)
    CUDA(cuCtxPushCurrent(cuda.context));
  TX(rig->program, tx_wait(rig->program, rig->stream));
  return each;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void) {
  if (!open_cuda()) {
    puts("SKIPPED: bench/launch, since there is no GPU");
    return 0;
  }
  rig rig = {.program = compile_for_gpu("input x: f32[N]\noutput y = x + 1", TX_TUNE_OFF),
             .inputs = {device_memory(COUNT * sizeof(float)), device_memory(COUNT * sizeof(float))}};
  CUmodule module;
  CUDA(cuStreamCreate(&rig.stream, CU_STREAM_NON_BLOCKING));
  CUDA(cuModuleLoadData(&module, empty_kernel));
  CUDA(cuModuleGetFunction(&rig.bare, module, "empty"));
  bind_input(&rig, 0);
  TX(rig.program, tx_prepare(rig.program));
  static double times[WAYS][ROUNDS];
  for (int round = 0; round < ROUNDS; round++)
    for (int way = 0; way < WAYS; way++)
      times[way][round] = time_burst(&rig, way);
  for (int way = 0; way < WAYS; way++) {
    qsort(times[way], ROUNDS, sizeof(double), ascending);
    printf("%-44s %6.2f us  %+.2f\n", names[way], times[way][ROUNDS / 2],
           times[way][ROUNDS / 2] - times[BARE][ROUNDS / 2]);
  }
  tx_free(rig.program);
  REQUIRE(times[READY][ROUNDS / 2] - times[BARE][ROUNDS / 2] <= MOST_EXTRA_MICROSECONDS);
  return 0;
}
