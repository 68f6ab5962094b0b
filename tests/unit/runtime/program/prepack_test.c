// What is computed once from the weights, and when it is computed again.
#include "tests/support/kernel.h"
#include "tests/unit/api/client.h"

TestSuite(prepack, .fini = client_finish);

static const char scaled[] = "size T <= 4\ninput x: f32[T]\nweights w: f32[16]\noutput y = x * sum[k](w[k])";
static const float ramp[] = {1, 2, 3, 4}, three[16] = {1, 2}, five[16] = {[15] = 5};

static int launches_of_a_run(void) {
  int before = tx_sim_call_count("cuLaunchKernel");
  OK(tx_run(program));
  return tx_sim_call_count("cuLaunchKernel") - before;
}

Test(prepack, a_run_launches_only_the_rest) {
  client_compile(scaled);
  OK(client_bind("w", TX_HOST, three, 16));
  OK(client_bind("x", TX_HOST, ramp, 2));
  OK(tx_prepare(program));
  cr_assert_eq(launches_of_a_run(), 1);
  OK(client_bind("x", TX_HOST, ramp + 2, 2));
  cr_assert_eq(launches_of_a_run(), 1);
  client_expect("y", FLOATS(9, 12));
}

Test(prepack, variants_share_it_until_a_weight_is_bound_again) {
  float *w = client_device_copy(three, 16);
  client_compile(scaled);
  OK(client_bind("w", TX_DEVICE, w, 16));
  for (int size = 1; size <= 2; size++) {
    OK(client_bind("x", TX_HOST, ramp, size));
    cr_assert_eq(launches_of_a_run(), size == 1 ? 2 : 1);
  }
  client_expect("y", FLOATS(3, 6));
  w[7] = 4;
  OK(client_bind("w", TX_DEVICE, w, 16));
  cr_assert_eq(launches_of_a_run(), 2);
  client_expect("y", FLOATS(7, 14));
  OK(client_bind("x", TX_HOST, ramp, 1));
  cr_assert_eq(launches_of_a_run(), 1);
  client_expect("y", FLOATS(7));
}

Test(prepack, variants_that_keep_different_things_share_nothing) {
  client_compile("size T <= 4\ninput x: f32[T]\nweights w: f32[16]\n"
                 "output y = x * sum[k](w[k] * where(T < 2, 10.0, 100.0))");
  OK(client_bind("w", TX_HOST, three, 16));
  for (int size = 1; size <= 2; size++) {
    OK(client_bind("x", TX_HOST, ramp, size));
    cr_assert_eq(launches_of_a_run(), 2);
  }
  client_expect("y", FLOATS(300, 600));
  OK(client_bind("x", TX_HOST, ramp, 1));
  cr_assert_eq(launches_of_a_run(), 1);
  client_expect("y", FLOATS(30));
}

static int captured_launches(CUstream stream) {
  tx_sim_begin_capture(stream);
  OK(tx_launch(program, stream));
  return tx_sim_end_capture();
}

Test(prepack, a_capture_has_the_one_time_kernels_only_while_they_are_due) {
  static CUstream stream; // lasts as long as the test
  client_compile(scaled);
  OK(client_bind("w", TX_DEVICE, client_device_copy(three, 16), 16));
  OK(client_bind("x", TX_DEVICE, client_device_copy(ramp, 2), 2));
  cr_assert_eq(test_driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
  OK(tx_prepare(program));
  cr_assert_eq(captured_launches(stream), 1);
  OK(client_bind("w", TX_DEVICE, client_device_copy(five, 16), 16));
  cr_assert_eq(captured_launches(stream), 2);
  cr_assert_eq(captured_launches(stream), 2);
  cr_assert_eq(launches_of_a_run(), 2);
  client_expect("y", FLOATS(5, 10));
}

Test(prepack, timing_leaves_what_is_kept) {
  client_compile(scaled);
  OK(client_bind("w", TX_HOST, five, 16));
  OK(client_bind("x", TX_HOST, ramp, 2));
  tx_inspect_timings(&test_context, &(tx_profile){.program = program});
  cr_assert_eq(launches_of_a_run(), 1);
  client_expect("y", FLOATS(5, 10));
}

Test(prepack, only_what_makes_a_run_faster) {
  static const struct {
    const char *source;
    int launches;
    size_t kept;
  } cases[] = {
      {"input x: bf16[4096]; weights w: f32[4096, 4096]; s[n] = max[k](abs(w[n, k])) / 127\n"
       "q[n, k] = i8(round(w[n, k] / s[n])); output y[n] = sum[k](q[n, k] * s[n] * x[k])",
       1, 4096 * 4096 + 4096 * 4},
      {"input x: f32[64, 256, 4096]; weights g, v: f32[256]\n"
       "output y[b, c, s] = x[b, c, s] * (g[c] / sqrt(v[c] + 1e-5))",
       1, 256 * 4},
      {"input x: f32[64, 2048, 64]; weights f: f32[64]; output y[b, t, d] = x[b, t, d] * cos(t * f[d])", 1,
       2048 * 64 * 4},
      {"input x: bf16[1, 4096]; weights q: i8[4096, 4096]; weights s: bf16[4096]; output y = x @ (q * s)", 1,
       0},
      {"input x: f32[4096]; weights w: bf16[4096, 4096]; output y = x @ transpose(f32(w))", 1, 0},
      {"input x: f32[99]; output y = x * sum[k < 99](sin(k))", 1, 0},
      {"weights w: f32[99]; output y = sum[k](w[k])", 1, 0},
      {"size T <= 99; input x: f32[T]; weights w: f32[99]; output y = x * sum[k < T](w[k])", 1, 0},
      {"input x: f32[7]; weights w: f32[99]; weights at: i32[99]; output y = x * sum[k](w[at[k]])", 2, 0},
  };
  for (int k = 0; k < TX_COUNT(cases); k++) {
    client_compile(cases[k].source);
    tx_profile plan = tx_inspect_plan(&test_context, program, 90);
    cr_expect_eq(plan.prepacked_bytes, cases[k].kept, "%zu: %s", plan.prepacked_bytes, cases[k].source);
    cr_expect_eq(plan.kernels.count, cases[k].launches, "%d: %s", plan.kernels.count, cases[k].source);
  }
}
