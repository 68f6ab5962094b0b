// What a compiled module and the simulator know of each other. Both C and C++.
#pragma once

enum { TX_SIM_WARP_SIZE = 32, TX_SIM_POISON = 0xff }; // all ones is NaN in every float type

typedef struct {
  unsigned x, y, z;
} tx_sim_index;

typedef struct {
  unsigned long long a, b; // descriptors
  void *acc;               // floats, or ints if the operands are integers
  int type;                // an Operand
  int a_transposed, b_transposed, count, accumulates;
  const unsigned *registers; // the thread's four words of A, if that has no descriptor
} tx_sim_product;

// What sm_80 brought, for ampere.cuh.
typedef struct {
  void (*cp_async)(unsigned to, const void *from, int bytes, int line);
  void (*cp_async_commit)(void);
  void (*cp_async_wait)(int pending);
  void (*ldmatrix)(unsigned *words, unsigned address, int transposed, int line);
  double (*load_shared_double)(unsigned address, int line);
  void (*dmma)(double *acc, const double *a, const double *b, int line);
  void (*mma)(void *acc, const unsigned *a, const unsigned *b, int type, int line);
} tx_sim_ampere;

// Hopper's asynchronous units, for hopper.cuh. Shared memory is named by shared_address.
typedef struct {
  void (*named_barrier)(int barrier, int threads, int waits, int line); // for a whole warp
  void (*set_registers)(int count, int line);
  void (*mbarrier_init)(unsigned barrier, int arrivals, int line);
  void (*mbarrier_arrive)(unsigned barrier, int rank, int bytes, int line);
  void (*cp_async_arrive)(unsigned barrier, int line);
  void (*mbarrier_wait)(unsigned barrier, unsigned parity, int line);
  void (*tma_load)(unsigned tile, unsigned barrier, const void *map, const int *corner, int blocks, int line);
  void (*tma_store)(unsigned tile, const void *map, const int *corner, int adds, int line);
  void (*tma_store_wait)(int pending);
  void (*write_unpublished)(unsigned address, unsigned word, int line);
  void (*fence_proxy_async)(void);
  void (*wgmma)(const tx_sim_product *product, int line);
  void (*wgmma_commit)(void);
  void (*wgmma_wait)(int pending);
} tx_sim_hopper;

// As on the hardware, an address in shared memory starts after a reserved part and has its block's rank on
// top.
enum { TX_SIM_SHARED_START = 1024, TX_SIM_RANK_SHIFT = 24 };

enum { TX_SIM_ALL_LANES = TX_SIM_WARP_SIZE };

// Each module has one, which the simulator keeps up to date for the thread that is running. A `line` is in
// the kernel's source.
typedef struct {
  tx_sim_index thread, block, block_size, grid_size;
  unsigned rank; // of the block in its cluster
  char *shared;
  int *vote; // the block's, for __syncthreads_or

  // Waits for the warp and returns the `value` of lane `from`, or the bitwise or of TX_SIM_ALL_LANES.
  unsigned (*exchange)(unsigned value, unsigned from, int line);
  void (*synchronize_block)(int line);
  void (*cluster_arrive)(int line);
  void (*cluster_wait)(int line);
  void *(*in_block)(const void *place, int rank, int line);
  void (*yield)(void);
  void (*sleep)(int line); // a yield by a thread that waits for another
  void (*fail)(int line, const char *problem);
  int (*set_condition)(unsigned long long handle, int holds); // gives whether the running graph has it
  const tx_sim_ampere *ampere;
  const tx_sim_hopper *hopper;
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
