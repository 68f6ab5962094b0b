// Runs of many kernels: when they are a graph, what keeps that up to date, and which kernels overlap.
#include "runtime/program/program.h"
#include "tests/support/kernel.h"
#include "tests/unit/api/client.h"
#include <string.h>

TestSuite(cuda_graph, .fini = client_finish);

enum { STEPS = 9, MOST = 8 };

// A kernel for each step, and one before them that is launched only where T is more than 5.
static const char chain[] = "size T <= 8, STEPS = 9\ninput x: f32[T]\n"
                            "output tail[i < T - 5, j < 3] = x[i + 5]\n"
                            "h = x\nfor l < STEPS { g[i < T] = cumsum[i](h[T - 1 - i]); h = g % 101 }\n"
                            "output y = h";
static const float ramp[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};

static const float *chained(const float *x, int count) {
  float *h = tx_duplicate(&test_context, x, count, sizeof *x);
  for (int step = 0; step < STEPS; step++) {
    float *next = TX_NEW_ARRAY(&test_context, float, count);
    for (int i = 0, sum = 0; i < count; i++)
      next[i] = (float)((sum += (int)h[count - 1 - i]) % 101);
    h = next;
  }
  return h;
}

static float *prepare_chain(int count) {
  float *x = client_device_copy(ramp, TX_COUNT(ramp));
  client_compile(chain);
  OK(client_bind("x", TX_DEVICE, x, count));
  OK(tx_prepare(program));
  return x;
}

static int direct_launches(void) {
  return tx_sim_call_count("cuLaunchKernel") + tx_sim_call_count("cuLaunchKernelEx");
}

static void expect_run(const float *x, int count, bool replayed) {
  int graphs = tx_sim_call_count("cuGraphLaunch"), kernels = direct_launches();
  OK(tx_run(program));
  cr_assert_eq(tx_sim_call_count("cuGraphLaunch") - graphs, replayed);
  cr_assert_eq(direct_launches() == kernels, replayed);
  client_expect("y", chained(x, count), count);
}

