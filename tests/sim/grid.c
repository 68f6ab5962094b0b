// A few clusters are resident at once, and one thread runs at a time, until it ends or must wait.
//
// The order is as unfair as the hardware may be, since races hide when all advance in step. A block's ready
// threads are a stack, so one warp runs on as far as it can while the others stand still; warps and lanes go
// onto it shuffled; and blocks take turns whose lengths vary by orders of magnitude.
#include "tests/sim/grid.h"

#include "tests/sim/control.h"
#include "tests/sim/fiber.h"
#include "tests/sim/graph.h"
#include "tests/sim/hopper.h"
#include "tests/sim/memory.h"
#include "tests/sim/trap.h"
#include <stdio.h>
#include <string.h>

enum {
  MOST_WARPS = TX_SIM_MOST_THREADS / TX_SIM_WARP_SIZE,
  MOST_UNCLUSTERED_BLOCKS = 8,
  LONGEST_TURN_BITS = 13,
  MOST_SLEEPS = 1 << 23, // with no thread ending; beyond that they are taken to wait for ever
};

typedef enum { READY, AT_SIGNAL, AT_WARP, AT_BLOCK, AT_CLUSTER, ENDED } thread_state;

typedef struct {
  tx_sim_fiber *fiber; // NULL until it starts
  thread_state state;
  int line;                       // where it waits
  unsigned given, from, received; // in an exchange
  unsigned arrival;               // the phase of the cluster's barrier that it has yet to wait for, or zero
  tx_sim_thread_units units;
} grid_thread;

// As on the hardware, no barrier waits for a thread that has ended.
typedef struct {
  unsigned living, arrived;
  int line;
} grid_barrier;

typedef struct grid_block {
  unsigned index;
  struct grid_cluster *cluster;
  tx_sim_region *shared;
  bool started;
  int vote;
  tx_sim_block_units units;
  grid_barrier barrier, warps[MOST_WARPS];
  unsigned bottom, top; // of `ready`, which is a ring
  unsigned short ready[TX_SIM_MOST_THREADS];
  grid_thread threads[TX_SIM_MOST_THREADS];
} grid_block;

typedef struct grid_cluster {
  grid_block *blocks;
  grid_barrier barrier;
  unsigned phase;
} grid_cluster;

static grid_block blocks[TX_SIM_LARGEST_CLUSTER];
static grid_cluster clusters[MOST_UNCLUSTERED_BLOCKS];

static struct grid_state {
  tx_sim_launch launch;
  unsigned cluster_size, resident_blocks;
  uint64_t cluster_count, clusters_started, stride, offset; // the kth to start is k * stride + offset
  uint64_t random;
  grid_block *block; // that is running
  grid_thread *thread;
  unsigned turn, sleeps;
  int result;
} grid;

static unsigned random_below(unsigned limit) {
  grid.random = grid.random * 6364136223846793005u + 1442695040888963407u;
  return (grid.random >> 32) * limit >> 32;
}

static unsigned thread_index(void) { return grid.thread - grid.block->threads; }

// ---- Faults

