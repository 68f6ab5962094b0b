// Scratch memory that the caller lends.
#include "tests/support/kernel.h"
#include "tests/unit/api/client.h"
#include <string.h>

TestSuite(scratch, .fini = client_finish);

enum { LENGTH = 64, ROOM = 1 << 14 };
static const float zeros[ROOM], values[LENGTH] = {3, 1, 2};

// The second kernel reads what the first has left in the scratch.
static size_t prepare(void) {
  client_compile("input x: f32[64]\ns[i] = cumsum[i](x[i])\noutput y[i < 2] = s[63 - i] * s[i]");
  OK(client_bind("x", TX_HOST, values, LENGTH));
  size_t bytes = 0;
  OK(tx_scratch_size(program, &bytes));
  return bytes;
}

static bool run_writes_to(float *memory) {
  memset(memory, 0, sizeof zeros);
  OK(tx_run(program));
  client_expect("y", FLOATS(18, 24));
  float most = 0;
  for (int k = 0; k < ROOM; k++)
    most = TX_MAX(most, memory[k]);
  return most > 0;
}

Test(scratch, each_run_uses_what_was_lent_last) {
  size_t bytes = prepare();
  cr_assert(bytes > 0 && bytes <= sizeof zeros);
  float *first = client_device_copy(zeros, ROOM), *second = client_device_copy(zeros, ROOM);
  OK(tx_bind_scratch(program, first, bytes));
  cr_assert(run_writes_to(first));
  OK(tx_bind_scratch(program, second, bytes));
  cr_assert(run_writes_to(second));
  cr_assert_not(run_writes_to(first));
  OK(tx_bind_scratch(program, NULL, 0));
  cr_assert_not(run_writes_to(second));
}

Test(scratch, too_little_is_not_used) {
  size_t bytes = prepare();
  float *memory = client_device_copy(zeros, ROOM);
  OK(tx_bind_scratch(program, memory, bytes - 1));
  cr_assert_not(run_writes_to(memory));
  REFUSED(tx_bind_scratch(program, memory + 1, bytes), TX_ERROR_USAGE, "not aligned to 256 bytes");
}

Test(scratch, the_cpu_needs_none) {
  client_options.device = "cpu";
  cr_assert_eq(prepare(), 0);
}
