// The stand-in for NCCL, with a process for each rank.
#include "runtime/cuda/nccl.h"
#include "tests/support/context.h"
#include "tests/support/kernel.h"
#include <criterion/criterion.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static tx_nccl nccl;
static ncclUniqueId ids[2];
static ncclComm_t world;
static CUstream main_stream, side_stream;
static int rank, ranks;

static void open_nccl(void) {
  tx_sim_configuration()->devices = 4;
  test_open_gpu_quietly();
  tx_load_nccl(&test_context, &nccl);
  nccl.ncclGetUniqueId(&ids[0]);
  nccl.ncclGetUniqueId(&ids[1]);
  test_driver.cuStreamCreate(&main_stream, CU_STREAM_NON_BLOCKING);
  test_driver.cuStreamCreate(&side_stream, CU_STREAM_NON_BLOCKING);
}

TestSuite(sim_nccl, .init = open_nccl, .fini = test_release, .timeout = 60);

// Criterion's assertions work only in the test's own process, so a rank writes the line that failed here.
static int failures[2];

static void require(bool holds, int line) {
  if (!holds)
    _exit(write(failures[1], &line, sizeof line) < 0);
}

#define REQUIRE(condition) require(condition, __LINE__)

static void run_ranks(int count, void (*body)(void)) {
  cr_assert_eq(pipe(failures), 0);
  pid_t processes[4];
  for (ranks = count, rank = 0; rank < count; rank++)
    if (!(processes[rank] = fork())) {
      alarm(30);
      body();
      _exit(0);
    }
  close(failures[1]);
  for (int line; read(failures[0], &line, sizeof line) > 0;)
    cr_expect_fail("a rank failed at line %d", line);
  close(failures[0]);
  for (int k = 0, status; k < count; k++)
    cr_expect(waitpid(processes[k], &status, 0) > 0 && status == 0, "rank %d has crashed or hung", k);
}

static int settle(ncclComm_t communicator, int result) {
  while (result == ncclInProgress && !nccl.ncclCommGetAsyncError(communicator, &result))
    usleep(100);
  return result;
}

static int start_joining(ncclComm_t *communicator, int id, int device) {
  CUcontext context;
  test_driver.cuDevicePrimaryCtxRetain(&context, device);
  test_driver.cuCtxPushCurrent(context);
  ncclConfig_t configuration = {.size = sizeof configuration, .magic = NCCL_CONFIG_MAGIC};
  return nccl.ncclCommInitRankConfig(communicator, ranks, ids[id], rank, &configuration);
}

static ncclComm_t join(int id) {
  ncclComm_t communicator;
  REQUIRE(start_joining(&communicator, id, rank) == ncclInProgress);
  REQUIRE(settle(communicator, ncclInProgress) == ncclSuccess);
  return communicator;
}

static void join_alone(void) {
  ranks = 1;
  world = join(0);
}

static int *numbers(int count, int first) {
  CUdeviceptr address;
  test_driver.cuMemAlloc(&address, count * sizeof(int));
  for (int k = 0; k < count; k++)
    ((int *)address)[k] = first + k;
  return (int *)address;
}

static int sum(const int *from, int *to, size_t count, ncclComm_t communicator) {
  return settle(communicator,
                nccl.ncclAllReduce(from, to, count, ncclInt32, ncclSum, communicator, side_stream));
}

static bool has_complained(const char *part) { return strstr(tx_sim_last_complaint(), part) != NULL; }

// ---- Values

