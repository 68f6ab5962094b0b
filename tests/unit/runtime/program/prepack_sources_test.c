// When weights from a file leave the GPU, and when they come back.
#include "runtime/formats/files.h"
#include "tests/sim/memory.h"
#include "tests/support/kernel.h"
#include "tests/unit/api/client.h"
#include <string.h>

TestSuite(prepack_sources, .fini = client_finish);

enum { COUNT = 4096 };

// From three elements on a run reads `w` itself, and for two the one-time kernels keep something else.
static const char source[] =
    "size T <= 8, SCALE = 1\ninput x: f32[T]\nweights w: f32[4096]\nweights b: f32[1]\n"
    "y = x * sum[k](w[k] * where(T == 2, 10.0, 1.0)) * SCALE\n"
    "output z[i < T] = y[i] + b[0] + where(T > 2 and T < 5, w[i], 0.0)";
static const float ones[] = {1, 1, 1, 1, 1}, ten[] = {10};

static void save(void *path) {
  static const float w[COUNT] = {1, 2, [COUNT - 1] = 4};
  const tx_tensor tensors[] = {{"w", TX_F32, 1, (int64_t[]){COUNT}, w},
                               {"b", TX_F32, 1, (int64_t[]){1}, (float[]){0}}};
  tx_atomic_writes writes = {.context = &test_context};
  tx_atomic_write_tensors(tx_atomic_open(&writes, path), TX_FORMAT_SAFETENSORS, tensors, TX_COUNT(tensors),
                          NULL);
  tx_atomic_commit(&writes);
}

static int loads;

static void count_loads(void *user, const char *activity, int64_t done, int64_t total) {
  (void)user;
  loads += strcmp(activity, "loading") == 0 && done == total;
}

static float *x;

static void open_program(void) {
  const char *path = client_path("weights.safetensors");
  test_must_succeed(save, (void *)path);
  client_options.progress = count_loads;
  client_compile(source);
  x = client_device_copy(ones, TX_COUNT(ones));
  OK(tx_bind_file(program, NULL, path));
  OK(client_bind("x", TX_DEVICE, x, 1));
}

static bool is_on_gpu(void) { return tx_sim_bytes_in(TX_SIM_DEVICE) >= COUNT * sizeof(float); }

static void expect_run(const float *expected, int count) {
  OK(client_bind("x", TX_DEVICE, x, count));
  OK(tx_run(program));
  client_expect("z", expected, count);
}

static int captured_launches(void) {
  CUstream stream = (CUstream)&stream;
  tx_sim_begin_capture(stream);
  OK(tx_launch(program, stream));
  return tx_sim_end_capture();
}

Test(prepack_sources, leave_when_prepared_and_stay_away) {
  open_program();
  OK(tx_prepare(program));
  cr_assert(!is_on_gpu());
  OK(client_bind("x", TX_DEVICE, x + 4, 1));
  cr_assert_eq(captured_launches(), 1);
  expect_run(FLOATS(7));
  expect_run(FLOATS(7, 7, 7, 7, 7));
  cr_assert_eq(loads, 1);
}

Test(prepack_sources, come_back_for_other_one_time_kernels_and_leave_again) {
  open_program();
  expect_run(FLOATS(7));
  cr_assert(!is_on_gpu());
  expect_run(FLOATS(70, 70));
  expect_run(FLOATS(7));
  cr_assert(loads == 2 && !is_on_gpu());
  OK(tx_define(program, "SCALE", "2"));
  expect_run(FLOATS(14));
  cr_assert(loads == 3 && !is_on_gpu());
  OK(client_bind("b", TX_HOST, ten, 1));
  expect_run(FLOATS(24));
  cr_assert(loads == 4 && !is_on_gpu());
}

Test(prepack_sources, come_back_for_good_for_a_run_that_reads_them) {
  open_program();
  expect_run(FLOATS(7));
  expect_run(FLOATS(8, 9, 7));
  expect_run(FLOATS(7));
  OK(tx_prepare(program));
  cr_assert(loads == 2 && is_on_gpu());
}

Test(prepack_sources, stay_while_another_variant_is_due) {
  open_program();
  expect_run(FLOATS(70, 70));
  expect_run(FLOATS(7));
  OK(client_bind("b", TX_HOST, ten, 1));
  OK(tx_prepare(program));
  cr_assert(is_on_gpu());
  expect_run(FLOATS(80, 80));
  OK(tx_prepare(program));
  cr_assert(loads == 3 && !is_on_gpu());
}

Test(prepack_sources, stay_for_a_captured_graph_that_reads_them) {
  open_program();
  expect_run(FLOATS(70, 70));
  expect_run(FLOATS(7));
  OK(client_bind("b", TX_HOST, ten, 1));
  OK(tx_prepare(program));
  OK(client_bind("x", TX_DEVICE, x, 2));
  cr_assert_eq(captured_launches(), 2);
  OK(tx_prepare(program));
  cr_assert(is_on_gpu());
}

Test(prepack_sources, stay_where_a_launch_may_follow_a_new_pointer_to_a_weight) {
  open_program();
  OK(client_bind("b", TX_DEVICE, client_device_copy(ten, 1), 1));
  OK(tx_prepare(program));
  OK(client_bind("b", TX_DEVICE, client_device_copy(ones, 1), 1));
  cr_assert_eq(captured_launches(), 2);
  expect_run(FLOATS(8));
}
