// NCCL's functions. Those that only ask or abort do not take the driver's lock.
#include "tests/sim/nccl.h"

#include "tests/sim/boundary.h"
#include "tests/sim/driver.h"
#include "tests/sim/queue.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { VERSION = 22809, POLLS_OF_A_CALL = 2 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ncclComm_t communicators;

static _Thread_local struct {
  int depth, failure;
  CUstream stream;
  tx_sim_group *group;
} open_group;

void tx_sim_lock_communicators(void) { pthread_mutex_lock(&lock); }
void tx_sim_unlock_communicators(void) { pthread_mutex_unlock(&lock); }
ncclComm_t tx_sim_communicators(void) { return communicators; }

int tx_sim_fail_communicator(ncclComm_t communicator, int result, const char *format, ...) {
  if (communicator->failure)
    return communicator->failure;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(communicator->reason, sizeof communicator->reason, format, arguments);
  va_end(arguments);
  if (result != ncclRemoteError)
    tx_sim_complain(result, "NCCL, rank %d of %d: %s", communicator->rank, communicator->count,
                    communicator->reason);
  return communicator->failure = result;
}

// ---- What every call goes through

static int begin_call(const char *function) {
  tx_sim_enter();
  tx_sim_lock_communicators();
  return tx_sim_count_call(function);
}

static void end_call(const int *refusal) {
  (void)refusal;
  tx_sim_unlock_communicators();
  tx_sim_leave();
}

#define NCCL_ENTER() __attribute__((cleanup(end_call))) const int refusal = begin_call(__func__)
#define NCCL_CALL() \
  NCCL_ENTER();     \
  if (refusal)      \
  return refusal

static int check_alive(ncclComm_t communicator, const char *function) {
  ncclComm_t known = communicators;
  while (known && known != communicator)
    known = known->next;
  if (known && known->link)
    return ncclSuccess;
  return tx_sim_complain(ncclInvalidArgument, "%s of %s", function,
                         known ? "a communicator that was destroyed or aborted"
                               : "what is not a communicator");
}

static int state_of(ncclComm_t communicator) {
  if (communicator->failure)
    return communicator->failure;
  return communicator->connected && !communicator->polls_left ? ncclSuccess : ncclInProgress;
}

static int check_ready(ncclComm_t communicator, const char *function) {
  if (check_alive(communicator, function))
    return ncclInvalidArgument;
  if (state_of(communicator) == ncclInProgress)
    return tx_sim_complain(ncclInvalidArgument, "%s of a communicator that is still in progress", function);
  return communicator->failure;
}

static int start_progress(ncclComm_t communicator, CUstream stream) {
  communicator->polls_left = communicator->blocks ? 0 : POLLS_OF_A_CALL;
  communicator->busy_stream = stream;
  return state_of(communicator);
}

int tx_sim_check_settled(CUstream stream, const char *function) {
  bool is_busy = false;
  tx_sim_lock_communicators();
  for (ncclComm_t each = communicators; each; each = each->next)
    is_busy |= stream && each->link && each->busy_stream == stream && state_of(each) == ncclInProgress;
  tx_sim_unlock_communicators();
  return is_busy ? tx_sim_complain(TX_SIM_INVALID_VALUE, "%s while NCCL is still in progress on that stream",
                                   function)
                 : CUDA_SUCCESS;
}

// ---- Communicators

static int ncclGetVersion(int *version) {
  NCCL_CALL();
  *version = VERSION;
  return ncclSuccess;
}

static int ncclGetUniqueId(ncclUniqueId *id) {
  NCCL_CALL();
  tx_sim_make_id(id);
  return ncclSuccess;
}

static int poll_state(ncclComm_t communicator) {
  if (!communicator->connected && !communicator->failure)
    tx_sim_poll_link(communicator);
  communicator->polls_left -= communicator->polls_left > 0;
  return state_of(communicator);
}

