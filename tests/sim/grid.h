// Runs one launch of a kernel.
#pragma once

#include "tests/sim/device/machine.h"
#include <stddef.h>

enum { TX_SIM_MOST_THREADS = 1024, TX_SIM_LARGEST_CLUSTER = 16 };

typedef struct {
  const tx_sim_kernel *kernel;
  unsigned blocks, threads;
  size_t shared_bytes;
  void **arguments;
} tx_sim_launch;

// Returns zero, or complains and returns the driver's code for the fault. One launch runs at a time.
int tx_sim_run(const tx_sim_launch *launch);