TX_PRINTF(2) static _Noreturn void fail(int result, const char *format, ...) {
  char problem[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(problem, sizeof problem, format, arguments);
  va_end(arguments);
  grid.result = tx_sim_complain(result, "kernel %s, block %u, thread %u: %s", grid.launch.kernel->name,
                                grid.block->index, thread_index(), problem);
  tx_sim_switch(NULL, tx_sim_host_fiber());
  __builtin_unreachable();
}

static void fail_at(int line, const char *problem) {
  fail(TX_SIM_LAUNCH_FAILED, "line %d: %s", line, problem);
}

void tx_sim_fail(int line, const char *format, ...) {
  char problem[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(problem, sizeof problem, format, arguments);
  va_end(arguments);
  fail(TX_SIM_LAUNCH_FAILED, "line %d: %s", line, problem);
}

static void fail_if_unfinished(const tx_sim_task *task, const char *problem) {
  if (task)
    fail_at(task->line, problem);
}

static void fail_access(const void *address) {
  fail(TX_SIM_ILLEGAL_ADDRESS, "an access to %s", tx_sim_describe_address(address));
}

static void fail_if_any_waits(void) {
  static const char *const awaited[] = {
      [AT_SIGNAL] = "barrier's count", [AT_WARP] = "warp", [AT_BLOCK] = "block", [AT_CLUSTER] = "cluster"};
  for (thread_state state = AT_SIGNAL; state <= AT_CLUSTER; state++)
    for (grid.block = blocks; grid.block < blocks + grid.resident_blocks; grid.block++)
      for (grid.thread = grid.block->threads; thread_index() < grid.launch.threads; grid.thread++)
        if (grid.thread->state == state)
          fail(TX_SIM_LAUNCH_FAILED, "line %d: a deadlock: the rest of its %s never arrives",
               grid.thread->line, awaited[state]);
}

// ---- Who runs next

static void shuffle(unsigned char *order, unsigned count) {
  for (unsigned k = 0; k < count; k++) {
    const unsigned other = random_below(k + 1);
    order[k] = k;
    order[k] = order[other];
    order[other] = k;
  }
}

static unsigned warp_count(void) { return (grid.launch.threads + TX_SIM_WARP_SIZE - 1) / TX_SIM_WARP_SIZE; }

static unsigned lanes_in(unsigned warp) {
  return TX_MIN(grid.launch.threads - warp * TX_SIM_WARP_SIZE, TX_SIM_WARP_SIZE);
}

static void wake_warp(grid_block *block, unsigned warp, thread_state waiting) {
  unsigned char order[TX_SIM_WARP_SIZE];
  const unsigned lanes = lanes_in(warp);
  shuffle(order, lanes);
  for (unsigned k = 0; k < lanes; k++) {
    const unsigned index = warp * TX_SIM_WARP_SIZE + order[k];
    if (block->threads[index].state == waiting) {
      block->threads[index].state = READY;
      block->ready[block->top++ % TX_SIM_MOST_THREADS] = index;
    }
  }
}

static void wake_block(grid_block *block, thread_state waiting) {
  unsigned char order[MOST_WARPS];
  const unsigned warps = warp_count();
  shuffle(order, warps);
  for (unsigned k = 0; k < warps; k++)
    wake_warp(block, order[k], waiting);
}

static void start_cluster(grid_cluster *cluster) {
  const uint64_t number = (grid.clusters_started++ * grid.stride + grid.offset) % grid.cluster_count;
  cluster->barrier = (grid_barrier){.living = grid.cluster_size * grid.launch.threads};
  cluster->phase = 1;
  for (unsigned rank = 0; rank < grid.cluster_size; rank++) {
    grid_block *block = &cluster->blocks[rank];
    block->index = number * grid.cluster_size + rank;
    block->cluster = cluster;
    block->started = false;
    block->units = (tx_sim_block_units){0};
    block->barrier = (grid_barrier){.living = grid.launch.threads};
    for (unsigned warp = 0; warp < warp_count(); warp++)
      block->warps[warp] = (grid_barrier){.living = lanes_in(warp)};
    block->bottom = block->top = 0;
    memset(block->threads, 0, grid.launch.threads * sizeof(grid_thread));
    wake_block(block, READY);
  }
}

// The others of a cluster may reach a block's shared memory only while the block lives.
static void open_shared_memory(grid_block *block, bool open) {
  if (grid.cluster_size > 1)
    tx_sim_set_accessible(block->shared, open);
}

static bool choose_block(void) {
  const unsigned first = random_below(grid.resident_blocks);
  for (unsigned k = 0; k < grid.resident_blocks; k++) {
    grid.block = &blocks[(first + k) % grid.resident_blocks];
    if (grid.block->top != grid.block->bottom) {
      grid.turn = 1u << random_below(LONGEST_TURN_BITS);
      return true;
    }
  }
  return false;
}

// Returns to the host if all have ended.
static void choose_thread(void) {
  if ((!grid.turn || grid.block->top == grid.block->bottom) && !choose_block()) {
    fail_if_any_waits();
    tx_sim_switch(NULL, tx_sim_host_fiber());
  }
  grid_block *block = grid.block;
  if (!block->started) {
    block->started = true;
    open_shared_memory(block, true);
    memset(block->shared->start, TX_SIM_POISON, block->shared->bytes);
  }
  grid.turn--;
  grid.thread = &block->threads[block->ready[--block->top % TX_SIM_MOST_THREADS]];
  tx_sim_machine *machine = grid.launch.kernel->machine;
  machine->thread.x = thread_index();
  machine->block.x = block->index;
  machine->rank = tx_sim_rank();
  machine->shared = block->shared->start;
  machine->vote = &block->vote;
}

// ---- Barriers

static bool opens(grid_barrier *barrier) {
  if (!barrier->arrived || barrier->arrived < barrier->living)
    return false;
  barrier->arrived = 0;
  return true;
}

static void settle_warp(unsigned warp) {
  if (!opens(&grid.block->warps[warp]))
    return;
  grid_thread *lanes = &grid.block->threads[warp * TX_SIM_WARP_SIZE];
  const unsigned count = lanes_in(warp);
  unsigned given[TX_SIM_ALL_LANES + 1] = {0};
  for (unsigned k = 0; k < TX_SIM_WARP_SIZE; k++) {
    given[k] = k < count && lanes[k].state == AT_WARP ? lanes[k].given : ~0u;
    given[TX_SIM_ALL_LANES] |= given[k];
  }
  for (grid_thread *lane = lanes; lane < lanes + count; lane++)
    lane->received = lane->from <= TX_SIM_ALL_LANES ? given[lane->from] : ~0u;
  wake_warp(grid.block, warp, AT_WARP);
}

static void settle_block(void) {
  if (opens(&grid.block->barrier))
    wake_block(grid.block, AT_BLOCK);
}

static void settle_cluster(grid_cluster *cluster) {
  if (!opens(&cluster->barrier))
    return;
  cluster->phase++;
  for (unsigned rank = 0; rank < grid.cluster_size; rank++)
    wake_block(&cluster->blocks[rank], AT_CLUSTER);
}

static void arrive(grid_barrier *barrier, thread_state state, int line) {
  if (barrier->arrived++ && barrier->line != line)
    fail(TX_SIM_LAUNCH_FAILED, "line %d: a divergent barrier: others wait at line %d", line, barrier->line);
  grid.thread->state = state;
  grid.thread->line = barrier->line = line;
}

// ---- A thread's life

static void end_thread(void) {
  grid_block *block = grid.block;
  grid_cluster *cluster = block->cluster;
  const unsigned warp = thread_index() / TX_SIM_WARP_SIZE;
  fail_if_unfinished(grid.thread->units.stores, "the thread ends before it has awaited this store");
  fail_if_unfinished(grid.thread->units.products, "the thread ends before it has awaited this wgmma");
  fail_if_unfinished(grid.thread->units.chunks, "the thread ends before it has awaited this copy");
  grid.thread->state = ENDED;
  grid.sleeps = 0;
  block->warps[warp].living--;
  block->barrier.living--;
  cluster->barrier.living--;
  cluster->barrier.arrived -= grid.thread->arrival == cluster->phase;
  settle_warp(warp);
  settle_block();
  settle_cluster(cluster);
  if (!block->barrier.living) {
    fail_if_unfinished(block->units.loads, "the block ends before it has awaited this box");
    open_shared_memory(block, false);
  }
  if (!cluster->barrier.living && grid.clusters_started < grid.cluster_count)
    start_cluster(cluster);
}

// A thread that has not started takes over the fiber of one that ends, so a kernel that never waits runs on
// a single fiber.
static void run_threads(void) {
  tx_sim_fiber *const fiber = grid.thread->fiber;
  do {
    grid.thread->fiber = fiber;
    grid.launch.kernel->call(grid.launch.arguments);
    end_thread();
    choose_thread();
  } while (!grid.thread->fiber);
  tx_sim_give_fiber(fiber);
  tx_sim_switch(NULL, grid.thread->fiber);
}

static void pass_on(tx_sim_fiber *from) {
  choose_thread();
  if (!grid.thread->fiber)
    grid.thread->fiber = tx_sim_take_fiber(run_threads);
  if (grid.thread->fiber != from)
    tx_sim_switch(from, grid.thread->fiber);
}

// ---- What a kernel calls

static unsigned exchange(unsigned value, unsigned from, int line) {
  const unsigned warp = thread_index() / TX_SIM_WARP_SIZE;
  grid.thread->given = value;
  grid.thread->from = from;
  arrive(&grid.block->warps[warp], AT_WARP, line);
  settle_warp(warp);
  pass_on(grid.thread->fiber);
  return grid.thread->received;
}

static void synchronize_block(int line) {
  arrive(&grid.block->barrier, AT_BLOCK, line);
  settle_block();
  pass_on(grid.thread->fiber);
}

static void cluster_arrive(int line) {
  grid_cluster *cluster = grid.block->cluster;
  if (grid.thread->arrival)
    fail_at(line, "a second arrival at the cluster's barrier with no wait in between");
  grid.thread->arrival = cluster->phase;
  cluster->barrier.arrived++;
  settle_cluster(cluster);
}

static void cluster_wait(int line) {
  if (!grid.thread->arrival)
    fail_at(line, "a wait at the cluster's barrier with no arrival before it");
  if (grid.thread->arrival == grid.block->cluster->phase) {
    grid.thread->state = AT_CLUSTER;
    grid.thread->line = line;
    pass_on(grid.thread->fiber);
  }
  grid.thread->arrival = 0;
}

static void *in_block(const void *place, int rank, int line) {
  const uintptr_t offset = (uintptr_t)place - (uintptr_t)grid.block->shared->start;
  if (offset > grid.launch.shared_bytes)
    fail_at(line, "in_block of a place that is not in this block's shared memory");
  if ((unsigned)rank >= grid.cluster_size)
    fail_at(line, "in_block with a rank beyond the cluster");
  return grid.block->cluster->blocks[rank].shared->start + offset;
}

void tx_sim_yield(void) {
  grid.block->ready[--grid.block->bottom % TX_SIM_MOST_THREADS] = thread_index();
  grid.turn = 0;
  pass_on(grid.thread->fiber);
}

static void sleep_briefly(int line) {
  if (++grid.sleeps > MOST_SLEEPS)
    fail_at(line, "a deadlock: it sleeps for something that never happens");
  tx_sim_yield();
}

// ---- What Hopper's units call

unsigned tx_sim_rank(void) { return grid.block - grid.block->cluster->blocks; }
const tx_sim_launch *tx_sim_running(void) { return &grid.launch; }
tx_sim_thread_units *tx_sim_units_of_thread(unsigned thread) { return &grid.block->threads[thread].units; }
tx_sim_block_units *tx_sim_units_of_block(unsigned rank) { return &grid.block->cluster->blocks[rank].units; }
unsigned tx_sim_thread(void) { return thread_index(); }

char *tx_sim_shared(unsigned address, size_t bytes, unsigned rank, int line) {
  const size_t offset = address - (tx_sim_rank() << TX_SIM_RANK_SHIFT) - TX_SIM_SHARED_START;
  if (offset + bytes > grid.launch.shared_bytes)
    tx_sim_fail(line, "%zu bytes at %#x are not in this block's shared memory", bytes, address);
  return in_block(grid.block->shared->start + offset, (int)rank, line);
}

void tx_sim_await_signal(int line) {
  grid.thread->state = AT_SIGNAL;
  grid.thread->line = line;
  pass_on(grid.thread->fiber);
}

void tx_sim_signal(unsigned rank) { wake_block(&grid.block->cluster->blocks[rank], AT_SIGNAL); }

// ---- A launch

static uint64_t common_divisor(uint64_t a, uint64_t b) { return b ? common_divisor(b, a % b) : a; }

static void start_grid(const tx_sim_launch *launch) {
  static uint64_t launches;
  const tx_sim_settings *settings = tx_sim_configuration();
  const unsigned size = launch->kernel->cluster;
  const unsigned resident_clusters =
      TX_MAX(TX_MIN(settings->multiprocessors, MOST_UNCLUSTERED_BLOCKS) / size, 1);
  grid = (struct grid_state){.launch = *launch,
                             .cluster_size = size,
                             .resident_blocks = TX_MIN(resident_clusters * size, launch->blocks),
                             .cluster_count = launch->blocks / size,
                             .random = (settings->seed << 32 | launches++) * 0x9e3779b97f4a7c15u};
  grid.offset = random_below(grid.cluster_count);
  do
    grid.stride = random_below(grid.cluster_count);
  while (common_divisor(grid.stride, grid.cluster_count) != 1);

  for (unsigned k = 0; k < grid.resident_blocks; k++) {
    blocks[k].shared = tx_sim_create_region(TX_SIM_SHARED, launch->shared_bytes);
    open_shared_memory(&blocks[k], false);
  }
  for (unsigned k = 0; k < grid.resident_blocks / size; k++) {
    clusters[k].blocks = &blocks[k * size];
    start_cluster(&clusters[k]);
  }
}

// Only a launch that failed leaves any.
static void drop_tasks(grid_block *block) {
  while (block->units.loads)
    tx_sim_drop_task(&block->units.loads);
  for (grid_thread *thread = block->threads; thread < block->threads + grid.launch.threads; thread++) {
    while (thread->units.stores)
      tx_sim_drop_task(&thread->units.stores);
    while (thread->units.chunks)
      tx_sim_drop_task(&thread->units.chunks);
    while (thread->units.products)
      tx_sim_drop_task(&thread->units.products);
  }
}

static void end_grid(void) {
  for (unsigned k = 0; k < grid.resident_blocks; k++) {
    open_shared_memory(&blocks[k], true);
    drop_tasks(&blocks[k]);
  }
  const void *stray = grid.result ? NULL : tx_sim_stray_write();
  if (stray)
    grid.result = tx_sim_complain(TX_SIM_ILLEGAL_ADDRESS, "kernel %s: a write to %s",
                                  grid.launch.kernel->name, tx_sim_describe_address(stray));
  for (unsigned k = 0; k < grid.resident_blocks; k++)
    tx_sim_destroy_region(blocks[k].shared);
  tx_sim_give_all_fibers();
}

int tx_sim_run(const tx_sim_launch *launch) {
  *launch->kernel->machine = (tx_sim_machine){.block_size = {launch->threads, 1, 1},
                                              .grid_size = {launch->blocks, 1, 1},
                                              .exchange = exchange,
                                              .synchronize_block = synchronize_block,
                                              .cluster_arrive = cluster_arrive,
                                              .cluster_wait = cluster_wait,
                                              .in_block = in_block,
                                              .yield = tx_sim_yield,
                                              .sleep = sleep_briefly,
                                              .fail = fail_at,
                                              .set_condition = tx_sim_set_condition,
                                              .ampere = &tx_sim_ampere_units,
                                              .hopper = &tx_sim_hopper_units};
  start_grid(launch);
  tx_sim_set_trap(fail_access);
  pass_on(tx_sim_host_fiber());
  tx_sim_release_trap();
  end_grid();
  return grid.result;
}
