// Joining, as a client of tx.h. The test's process is rank 0, and a fork of it is rank 1.
#include "runtime/cuda/nccl.h"
#include "tests/support/kernel.h"
#include "tests/unit/api/client.h"
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void start(void) {
  tx_sim_configuration()->devices = 2;
  tx_sim_configuration()->optimizes = false;
  client_options.timeout = 60;
  client_compile("mesh data; input x: f32[4 in data]; output y = total(x)");
}

TestSuite(ranks, .init = start, .fini = client_finish);

static const float whole[] = {1, 20, 300, 4000};

// With no assertions, which a fork cannot make.
static bool gets_the_sum(int rank) {
  float y = 0;
  return !tx_bind(program, "x", TX_HOST, TX_F32, 1, (int64_t[]){2}, whole + 2 * rank) && !tx_run(program) &&
         !tx_fetch(program, "y", &y, sizeof y) && y == 4321;
}

static pid_t start_peer(bool (*act)(int rank)) {
  pid_t peer = fork();
  if (peer == 0) {
    bool is_right = act(1);
    tx_free(program);
    _exit(!is_right);
  }
  return peer;
}

static void expect_success(pid_t peer) {
  int status;
  cr_expect(waitpid(peer, &status, 0) == peer && status == 0);
}

static tx_id id;

static bool sum_by_id(int rank) { return !tx_join(program, rank, 2, &id) && gets_the_sum(rank); }

Test(ranks, join_by_an_id_and_fail_once_the_other_has_gone) {
  OK(tx_make_id(program, 0, &id));
  pid_t peer = start_peer(sum_by_id);
  cr_assert(sum_by_id(0), "%s", tx_message(program));
  expect_success(peer);
  REFUSED(tx_run(program), TX_ERROR_DEVICE, "another rank has ended");
  REFUSED(tx_run(program), TX_ERROR_DEVICE, "another rank has ended");
  tx_free(program);
  program = NULL;
  cr_expect_eq(tx_sim_live_resources(), 0);
}

// The collective is on a stream of the library's, which must have joined the caller's by the end.
static bool sum_by_replay(int rank) {
  CUstream stream;
  CUgraphExec executable;
  float *x = client_device_copy(whole + 2 * rank, 2), *y = client_device_copy(whole, 1);
  test_driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  if (tx_join(program, rank, 2, &id) || client_bind("x", TX_DEVICE, x, 2) ||
      tx_bind_output(program, "y", TX_DEVICE, y, sizeof *y) || tx_prepare(program))
    return false;
  tx_sim_begin_capture(stream);
  bool has_failed = tx_launch(program, stream);
  CUgraph graph = tx_sim_take_capture();
  if (has_failed || !graph || test_driver.cuGraphInstantiateWithFlags(&executable, graph, 0))
    return false;
  x[0] += 50000;
  test_driver.cuGraphLaunch(executable, stream);
  test_driver.cuStreamSynchronize(stream);
  test_driver.cuGraphExecDestroy(executable);
  test_driver.cuGraphDestroy(graph);
  test_driver.cuStreamDestroy(stream);
  return *y == 104321;
}

Test(ranks, are_captured_with_their_collectives) {
  test_open_gpu();
  OK(tx_make_id(program, 0, &id));
  pid_t peer = start_peer(sum_by_replay);
  cr_assert(sum_by_replay(0), "%s", tx_message(program));
  expect_success(peer);
}

static tx_nccl nccl;
static ncclUniqueId callers_id;

// The communicator has the GPUs the other way round.
static bool sum_by_communicator(int rank) {
  CUcontext context;
  ncclComm_t communicator;
  test_driver.cuDevicePrimaryCtxRetain(&context, !rank);
  test_driver.cuCtxPushCurrent(context);
  return !nccl.ncclCommInitRankConfig(&communicator, 2, callers_id, rank, NULL) &&
         !tx_join_communicator(program, communicator) && gets_the_sum(rank) &&
         !strcmp(tx_device(program), rank ? "cuda:0" : "cuda:1");
}

Test(ranks, join_by_a_communicator) {
  test_open_gpu();
  tx_load_nccl(&test_context, &nccl);
  nccl.ncclGetUniqueId(&callers_id);
  pid_t peer = start_peer(sum_by_communicator);
  cr_assert(sum_by_communicator(0), "%s", tx_message(program));
  expect_success(peer);
}

Test(ranks, with_no_id_give_shapes_but_do_not_run) {
  tx_info info = {.size = sizeof info};
  int results;
  OK(tx_join(program, 1, 2, NULL) || tx_output_count(program, &results) || tx_input_info(program, 0, &info));
  cr_expect(info.shape && info.shape[0] == 2 && info.whole_shape[0] == 4 && info.first[0] == 2);
  OK(client_bind("x", TX_HOST, whole, 2));
  REFUSED(tx_run(program), TX_ERROR_USAGE, "with no id");
}

Test(ranks, refuse_a_bad_join) {
  REFUSED(tx_join(program, 2, 2, NULL), TX_ERROR_USAGE, "no rank 2 among 2");
  REFUSED(tx_join(program, 0, 2, &(tx_id){{0}}), TX_ERROR_USAGE, "not one that tx_make_id gave");
  OK(client_bind("x", TX_HOST, whole, 4) || tx_prepare(program));
  REFUSED(tx_join(program, 0, 2, NULL), TX_ERROR_USAGE, "before it is prepared");
  cr_expect_eq(tx_sim_call_count("tx_load_nccl"), 0, "one rank needs no NCCL");
}

Test(ranks, never_fall_back_to_the_cpu) {
  client_options.device = "auto";
  client_compile("mesh data; input x: f32[4 in data]; output y = total(x)");
  OK(tx_make_id(program, 0, &id) || tx_join(program, 0, 2, &id) || client_bind("x", TX_HOST, whole, 2));
  tx_sim_fail_calls_from("tx_load_driver", 1, 0);
  REFUSED(tx_run(program), TX_ERROR_DEVICE, "no NVIDIA driver");
}
