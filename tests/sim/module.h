// From CUDA C to kernels that the host can call. An image, the simulator's cubin, is a shared object.
#pragma once

#include "base/writer.h"
#include "tests/sim/device/machine.h"

// The simulator's PTX is this line and then the source, which is compiled when it is loaded.
#define TX_SIM_PTX_MARK "// simulated PTX\n"

// Writes the image, or else returns false and writes the reasons to `log`.
bool tx_sim_compile(const char *source, int architecture, tx_writer *image, tx_writer *log);

// Loads an image or PTX as a handle of dlopen, or complains and returns the driver's code.
int tx_sim_load(const void *image, void **library);

// NULL if there is none.
const tx_sim_kernel *tx_sim_find_kernel(void *library, const char *name);
