// Hopper's barriers and its pool of registers, and the table through which a kernel reaches all the units.
#include "tests/sim/hopper.h"

#include "tests/sim/control.h"
#include <stdlib.h>

enum { REGISTER_FILE = 1 << 16, REGISTER_UNIT = 8, INITIALIZED = 0x2a5, MOST_ARRIVALS = 0xffff };

void *tx_sim_add_task(tx_sim_task **list, size_t bytes, int line) {
  while (*list)
    list = &(*list)->next;
  *list = tx_sim_zeros(bytes);
  (*list)->line = line;
  return *list;
}

void tx_sim_drop_task(tx_sim_task **link) {
  tx_sim_task *task = *link;
  *link = task->next;
  free(task);
}

static void named_barrier(int number, int threads, int waits, int line) {
  if (number < 1 || number >= TX_SIM_NAMED_BARRIERS || threads < 1 || threads % TX_SIM_WARP_SIZE)
    tx_sim_fail(line, "there is no named barrier %d for %d threads", number, threads);
  tx_sim_named_barrier *barrier = &tx_sim_units_of_block(tx_sim_rank())->named[number];
  if (barrier->arrived && barrier->expected != threads)
    tx_sim_fail(line, "a barrier for %d threads, where others expect %d", threads, barrier->expected);
  const unsigned phase = barrier->phase;
  barrier->expected = threads;
  barrier->arrived += TX_SIM_WARP_SIZE;
  if (barrier->arrived == threads) {
    *barrier = (tx_sim_named_barrier){.phase = phase + 1};
    tx_sim_signal(tx_sim_rank());
    tx_sim_yield();
  }
  while (waits && barrier->phase == phase)
    tx_sim_await_signal(line);
}

// A block can share out only what it was launched with. On the hardware, a thread that wants more hangs.
static void set_registers(int count, int line) {
  const int threads = (int)tx_sim_running()->threads;
  const int pool = REGISTER_FILE / threads / REGISTER_UNIT * REGISTER_UNIT * threads;
  int *own = &tx_sim_units_of_thread(tx_sim_thread())->registers;
  int *total = &tx_sim_units_of_block(tx_sim_rank())->registers;
  *total += count - *own;
  *own = count;
  if (*total > pool)
    tx_sim_fail(line, "the threads want more than the block's %d registers", pool);
}

// ---- Barriers in shared memory. A phase ends when neither arrivals nor bytes are missing.

typedef struct {
  int64_t missing_bytes : 21;
  uint64_t missing_arrivals : 16, arrivals : 16, parity : 1, mark : 10;
} shared_barrier;

static shared_barrier *place_of(unsigned address, unsigned rank, int line) {
  if (address % sizeof(shared_barrier))
    tx_sim_fail(line, "a misaligned barrier");
  return (shared_barrier *)tx_sim_shared(address, sizeof(shared_barrier), rank, line);
}

static shared_barrier *barrier_at(unsigned address, unsigned rank, int line) {
  shared_barrier *barrier = place_of(address, rank, line);
  if (barrier->mark != INITIALIZED)
    tx_sim_fail(line, "a barrier that is not initialised, or has been overwritten");
  return barrier;
}

static void mbarrier_init(unsigned address, int arrivals, int line) {
  if (arrivals < 1 || arrivals > MOST_ARRIVALS)
    tx_sim_fail(line, "a barrier for %d arrivals", arrivals);
  *place_of(address, tx_sim_rank(), line) =
      (shared_barrier){.missing_arrivals = arrivals, .arrivals = arrivals, .mark = INITIALIZED};
}

// Those who waited go first, so that whatever was released too early is reused at once.
static void settle(shared_barrier *barrier, unsigned rank) {
  if (barrier->missing_arrivals)
    return;
  if (!barrier->missing_bytes) {
    barrier->missing_arrivals = barrier->arrivals;
    barrier->parity ^= 1;
  }
  tx_sim_signal(rank);
  tx_sim_yield();
}

static void mbarrier_arrive(unsigned address, int rank, int bytes, int line) {
  shared_barrier *barrier = barrier_at(address, rank, line);
  if (!barrier->missing_arrivals)
    tx_sim_fail(line, "an arrival too many: the barrier's phase still waits for bytes");
  barrier->missing_bytes += bytes;
  barrier->missing_arrivals--;
  settle(barrier, rank);
}

// The barrier awaits the thread's copies as it would a box.
static void cp_async_arrive(unsigned address, int line) {
  const unsigned rank = tx_sim_rank();
  mbarrier_arrive(address, (int)rank, tx_sim_hand_over_chunks(barrier_at(address, rank, line)), line);
}

static int land_some(const shared_barrier *barrier) {
  const int bytes = tx_sim_land_box(barrier);
  return bytes ? bytes : tx_sim_land_chunks(barrier);
}

// A box lands only when it is all that keeps a thread waiting.
static void mbarrier_wait(unsigned address, unsigned parity, int line) {
  const unsigned rank = tx_sim_rank();
  if (parity > 1)
    tx_sim_fail(line, "a parity of %u", parity);
  for (shared_barrier *barrier; (barrier = barrier_at(address, rank, line))->parity == parity;) {
    const int bytes = barrier->missing_arrivals ? 0 : land_some(barrier);
    if (bytes > barrier->missing_bytes)
      tx_sim_fail(line, "a box of %d bytes, where the barrier expects %d", bytes,
                  (int)barrier->missing_bytes);
    barrier->missing_bytes -= bytes;
    if (!bytes)
      tx_sim_await_signal(line);
    else if (!barrier->missing_bytes)
      settle(barrier, rank);
  }
}

const tx_sim_hopper tx_sim_hopper_units = {.named_barrier = named_barrier,
                                           .set_registers = set_registers,
                                           .mbarrier_init = mbarrier_init,
                                           .mbarrier_arrive = mbarrier_arrive,
                                           .cp_async_arrive = cp_async_arrive,
                                           .mbarrier_wait = mbarrier_wait,
                                           .tma_load = tx_sim_tma_load,
                                           .tma_store = tx_sim_tma_store,
                                           .tma_store_wait = tx_sim_tma_store_wait,
                                           .write_unpublished = tx_sim_write_unpublished,
                                           .fence_proxy_async = tx_sim_fence_proxy_async,
                                           .wgmma = tx_sim_wgmma,
                                           .wgmma_commit = tx_sim_wgmma_commit,
                                           .wgmma_wait = tx_sim_wgmma_wait};
