// tx.h on a real GPU, as a CUDA application uses it: its own memory, stream and graph.
#include "tests/gpu/driver.h"

enum { COUNT = 100003 };

static const char accumulate[] = "input x: f32[N]\n"
                                 "state total: f32[N]\n"
                                 "total = total + x\n"
                                 "output y = 2 * x + 1";

static CUstream stream;
static float values[COUNT];

static void upload(void *to, const void *from, size_t bytes) {
  CUDA(cuMemcpyHtoDAsync((CUdeviceptr)to, from, bytes, stream));
  CUDA(cuStreamSynchronize(stream));
}

static void download(void *to, const void *from, size_t bytes) {
  CUDA(cuMemcpyDtoHAsync(to, (CUdeviceptr)from, bytes, stream));
  CUDA(cuStreamSynchronize(stream));
}

static void upload_ramp(float *x, int start) {
  for (int i = 0; i < COUNT; i++)
    values[i] = (float)(start + i);
  upload(x, values, sizeof values);
}

static bool is_ramp(int start, int step) {
  for (int i = 0; i < COUNT; i++)
    if (values[i] != (float)(start + step * i))
      return false;
  return true;
}

static tx_program *accumulate_over(float *x, float *y, tx_tune tune) {
  tx_program *program = compile_for_gpu(accumulate, tune);
  TX(program, tx_bind(program, "x", TX_DEVICE, TX_F32, 1, (int64_t[]){COUNT}, x));
  TX(program, tx_bind_output(program, "y", TX_DEVICE, y, sizeof values));
  return program;
}

// With tuning, which must leave the state alone, and with a neighbour on each side of the output.
static void run_at_offset(int offset) {
  float *x = device_memory(sizeof values + 64), *y = device_memory(sizeof values + 64), before, after;
  CUDA(cuMemsetD8Async((CUdeviceptr)y, 0, sizeof values + 64, stream));
  upload_ramp(x + offset, 0);
  tx_program *program = accumulate_over(x + offset, y + offset, TX_TUNE_QUICK);
  TX(program, tx_launch(program, stream));
  TX(program, tx_wait(program, stream));
  download(values, y + offset, sizeof values);
  REQUIRE(is_ramp(1, 2));
  download(&before, y + offset - 1, sizeof before);
  download(&after, y + offset + COUNT, sizeof after);
  REQUIRE(before == 0 && after == 0);
  TX(program, tx_fetch(program, "total", values, sizeof values));
  REQUIRE(is_ramp(0, 1));
  tx_free(program);
  CUDA(cuMemFree((CUdeviceptr)x));
  CUDA(cuMemFree((CUdeviceptr)y));
}

static void aligned_pointers(void) { run_at_offset(4); }

static void unaligned_pointers(void) { run_at_offset(1); }

static void captured_in_a_graph(void) {
  float *x = device_memory(sizeof values), *y = device_memory(sizeof values);
  tx_program *program = accumulate_over(x, y, TX_TUNE_OFF);
  CUgraph graph;
  CUgraphExec executable;
  CUDA(cuStreamBeginCapture(stream, 0));
  REQUIRE_STATUS(TX_ERROR_USAGE, program, tx_launch(program, stream));
  CUDA(cuStreamEndCapture(stream, &graph));
  CUDA(cuGraphDestroy(graph));
  TX(program, tx_prepare(program));
  CUDA(cuStreamBeginCapture(stream, 0));
  TX(program, tx_launch(program, stream));
  CUDA(cuStreamEndCapture(stream, &graph));
  CUDA(cuGraphInstantiateWithFlags(&executable, graph, 0));
  for (int replay = 0; replay < 3; replay++) {
    upload_ramp(x, replay);
    CUDA(cuGraphLaunch(executable, stream));
  }
  TX(program, tx_wait(program, stream));
  download(values, y, sizeof values);
  REQUIRE(is_ramp(5, 2));
  TX(program, tx_fetch(program, "total", values, sizeof values));
  REQUIRE(is_ramp(3, 3));
  CUDA(cuGraphExecDestroy(executable));
  CUDA(cuGraphDestroy(graph));
  tx_free(program);
  CUDA(cuMemFree((CUdeviceptr)x));
  CUDA(cuMemFree((CUdeviceptr)y));
}

static void bad_index_then_good(void) {
  tx_program *program =
      compile_for_gpu("input table: f32[4]\ninput at: i32[2]\noutput y[i] = table[at[i]]", TX_TUNE_OFF);
  float table[] = {10, 11, 12, 13}, y[2];
  int32_t at[] = {3, 4};
  TX(program, tx_bind(program, "table", TX_HOST, TX_F32, 1, (int64_t[]){4}, table));
  TX(program, tx_bind(program, "at", TX_HOST, TX_I32, 1, (int64_t[]){2}, at));
  REQUIRE_STATUS(TX_ERROR_PROGRAM, program, tx_run(program));
  REQUIRE(strstr(tx_message(program), "subscript 4") && strstr(tx_message(program), "`table`"));
  at[1] = 0;
  TX(program, tx_run(program));
  TX(program, tx_fetch(program, "y", y, sizeof y));
  REQUIRE(y[0] == 13 && y[1] == 10);
  tx_free(program);
}

// Many times the staging, on a thread with no context, which must be left so.
static void host_memory_with_no_context(void) {
  enum { LARGE = 5000011 };
  static int32_t x[LARGE], y[LARGE];
  for (int i = 0; i < LARGE; i++)
    x[i] = i;
  CUcontext current;
  CUDA(cuCtxPopCurrent(&current));
  tx_program *program = compile_for_gpu("input x: i32[N]\noutput y = x + 7", TX_TUNE_OFF);
  TX(program, tx_bind(program, "x", TX_HOST, TX_I32, 1, (int64_t[]){LARGE}, x));
  TX(program, tx_bind_output(program, "y", TX_HOST, y, sizeof y));
  TX(program, tx_run(program));
  tx_free(program);
  CUDA(cuCtxGetCurrent(&current));
  REQUIRE(current == NULL);
  CUDA(cuCtxPushCurrent(cuda.context));
  for (int i = 0; i < LARGE; i++)
    REQUIRE(y[i] == i + 7);
}

static void too_little_memory(void) {
  tx_program *program = compile_for_gpu("state x: f32[1024, 1024, 1024, 1024]\nx = x + 1", TX_TUNE_OFF);
  REQUIRE_STATUS(TX_ERROR_DEVICE, program, tx_run(program));
  REQUIRE(strstr(tx_message(program), "out of memory: 4.0 TiB is needed") != NULL);
  tx_free(program);
}

int main(void) {
  static const gpu_test tests[] = {
      {"aligned pointers", aligned_pointers},
      {"unaligned pointers", unaligned_pointers},
      {"captured in a graph", captured_in_a_graph},
      {"a bad index, then a good run", bad_index_then_good},
      {"host memory, with no context", host_memory_with_no_context},
      {"too little memory", too_little_memory},
  };
  if (!open_cuda()) {
    puts("SKIPPED: tests/gpu/api, since there is no GPU");
    return 0;
  }
  CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  run_tests(tests, TX_COUNT(tests));
  return 0;
}