static void exchange_all_ways(void) {
  enum { COUNT = 100000 }; // more than a channel holds
  world = join(0);
  int *own = numbers(ranks * COUNT, rank), *sums = numbers(COUNT, 0), *part = numbers(COUNT, 0);
  int *all = numbers(ranks, 10 * rank), *sides = numbers(2, 0);
  const int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks, offset = ranks * (ranks - 1) / 2;
  nccl.ncclGroupStart();
  nccl.ncclAllReduce(own, sums, COUNT, ncclInt32, ncclSum, world, side_stream);
  nccl.ncclReduceScatter(own, part, COUNT, ncclInt32, ncclSum, world, side_stream);
  nccl.ncclAllGather(all + rank, all, 1, ncclInt32, world, side_stream);
  nccl.ncclSend(own, 1, ncclInt32, left, world, side_stream);
  nccl.ncclRecv(sides + 1, 1, ncclInt32, right, world, side_stream);
  nccl.ncclSend(own + 7, 1, ncclInt32, right, world, side_stream);
  nccl.ncclRecv(sides, 1, ncclInt32, left, world, side_stream);
  REQUIRE(settle(world, nccl.ncclGroupEnd()) == ncclSuccess);
  test_driver.cuStreamSynchronize(side_stream);
  for (int k = 0; k < COUNT; k++)
    REQUIRE(sums[k] == ranks * k + offset && part[k] == ranks * (rank * COUNT + k) + offset);
  for (int k = 0; k < ranks; k++)
    REQUIRE(all[k] == 11 * k);
  REQUIRE(sides[0] == left + 7 && sides[1] == right);
  REQUIRE(settle(world, nccl.ncclCommFinalize(world)) == ncclSuccess && !nccl.ncclCommDestroy(world));
}

Test(sim_nccl, exchanges_among_four) { run_ranks(4, exchange_all_ways); }
Test(sim_nccl, exchanges_with_one_peer_on_both_sides) { run_ranks(2, exchange_all_ways); }

// ---- Failures

static ncclComm_t watched;
static int seen;

static void *watch(void *unused) {
  while (!nccl.ncclCommGetAsyncError(watched, &seen) && seen == ncclSuccess)
    usleep(1000);
  nccl.ncclCommAbort(watched);
  return unused;
}

static int failure_of(ncclComm_t communicator) {
  pthread_t watchdog;
  watched = communicator;
  pthread_create(&watchdog, NULL, watch, NULL);
  REQUIRE(test_driver.cuStreamSynchronize(side_stream) == CUDA_SUCCESS);
  pthread_join(watchdog, NULL);
  return seen;
}

// The rank that sees the fault first aborts, which may be all that the other sees.
static int witnesses[2];

static void witness(ncclComm_t communicator, const char *part) {
  const int result = failure_of(communicator);
  REQUIRE(result == ncclRemoteError || (result == ncclInvalidUsage && has_complained(part)));
  if (result == ncclInvalidUsage)
    REQUIRE(write(witnesses[1], "", 1) == 1);
}

static void expect_witness(void (*body)(void)) {
  cr_assert_eq(pipe(witnesses), 0);
  run_ranks(2, body);
  close(witnesses[1]);
  cr_expect_eq(read(witnesses[0], &(char){0}, 1), 1);
}

static void differ_in_count(void) {
  world = join(0);
  sum(numbers(2, 0), numbers(2, 0), 1 + rank, world);
  witness(world,
          rank ? "but ncclAllReduce of 1 ncclInt32 on rank 0" : "but ncclAllReduce of 2 ncclInt32 on rank 1");
}

static void differ_in_type(void) {
  world = join(0);
  settle(world, nccl.ncclAllGather(numbers(1, 0), numbers(2, 0), 1, rank ? ncclInt32 : ncclFloat32, world,
                                   side_stream));
  witness(world, "mismatched calls");
}

static void differ_in_kind(void) {
  world = join(0);
  settle(world, (rank ? nccl.ncclAllReduce : nccl.ncclReduceScatter)(numbers(2, 0), numbers(1, 0), 1,
                                                                     ncclInt32, ncclSum, world, side_stream));
  witness(world, "mismatched calls");
}

static void cross_communicators(void) {
  ncclComm_t both[2];
  both[0] = join(0);
  both[1] = join(1);
  sum(numbers(2, 0), numbers(2, 0), 1 + rank, both[rank]);
  witness(both[rank], "deadlock: rank 0 is in ncclAllReduce of 1 ncclInt32; rank 1 is in ncclAllReduce of 2");
}

