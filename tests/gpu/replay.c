// Runs of many dependent kernels on a real GPU, where they are replayed as a graph and may overlap.
#include "tests/gpu/driver.h"

enum { STEPS = 14, WIDTH = 1024, MOST_ROWS = 512, MOST = MOST_ROWS * WIDTH, PRIME = 251, REPLAYS = 300 };

// Each step reads all of the one before it, and so goes wrong if it starts too early or with old arguments.
// The values are small whole numbers, which every kernel gets exactly.
typedef struct {
  const char *name, *start, *round;
  void (*step)(float *to, const float *from, int count);
} chain;

static void scan_backwards(float *to, const float *from, int count) {
  for (int i = 0, sum = 0; i < count; i++)
    to[i] = (float)(sum = (sum + (int)from[count - 1 - i]) % PRIME);
}

static void turn_columns(float *to, const float *from, int count) {
  for (int i = 0; i < count; i++)
    to[i - i % WIDTH + (i + 1) % WIDTH] = from[i] + 1;
}

static void add_sums_of_eighths(float *to, const float *from, int count) {
  for (int start = 0, length = count / 8; start < count; start += length) {
    int sum = 0;
    for (int i = 0; i < length; i++)
      sum += (int)from[count - 1 - start - i];
    for (int i = 0; i < length; i++)
      to[start + i] = (float)(((int)from[count - 1 - start - i] + sum) % PRIME);
  }
}

static const chain chains[] = {
    {"scans", "h[i < T * 1024] = i32(x[i // 1024, i % 1024])",
     "g[i < T * 1024] = cumsum[i](h[T * 1024 - 1 - i]); h = i32(g % 251)", scan_backwards},
    {"products, whose tensor maps are arguments",
     "w[n < 1024, k < 1024] = bf16(n == (k + 1) % 1024)\nh = bf16(x)", "h = bf16(h @ transpose(w) + 1)",
     turn_columns},
    {"long rows, which clusters share",
     "h[r < 8, i < T * 128] = i32(x[(r * T * 128 + i) // 1024, (r * T * 128 + i) % 1024])",
     "g[r < 8, i < T * 128] = h[7 - r, T * 128 - 1 - i]\n"
     "n[r, i] = (g[r, i] + i32(sum[k](g[r, k]))) % 251; h = i32(n)",
     add_sums_of_eighths},
};

// The first is unrolled. The GPU repeats the second, which would not end in time if it went on to its bound.
static const char *const loops[] = {"for l < 14 {",
                                    "done = i32(0)\nfor l < 1000000000 while done < 14 { done += 1"};

static const chain *tested;
static tx_program *program;
static CUstream stream;
static float *inputs[2], *outputs[2];

static void make_input(float *values, int which) {
  for (int i = 0; i < MOST; i++)
    values[i] = (float)((i / 3 + i / 1021 + 17 * which) % 199);
}

static void upload_input(int which) {
  static float values[MOST];
  make_input(values, which);
  CUDA(cuMemcpyHtoDAsync((CUdeviceptr)inputs[which], values, sizeof values, stream));
  CUDA(cuStreamSynchronize(stream));
}

// It spoils the output afterwards, so that the next check needs another run.
static void check(int input, int output, int rows) {
  static float expected[2][MOST], actual[MOST];
  make_input(expected[0], input);
  for (int step = 0; step < STEPS; step++)
    tested->step(expected[(step + 1) % 2], expected[step % 2], rows * WIDTH);
  CUDA(cuMemcpyDtoHAsync(actual, (CUdeviceptr)outputs[output], sizeof actual, stream));
  CUDA(cuMemsetD8Async((CUdeviceptr)outputs[output], 0xff, sizeof actual, stream));
  TX(program, tx_wait(program, stream));
  for (int i = 0; i < rows * WIDTH; i++)
    REQUIRE(actual[i] == expected[STEPS % 2][i]);
}

