// What the manual's fragments of C take for granted. A fragment may declare any of these names anew.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tx.h>

// From tests/support/simulated_gpu.c.
void *tx_test_device_memory(size_t bytes);
void tx_test_watch_stream(void *stream);
int tx_test_watched_work(void);

enum { ROWS = 2, COLUMNS = 64, cudaStreamCaptureModeGlobal = 0 };
static tx_program *program, *forward, *backward;
static const int64_t shape[] = {ROWS, COLUMNS};
static const size_t y_bytes = ROWS * COLUMNS * 2;
static void *x, *y, *graph, *stream = &stream;

static tx_status must(tx_status status, int line) {
  if (status != TX_OK) {
    fprintf(stderr, "line %d gives status %d: %s\n", line, status, program ? tx_message(program) : "");
    exit(EXIT_FAILURE);
  }
  return status;
}

static void cudaStreamBeginCapture(void *captured, int mode) { tx_test_watch_stream(captured); }

static void cudaStreamEndCapture(void *captured, void **made) {
  if (tx_test_watched_work() < 1) {
    fputs("the capture is empty or spoilt\n", stderr);
    exit(EXIT_FAILURE);
  }
}

static tx_program *adding(const char *bias) {
  const tx_options options = {.size = sizeof options, .device = "cuda", .tune = TX_TUNE_OFF};
  char source[200];
  snprintf(source, sizeof source, "input x: bf16[%d, %d]; weights model.*: bf16; output y = x + model.%s",
           ROWS, COLUMNS, bias);
  tx_program *made;
  must(tx_compile(source, strlen(source), &options, &made), __LINE__);
  return made;
}

static void set_up(void) {
  program = adding("ln_f.bias");
  forward = adding("bias");
  must(tx_bind_file(program, "model", "gpt2"), __LINE__);
  x = tx_test_device_memory(y_bytes);
  y = tx_test_device_memory(y_bytes);
}
