// Every element of results over a tensor of more than 2^32 elements, so that no offset of 32 bits serves.
// `large ROWS COLUMNS` takes another shape.
#include "tests/gpu/driver.h"

static int64_t rows = 65539, columns = 65552, count;
static uint8_t *x, *y; // on the host
static void *device_x;

static tx_program *over_x(const char *source, int rank) {
  tx_program *program = compile_for_gpu(source, TX_TUNE_OFF);
  TX(program, tx_bind(program, "x", TX_DEVICE, TX_U8, rank, rank == 1 ? &count : (int64_t[]){rows, columns},
                      device_x));
  return program;
}

static void run_into_y(tx_program *program) {
  TX(program, tx_run(program));
  TX(program, tx_fetch(program, "y", y, (size_t)count));
  tx_free(program);
}

static void map(void) {
  run_into_y(over_x("input x: u8[N]\noutput y = u8(x + 1)", 1));
  uint8_t wrong = 0;
  for (int64_t at = 0; at < count; at++)
    wrong |= y[at] ^ (x[at] + 1);
  REQUIRE(!wrong);
}

static void whole_reductions(void) {
  tx_program *program =
      over_x("input x: u8[N]\noutput total = sum[i](x[i])\noutput top = argmax[i](x[i])", 1);
  int64_t total, top;
  TX(program, tx_run(program));
  TX(program, tx_fetch(program, "total", &total, sizeof total));
  TX(program, tx_fetch(program, "top", &top, sizeof top));
  tx_free(program);
  for (int64_t at = 0; at < count; at++)
    total -= x[at];
  REQUIRE(total == 0 && top == count - 2);
}

static void row_reduction(void) {
  run_into_y(over_x("input x: u8[M, N]\noutput y[i] = sum[j](x[i, j])", 2));
  for (int64_t i = 0; i < rows; i++) {
    uint32_t sum = 0;
    for (int64_t j = 0; j < columns; j++)
      sum += x[i * columns + j];
    REQUIRE(((uint64_t *)y)[i] == sum);
  }
}

static void column_reduction(void) {
  run_into_y(over_x("input x: u8[M, N]\noutput y[j] = sum[i](x[i, j])", 2));
  uint64_t *sums = (uint64_t *)y;
  for (int64_t i = 0, width = columns; i < rows; i++)
    for (int64_t j = 0; j < width; j++)
      sums[j] -= x[i * width + j];
  for (int64_t j = 0; j < columns; j++)
    REQUIRE(sums[j] == 0);
}

// The subscripts fit 32 bits, and their offsets do not.
static void gather_of_rows(void) {
  int32_t *at = calloc((size_t)rows, sizeof *at);
  REQUIRE(at != NULL);
  for (int64_t i = 0; i < rows; i++)
    at[i] = (int32_t)(rows - 1 - i);
  tx_program *program = over_x("input x: u8[M, N]\ninput at: i32[M]\noutput y[i, j] = x[at[i], j]", 2);
  TX(program, tx_bind(program, "at", TX_HOST, TX_I32, 1, &rows, at));
  run_into_y(program);
  for (int64_t i = 0; i < rows; i++)
    REQUIRE(memcmp(y + i * columns, x + at[i] * columns, (size_t)columns) == 0);
  free(at);
}

static void gather_after_a_bad_index(void) {
  int64_t at[] = {0, count / 2, count - columns, count};
  char subscript[64];
  snprintf(subscript, sizeof subscript, "subscript %d %s", (int)TX_MIN(count, INT32_MAX),
           count < INT32_MAX ? "is" : "or more");
  tx_program *program = over_x("input x: u8[N]\ninput at: i64[4]\noutput y[i] = x[at[i]]", 1);
  TX(program, tx_bind(program, "at", TX_HOST, TX_I64, 1, (int64_t[]){TX_COUNT(at)}, at));
  REQUIRE_STATUS(TX_ERROR_PROGRAM, program, tx_run(program));
  REQUIRE(strstr(tx_message(program), subscript) != NULL);
  at[3] = count - 2;
  run_into_y(program);
  for (int k = 0; k < TX_COUNT(at); k++)
    REQUIRE(y[k] == x[at[k]]);
}

// Each element is the one before it plus its own term, but for the first of a row.
static void require_scans(int64_t length) {
  for (int64_t start = 0; start < count; start += length) {
    uint8_t wrong = y[start] ^ x[start];
    for (int64_t at = start + 1; at < start + length; at++)
      wrong |= y[at] ^ (y[at - 1] + x[at]);
    REQUIRE(!wrong);
  }
}

static void scan_of_rows(void) {
  run_into_y(over_x("input x: u8[M, N]\noutput y[i, j] = u8(cumsum[j](x[i, j]) & 255)", 2));
  require_scans(columns);
}

static void whole_scan(void) {
  run_into_y(over_x("input x: u8[N]\noutput y[i] = u8(cumsum[i](x[i]) & 255)", 1));
  require_scans(count);
}

// The period is a prime, so an offset that wraps at a power of two finds another value. One element is the
// largest.
static void fill_x(void) {
  enum { PERIOD = 251 };
  for (int at = 0; at < PERIOD; at++)
    x[at] = (uint8_t)(at * at * at % PERIOD);
  for (int64_t done = PERIOD; done < count; done *= 2)
    memcpy(x + done, x, (size_t)TX_MIN(done, count - done));
  x[count - 2] = PERIOD;
  device_x = device_memory((size_t)count);
  CUDA(cuMemcpyHtoDAsync((CUdeviceptr)device_x, x, (size_t)count, NULL));
  CUDA(cuStreamSynchronize(NULL));
}

int main(int word_count, char **words) {
  static const gpu_test tests[] = {
      {"a large map", map},
      {"large whole reductions", whole_reductions},
      {"a large reduction of rows", row_reduction},
      {"a large reduction of columns", column_reduction},
      {"a large gather of rows", gather_of_rows},
      {"a bad index into a large tensor, then a good run", gather_after_a_bad_index},
      {"a large scan of rows", scan_of_rows},
      {"a large whole scan", whole_scan},
  };
  if (word_count == 3)
    rows = strtoll(words[1], NULL, 10), columns = strtoll(words[2], NULL, 10);
  REQUIRE(rows >= 16 && columns >= 16);
  count = rows * columns;
  if (!open_cuda()) {
    puts("SKIPPED: tests/gpu/large, since there is no GPU");
    return 0;
  }
  if (free_device_bytes() < 5 * (size_t)count / 2 || !(x = malloc(2 * (size_t)count + 8))) {
    puts("SKIPPED: tests/gpu/large, for lack of memory");
    return 0;
  }
  y = x + (count + 7) / 8 * 8;
  fill_x();
  run_tests(tests, TX_COUNT(tests));
  return 0;
}