static void bind(int input, int output, int rows) {
  TX(program, tx_bind(program, "x", TX_DEVICE, TX_F32, 2, (int64_t[]){rows, WIDTH}, inputs[input]));
  TX(program, tx_bind_output(program, "y", TX_DEVICE, outputs[output], MOST * sizeof(float)));
}

static void launch(int input, int output, int rows) {
  bind(input, output, rows);
  TX(program, tx_launch(program, stream));
}

static void many_replays(void) {
  for (int replay = 1; replay <= REPLAYS; replay++) {
    launch(0, 0, MOST_ROWS);
    if (replay % (REPLAYS / 3) == 0)
      check(0, 0, MOST_ROWS);
  }
}

// The second launch of each pair changes the graph while the first is under way.
static void new_pointers_and_sizes(void) {
  static const int rows[][2] = {{512, 512}, {257, 400}, {512, 300}};
  for (int k = 0; k < TX_COUNT(rows); k++) {
    launch(k % 2, 0, rows[k][0]);
    launch(!(k % 2), 1, rows[k][1]);
    check(k % 2, 0, rows[k][0]);
    check(!(k % 2), 1, rows[k][1]);
  }
}

static void captured_by_the_caller(void) {
  CUgraph graph;
  CUgraphExec executable;
  CUDA(cuStreamBeginCapture(stream, 0));
  launch(1, 0, 333);
  CUDA(cuStreamEndCapture(stream, &graph));
  CUDA(cuGraphInstantiateWithFlags(&executable, graph, 0));
  for (int replay = 0; replay < 3; replay++) {
    launch(0, 1, MOST_ROWS);
    CUDA(cuGraphLaunch(executable, stream));
  }
  check(1, 0, 333);
  check(0, 1, MOST_ROWS);
  CUDA(cuGraphExecDestroy(executable));
  CUDA(cuGraphDestroy(graph));
}

static size_t free_bytes_after_launches(void) {
  for (int k = 0; k < REPLAYS; k++)
    launch(k % 2, k / 2 % 2, MOST_ROWS - k % 200);
  TX(program, tx_wait(program, stream));
  size_t available, total;
  CUDA(cuMemGetInfo(&available, &total));
  return available;
}

// The driver may grow pools of its own at first.
static void memory_stays_level(void) {
  size_t before = free_bytes_after_launches();
  REQUIRE(free_bytes_after_launches() == before);
}

// A graph that cannot be made is only a note, and all else would pass without it.
static void refuse_note(void *user, const char *text) {
  (void)user;
  require(!strstr(text, "one by one"), "a graph is made", text, __LINE__);
}

static void test_chain(const char *loop) {
  char source[1024];
  snprintf(source, sizeof source, "size T <= 512\ninput x: f32[T, 1024]\n%s\n%s\n%s }\noutput y = f32(h)",
           tested->start, loop, tested->round);
  tx_options options = {.size = sizeof options, .device = "cuda", .tune = TX_TUNE_OFF, .note = refuse_note};
  TX(program, tx_compile(source, strlen(source), &options, &program));
  bind(0, 0, MOST_ROWS);
  TX(program, tx_prepare(program));
  many_replays();
  new_pointers_and_sizes();
  captured_by_the_caller();
  memory_stays_level();
  tx_free(program);
}

int main(void) {
  if (!open_cuda()) {
    puts("SKIPPED: tests/gpu/replay, since there is no GPU");
    return 0;
  }
  CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  for (int k = 0; k < 2; k++) {
    inputs[k] = device_memory(MOST * sizeof(float));
    outputs[k] = device_memory(MOST * sizeof(float));
    upload_input(k);
  }
  for (tested = chains; tested < chains + TX_COUNT(chains); tested++) {
    for (int k = 0; k < TX_COUNT(loops); k++)
      test_chain(loops[k]);
    printf("passed: a chain of %s\n", tested->name);
    fflush(stdout);
  }
  return 0;
}
