#include "base/writer.h"
#include "tests/sim/memory.h"
#include "tests/support/kernel.h"
#include "tests/unit/api/client.h"
#include <string.h>

enum { MOST_ROWS = 64, COLUMNS = 512, PLAIN_SCRATCH = MOST_ROWS * COLUMNS * sizeof(float) };

// The scan is stored, and its elements count the columns.
static const char SOURCE[] = "size T <= 64; input x: f32[T]; z[i, j < 512] = cumsum[j](x[i])\n"
                             "output y[i] = max[j](z[i, j])";

static float ones[MOST_ROWS], counts[MOST_ROWS];

static void start(void) {
  for (int k = 0; k < MOST_ROWS; k++)
    ones[k] = 1, counts[k] = COLUMNS;
}

TestSuite(memory_limit, .init = start, .fini = client_finish);

static void bind_rows(int rows) { OK(client_bind("x", TX_DEVICE, client_device_copy(ones, rows), rows)); }

static void run_rows(int rows) {
  OK(client_bind("x", TX_HOST, ones, rows));
  OK(tx_run(program));
  client_expect("y", counts, rows);
}

static size_t bytes_in_use(void) { return tx_sim_bytes_in(TX_SIM_DEVICE); }

Test(memory_limit, holds_as_a_bounded_size_changes) {
  client_options.memory_limit = PLAIN_SCRATCH * 5 / 8;
  client_compile(SOURCE);
  static const int rows[] = {16, 32, 64, 16};
  for (int k = 0; k < TX_COUNT(rows); k++) {
    run_rows(rows[k]);
    cr_expect_leq(bytes_in_use(), client_options.memory_limit);
  }
}

// Each variant has its own copy of the list, and the limit has room for one.
Test(memory_limit, unloads_the_variants_that_are_in_the_way) {
  enum { LISTED = 40 };
  tx_writer source = {.context = &test_context};
  tx_write(&source, "size T <= 64; input x: f32[T]; list = [512.0");
  for (int k = 1; k < LISTED; k++)
    tx_write(&source, ", %d.5", k);
  tx_write(&source, "]; output y[i] = list[i32(x[i]) - 1]");
  client_options.memory_limit = (2 * MOST_ROWS + 2 * LISTED - 1) * sizeof(float);
  client_compile(tx_written(&source));
  static const int rows[] = {16, 64, 16, 32, 64};
  for (int k = 0; k < TX_COUNT(rows); k++) {
    run_rows(rows[k]);
    cr_expect_leq(bytes_in_use(), client_options.memory_limit);
  }
}

Test(memory_limit, unloads_the_weights_that_are_no_longer_used) {
  client_options.memory_limit = 2 * sizeof counts;
  client_compile("weights w.*; size L = 0; output y = w[L] * 1.0");
  OK(client_bind("w.0", TX_HOST, ones, MOST_ROWS));
  OK(client_bind("w.1", TX_HOST, counts, MOST_ROWS));
  for (int turn = 0; turn < 3; turn++) {
    OK(tx_define(program, "L", turn % 2 ? "1" : "0"));
    OK(tx_run(program));
    client_expect("y", turn % 2 ? counts : ones, MOST_ROWS);
    cr_expect_leq(bytes_in_use(), client_options.memory_limit);
  }
}

Test(memory_limit, frees_nothing_that_a_captured_graph_may_use) {
  CUstream stream;
  client_options.memory_limit = PLAIN_SCRATCH * 5 / 8;
  client_compile(SOURCE);
  bind_rows(16);
  OK(tx_prepare(program));
  cr_assert_eq(test_driver.cuStreamCreate(&stream, 0), CUDA_SUCCESS);
  tx_sim_begin_capture(stream);
  OK(tx_launch(program, stream));
  cr_assert_gt(tx_sim_end_capture(), 0);
  bind_rows(32);
  REFUSED(tx_prepare(program), TX_ERROR_DEVICE, "the memory limit leaves no room for 64.0 KiB");
  cr_expect_eq(test_driver.cuStreamDestroy(stream), CUDA_SUCCESS);
}

Test(memory_limit, holds_while_tuning) {
  client_use_new_cache();
  client_options.tune = TX_TUNE_QUICK;
  client_options.memory_limit = 1000;
  client_compile("input x: f32[N]; output y = x * 512");
  run_rows(MOST_ROWS);
  cr_expect(strstr(client_notes, "is not tuned: the memory limit leaves no room"), "%s", client_notes);
}

Test(memory_limit, is_kept_by_a_copy) {
  client_options.memory_limit = 100;
  client_compile("output y[i < 26] = f32(i)");
  tx_program *original = program;
  client_options.memory_limit = 0;
  OK(tx_copy(original, &client_options, &program));
  tx_free(original);
  REFUSED(tx_prepare(program), TX_ERROR_PROGRAM, "limit of 100 B; it needs 104 B: 104 B of outputs");
}

Test(memory_limit, is_what_is_free_if_another_has_taken_the_rest) {
  static const float taken[2 * PLAIN_SCRATCH / sizeof(float)];
  tx_sim_configuration()->memory_bytes = sizeof taken + PLAIN_SCRATCH * 3 / 4;
  client_device_copy(taken, TX_COUNT(taken));
  client_compile(SOURCE);
  run_rows(MOST_ROWS);
  cr_expect(strstr(client_notes, "has only 96.0 KiB free"), "%s", client_notes);
}