static int ncclCommInitRankConfig(ncclComm_t *communicator, int count, ncclUniqueId id, int rank,
                                  ncclConfig_t *configuration) {
  NCCL_CALL();
  if (rank < 0 || rank >= count || count > TX_SIM_MOST_RANKS)
    return tx_sim_complain(ncclInvalidArgument, "%s: rank %d of %d", __func__, rank, count);
  if (configuration &&
      (configuration->magic != NCCL_CONFIG_MAGIC || configuration->size != sizeof *configuration))
    return tx_sim_complain(ncclInvalidArgument, "%s: the configuration is not initialised", __func__);
  if (tx_sim_current_device() < 0)
    return tx_sim_complain(ncclInvalidUsage, "%s with no current context", __func__);
  ncclComm_t made = *communicator = tx_sim_new_resource(sizeof *made);
  *made = (struct ncclComm){communicators, rank, count, tx_sim_current_device(),
                            .blocks = !configuration || configuration->blocking};
  communicators = made;
  tx_sim_open_link(made, &id);
  while (made->blocks && poll_state(made) == ncclInProgress) {
    tx_sim_unlock_communicators();
    usleep(1000);
    tx_sim_lock_communicators();
  }
  const int state = start_progress(made, NULL);
  return made->blocks ? state : ncclInProgress;
}

static int ncclCommGetAsyncError(ncclComm_t communicator, int *result) {
  NCCL_CALL();
  if (check_alive(communicator, __func__))
    return ncclInvalidArgument;
  *result = poll_state(communicator);
  return ncclSuccess;
}

#define DEFINE_QUERY(function, field)                         \
  static int function(ncclComm_t communicator, int *answer) { \
    NCCL_CALL();                                              \
    const int result = check_ready(communicator, __func__);   \
    if (!result)                                              \
      *answer = communicator->field;                          \
    return result;                                            \
  }
DEFINE_QUERY(ncclCommCount, count)
DEFINE_QUERY(ncclCommUserRank, rank)
DEFINE_QUERY(ncclCommCuDevice, device)

// The driver's lock comes first, so this lets go of its own meanwhile.
static int flush(ncclComm_t communicator, const char *function) {
  if (communicator->captured)
    return tx_sim_complain(ncclInvalidUsage,
                           "%s would wait for ever, since a graph still has the communicator", function);
  if (communicator->queued) {
    tx_sim_unlock_communicators();
    tx_sim_finish_all();
    tx_sim_lock_communicators();
  }
  return check_alive(communicator, function);
}

static int ncclCommFinalize(ncclComm_t communicator) {
  NCCL_CALL();
  int result = check_ready(communicator, __func__);
  if (result || (result = flush(communicator, __func__)))
    return result;
  communicator->finalized = true;
  return start_progress(communicator, NULL);
}

static void release(ncclComm_t communicator) {
  tx_sim_close_link(communicator);
  tx_sim_count_resources(-1);
}

static int ncclCommDestroy(ncclComm_t communicator) {
  NCCL_ENTER();
  int result = check_ready(communicator, __func__);
  if (result || (result = flush(communicator, __func__)))
    return result;
  release(communicator);
  return refusal;
}

static int ncclCommAbort(ncclComm_t communicator) {
  NCCL_ENTER();
  if (check_alive(communicator, __func__))
    return ncclInvalidArgument;
  release(communicator);
  return refusal;
}

// ---- Groups and their operations

static int launch(const tx_sim_group *group, CUstream stream) {
  int result = ncclSuccess;
  tx_sim_enqueue(stream, (tx_sim_work){.kind = TX_SIM_COLLECTIVE, .group = (tx_sim_group *)group});
  tx_sim_lock_communicators();
  for (int k = 0; k < group->count; k++) {
    const int state = start_progress(group->operations[k].communicator, stream);
    result = state ? state : result;
  }
  tx_sim_unlock_communicators();
  return result;
}

static int close_group(int failure) {
  open_group.failure = open_group.failure ? open_group.failure : failure;
  if (--open_group.depth > 0)
    return failure;
  int result = open_group.failure;
  if (!result && open_group.group)
    result = launch(open_group.group, open_group.stream);
  free(open_group.group);
  open_group.group = NULL;
  open_group.failure = ncclSuccess;
  return result;
}

static int ncclGroupStart(void) {
  NCCL_CALL();
  open_group.depth++;
  return ncclSuccess;
}

static int ncclGroupEnd(void) {
  ENTER(NOTHING);
  return open_group.depth ? close_group(refusal)
                          : tx_sim_complain(ncclInvalidUsage, "%s with no group", __func__);
}