static void both_send_first(void) {
  world = join(0);
  settle(world, nccl.ncclSend(numbers(1, 0), 1, ncclInt32, !rank, world, side_stream));
  settle(world, nccl.ncclRecv(numbers(1, 0), 1, ncclInt32, !rank, world, side_stream));
  witness(world, "deadlock: rank 0 is in ncclSend");
}

Test(sim_nccl, reports_other_counts) { expect_witness(differ_in_count); }
Test(sim_nccl, reports_other_types) { expect_witness(differ_in_type); }
Test(sim_nccl, reports_other_kinds) { expect_witness(differ_in_kind); }
Test(sim_nccl, reports_a_deadlock_of_two_communicators) { expect_witness(cross_communicators); }
Test(sim_nccl, reports_a_deadlock_of_sends) { expect_witness(both_send_first); }

static void outlive_peer(void) {
  world = join(0);
  if (rank == 1) {
    usleep(100000); // a slow peer is no deadlock
    return;
  }
  sum(numbers(1, 0), numbers(1, 0), 1, world);
  REQUIRE(failure_of(world) == ncclRemoteError && strstr(nccl.ncclGetLastError(NULL), "rank 1 has gone"));
  REQUIRE(nccl.ncclCommGetAsyncError(world, &seen) == ncclInvalidArgument && has_complained("aborted"));
}

Test(sim_nccl, a_dead_peer_is_a_remote_error) { run_ranks(2, outlive_peer); }

static void share_device(void) {
  const int started = start_joining(&world, 0, 0);
  REQUIRE(settle(world, started) == ncclInvalidUsage && has_complained("Duplicate GPU"));
  setenv("NCCL_HOSTID", rank ? "one" : "other", true);
  start_joining(&world, 1, 0);
  REQUIRE(settle(world, ncclInProgress) == ncclSuccess);
}

Test(sim_nccl, ranks_share_a_device_only_as_other_hosts) { run_ranks(2, share_device); }

Test(sim_nccl, refuses_an_id_that_is_used_up) {
  join_alone();
  start_joining(&world, 0, 0);
  cr_expect_eq(settle(world, ncclInProgress), ncclSystemError);
}

Test(sim_nccl, checks_buffers) {
  join_alone();
  int *four = numbers(4, 0), on_the_host;
  cr_expect_eq(sum(four, four, 4, world), ncclSuccess);
  cr_expect_eq(sum(four, four, 5, world), ncclInvalidArgument);
  cr_expect_eq(sum(four, &on_the_host, 1, world), ncclInvalidArgument);
  cr_expect_eq(sum(four, four + 1, 2, world), ncclInvalidArgument);
  test_expect_complaint("not in place");
}

Test(sim_nccl, a_call_in_progress_must_be_polled) {
  join_alone();
  int *one = numbers(1, 0);
  cr_expect_eq(nccl.ncclAllGather(one, one, 1, ncclInt32, world, side_stream), ncclInProgress);
  cr_expect_eq(nccl.ncclAllGather(one, one, 1, ncclInt32, world, side_stream), ncclInvalidArgument);
  cr_expect_eq(test_driver.cuStreamSynchronize(side_stream), TX_SIM_INVALID_VALUE);
  test_expect_complaint("still in progress");
  settle(world, ncclInProgress);
  cr_expect_eq(test_driver.cuStreamSynchronize(side_stream), CUDA_SUCCESS);
}

// ---- Order. A kernel makes a number, the collective copies it, and another kernel reads the copy.

enum { LATE = 1, EARLY = 2 };
enum { FORKS = 1, JOINS = 2 };

static CUfunction increment;
static int *cells[4];

static void prepare_order(int seed) {
  if (!world) {
    join_alone();
    increment =
        test_function(test_module(TEST_KERNEL "increment(int *a, int *b) { *b = *a + 1; }"), "increment");
  }
  tx_sim_configuration()->seed = seed;
  for (int k = 0; k < TX_COUNT(cells); k++)
    cells[k] = numbers(1, k ? -10 : 0);
}

