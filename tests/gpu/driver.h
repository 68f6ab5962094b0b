// For programs that use the driver themselves beside libtx, as a CUDA application would, with no toolkit.
#pragma once

#include "runtime/cuda/driver.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
  TX_DRIVER_FUNCTIONS(TX_AS_MEMBER)
  CUcontext context;
} cuda;

static inline void require(bool holds, const char *claim, const char *detail, int line) {
  if (holds)
    return;
  fprintf(stderr, "FAILED at line %d: %s\n%s\n", line, claim, detail);
  exit(1);
}

#define REQUIRE(claim) require(claim, #claim, "", __LINE__)
#define CUDA(call) REQUIRE(cuda.call == CUDA_SUCCESS)
#define REQUIRE_STATUS(status, program, call)                   \
  do {                                                          \
    bool as_expected = (call) == (status);                      \
    require(as_expected, #call, tx_message(program), __LINE__); \
  } while (0)
#define TX(program, call) REQUIRE_STATUS(TX_OK, program, call)

// Makes the first GPU's primary context current, or gives false if there is no GPU.
static inline bool open_cuda(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  int (*find)(const char *, void *, int, uint64_t, unsigned *) =
      library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
  bool found = find != NULL;
#define FIND(name, ...) found = found && find(#name, &cuda.name, TX_DRIVER_ABI, 0, NULL) == 0 && cuda.name;
  TX_DRIVER_FUNCTIONS(FIND)
#undef FIND
  CUdevice device;
  if (!found || cuda.cuInit(0) != CUDA_SUCCESS || cuda.cuDeviceGet(&device, 0) != CUDA_SUCCESS)
    return false;
  CUDA(cuDevicePrimaryCtxRetain(&cuda.context, device));
  CUDA(cuCtxPushCurrent(cuda.context));
  return true;
}

static inline tx_program *compile_for_gpu(const char *source, tx_tune tune) {
  tx_options options = {.size = sizeof options, .device = "cuda", .tune = tune};
  tx_program *program = NULL;
  TX(program, tx_compile(source, strlen(source), &options, &program));
  return program;
}

static inline void *device_memory(size_t bytes) {
  CUdeviceptr address;
  CUDA(cuMemAlloc(&address, bytes));
  return (void *)address;
}

static inline size_t free_device_bytes(void) {
  size_t available, total;
  CUDA(cuMemGetInfo(&available, &total));
  return available;
}

typedef struct {
  const char *name;
  void (*run)(void);
} gpu_test;

// The first that fails ends the process.
static inline void run_tests(const gpu_test *tests, int count) {
  for (int k = 0; k < count; k++) {
    tests[k].run();
    printf("passed: %s\n", tests[k].name);
    fflush(stdout);
  }
}
