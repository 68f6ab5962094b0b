// Hopper's units work beside the threads. Each does its work at the worst moment that the kernel's own waits
// allow, so that a wait which is missing shows.
#pragma once

#include "base/context.h"
#include "tests/sim/grid.h"

enum { TX_SIM_NAMED_BARRIERS = 16, TX_SIM_ROW_BYTES = 128, TX_SIM_CHUNK_BYTES = 16 };

// Work that has been begun: the first member of a larger record, in a list with the oldest first.
typedef struct tx_sim_task {
  struct tx_sim_task *next;
  int line;
} tx_sim_task;

typedef struct {
  tx_sim_task *stores, *products, *chunks;
  unsigned groups;      // of products, committed so far
  unsigned unpublished; // where its last stmatrix wrote, until it publishes; or zero
  int registers;        // zero until it sets them
  unsigned cp_async_groups;
  unsigned shown[2][6], showings; // to the rest of its warp
} tx_sim_thread_units;

typedef struct {
  int expected, arrived;
  unsigned phase;
} tx_sim_named_barrier;

typedef struct {
  tx_sim_task *loads;  // on their way to this block
  tx_sim_task *chunks; // of cp.async, that a barrier awaits
  tx_sim_named_barrier named[TX_SIM_NAMED_BARRIERS];
  int registers;
} tx_sim_block_units;

// Where the 128-byte swizzle puts an address in shared memory.
static inline unsigned tx_sim_swizzled(unsigned address) {
  return address ^ address / TX_SIM_ROW_BYTES % 8 * TX_SIM_CHUNK_BYTES;
}

// ---- grid.c, for the thread that is running. A rank is of a block in its cluster.

const tx_sim_launch *tx_sim_running(void);
unsigned tx_sim_thread(void);
unsigned tx_sim_rank(void);
tx_sim_thread_units *tx_sim_units_of_thread(unsigned thread);
tx_sim_block_units *tx_sim_units_of_block(unsigned rank);

// The bytes at an address of this block, or those at the same place in another.
char *tx_sim_shared(unsigned address, size_t bytes, unsigned rank, int line);

// A signal wakes all that await one in that block, and each looks again at what it waits for.
void tx_sim_await_signal(int line);
void tx_sim_signal(unsigned rank);
void tx_sim_yield(void);

_Noreturn void tx_sim_fail(int line, const char *format, ...) TX_PRINTF(2);

// ---- ampere.c

extern const tx_sim_ampere tx_sim_ampere_units;

// Leaves the thread's pending copies to a barrier; and lands those that a barrier has. Both give the bytes.
int tx_sim_hand_over_chunks(const void *barrier);
int tx_sim_land_chunks(const void *barrier);

// A whole warp pools its four words of a left operand, and each lane gets the 32 bytes of its two rows.
void tx_sim_gather_rows(const unsigned *words, unsigned rows[2][8], int line);

// ---- hopper.c

extern const tx_sim_hopper tx_sim_hopper_units;

// Appends a record of zeros.
void *tx_sim_add_task(tx_sim_task **list, size_t bytes, int line);
void tx_sim_drop_task(tx_sim_task **link);

// ---- tma.c

void tx_sim_tma_load(unsigned tile, unsigned barrier, const void *map, const int *corner, int blocks,
                     int line);

// Lands the oldest box that is to signal this barrier of this block, and gives its bytes, or zero.
int tx_sim_land_box(const void *barrier);

void tx_sim_tma_store(unsigned tile, const void *map, const int *corner, int adds, int line);
void tx_sim_tma_store_wait(int pending);
void tx_sim_write_unpublished(unsigned address, unsigned word, int line);
void tx_sim_fence_proxy_async(void);

// ---- tensor_core.c

// Adds the products of 32 bytes of each, which are of an Operand type, to a float or an int.
void tx_sim_add_products(void *sum, const void *a, const void *b, int type);

void tx_sim_wgmma(const tx_sim_product *product, int line);
void tx_sim_wgmma_commit(void);
void tx_sim_wgmma_wait(int pending);