static bool came_in_order(void) { return !test_driver.cuCtxSynchronize() && *cells[3] == 2; }

static void make_wait(CUstream waiting, CUstream awaited) {
  static CUevent event;
  if (!event)
    test_driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  test_driver.cuEventRecord(event, awaited);
  test_driver.cuStreamWaitEvent(waiting, event, 0);
}

static void launch_on_streams(int waits) {
  test_launch(increment, (test_shape){1, 1, 0, {cells[0], cells[1]}, main_stream});
  if (waits & FORKS)
    make_wait(side_stream, main_stream);
  sum(cells[1], cells[2], 1, world);
  make_wait(waits & JOINS ? main_stream : NULL, side_stream);
  test_launch(increment, (test_shape){1, 1, 0, {cells[2], cells[3]}, main_stream});
}

static bool streams_keep_order(int seed, int waits) {
  prepare_order(seed);
  launch_on_streams(waits);
  return came_in_order();
}

static bool replay(CUgraph graph) {
  CUgraphExec executable;
  cr_assert_eq(test_driver.cuGraphInstantiateWithFlags(&executable, graph, 0), CUDA_SUCCESS);
  test_driver.cuGraphDestroy(graph);
  test_driver.cuGraphLaunch(executable, main_stream);
  test_driver.cuGraphExecDestroy(executable);
  return came_in_order();
}

static CUgraph capture_sum(void) {
  CUgraph child;
  test_driver.cuStreamBeginCapture(side_stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  sum(cells[1], cells[2], 1, world);
  cr_assert_eq(test_driver.cuStreamEndCapture(side_stream, &child), CUDA_SUCCESS);
  return child;
}

static bool graph_keeps_order(int seed, int waits) {
  prepare_order(seed);
  CUgraph graph, child = capture_sum();
  CUgraphNode nodes[3];
  CUDA_KERNEL_NODE_PARAMS kernel = {increment, 1, 1, 1,
                                    1,         1, 1, .kernelParams = (void *[]){&cells[0], &cells[1]}};
  test_driver.cuGraphCreate(&graph, 0);
  test_driver.cuGraphAddKernelNode(&nodes[0], graph, NULL, 0, &kernel);
  test_driver.cuGraphAddChildGraphNode(&nodes[1], graph, nodes, waits & FORKS, child);
  test_driver.cuGraphDestroy(child);
  kernel.kernelParams = (void *[]){&cells[2], &cells[3]};
  test_driver.cuGraphAddKernelNode(&nodes[2], graph, nodes, waits & JOINS ? 2 : 1, &kernel);
  return replay(graph);
}

static void expect_missing_waits_to_show(bool (*keeps_order)(int seed, int waits)) {
  cr_expect(keeps_order(LATE, FORKS | JOINS));
  cr_expect(keeps_order(EARLY, FORKS | JOINS));
  cr_expect_not(keeps_order(LATE, FORKS));
  cr_expect_not(keeps_order(EARLY, JOINS));
}

Test(sim_nccl, a_missing_wait_between_streams_shows) { expect_missing_waits_to_show(streams_keep_order); }
Test(sim_nccl, a_missing_edge_shows) { expect_missing_waits_to_show(graph_keeps_order); }

Test(sim_nccl, a_capture_follows_a_fork_and_needs_the_join) {
  prepare_order(LATE);
  tx_sim_begin_capture(main_stream);
  launch_on_streams(FORKS | JOINS);
  cr_expect(replay(tx_sim_take_capture()));
  tx_sim_begin_capture(main_stream);
  launch_on_streams(FORKS);
  cr_expect_eq(tx_sim_end_capture(), -1);
}

Test(sim_nccl, a_communicator_must_outlive_its_graphs) {
  prepare_order(LATE);
  CUgraph child = capture_sum();
  cr_expect_eq(nccl.ncclCommDestroy(world), ncclInvalidUsage);
  test_driver.cuGraphDestroy(child);
  cr_expect_eq(nccl.ncclCommDestroy(world), ncclSuccess);
}
