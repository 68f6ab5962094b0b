// What the tuner's made-up tensors hold depends on how the candidates reach them.
#include "runtime/tune/buffers.h"
#include "tests/support/context.h"
#include <criterion/criterion.h>

enum { COUNT = 4096 };

static tx_gpu gpu;

static void start(void) {
  tx_gpu_start_driver(&test_context, &gpu);
  tx_gpu_select(&test_context, &gpu, 0);
  tx_gpu_open(&test_context, &gpu);
}

TestSuite(runtime_tuning_buffers, .init = start, .fini = test_release);

static tx_tuning_buffers *buffers;

// Makes the buffers for a kernel with two arguments that name one buffer, and gives the buffer's elements.
static void *new_bed(tx_dtype type, tx_argument_kind first, tx_argument_kind second, bool written) {
  static tx_buffer buffer;
  buffer = (tx_buffer){.home = TX_HOME_SCRATCH, .bytes = COUNT * tx_type_bytes(type), .type = type};
  tx_code code = {0};
  for (int k = 0; k < 2; k++)
    TX_PUSH(
        &test_context, code.arguments,
        (tx_argument){.kind = k ? second : first, .buffer = &buffer, .read = !written, .written = written});
  const tx_plan plan = {.graph = tx_graph_new(&test_context)};
  buffers =
      tx_tuning_buffers_new(&test_context, &gpu, &plan, &(tx_kernel){0}, (const tx_code *[]){&code}, 0, 1);
  tx_tuning_buffers_fill(buffers, &(tx_integer_source){0}, TX_BOUND_INTEGERS);
  tx_tuning_buffers_reset(buffers);
  tx_gpu_finish(&test_context, &gpu);
  return (void *)tx_tuning_buffers_places(buffers)->locate(buffers, &buffer);
}

static int count_negative(tx_dtype type, tx_argument_kind first, tx_argument_kind second) {
  const void *elements = new_bed(type, first, second, false);
  int negative = 0;
  for (int at = 0; at < COUNT; at++) {
    const tx_scalar value = tx_load_scalar(type, elements, at);
    negative += tx_is_float(type) ? value.real < 0 : value.integer < 0;
  }
  return negative;
}

Test(runtime_tuning_buffers, operands_of_products_have_both_signs) {
  cr_expect_float_eq(count_negative(TX_BF16, TX_ARGUMENT_TENSOR_MAP, TX_ARGUMENT_BUFFER), COUNT / 2.,
                     COUNT / 10.);
  cr_expect_float_eq(count_negative(TX_I8, TX_ARGUMENT_TENSOR_MAP, TX_ARGUMENT_TENSOR_MAP), COUNT / 2.,
                     COUNT / 10.);
}

Test(runtime_tuning_buffers, what_may_be_a_radicand_or_a_subscript_is_not_negative) {
  cr_expect_eq(count_negative(TX_BF16, TX_ARGUMENT_BUFFER, TX_ARGUMENT_BUFFER), 0);
  cr_expect_eq(count_negative(TX_I8, TX_ARGUMENT_TENSOR_MAP, TX_ARGUMENT_BUFFER), 0);
}

Test(runtime_tuning_buffers, results_are_compared_on_the_scale_of_what_was_written) {
  float *results = new_bed(TX_F32, TX_ARGUMENT_TENSOR_MAP, TX_ARGUMENT_TENSOR_MAP, true);
  for (int at = 0; at < COUNT / 2; at++)
    results[at] = at % 2 ? 100 : 0;
  cr_expect_null(tx_tuning_buffers_compare(buffers));
  results[0] = 0.01f;
  cr_expect_null(tx_tuning_buffers_compare(buffers),
                 "a sum that cancels is no more exact than its neighbours");
  results[0] = 1;
  cr_expect_not_null(tx_tuning_buffers_compare(buffers));
}
