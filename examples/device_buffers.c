// Hands libtx the caller's own GPU memory and stream, so that a launch copies nothing and waits for nothing.
// Build with: cc device_buffers.c -ltx -ldl
//
// With a CUDA toolkit, pass what cudaMalloc and cudaStreamCreate give. This opens the driver itself only so
// that it builds without one.
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tx.h>

// ---- The driver

#define DRIVER_FUNCTIONS(X)                                                    \
  X(cuInit, unsigned flags)                                                    \
  X(cuDeviceGet, int *device, int ordinal)                                     \
  X(cuDevicePrimaryCtxRetain, void **context, int device)                      \
  X(cuDevicePrimaryCtxRelease, int device)                                     \
  X(cuCtxPushCurrent, void *context)                                           \
  X(cuStreamCreate, void **stream, unsigned flags)                             \
  X(cuStreamDestroy, void *stream)                                             \
  X(cuMemAlloc, void **address, size_t bytes)                                  \
  X(cuMemFree, void *address)                                                  \
  X(cuMemcpyHtoDAsync, void *to, const void *from, size_t bytes, void *stream) \
  X(cuMemcpyDtoHAsync, void *to, const void *from, size_t bytes, void *stream)

#define AS_MEMBER(name, ...) int (*name)(__VA_ARGS__);
static struct { DRIVER_FUNCTIONS(AS_MEMBER) } cuda;

enum { DRIVER_VERSION = 12000, NON_BLOCKING = 1 }; // the version whose prototypes those are

static bool find_gpu(int *device) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  int (*find)(const char *name, void *function, int version, uint64_t flags, unsigned *outcome) =
      library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
  bool found = find != NULL;
#define FIND(name, ...) found = found && find(#name, &cuda.name, DRIVER_VERSION, 0, NULL) == 0 && cuda.name;
  DRIVER_FUNCTIONS(FIND)
  return found && cuda.cuInit(0) == 0 && cuda.cuDeviceGet(device, 0) == 0;
}

static void check_driver(int error, const char *call) {
  if (error) {
    fprintf(stderr, "%s failed with CUDA error %d\n", call, error);
    exit(EXIT_FAILURE);
  }
}
#define CUDA(call) check_driver(cuda.call, #call)

// ---- The application

enum { COUNT = 1024, BYTES = COUNT * sizeof(float) };

static void check(const tx_program *program, bool failed) {
  if (failed) {
    fprintf(stderr, "%s\n", tx_message(program));
    exit(EXIT_FAILURE);
  }
}

static tx_program *prepare(const void *x, void *y) {
  const char *source = "input x: f32[N]\n"
                       "output y[i] = cumsum[i](x[i])";
  tx_options options = {.size = sizeof options, .device = "cuda:0"};
  tx_program *program;
  bool failed = tx_compile(source, strlen(source), &options, &program) ||
                tx_bind(program, "x", TX_DEVICE, TX_F32, 1, (int64_t[]){COUNT}, x) ||
                tx_bind_output(program, "y", TX_DEVICE, y, BYTES) || tx_prepare(program);
  check(program, failed);
  return program;
}

// The stream puts the copies and the kernels in order, so the host waits only once.
static void sum_on_gpu(float *numbers) {
  void *stream, *x, *y;
  CUDA(cuStreamCreate(&stream, NON_BLOCKING));
  CUDA(cuMemAlloc(&x, BYTES));
  CUDA(cuMemAlloc(&y, BYTES));
  tx_program *program = prepare(x, y);

  CUDA(cuMemcpyHtoDAsync(x, numbers, BYTES, stream));
  check(program, tx_launch(program, stream));
  CUDA(cuMemcpyDtoHAsync(numbers, y, BYTES, stream));
  check(program, tx_wait(program, stream));

  tx_free(program); // before the memory that it borrows
  CUDA(cuMemFree(x));
  CUDA(cuMemFree(y));
  CUDA(cuStreamDestroy(stream));
}

int main(void) {
  int device;
  if (!find_gpu(&device)) {
    puts("SKIPPED: the example of device buffers, since there is no GPU");
    return EXIT_SUCCESS;
  }
  void *context; // the primary one, which libtx, the CUDA runtime and PyTorch all share
  CUDA(cuDevicePrimaryCtxRetain(&context, device));
  CUDA(cuCtxPushCurrent(context));

  float numbers[COUNT];
  for (int i = 0; i < COUNT; i++)
    numbers[i] = (float)(2 * i + 1);
  sum_on_gpu(numbers);
  printf("the first %d odd numbers sum to %.0f\n", COUNT, numbers[COUNT - 1]);

  CUDA(cuDevicePrimaryCtxRelease(device));
  return numbers[COUNT - 1] == COUNT * COUNT ? EXIT_SUCCESS : EXIT_FAILURE;
}
