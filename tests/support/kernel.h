// Hand-written kernels on the simulator, below the runtime: `TestSuite(name, .init = test_open_gpu);`.
#pragma once

#include "tests/sim/sim.h"

extern tx_driver test_driver;
extern tx_nvrtc test_nvrtc;

// Fills the tables and makes device 0's context current.
void test_open_gpu(void);

// Keeps the complaints of a test that plants a fault out of the runner's output.
void test_open_gpu_quietly(void);

#define TEST_KERNEL "extern \"C\" __global__ void "

// Compiles `source` for the simulator's architecture and loads it, until test_release.
CUmodule test_module(const char *source);
CUfunction test_function(CUmodule module, const char *name);

// Simulated device memory, which the host can read and write as well.
void *test_buffer(size_t bytes);

typedef struct {
  unsigned blocks, threads, shared_bytes;
  void *arguments[4];
  CUstream stream;
} test_shape;

CUresult test_launch(CUfunction function, test_shape shape);

// Launches, then waits.
CUresult test_run(CUfunction function, test_shape shape);

void test_expect_complaint(const char *part);