static int check_call(const char *function, const tx_sim_operation *operation, int reduction,
                      CUstream stream) {
  tx_sim_lock_communicators();
  const int result = check_ready(operation->communicator, function);
  tx_sim_unlock_communicators();
  if (result)
    return result;
  if (operation->communicator->finalized)
    return tx_sim_complain(ncclInvalidUsage, "%s of a communicator that was finalized", function);
  if (reduction != ncclSum || (open_group.group && stream != open_group.stream))
    return tx_sim_complain(ncclInvalidArgument, "%s: only sums, and one stream for a group, are simulated",
                           function);
  return tx_sim_check_operation(operation);
}

static void append(const tx_sim_operation *operation, CUstream stream) {
  const int count = open_group.group ? open_group.group->count : 0;
  tx_sim_group *group = realloc(open_group.group, sizeof *group + (count + 1) * sizeof *operation);
  tx_sim_require(group, "allocate memory");
  group->operations[count] = *operation;
  group->count = count + 1;
  open_group.group = group;
  open_group.stream = stream;
}

// A call outside a group is a group of its own.
static int call(const char *function, tx_sim_operation operation, int reduction, CUstream stream) {
  __attribute__((cleanup(tx_sim_end_call))) const int refusal = tx_sim_begin_call(function, NOTHING);
  const int result = refusal ? refusal : check_call(function, &operation, reduction, stream);
  open_group.depth++;
  if (!result)
    append(&operation, stream);
  return close_group(result);
}

static int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation,
                         ncclComm_t communicator, CUstream stream) {
  return call(__func__, (tx_sim_operation){{TX_SIM_ALL_REDUCE, type, count}, communicator, from, to, 0},
              operation, stream);
}

static int ncclReduceScatter(const void *from, void *to, size_t count, int type, int operation,
                             ncclComm_t communicator, CUstream stream) {
  return call(__func__, (tx_sim_operation){{TX_SIM_REDUCE_SCATTER, type, count}, communicator, from, to, 0},
              operation, stream);
}

static int ncclAllGather(const void *from, void *to, size_t count, int type, ncclComm_t communicator,
                         CUstream stream) {
  return call(__func__, (tx_sim_operation){{TX_SIM_ALL_GATHER, type, count}, communicator, from, to, 0},
              ncclSum, stream);
}

static int ncclSend(const void *from, size_t count, int type, int peer, ncclComm_t communicator,
                    CUstream stream) {
  return call(__func__, (tx_sim_operation){{TX_SIM_SEND, type, count}, communicator, from, NULL, peer},
              ncclSum, stream);
}

static int ncclRecv(void *to, size_t count, int type, int peer, ncclComm_t communicator, CUstream stream) {
  return call(__func__, (tx_sim_operation){{TX_SIM_RECEIVE, type, count}, communicator, NULL, to, peer},
              ncclSum, stream);
}

// ---- Words

static const char *ncclGetErrorString(int result) {
  switch (result) {
  case ncclSuccess: return "no error";
  case ncclSystemError: return "unhandled system error";
  case ncclInvalidArgument: return "invalid argument";
  case ncclInvalidUsage: return "invalid usage";
  case ncclRemoteError: return "remote process exited or there was a network error";
  case ncclInProgress: return "NCCL operation in progress";
  default: return "unknown result code";
  }
}

// Like NCCL's, it does not look at its argument.
static const char *ncclGetLastError(ncclComm_t communicator) {
  (void)communicator;
  NCCL_ENTER();
  (void)refusal;
  for (ncclComm_t each = communicators; each; each = each->next)
    if (each->failure)
      return each->reason;
  return "";
}

const char *tx_load_nccl(tx_context *context, tx_nccl *nccl) {
  if (tx_sim_count_call(__func__))
    tx_fail(context, TX_ERROR_DEVICE, "NCCL was not found (simulated)");
  *nccl = (tx_nccl){TX_NCCL_FUNCTIONS(TX_SIM_AS_ENTRY) TX_SIM_AS_ENTRY(ncclGetErrorString, )
                        TX_SIM_AS_ENTRY(ncclGetLastError, )};
  return "the simulator's NCCL";
}
