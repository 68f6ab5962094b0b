// What a compiled module and the simulator know of each other. Both C and C++.
#pragma once

enum { TX_SIM_WARP_SIZE = 32, TX_SIM_POISON = 0xff }; // all ones is NaN in every float type

typedef struct {
  unsigned x, y, z;
} tx_sim_index;

// Each module has one, which the simulator keeps up to date for the thread that is running. A `line` is in
// the kernel's source.
typedef struct {
  tx_sim_index thread, block, block_size, grid_size;
  char *shared;
  int *vote; // the block's, for __syncthreads_or

  // Waits for the warp and returns the `value` of lane `from`.
  unsigned (*exchange)(unsigned value, unsigned from, int line);
  void (*synchronize_block)(int line);
  void (*cluster_arrive)(int line);
  void (*cluster_wait)(int line);
  void *(*in_block)(const void *place, int rank, int line);
  void (*yield)(void);
  void (*sleep)(int line); // a yield by a thread that waits for another
  void (*fail)(int line, const char *problem);
} tx_sim_machine;

typedef struct {
  unsigned size;
  unsigned is_pointer;
} tx_sim_parameter;

// A module exports one for each kernel NAME, as tx_sim_kernel_NAME.
typedef struct {
  const char *name;
  void (*call)(void *const *arguments);
  const tx_sim_parameter *parameters; // ended by one of size zero
  unsigned most_threads, cluster;
  tx_sim_machine *machine;
} tx_sim_kernel;
