// A float `+=` of rows on the simulated GPU: its bits, and its range errors.
#include "tests/unit/api/client.h"
#include <math.h>
#include <stdio.h>
#include <string.h>

TestSuite(api_scatter, .fini = client_finish);

enum { WRITES = 1100, WIDTH = 16, MOST_ROWS = 1200 };

// So many rows are summed by testing every write, by sorting, and by sorting in place.
static const int ROWS[] = {3, 500, MOST_ROWS};

static int32_t ids[WRITES], picks[WIDTH];
static float x[WRITES][WIDTH];

// The terms differ so much in size that any other order of them shows.
static void compile_with(int rows, const char *update) {
  char source[512];
  snprintf(source, sizeof source,
           "input ids: i32[%d]; input picks: i32[%d]; input x: f32[%d, %d]; state y: f32[%d, %d]\n%s", WRITES,
           WIDTH, WRITES, WIDTH, rows, WIDTH, update);
  client_compile(source);
  for (int t = 0; t < WRITES; t++) {
    ids[t] = t % 4 ? 1 : t % rows;
    for (int d = 0; d < WIDTH; d++)
      x[t][d] = ldexpf(sinf((float)(t * WIDTH + d)), t % 13);
  }
  memset(picks, 0, sizeof picks);
  OK(tx_bind(program, "ids", TX_HOST, TX_I32, 1, (int64_t[]){WRITES}, ids));
  OK(tx_bind(program, "picks", TX_HOST, TX_I32, 1, (int64_t[]){WIDTH}, picks));
  OK(tx_bind(program, "x", TX_HOST, TX_F32, 2, (int64_t[]){WRITES, WIDTH}, x));
}

static bool depends_on_the_order_of_threads(int rows, const char *update) {
  static float results[2][MOST_ROWS * WIDTH];
  size_t bytes = (size_t)rows * WIDTH * sizeof(float);
  for (int k = 0; k < 2; k++) {
    tx_sim_configuration()->seed = (uint64_t)k + 1;
    compile_with(rows, update);
    OK(tx_run(program));
    OK(tx_fetch(program, "y", results[k], bytes));
  }
  return memcmp(results[0], results[1], bytes) != 0;
}

Test(api_scatter, the_bits_do_not_depend_on_the_order_of_threads) {
  for (int k = 0; k < TX_COUNT(ROWS); k++)
    cr_expect_not(depends_on_the_order_of_threads(ROWS[k], "y[ids[t], d] += x[t, d]"), "%d rows", ROWS[k]);
  cr_expect(depends_on_the_order_of_threads(3, "y[t * t % 3, d] += x[t, d]"), "atomics would show");
}

Test(api_scatter, a_bad_subscript_is_reported_though_its_write_is_dropped) {
  for (int k = 0; k < TX_COUNT(ROWS); k++) {
    compile_with(ROWS[k], "y[ids[t], d] += x[t, picks[d]]");
    ids[700] = -2;
    REFUSED(tx_run(program), TX_ERROR_PROGRAM, "subscript -2 is out of range in dimension 0 of `y`");
    ids[700] = 0;
    picks[5] = WIDTH;
    REFUSED(tx_run(program), TX_ERROR_PROGRAM, "subscript 16 is out of range in dimension 1 of `x`");
    picks[5] = 0;
    OK(tx_run(program));
  }
}

Test(api_scatter, a_run_that_starts_inside_the_tensor_must_end_there) {
  compile_with(MOST_ROWS, "flat = reshape(y, -1); flat[ids[t] + d] += x[t, d]; y = reshape(flat, -1, 16)");
  ids[9] = (MOST_ROWS - 1) * WIDTH;
  OK(tx_run(program));
  ids[9]++;
  REFUSED(tx_run(program), TX_ERROR_PROGRAM, "subscript 19200 is out of range");
}
