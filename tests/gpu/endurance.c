// A thousand rounds of compiling, running and freeing grow neither the GPU's memory nor the host's. Nothing
// else may allocate on the GPU meanwhile.
#include "tests/gpu/driver.h"
#include <malloc.h>
#include <unistd.h>

enum { ROUNDS = 1000, WARMING_ROUNDS = 20, COUNT = 4096, STEPS = 8 };

// The driver takes GPU memory in pages of 2 MiB, and keeps books of its own on the host. A tensor of N
// elements or a block of a context that was lost in each round would exceed these. Smaller losses show only
// in the simulator, which counts.
enum { DEVICE_SLACK = 4 << 20, HEAP_SLACK = 4 << 20, RESIDENT_SLACK = 32 << 20 };

// With a one-time kernel, a state, a range check, and kernels enough for a graph.
static const char source[] = "size N = 4096\ninput x, at: i32[N]\nweights w: i32[N]\nstate runs: i32[N]\n"
                             "runs = runs + 1\n"
                             "h[i] = x[at[i]] + max[k](w[k])\n"
                             "for l < 8 { g[i < N] = cummax[i](h[N - 1 - i]); h = g + runs }\n"
                             "output y = h";

static void one_round(void) {
  static int32_t ramp[COUNT], y[COUNT];
  for (int i = 0; i < COUNT; i++)
    ramp[i] = i, y[i] = 0;
  tx_program *program = compile_for_gpu(source, TX_TUNE_OFF);
  static const char *const names[] = {"x", "at", "w"};
  for (int k = 0; k < TX_COUNT(names); k++)
    TX(program, tx_bind(program, names[k], TX_HOST, TX_I32, 1, (int64_t[]){COUNT}, ramp));
  TX(program, tx_run(program));
  TX(program, tx_fetch(program, "y", y, sizeof y));
  tx_free(program);
  for (int i = 0; i < COUNT; i++)
    REQUIRE(y[i] == 2 * (COUNT - 1) + STEPS);
}

typedef struct {
  long long device, heap, resident;
} usage;

static usage measure(void) {
  char line[128] = "", *resident;
  FILE *file = fopen("/proc/self/statm", "re");
  REQUIRE(file && fgets(line, sizeof line, file) && fclose(file) == 0);
  strtoll(line, &resident, 10);
  struct mallinfo2 heap = mallinfo2();
  return (usage){-(long long)free_device_bytes(), (long long)heap.uordblks + (long long)heap.hblkhd,
                 strtoll(resident, NULL, 10) * sysconf(_SC_PAGESIZE)};
}

static void a_thousand_rounds(void) {
  for (int round = 0; round < WARMING_ROUNDS; round++)
    one_round();
  usage before = measure();
  for (int round = 0; round < ROUNDS; round++)
    one_round();
  usage after = measure();
  printf("growth in bytes: %lld on the GPU, %lld on the heap, %lld resident\n", after.device - before.device,
         after.heap - before.heap, after.resident - before.resident);
  REQUIRE(after.device - before.device <= DEVICE_SLACK);
  REQUIRE(after.heap - before.heap <= HEAP_SLACK);
  REQUIRE(after.resident - before.resident <= RESIDENT_SLACK);
}

int main(void) {
  if (open_cuda())
    run_tests(&(gpu_test){"a thousand rounds", a_thousand_rounds}, 1);
  else
    puts("SKIPPED: tests/gpu/endurance, since there is no GPU");
  return 0;
}