static CUstream new_stream(void) {
  CUstream stream;
  cr_assert_eq(test_driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
  return stream;
}

Test(cuda_graph, a_ready_launch_is_one_graph) {
  prepare_chain(MOST);
  CUstream stream = new_stream();
  int calls = tx_sim_call_count("*");
  OK(tx_launch(program, stream));
  cr_assert_eq(tx_sim_call_count("*") - calls, 3, "the context, the capture and the graph");
  client_expect("y", chained(ramp, MOST), MOST);
  expect_run(ramp, MOST, true);
  test_driver.cuStreamDestroy(stream);
}

Test(cuda_graph, a_few_kernels_make_no_graph) {
  client_compile(chain);
  OK(tx_define(program, "STEPS", "3"));
  OK(client_bind("x", TX_HOST, ramp, MOST));
  OK(tx_run(program));
  cr_assert_eq(tx_sim_call_count("cuGraphCreate"), 0);
}

Test(cuda_graph, only_the_nodes_that_change_are_updated) {
  float *x = prepare_chain(MOST), *y = client_device_copy(ramp, MOST);
  int resources = tx_sim_live_resources(), waits = tx_sim_call_count("cuStreamSynchronize");
  OK(tx_launch(program, NULL));
  OK(tx_bind_output(program, "y", TX_DEVICE, y, MOST * sizeof *y));
  OK(tx_launch(program, NULL));
  cr_assert_eq(tx_sim_call_count("cuGraphExecKernelNodeSetParams"), 1);
  OK(client_bind("x", TX_DEVICE, x + 4, MOST));
  OK(tx_launch(program, NULL));
  OK(tx_launch(program, NULL));
  cr_assert_eq(tx_sim_call_count("cuGraphExecKernelNodeSetParams"), 1 + 2);
  cr_assert_eq(tx_sim_call_count("cuStreamSynchronize") + tx_sim_call_count("cuCtxSynchronize"), waits);
  cr_assert_eq(tx_sim_live_resources(), resources);
  expect_run(ramp + 4, MOST, true);
  cr_assert_eq(tx_sim_call_count("cuGraphCreate"), 1);
}

Test(cuda_graph, a_run_under_way_keeps_its_arguments) {
  float *x = prepare_chain(MOST), *y = client_device_copy(ramp, MOST), *z = client_device_copy(ramp, MOST);
  OK(tx_bind_output(program, "y", TX_DEVICE, y, MOST * sizeof *y));
  OK(tx_launch(program, NULL));
  OK(client_bind("x", TX_DEVICE, x + 4, MOST));
  OK(tx_bind_output(program, "y", TX_DEVICE, z, MOST * sizeof *z));
  OK(tx_run(program));
  cr_assert_arr_eq(y, chained(ramp, MOST), MOST * sizeof *y);
  cr_assert_arr_eq(z, chained(ramp + 4, MOST), MOST * sizeof *z);
}

Test(cuda_graph, serves_the_sizes_that_launch_the_same_kernels) {
  for (int first = 5; first <= 6; first++) {
    float *x = prepare_chain(first);
    for (int count = MOST; count >= 5; count--) {
      OK(client_bind("x", TX_DEVICE, x, count));
      expect_run(ramp, count, (count > 5) == (first > 5));
    }
    OK(client_bind("x", TX_DEVICE, x, first));
    expect_run(ramp, first, true);
  }
}

// Every product moves the columns on by one.
Test(cuda_graph, tensor_maps_follow_pointers_and_sizes) {
  enum { SIDE = 64, COUNT = SIDE * SIDE, ONE = 0x3f80 };
  test_open_gpu();
  uint16_t *w = test_buffer(COUNT * sizeof *w), *y = test_buffer(COUNT * sizeof *y);
  for (int k = 0; k < COUNT; k++)
    w[k] = k / SIDE == (k + 1) % SIDE ? ONE : 0;
  client_compile("size T <= 64\ninput x: bf16[T, 64]\ninput w: bf16[64, 64]\n"
                 "h = x\nfor l < 16 { h = bf16(h @ transpose(w)) }\noutput y = h");
  OK(tx_bind(program, "w", TX_DEVICE, TX_BF16, 2, (int64_t[]){SIDE, SIDE}, w));
  OK(tx_bind_output(program, "y", TX_DEVICE, y, COUNT * sizeof *y));
  for (int rows = 40; rows <= SIDE; rows += 24) {
    uint16_t *x = test_buffer(rows * SIDE * sizeof *x);
    for (int k = 0; k < rows * SIDE; k++)
      x[k] = (uint16_t)(ONE + (k + rows) % 97);
    OK(tx_bind(program, "x", TX_DEVICE, TX_BF16, 2, (int64_t[]){rows, SIDE}, x));
    OK(tx_run(program));
    for (int k = 0; k < rows * SIDE; k++)
      cr_assert_eq(y[k / SIDE * SIDE + (k + 16) % SIDE], x[k]);
  }
  cr_assert_gt(tx_sim_call_count("cuTensorMapEncodeTiled"), 0);
  cr_assert_eq(tx_sim_call_count("cuGraphLaunch"), 2);
  cr_assert_eq(tx_sim_call_count("cuGraphCreate"), 1);
}

Test(cuda_graph, a_capture_gets_the_kernels_themselves) {
  float *x = prepare_chain(MOST);
  CUstream stream = new_stream();
  tx_sim_begin_capture(stream);
  OK(tx_launch(program, stream));
  OK(client_bind("x", TX_DEVICE, x + 4, MOST));
  OK(tx_launch(program, stream));
  cr_assert_eq(tx_sim_end_capture(), 2 * program->executables.current->plan->launches);
  expect_run(ramp + 4, MOST, true);
  test_driver.cuStreamDestroy(stream);
}

Test(cuda_graph, a_run_does_without_a_graph_that_fails) {
  static const char *const functions[] = {"cuGraphCreate", "cuGraphAddKernelNode",
                                          "cuGraphInstantiateWithFlags", "cuGraphUpload"};
  client_use_new_cache();
  for (int k = 0; k < TX_COUNT(functions); k++) {
    client_compile(chain);
    cr_assert_eq(tx_sim_live_resources(), 0);
    tx_sim_fail_call(functions[k], 1, 0);
    OK(client_bind("x", TX_HOST, ramp, MOST));
    expect_run(ramp, MOST, false);
    cr_assert(strstr(client_notes, tx_format(&test_context, "one by one, since %s", functions[k])));
    OK(client_bind("x", TX_HOST, ramp + 1, MOST));
    expect_run(ramp + 1, MOST, false);
  }
}

Test(cuda_graph, a_run_does_without_an_update_that_fails) {
  float *x = prepare_chain(MOST);
  OK(client_bind("x", TX_DEVICE, x + 4, MOST));
  tx_sim_fail_call("cuGraphExecKernelNodeSetParams", 2, 0);
  expect_run(ramp + 4, MOST, false);
  expect_run(ramp + 4, MOST, true);
}

Test(cuda_graph, timing_replays_a_graph_of_its_own) {
  client_compile(chain);
  OK(client_bind("x", TX_HOST, ramp, MOST));
  tx_inspect_timings(&test_context, &(tx_profile){.program = program});
  cr_assert_geq(tx_sim_call_count("cuGraphLaunch"), 2);
  expect_run(ramp, MOST, true);
  client_compile(chain);
  cr_assert_eq(tx_sim_live_resources(), 0);
}

// ---- Overlap

// Whatever the code generator chose, all but that kernel may overlap. The graph is built anew.
static void let_overlap_but(int exception) {
  tx_executable *kernels = program->executables.current;
  for (int k = 0; k < kernels->plan->kernels.count; k++)
    ((tx_code *)kernels->launchers[k].code)->is_dependent_launch = k != exception;
  kernels->packed = false;
  tx_invalidate(&program->bindings, TX_STALE_ADDRESSES);
  OK(tx_prepare(program));
}

static void expect_overlaps(int count) {
  CUstream stream = new_stream();
  int before = tx_sim_overlap_count();
  OK(tx_run(program));
  cr_assert_eq(tx_sim_overlap_count() - before, count, "replayed");
  tx_sim_begin_capture(stream);
  OK(tx_launch(program, stream));
  cr_assert_gt(tx_sim_end_capture(), 0);
  cr_assert_eq(tx_sim_overlap_count() - before, 2 * count, "captured");
  test_driver.cuStreamDestroy(stream);
}

Test(cuda_graph, all_that_may_overlap_do_but_the_first) {
  for (int count = 5; count <= 6; count++) {
    prepare_chain(count);
    int launches = program->executables.current->plan->launches;
    cr_assert_eq(program->executables.current->launchers[0].blocks > 0, count > 5);
    let_overlap_but(4);
    expect_overlaps(launches - 2 - (count == 5));
    expect_run(ramp, count, true);
  }
}

Test(cuda_graph, nothing_overlaps_under_an_old_driver) {
  tx_sim_configuration()->driver_version = 12020;
  prepare_chain(MOST);
  let_overlap_but(-1);
  expect_overlaps(0);
  expect_run(ramp, MOST, true);
}

Test(cuda_graph, nothing_overlaps_a_one_time_kernel) {
  float *w = client_device_copy(ramp, MOST);
  client_compile("input x: f32[8]\nweights w: f32[8]\n"
                 "def turn(v) { s[i < 8] = cumsum[i](v[7 - i]); return s }\n"
                 "output y = turn(turn(x * turn(turn(w))))");
  OK(client_bind("x", TX_DEVICE, w, MOST));
  OK(client_bind("w", TX_DEVICE, w, MOST));
  OK(tx_prepare(program));
  const tx_plan *plan = program->executables.current->plan;
  cr_assert(plan->launches == 2 && plan->kernels.count == 4);
  let_overlap_but(-1);
  OK(client_bind("w", TX_DEVICE, w, MOST));
  int before = tx_sim_overlap_count();
  OK(tx_run(program));
  cr_assert_eq(tx_sim_overlap_count() - before, 1);
}
