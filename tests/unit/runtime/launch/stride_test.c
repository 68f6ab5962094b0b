// Loops of several kernels, which the GPU repeats by itself where the driver allows it.
#include "runtime/program/program.h"
#include "tests/support/kernel.h"
#include "tests/unit/api/client.h"
#include <stdlib.h>
#include <string.h>

TestSuite(strides, .fini = client_finish);

enum { WIDTH = 4, PRIME = 101 };
static const float ramp[64] = {1, 2, 3, 4, 5, 6, 7, 8};

// No round can be left out, repeated or given another number without changing the result.
#define START "input x: f32[4]\nh = i32(x)\n"
#define ROUND(t) "g[i < 4] = cumsum[i](h[3 - i]); h = i32((g + " t ") % 101)\n"
#define END "output y = f32(h)\n"
#define UNTIL_N START "input n: i32\nfor t < 1000000000000 while t < n {" ROUND("t") "}\n" END

static const float *after(const float *x, int rounds) {
  float *h = tx_duplicate(&test_context, x, WIDTH, sizeof *x), next[WIDTH];
  for (int round = 0; round < rounds; round++) {
    for (int i = 0, sum = round; i < WIDTH; i++)
      next[i] = (float)((sum += (int)h[WIDTH - 1 - i]) % PRIME);
    memcpy(h, next, sizeof next);
  }
  return h;
}

static float *x;
static int32_t *n;

static void prepare(const char *source) {
  x = client_device_copy(ramp, TX_COUNT(ramp));
  n = test_buffer(sizeof *n);
  client_compile(source);
  OK(client_bind("x", TX_DEVICE, x, WIDTH));
  if (strstr(source, "input n"))
    OK(tx_bind(program, "n", TX_DEVICE, TX_I32, 0, NULL, n));
  if (strstr(source, "input z"))
    OK(client_bind("z", TX_DEVICE, x, 64));
  OK(tx_prepare(program));
}

