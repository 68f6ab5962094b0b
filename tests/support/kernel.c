// The driver calls that every test of a kernel would repeat.
#include "tests/support/kernel.h"

#include "tests/support/context.h"
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <string.h>

tx_driver test_driver;
tx_nvrtc test_nvrtc;

void test_open_gpu(void) {
  tx_load_driver(&test_context, &test_driver);
  tx_load_nvrtc(&test_context, tx_find_nvrtc(&test_context, 13), &test_nvrtc);
  CUcontext context;
  cr_assert_eq(test_driver.cuInit(0), CUDA_SUCCESS);
  cr_assert_eq(test_driver.cuDevicePrimaryCtxRetain(&context, 0), CUDA_SUCCESS);
  cr_assert_eq(test_driver.cuCtxPushCurrent(context), CUDA_SUCCESS);
}

void test_open_gpu_quietly(void) {
  cr_redirect_stderr();
  test_open_gpu();
}

static void unload(void *module) { test_driver.cuModuleUnload(module); }

CUmodule test_module(const char *source) {
  const char *option = tx_format(&test_context, "-arch=sm_%d", tx_sim_configuration()->architecture);
  nvrtcProgram program;
  size_t bytes;
  test_nvrtc.nvrtcCreateProgram(&program, source, "test.cu", 0, NULL, NULL);
  const nvrtcResult result = test_nvrtc.nvrtcCompileProgram(program, 1, &option);

  test_nvrtc.nvrtcGetProgramLogSize(program, &bytes);
  char *log = tx_allocate(&test_context, bytes, 1);
  test_nvrtc.nvrtcGetProgramLog(program, log);
  cr_assert_eq(result, NVRTC_SUCCESS, "%s", log);

  test_nvrtc.nvrtcGetCUBINSize(program, &bytes);
  char *image = tx_allocate(&test_context, bytes, 1);
  test_nvrtc.nvrtcGetCUBIN(program, image);
  test_nvrtc.nvrtcDestroyProgram(&program);
  CUmodule module;
  cr_assert_eq(test_driver.cuModuleLoadData(&module, image), CUDA_SUCCESS, "%s", tx_sim_last_complaint());
  tx_defer(&test_context, unload, module);
  return module;
}

CUfunction test_function(CUmodule module, const char *name) {
  CUfunction function;
  cr_assert_eq(test_driver.cuModuleGetFunction(&function, module, name), CUDA_SUCCESS, "no kernel %s", name);
  return function;
}

void *test_buffer(size_t bytes) {
  CUdeviceptr address;
  cr_assert_eq(test_driver.cuMemAlloc(&address, bytes), CUDA_SUCCESS);
  return (void *)address;
}

CUresult test_launch(CUfunction function, test_shape shape) {
  void *places[TX_COUNT(shape.arguments)];
  for (int k = 0; k < TX_COUNT(places); k++)
    places[k] = &shape.arguments[k];
  return test_driver.cuLaunchKernel(function, shape.blocks, 1, 1, shape.threads, 1, 1, shape.shared_bytes,
                                    shape.stream, places, NULL);
}

CUresult test_run(CUfunction function, test_shape shape) {
  const CUresult result = test_launch(function, shape);
  return result ? result : test_driver.cuCtxSynchronize();
}

void test_expect_complaint(const char *part) {
  cr_expect(strstr(tx_sim_last_complaint(), part), "`%s` lacks `%s`", tx_sim_last_complaint(), part);
}
