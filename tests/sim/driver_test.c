// The simulator refuses what the driver refuses, and fails when it is asked to.
#include "tests/support/context.h"
#include "tests/support/kernel.h"
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

TestSuite(sim_driver, .init = test_open_gpu_quietly, .fini = test_release);

static const char source[] = TEST_KERNEL "__launch_bounds__(128) store(int *x) { if (x) *x = 5; }\n" //
    TEST_KERNEL "__cluster_dims__(4, 1, 1) four() {}\n"                                              //
    TEST_KERNEL "__cluster_dims__(16, 1, 1) sixteen() {}\n";

static void expect_launch(CUfunction function, unsigned blocks, unsigned threads, unsigned shared_bytes,
                          CUresult result) {
  cr_expect_eq(test_run(function, (test_shape){blocks, threads, .shared_bytes = shared_bytes}), result,
               "%u blocks of %u threads with %u bytes", blocks, threads, shared_bytes);
}

Test(sim_driver, checks_a_launch) {
  CUmodule module = test_module(source);
  CUfunction store = test_function(module, "store"), four = test_function(module, "four");
  expect_launch(store, 1, 128, 48 << 10, CUDA_SUCCESS);
  expect_launch(store, 0, 128, 0, TX_SIM_INVALID_VALUE);
  expect_launch(store, 1, 0, 0, TX_SIM_INVALID_VALUE);
  expect_launch(store, 1, 129, 0, TX_SIM_INVALID_VALUE);
  expect_launch(four, 4, 1025, 0, TX_SIM_INVALID_VALUE);
  expect_launch(four, 6, 32, 0, CUDA_ERROR_INVALID_CLUSTER_SIZE);

  int on_the_host;
  cr_expect_eq(test_run(store, (test_shape){1, 1, .arguments = {&on_the_host}}), TX_SIM_INVALID_VALUE);
  test_expect_complaint("argument 0 points to");
}

