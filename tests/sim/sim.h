// A GPU made of the CPU, for tests. It is linked in place of runtime/cuda/load.c, so that tx_load_driver,
// tx_load_nvrtc and tx_load_nccl give its functions. This header is how a test steers it; docs/simulator.md
// says what it catches.
#pragma once

#include "runtime/cuda/driver.h"

// The codes that it gives beyond those which the runtime tells apart.
enum {
  TX_SIM_INVALID_VALUE = 1,
  TX_SIM_NOT_INITIALIZED = 3,
  TX_SIM_INVALID_DEVICE = 101,
  TX_SIM_INVALID_IMAGE = 200,
  TX_SIM_INVALID_CONTEXT = 201,
  TX_SIM_NO_BINARY_FOR_GPU = 209,
  TX_SIM_INVALID_PTX = 218,
  TX_SIM_INVALID_HANDLE = 400,
  TX_SIM_NOT_FOUND = 500,
  TX_SIM_NOT_READY = 600,
  TX_SIM_ILLEGAL_ADDRESS = 700,
  TX_SIM_LAUNCH_FAILED = 719,
  TX_SIM_CAPTURE_UNSUPPORTED = 900,
  TX_SIM_UNKNOWN = 999,
  TX_SIM_NVRTC_INVALID_OPTION = 5,
  TX_SIM_NVRTC_COMPILATION = 6,
};

// Each starts as the environment variable beside it says, or else as the value there.
typedef struct {
  int architecture;    // TX_SIM_ARCH=90
  int multiprocessors; // TX_SIM_MULTIPROCESSORS=4
  int devices;         // TX_SIM_DEVICES=1
  int driver_version;  // TX_SIM_DRIVER=13000
  size_t memory_bytes; // TX_SIM_MEMORY=8589934592
  size_t cached_bytes; // 0; what an integrated GPU can give of its memory, but does not count as free
  int largest_cluster; // TX_SIM_CLUSTER=16, in blocks
  int l2_bytes;        // 256 KiB; the stopwatch's flush takes time in proportion
  uint64_t seed;       // TX_SIM_SEED=1, of the order of threads; an even one runs collectives early
  bool optimizes;      // TX_SIM_OPTIMIZE=1; without, c++ takes half as long and the kernels longer
} tx_sim_settings;

// A test may change them while no other thread is in the driver.
tx_sim_settings *tx_sim_configuration(void);

// Again, for a process whose environment has changed.
void tx_sim_read_environment(void);

// A `function` is one of the three tables, "tx_load_driver", "tx_find_nvrtc" or "tx_load_nccl"; "*" is any of
// the driver's and NVRTC's.

// Makes the nth call from now, counting from 1, return `result` and do nothing. A `result` of zero picks a
// fitting one, and an `nth` of zero withdraws the request. TX_SIM_FAIL=function[:nth[:result]] does the same.
void tx_sim_fail_call(const char *function, int nth, int result);
// The same, but all later calls fail too, until the request is withdrawn.
void tx_sim_fail_calls_from(const char *function, int nth, int result);
int tx_sim_call_count(const char *function);

// Whether this thread is within one of the simulator's functions, so that what it does is not the library's.
bool tx_sim_is_inside(void);

// Kernels that were allowed to start before the one before them had ended, in a stream or in a graph.
int tx_sim_overlap_count(void);

// Allocations, streams, events, modules, graphs, programs, communicators and holds on a context that have not
// been given back.
int tx_sim_live_resources(void);

// Why the simulator last stopped a kernel or refused a call, as it told standard error; "" if it never has.
const char *tx_sim_last_complaint(void);

// In between, work for the stream is counted and dropped, and whatever would allocate or wait is refused, as
// is a graph's launch into that stream. Ending returns the count, or -1 if something was refused.
void tx_sim_begin_capture(CUstream stream);
void tx_sim_begin_counting(CUstream stream); // a capture that keeps nothing, and so allocates nothing
int tx_sim_end_capture(void);
// Ends it too, and gives a graph of the kernels and collectives, as cuGraphCreate would; or NULL.
CUgraph tx_sim_take_capture(void);
