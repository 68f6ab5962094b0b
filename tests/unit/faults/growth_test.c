// Long use holds no more than short use. tests/gpu/endurance.c asks the same of a real driver.
#include "tests/sim/memory.h"
#include "tests/unit/faults/host.h"
#include "tests/unit/faults/sweep.h"

TestSuite(faults_growth, .init = client_use_new_cache, .fini = client_finish);

enum { ROUNDS = 1000 };

static void compile_and_run(void) {
  static const float x[] = {1, 2};
  float y[2] = {0};
  MAKE(first, tx_compile_file("tests/unit/faults/data/bounded.tx", &client_options, &first));
  CALL(first, tx_bind(first, "x", TX_HOST, TX_F32, 1, (int64_t[]){2}, x));
  CALL(first, tx_run(first));
  CALL(first, tx_fetch(first, "y", y, sizeof y));
  EXPECT(y[1] == 2.25f);
}

// Each round must give back all that it took.
ON_BOTH_DEVICES(faults_growth, a_thousand_programs) {
  sweep_warm_up(compile_and_run);
  for (int round = 0; round < ROUNDS; round++)
    sweep_play(compile_and_run);
  cr_assert_eq(tx_sim_bytes_in(TX_SIM_DEVICE) + tx_sim_bytes_in(TX_SIM_PINNED), 0);
}

// Other shapes and definitions, files and errors, in a cycle of four rounds.
static void use_again(int round) {
  static const float x[] = {1, 2};
  const int64_t count = 1 + round % 2;
  float y[2] = {0};
  CALL(first, tx_define(first, "SCALE", round % 4 < 2 ? "2" : "00000000000000000000000000000000000002"));
  CALL_FAILS(first, tx_bind(first, "z", TX_HOST, TX_F32, 1, &count, x), TX_ERROR_USAGE, "`z`");
  if (count == 2)
    CALL(first, tx_bind_file(first, "x", "tests/unit/faults/data/x.npy"));
  else
    CALL(first, tx_bind(first, "x", TX_HOST, TX_F32, 1, &count, x));
  CALL(first, tx_run(first));
  CALL(first, tx_fetch(first, "y", y, sizeof y));
  EXPECT(y[count - 1] == 2 * x[count - 1] + 0.25f);
}

static void keep_one_program(void) {
  MAKE(first, tx_compile_file("tests/unit/faults/data/bounded.tx", &client_options, &first));
  host_holdings early = {0};
  size_t early_on_device = 0;
  for (int round = 0; round < ROUNDS; round++) {
    use_again(round);
    if (round == 7)
      early = host_held(), early_on_device = tx_sim_bytes_in(TX_SIM_DEVICE);
  }
  const host_holdings late = host_held();
  EXPECT(late.blocks == early.blocks && late.mappings == early.mappings &&
         late.descriptors == early.descriptors);
  EXPECT(tx_sim_bytes_in(TX_SIM_DEVICE) == early_on_device);
}

ON_BOTH_DEVICES(faults_growth, a_thousand_uses_of_one_program) {
  host_split_blocks(true); // or slow growth would hide in a block
  sweep_warm_up(keep_one_program);
}