Test(sim_driver, large_launches_must_opt_in) {
  CUmodule module = test_module(source);
  CUfunction sixteen = test_function(module, "sixteen"), store = test_function(module, "store");
  expect_launch(sixteen, 16, 32, 0, CUDA_ERROR_INVALID_CLUSTER_SIZE);
  test_driver.cuFuncSetAttribute(sixteen, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  expect_launch(sixteen, 16, 32, 0, CUDA_SUCCESS);

  const unsigned attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  expect_launch(store, 1, 32, 227 << 10, TX_SIM_INVALID_VALUE);
  cr_expect_eq(test_driver.cuFuncSetAttribute(store, attribute, 228 << 10), TX_SIM_INVALID_VALUE);
  cr_expect_eq(test_driver.cuFuncSetAttribute(store, attribute, 227 << 10), CUDA_SUCCESS);
  expect_launch(store, 1, 32, 227 << 10, CUDA_SUCCESS);
}

Test(sim_driver, work_is_not_done_until_the_host_waits) {
  int *device = test_buffer(sizeof *device), *pinned;
  CUevent event;
  test_driver.cuMemHostAlloc((void **)&pinned, sizeof *pinned, 0);
  test_driver.cuEventCreate(&event, CU_EVENT_DEFAULT);
  *pinned = 0;
  test_launch(test_function(test_module(source), "store"), (test_shape){1, 1, .arguments = {device}});
  test_driver.cuMemcpyDtoHAsync(pinned, (CUdeviceptr)device, sizeof *device, NULL);
  test_driver.cuEventRecord(event, NULL);
  test_driver.cuMemsetD8Async((CUdeviceptr)device, 0, sizeof *device, NULL);
  cr_expect_eq(*pinned, 0);
  test_driver.cuEventSynchronize(event);
  cr_expect(*pinned == 5 && *device == 5);
  test_driver.cuStreamSynchronize(NULL);
  cr_expect_eq(*device, 0);
  test_driver.cuEventDestroy(event);
}

Test(sim_driver, checks_transfers_and_frees) {
  const CUdeviceptr buffer = (CUdeviceptr)test_buffer(10);
  const char bytes[11] = {0};
  cr_expect_eq(buffer % 16, 0);
  cr_expect_eq(test_driver.cuMemcpyHtoDAsync(buffer, bytes, 10, NULL), CUDA_SUCCESS);
  cr_expect_eq(test_driver.cuMemcpyHtoDAsync(buffer, bytes, 11, NULL), TX_SIM_INVALID_VALUE);
  const int before = tx_sim_live_resources();
  cr_expect_eq(test_driver.cuMemFree(buffer), CUDA_SUCCESS);
  cr_expect_eq(test_driver.cuMemFree(buffer), TX_SIM_INVALID_VALUE);
  cr_expect_eq(tx_sim_live_resources(), before - 1);
}

Test(sim_driver, needs_a_current_context) {
  test_driver.cuCtxPopCurrent(NULL);
  cr_expect_eq(test_driver.cuMemAlloc(&(CUdeviceptr){0}, 1), TX_SIM_INVALID_CONTEXT);
}

Test(sim_driver, runs_out_of_memory) {
  tx_sim_configuration()->memory_bytes = 100;
  test_buffer(60);
  cr_expect_eq(test_driver.cuMemAlloc(&(CUdeviceptr){0}, 41), CUDA_ERROR_OUT_OF_MEMORY);
  test_buffer(40);
}

Test(sim_driver, fails_the_nth_call_only) {
  tx_sim_fail_call("cuMemAlloc", 2, 0);
  test_buffer(1);
  cr_expect_eq(test_driver.cuMemAlloc(&(CUdeviceptr){0}, 1), CUDA_ERROR_OUT_OF_MEMORY);
  test_buffer(1);
  cr_expect_eq(tx_sim_call_count("cuMemAlloc"), 3);

  tx_sim_fail_call("*", 2, TX_SIM_NOT_READY);
  test_buffer(1);
  cr_expect_eq(test_driver.cuCtxSynchronize(), TX_SIM_NOT_READY);
}

Test(sim_driver, a_capture_takes_work_and_refuses_to_allocate_or_wait) {
  const CUdeviceptr buffer = (CUdeviceptr)test_buffer(4);
  CUstream stream;
  test_driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  tx_sim_begin_capture(stream);
  test_driver.cuMemsetD8Async(buffer, 0, 4, stream);
  cr_expect_eq(tx_sim_end_capture(), 1);

  tx_sim_begin_capture(stream);
  cr_expect_eq(test_driver.cuMemAlloc(&(CUdeviceptr){0}, 1), TX_SIM_CAPTURE_UNSUPPORTED);
  cr_expect_eq(test_driver.cuStreamSynchronize(stream), TX_SIM_CAPTURE_UNSUPPORTED);
  cr_expect_eq(tx_sim_end_capture(), -1);
  test_driver.cuStreamDestroy(stream);
}

Test(sim_driver, refuses_a_real_cubin) {
  cr_expect_eq(test_driver.cuModuleLoadData(&(CUmodule){0}, "\177ELF\2\1\1"), TX_SIM_INVALID_IMAGE);
}

Test(sim_driver, has_no_clusters_before_sm_90) {
  nvrtcProgram program;
  size_t bytes;
  test_nvrtc.nvrtcCreateProgram(&program, source, "test.cu", 0, NULL, NULL);
  cr_expect_eq(test_nvrtc.nvrtcCompileProgram(program, 1, (const char *[]){"-arch=sm_89"}),
               TX_SIM_NVRTC_COMPILATION);
  test_nvrtc.nvrtcGetProgramLogSize(program, &bytes);
  char *log = tx_allocate(&test_context, bytes, 1);
  test_nvrtc.nvrtcGetProgramLog(program, log);
  cr_expect(strstr(log, "clusters need sm_90"), "%s", log);
  test_nvrtc.nvrtcDestroyProgram(&program);
}

Test(sim_environment, sets_the_device_and_plants_a_failure, .fini = test_release) {
  setenv("TX_SIM_ARCH", "75", true);
  setenv("TX_SIM_FAIL", "cuCtxSynchronize:2:719", true);
  test_open_gpu();
  int bytes;
  test_driver.cuDeviceGetAttribute(&bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 0);
  cr_expect_eq(bytes, 64 << 10);
  cr_expect_eq(test_driver.cuCtxSynchronize(), CUDA_SUCCESS);
  cr_expect_eq(test_driver.cuCtxSynchronize(), TX_SIM_LAUNCH_FAILED);
}
