// What the runtime asks of the driver, and what it does when the driver says no.
#include "tests/support/kernel.h"
#include "tests/unit/api/client.h"
#include <malloc.h>
#include <string.h>

TestSuite(runtime_gpu, .fini = client_finish);

static const char scale[] = "size T <= 6\ninput x: f32[T]\nweights w: f32[1]\noutput y = x * w[0]";
static const float ramp[] = {1, 2, 3, 4, 5, 6, 7, 8}, tripled[] = {3, 6, 9, 12, 15, 18, 21, 24},
                   three[] = {3};

static void compile_scale(void) {
  client_compile(scale);
  OK(client_bind("w", TX_HOST, three, 1));
}

static CUstream new_stream(void) {
  static CUstream stream; // lasts as long as the test
  cr_assert_eq(test_driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
  return stream;
}

Test(runtime_gpu, one_variant_for_each_power_of_two) {
  compile_scale();
  static const int sizes[] = {1, 0, 3, 4, 6, 5, 1, 3}, variants[] = {1, 2, 3, 3, 4, 4, 4, 4};
  for (int k = 0; k < TX_COUNT(sizes); k++) {
    OK(client_bind("x", TX_HOST, ramp, sizes[k]));
    OK(tx_run(program));
    client_expect("y", tripled, sizes[k]);
    cr_assert_eq(tx_inspect_costs(program).variants, variants[k]);
  }
  cr_assert_leq(tx_sim_call_count("nvrtcCompileProgram"), 4);
  // One for each run that has any x, and one for the weight.
  cr_assert_eq(tx_sim_call_count("cuMemcpyHtoDAsync"), 7 + 1);
}

Test(runtime_gpu, three_hundred_lengths_need_ten_variants) {
  static const float zeros[300];
  client_compile("size T <= 2048\ninput x: f32[T]\noutput y = x + 1");
  for (int length = 1; length <= TX_COUNT(zeros); length++) {
    OK(client_bind("x", TX_HOST, zeros, length));
    OK(tx_prepare(program));
  }
  cr_assert_eq(tx_inspect_costs(program).variants, 10);
}

Test(runtime_gpu, unaligned_pointers_get_a_variant_of_their_own) {
  float *x = client_device_copy(ramp, 8), *y = client_device_copy(ramp, 8);
  client_compile("input x: f32[4]\noutput y = 3 * x");
  static const int offsets[][2] = {{0, 0}, {1, 0}, {4, 3}, {4, 4}}, variants[] = {1, 2, 2, 2};
  for (int k = 0; k < TX_COUNT(offsets); k++) {
    OK(client_bind("x", TX_DEVICE, x + offsets[k][0], 4));
    OK(tx_bind_output(program, "y", TX_DEVICE, y + offsets[k][1], 4 * sizeof(float)));
    OK(tx_run(program));
    cr_assert_arr_eq(y + offsets[k][1], tripled + offsets[k][0], 4 * sizeof(float));
    cr_assert_eq(tx_inspect_costs(program).variants, variants[k]);
  }
  OK(tx_bind_output(program, "y", TX_DEVICE, x + 1, 4 * sizeof(float)));
  REFUSED(tx_run(program), TX_ERROR_USAGE, "may not overlap");
}

// `h` is just what the product's repacked operand would be.
Test(runtime_gpu, a_product_reads_no_boxes_from_an_unaligned_output) {
  enum { SIDE = 64, COUNT = SIDE * SIDE };
  static float values[COUNT + 1];
  for (int k = 0; k <= COUNT; k++)
    values[k] = 2;
  float *x = client_device_copy(values, COUNT + 1), *h = client_device_copy(values, COUNT + 1),
        *y = client_device_copy(values, COUNT + 1);
  client_compile("input x: f32[64, 64]\noutput h = bf16(x)\n"
                 "output y[i, j] = f32(sum[k](bf16(x[i, k]) * bf16(x[j, k])))");
  OK(tx_bind(program, "x", TX_DEVICE, TX_F32, 2, (int64_t[]){SIDE, SIDE}, x + 1));
  OK(tx_bind_output(program, "h", TX_DEVICE, h + 1, COUNT * sizeof(uint16_t)));
  OK(tx_bind_output(program, "y", TX_DEVICE, y + 1, COUNT * sizeof(float)));
  OK(tx_run(program));
  for (int k = 1; k <= COUNT; k++)
    cr_assert_eq(y[k], 4 * SIDE);
}

Test(runtime_gpu, a_ready_launch_is_only_the_launch) {
  compile_scale();
  OK(client_bind("x", TX_DEVICE, client_device_copy(ramp, 4), 4));
  CUstream stream = new_stream();
  OK(tx_prepare(program));
  int calls = tx_sim_call_count("*"), launches = tx_sim_call_count("cuLaunchKernel");
  OK(tx_launch(program, stream));
  cr_assert_eq(tx_sim_call_count("cuLaunchKernel") - launches, 1);
  cr_assert_eq(tx_sim_call_count("*") - calls, 2, "only cuCtxGetCurrent may come with it");
  client_expect("y", tripled, 4);
}

Test(runtime_gpu, only_what_is_prepared_can_be_captured) {
  float *x = client_device_copy(ramp, 8), *y = client_device_copy(ramp, 8);
  CUstream stream = new_stream();
  compile_scale();
  OK(client_bind("x", TX_DEVICE, x, 3));
  tx_sim_begin_capture(stream);
  REFUSED(tx_launch(program, stream), TX_ERROR_USAGE, "tx_prepare must come first");
  cr_assert_eq(tx_sim_end_capture(), 0);
  OK(tx_prepare(program));
  tx_sim_begin_capture(stream);
  OK(tx_launch(program, stream));
  OK(client_bind("x", TX_DEVICE, x + 4, 4));
  OK(tx_launch(program, stream));
  OK(tx_bind_output(program, "y", TX_DEVICE, y, 4 * sizeof(float)));
  OK(tx_launch(program, stream));
  cr_assert_eq(tx_sim_end_capture(), 3);
  OK(client_bind("x", TX_HOST, ramp, 4));
  OK(tx_prepare(program));
  tx_sim_begin_capture(stream);
  REFUSED(tx_launch(program, stream), TX_ERROR_USAGE, "`x` is in host memory");
  cr_assert_eq(tx_sim_end_capture(), 0);
}

Test(runtime_gpu, freeing_waits_for_the_run_and_spares_a_capture) {
  float *y = client_device_copy(ramp, 4);
  CUstream stream = new_stream();
  int resources = tx_sim_live_resources();
  compile_scale();
  OK(client_bind("x", TX_HOST, ramp, 4));
  OK(tx_bind_output(program, "y", TX_DEVICE, y, 4 * sizeof(float)));
  OK(tx_launch(program, NULL));
  tx_sim_begin_capture(stream);
  tx_free(program);
  program = NULL;
  cr_assert_eq(tx_sim_end_capture(), 0);
  cr_assert_arr_eq(y, tripled, 4 * sizeof(float));
  cr_assert_eq(tx_sim_live_resources(), resources);
  unsigned mode = 0;
  test_driver.cuThreadExchangeStreamCaptureMode(&mode);
  cr_assert_neq(mode, CU_STREAM_CAPTURE_MODE_RELAXED);
}

Test(runtime_gpu, a_poll_finds_the_range_error_of_a_finished_run) {
  client_compile("input table: f32[3]\ninput at: i32 = 3\noutput y = table[at]");
  OK(client_bind("table", TX_DEVICE, client_device_copy(ramp, 3), 3));
  OK(tx_launch(program, NULL));
  OK(tx_poll(program));
  test_driver.cuCtxSynchronize();
  REFUSED(tx_poll(program), TX_ERROR_PROGRAM, "subscript 3");
  OK(tx_wait(program, NULL));
}

Test(runtime_gpu, a_range_error_waits_for_the_wait) {
  client_compile("input table: f32[3]\ninput at: i32[2]\noutput y[i] = table[at[i]]");
  int32_t at[] = {0, -1};
  OK(client_bind("table", TX_HOST, ramp, 3));
  OK(tx_bind(program, "at", TX_HOST, TX_I32, 1, (int64_t[]){2}, at));
  OK(tx_launch(program, NULL));
  at[1] = 1;
  OK(tx_launch(program, NULL));
  REFUSED(tx_wait(program, NULL), TX_ERROR_PROGRAM, "subscript -1");
  OK(tx_wait(program, NULL));
  at[1] = 3;
  OK(tx_launch(program, NULL));
  REFUSED(tx_fetch(program, "y", at, sizeof at), TX_ERROR_PROGRAM, "subscript 3");
}

static int waits(void) {
  return tx_sim_call_count("cuStreamSynchronize") + tx_sim_call_count("cuEventSynchronize") +
         tx_sim_call_count("cuCtxSynchronize");
}

Test(runtime_gpu, small_host_outputs_take_one_wait_and_no_failed_run) {
  client_compile(
      "input table: f32[3]\ninput at: i32\noutput small = u8(table[at])\noutput y = table * table[at]");
  int32_t at = 2;
  uint8_t small = 0;
  float y[3] = {0};
  OK(client_bind("table", TX_HOST, ramp, 3));
  OK(tx_bind(program, "at", TX_HOST, TX_I32, 0, NULL, &at));
  OK(tx_bind_output(program, "small", TX_HOST, &small, sizeof small));
  OK(tx_bind_output(program, "y", TX_HOST, y, sizeof y));
  OK(tx_prepare(program));
  int before = waits();
  OK(tx_run(program));
  cr_assert_eq(waits() - before, 1);
  at = 3;
  REFUSED(tx_run(program), TX_ERROR_PROGRAM, "subscript 3");
  cr_assert_eq(small, 3);
  cr_assert_arr_eq(y, tripled, sizeof y);
}

Test(runtime_gpu, each_wait_brings_the_host_output_of_a_captured_run) {
  float y[2] = {0};
  compile_scale();
  OK(client_bind("x", TX_DEVICE, client_device_copy(ramp, 2), 2));
  CUstream stream = new_stream();
  OK(tx_bind_output(program, "y", TX_HOST, y, sizeof y));
  OK(tx_run(program));
  tx_sim_begin_capture(stream);
  OK(tx_launch(program, stream));
  cr_assert_eq(tx_sim_end_capture(), 1);
  for (int replay = 0; replay < 2; replay++) {
    memset(y, 0, sizeof y);
    OK(tx_wait(program, stream));
    cr_assert_arr_eq(y, tripled, sizeof y);
  }
}

// The simulator has one queue for all streams, so only the calls can show this.
Test(runtime_gpu, a_wait_on_another_stream_covers_the_launch) {
  compile_scale();
  OK(client_bind("x", TX_DEVICE, client_device_copy(ramp, 2), 2));
  OK(tx_prepare(program));
  OK(tx_launch(program, new_stream()));
  int before = tx_sim_call_count("cuCtxSynchronize");
  OK(tx_wait(program, NULL));
  cr_assert_eq(tx_sim_call_count("cuCtxSynchronize") - before, 1);
}

Test(runtime_gpu, transfers_larger_than_the_staging) {
  enum { COUNT = 1700003 };
  static float x[COUNT], y[COUNT];
  for (int i = 0; i < COUNT; i++)
    x[i] = (float)i;
  client_compile("state x: f32[N]\nx[0] := 0\noutput y = x");
  OK(tx_bind_output(program, "y", TX_HOST, y, sizeof y));
  OK(client_bind("x", TX_HOST, x, COUNT));
  OK(tx_run(program));
  client_expect("x", x, COUNT);
  cr_assert_eq(memcmp((char *)x, (char *)y, sizeof y), 0);
  cr_assert_gt(tx_sim_call_count("cuMemcpyHtoDAsync"), 3);
}

enum { BATCH = 300000, LAUNCHES = 9 };

// Launches back to back, each with other inputs, and gives how many inputs took the way through the inbox.
static int stream_batches(void) {
  static float x[BATCH], y[BATCH], sums[BATCH], factor[1];
  client_compile("input x, y: f32[N]\ninput factor: f32[1]\nstate s: f32[N]\ns += x * factor[0] - y");
  OK(client_bind("x", TX_HOST, x, BATCH));
  OK(client_bind("y", TX_HOST, y, BATCH));
  OK(client_bind("factor", TX_HOST, factor, 1));
  for (int launch = 0; launch < LAUNCHES; launch++) {
    factor[0] = (float)launch;
    for (int i = 0; i < BATCH; i++) {
      x[i] = (float)((i + launch) % 101);
      y[i] = (float)(i % (launch + 2));
      sums[i] += x[i] * factor[0] - y[i];
    }
    OK(tx_launch(program, NULL));
  }
  client_expect("s", sums, BATCH);
  return tx_sim_call_count("cuMemcpyDtoDAsync");
}

Test(runtime_gpu, large_inputs_are_copied_while_the_run_before_is_under_way) {
  cr_assert_eq(stream_batches(), 2 * (LAUNCHES - 1));
  cr_assert_eq(tx_sim_call_count("cuStreamWaitEvent"), 2 * (LAUNCHES - 1));
}

Test(runtime_gpu, inputs_are_copied_in_turn_if_a_limit_leaves_no_room) {
  client_options.memory_limit = 4 * sizeof(float[BATCH]);
  cr_assert_eq(stream_batches(), 0);
}

Test(runtime_gpu, inputs_are_copied_in_turn_if_the_gpu_is_nearly_full) {
  tx_sim_configuration()->memory_bytes = 4 * sizeof(float[BATCH]);
  cr_assert_eq(stream_batches(), 0);
}

Test(runtime_gpu, too_little_memory_gives_the_amounts_before_compiling) {
  tx_sim_configuration()->memory_bytes = 3 << 20;
  client_compile("size N = 524288\nstate a, b: f32[N]\na = a + 1\nb = b + 2");
  REFUSED(tx_run(program), TX_ERROR_DEVICE, "out of memory: 4.0 MiB is needed");
  cr_assert(strstr(tx_message(program), "3.0 MiB free of 3.0 MiB"), "%s", tx_message(program));
  cr_assert_eq(tx_sim_call_count("nvrtcCompileProgram"), 0);
  OK(tx_define(program, "N", "2"));
  OK(tx_run(program));
  client_expect("b", FLOATS(2, 2));
}

static tx_status run_scale(float *y) {
  OK(client_bind("x", TX_HOST, ramp, 4));
  tx_status status = tx_run(program);
  return status ? status : tx_fetch(program, "y", y, 4 * sizeof(float));
}

// Closing is left out, since a context that cannot be entered cannot be cleared.
Test(runtime_gpu, any_driver_call_may_fail) {
  float y[4];
  client_use_new_cache();
  compile_scale();
  OK(run_scale(y));
  compile_scale();
  int before = tx_sim_call_count("*"), failures = 0;
  OK(run_scale(y));
  for (int nth = tx_sim_call_count("*") - before; nth > 0; nth--) {
    compile_scale();
    cr_assert_eq(tx_sim_live_resources(), 0, "after failing call %d", nth + 1);
    memset(y, 0, sizeof y);
    tx_sim_fail_call("*", nth, 0);
    tx_status status = run_scale(y);
    tx_sim_fail_call("*", 0, 0);
    failures += status != TX_OK;
    cr_assert(status == TX_OK || status == TX_ERROR_DEVICE, "call %d: %s", nth, tx_message(program));
    if (status != TX_OK)
      OK(run_scale(y));
    cr_assert_arr_eq(y, tripled, sizeof y, "call %d", nth);
  }
  cr_assert_gt(failures, 30);
}

Test(runtime_gpu, the_current_context_is_left_as_it_was) {
  float y[4];
  compile_scale();
  OK(run_scale(y));
  cr_assert_eq(tx_run(program), TX_OK);
  REFUSED(tx_fetch(program, "y", y, 1), TX_ERROR_USAGE, "room");
  cr_assert_gt(tx_sim_call_count("cuCtxPushCurrent"), 0);
  cr_assert_eq(tx_sim_call_count("cuCtxPushCurrent"), tx_sim_call_count("cuCtxPopCurrent"));
}

Test(runtime_gpu, a_gpu_newer_than_nvrtc_still_runs) {
  static const int architectures[] = {122, 130};
  for (int k = 0; k < TX_COUNT(architectures); k++) {
    float y[4];
    tx_sim_configuration()->architecture = architectures[k];
    client_use_new_cache();
    compile_scale();
    OK(run_scale(y));
    cr_assert_arr_eq(y, tripled, sizeof y);
    cr_assert_eq(tx_sim_call_count("nvrtcGetPTX"), k);
  }
}

Test(runtime_gpu, a_prepared_launch_allocates_nothing) {
  client_compile("input x: f32[N]\noutput y = x / sum[i](x[i])");
  OK(client_bind("x", TX_DEVICE, client_device_copy(FLOATS(1, 3)), 2));
  OK(tx_prepare(program));
  OK(tx_wait(program, NULL));
  CUstream stream = (CUstream)&stream;
  tx_sim_begin_counting(stream);
  size_t before = mallinfo2().uordblks;
  tx_status status = tx_launch(program, stream);
  size_t after = mallinfo2().uordblks;
  cr_assert_geq(tx_sim_end_capture(), 1);
  OK(status);
  cr_assert_eq(after, before);
}
