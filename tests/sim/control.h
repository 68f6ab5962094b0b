// What every simulated function has in common.
#pragma once

#include "tests/sim/sim.h"

// Counts a call, and returns the result that a test has asked it to fail with, or zero.
int tx_sim_count_call(const char *function);

void tx_sim_count_resources(int change);

// Says on standard error what is wrong, and returns `result`.
int tx_sim_complain(int result, const char *format, ...) TX_PRINTF(2);

// For the simulator's own needs, which no test makes fail: if not `met`, it says so and ends the process.
void tx_sim_require(bool met, const char *need);
void *tx_sim_zeros(size_t bytes) __attribute__((returns_nonnull));

// Fills a table of runtime/cuda/driver.h with the functions of the same names.
#define TX_SIM_AS_ENTRY(name, ...) .name = name,
