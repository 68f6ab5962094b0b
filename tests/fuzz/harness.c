#include "tests/fuzz/harness.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void fuzz_fail(const char *problem) {
  fprintf(stderr, "the fuzzer's check failed: %s\n", problem);
  abort();
}

void fuzz_judge(tx_status status, const char *message) {
  if (status != TX_OK && (status != TX_ERROR_PROGRAM || !strstr(message, "error: ")))
    fuzz_fail(message);
}

typedef struct {
  tx_context context;
  tx_work *work;
  void *argument;
} attempt;

static void start(void *argument) {
  attempt *attempt = argument;
  attempt->work(&attempt->context, attempt->argument);
}

bool fuzz_attempt(tx_work *work, void *argument) {
  attempt attempt = {.work = work, .argument = argument};
  tx_status status = tx_protect(&attempt.context, start, &attempt);
  fuzz_judge(status, attempt.context.message);
  tx_context_release(&attempt.context);
  return status == TX_OK;
}

typedef struct {
  const tx_file_tensor *tensor;
  tx_dtype type;
  const char *rest; // of the whole, after the pieces so far
  size_t rest_length;
} reading;

static void compare_piece(void *state, const void *bytes, size_t length) {
  reading *job = state;
  if (length > job->rest_length || memcmp(bytes, job->rest, length) != 0)
    fuzz_fail("a tensor's pieces differ from the whole");
  job->rest += length;
  job->rest_length -= length;
}

static void read_both_ways(tx_context *context, void *argument) {
  reading *job = argument;
  size_t size = (size_t)tx_type_bytes(job->type);
  job->rest = tx_file_read(context, job->tensor, job->type, "x", false);
  job->rest_length = job->tensor->elements * size;
  if ((uintptr_t)job->rest % size)
    fuzz_fail("a tensor's elements are not aligned");
  tx_file_stream(context, job->tensor, NULL, job->type, "x", true, compare_piece, job);
}

void fuzz_read_as(const tx_file_tensor *tensor, tx_dtype type) {
  reading job = {.tensor = tensor, .type = type};
  fuzz_attempt(read_both_ways, &job);
  if (job.rest_length > 0)
    fuzz_fail("a tensor that can be read whole lacks some of its pieces");
}

// The count of elements picks the last type, so that all pairs are met without trying each on every input.
void fuzz_read(const tx_file_tensor *tensor) {
  fuzz_read_as(tensor, tensor->type);
  fuzz_read_as(tensor, TX_F64);
  fuzz_read_as(tensor, (tx_dtype)(tensor->elements % TX_TYPE_COUNT));
}

void fuzz_read_all(tx_context *context, void *mapping) {
  ((tx_mapping *)mapping)->context = context;
  const tx_file *file = tx_file_list(mapping, NULL);
  TX_EACH (tensor, file->tensors)
    fuzz_read(tensor);
}