static CUstream new_stream(void) {
  CUstream stream;
  cr_assert_eq(test_driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
  return stream;
}

static void expect_one_launch(int rounds) {
  int calls = tx_sim_call_count("*");
  OK(tx_launch(program, NULL));
  cr_assert_eq(tx_sim_call_count("*") - calls, 2, "the context and the graph");
  client_expect("y", after(ramp, rounds), WIDTH);
}

static void expect_any_count(void) {
  for (*n = -1; *n < 40; ++*n)
    expect_one_launch(*n);
}

Test(strides, a_condition_ends_a_loop_that_the_host_does_not_wait_for) {
  prepare(UNTIL_N);
  expect_any_count();
}

Test(strides, so_does_a_count) {
  prepare(START "input n: i32\nfor t < n {" ROUND("t") "}\n" END);
  expect_any_count();
}

Test(strides, a_bound_may_fall_within_a_stride) {
  prepare(START "input n: i32\nfor t < 37 while t < n {" ROUND("t") "}\n" END);
  *n = 1000;
  expect_one_launch(37);
}

Test(strides, a_fixed_loop_has_fewer_nodes_than_rounds) {
  prepare(START "for t < 3001 {" ROUND("t") "}\n" END);
  cr_assert_lt(tx_sim_call_count("cuGraphAddKernelNode"), 300);
  expect_one_launch(3001);
}

typedef struct {
  int nodes, compilations;
} effort;

static effort effort_for(int rounds) {
  int nodes = tx_sim_call_count("cuGraphAddKernelNode"),
      compilations = tx_sim_call_count("nvrtcCompileProgram");
  client_use_new_cache();
  client_compile(tx_format(&test_context,
                           "input x: f32[4]; h = x\n"
                           "for t < %d { g[i < 4] = cumsum[i](h[3 - i]); h = sin(g) }\n"
                           "output y = grad(total(h), x)",
                           rounds));
  OK(client_bind("x", TX_HOST, ramp, WIDTH));
  OK(tx_prepare(program));
  return (effort){tx_sim_call_count("cuGraphAddKernelNode") - nodes,
                  tx_sim_call_count("nvrtcCompileProgram") - compilations};
}

// The time that the driver takes goes by these.
Test(strides, a_gradient_through_many_rounds_is_prepared_as_easily_as_through_few) {
  effort few = effort_for(100), many = effort_for(100000);
  cr_expect_leq(many.nodes, 2 * few.nodes);
  cr_expect_leq(many.compilations, 2 * few.compilations);
}

Test(strides, a_short_fixed_loop_needs_no_condition) {
  prepare(START "for t < 100 {" ROUND("t") "}\n" END);
  cr_assert_eq(tx_sim_call_count("cuGraphAddNode"), 0);
  expect_one_launch(100);
}

Test(strides, loops_nest) {
  prepare(START "input n: i32\nfor s < 1000 while s < n { for t < n {" ROUND("s * n + t") "} }\n" END);
  for (*n = 0; *n < 7; ++*n)
    expect_one_launch(*n * *n);
  cr_assert_eq(tx_sim_call_count("cuGraphAddNode"), 2);
}

#define SIZED "size T <= 64\ninput z: f32[T]\n" START

static void run_with_size(int size) {
  static const float zeros[64];
  OK(client_bind("z", TX_DEVICE, client_device_copy(zeros, TX_COUNT(zeros)), size));
  OK(tx_prepare(program));
  expect_one_launch(size);
}

Test(strides, one_graph_serves_many_bounded_sizes) {
  prepare(SIZED "for t < T {" ROUND("t") "}\n" END);
  run_with_size(64);
  int graphs = tx_sim_call_count("cuGraphCreate");
  for (int size = 33; size < 64; size += 3)
    run_with_size(size);
  cr_assert_eq(tx_sim_call_count("cuGraphCreate"), graphs);
}

Test(strides, a_size_that_empties_a_kernel_gets_a_new_graph) {
  prepare(SIZED "output tail[i < T - 50, j < 3] = z[i + 50]\nfor t < T {" ROUND("t") "}\n" END);
  run_with_size(64);
  int graphs = tx_sim_call_count("cuGraphCreate");
  run_with_size(50);
  run_with_size(51);
  cr_assert_eq(tx_sim_call_count("cuGraphCreate"), graphs + 2);
}

static void replay(CUgraph graph) {
  CUgraphExec executable;
  cr_assert(graph);
  cr_assert_eq(test_driver.cuGraphInstantiateWithFlags(&executable, graph, 0), CUDA_SUCCESS);
  cr_assert_eq(test_driver.cuGraphLaunch(executable, NULL), CUDA_SUCCESS);
  OK(tx_wait(program, NULL));
  test_driver.cuGraphExecDestroy(executable);
}

// The second run starts from the result of the first.
Test(strides, a_capture_gets_loops_of_its_own) {
  prepare(UNTIL_N);
  float *between = client_device_copy(ramp, WIDTH), *y = client_device_copy(ramp, WIDTH);
  CUstream stream = new_stream();
  tx_sim_begin_capture(stream);
  for (int run = 0; run < 2; run++) {
    OK(client_bind("x", TX_DEVICE, run ? between : x, WIDTH));
    OK(tx_bind_output(program, "y", TX_DEVICE, run ? y : between, WIDTH * sizeof *y));
    OK(tx_launch(program, stream));
  }
  CUgraph graph = tx_sim_take_capture();
  for (*n = 0; *n < 30; *n += 7) {
    replay(graph);
    cr_assert_arr_eq(y, after(after(ramp, *n), *n), WIDTH * sizeof *y);
  }
  OK(client_bind("x", TX_DEVICE, x + 4, WIDTH));
  OK(tx_run(program));
  cr_assert_arr_eq(y, after(ramp + 4, *n), WIDTH * sizeof *y);
  test_driver.cuGraphDestroy(graph);
  test_driver.cuStreamDestroy(stream);
}

static void expect_the_host_to_watch(void) {
  for (*n = 0; *n < 40; *n += 13) {
    OK(tx_run(program));
    client_expect("y", after(ramp, *n), WIDTH);
  }
  cr_assert_eq(tx_sim_call_count("cuGraphLaunch"), 0);
}

Test(strides, an_old_driver_gives_the_same) {
  tx_sim_configuration()->driver_version = 12030;
  prepare(UNTIL_N);
  expect_the_host_to_watch();
  CUstream stream = new_stream();
  tx_sim_begin_capture(stream);
  REFUSED(tx_launch(program, stream), TX_ERROR_PROGRAM, "a smaller bound");
  cr_assert_geq(tx_sim_end_capture(), 0, "nothing has waited");
  test_driver.cuStreamDestroy(stream);
}

Test(strides, so_does_one_that_refuses_a_loop) {
  static const char *const functions[] = {"cuGraphConditionalHandleCreate", "cuGraphAddNode"};
  for (int k = 0; k < TX_COUNT(functions); k++) {
    tx_sim_fail_call(functions[k], 1, 0);
    prepare(UNTIL_N);
    cr_assert(strstr(client_notes, tx_format(&test_context, "one by one, since %s", functions[k])));
    expect_the_host_to_watch();
  }
}

// The first program leaves all other kernels in the cache.
Test(strides, so_does_an_old_nvrtc) {
  client_use_new_cache();
  tx_sim_configuration()->driver_version = 12030;
  prepare(UNTIL_N);
  tx_sim_configuration()->driver_version = 12040;
  tx_sim_fail_call("nvrtcCompileProgram", 1, 0);
  prepare(UNTIL_N);
  cr_assert(strstr(client_notes, "one by one, since NVRTC failed"));
  expect_the_host_to_watch();
}

Test(strides, a_saved_program_repeats_its_loops_without_nvrtc) {
  const char *path = client_path("loop.txp");
  prepare(UNTIL_N);
  OK(tx_save(program, path));
  tx_free(program);
  setenv("TX_SIM_NO_NVRTC", "1", 1);
  OK(tx_compile_file(path, &client_options, &program));
  OK(client_bind("x", TX_DEVICE, x, WIDTH));
  OK(tx_bind(program, "n", TX_DEVICE, TX_I32, 0, NULL, n));
  OK(tx_prepare(program));
  expect_one_launch(*n = 21);
}
