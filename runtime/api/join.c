// Making a program one rank among several. Joining only records; the ranks connect once they are prepared.
#include "runtime/program/program.h"
#include <string.h>

_Static_assert(sizeof(tx_id) == sizeof(tx_meeting_id), "a tx_id holds just that");

typedef struct {
  bool is_across_hosts;
  tx_id *id;
} id_request;

static void make_id(tx_program *program, void *argument) {
  const id_request *request = argument;
  tx_require_argument(&program->host, request->id, "the id's address");
  tx_meeting_id id = tx_new_meeting_id(&program->device.world, request->is_across_hosts);
  memcpy(request->id, &id, sizeof id);
}

tx_status tx_make_id(tx_program *program, int across_hosts, tx_id *id) {
  return tx_call(program, make_id, &(id_request){across_hosts != 0, id});
}

static void join(tx_program *program, tx_meeting meeting) {
  tx_context *context = program->host.context;
  if (program->device.name)
    TX_MISUSE(context, "a program must join the other ranks before it is prepared");
  if (meeting.rank < 0 || meeting.rank >= meeting.count)
    TX_MISUSE(context, "there is no rank %d among %d", meeting.rank, meeting.count);
  if (meeting.count > 1 && !program->device.may_be_gpu)
    TX_MISUSE(context, "several ranks run only on GPUs, and the device is `cpu`");
  program->device.world.meeting = meeting;
  program->bindings.rank = meeting.rank;
  program->bindings.ranks = meeting.count;
  tx_invalidate(&program->bindings, TX_STALE_GRAPH);
}

typedef struct {
  int rank, count;
  const tx_id *id;
} join_request;

static void join_by_id(tx_program *program, void *argument) {
  const join_request *request = argument;
  tx_meeting meeting = {request->rank, request->count, .local_rank = request->rank};
  if (request->id)
    memcpy(&meeting.id, request->id, sizeof meeting.id);
  if (request->id && meeting.id.mark != TX_ID_MARK)
    TX_MISUSE(program->host.context, "the id is not one that tx_make_id gave");
  join(program, meeting);
}

tx_status tx_join(tx_program *program, int rank, int count, const tx_id *id) {
  return tx_call(program, join_by_id, &(join_request){rank, count, id});
}

static void join_by_communicator(tx_program *program, void *communicator) {
  tx_require_argument(&program->host, communicator, "the communicator");
  const tx_nccl *nccl = tx_use_nccl(&program->device.world);
  tx_meeting meeting = {.communicator = communicator};
  if (nccl->ncclCommUserRank(communicator, &meeting.rank) != ncclSuccess ||
      nccl->ncclCommCount(communicator, &meeting.count) != ncclSuccess ||
      nccl->ncclCommCuDevice(communicator, &meeting.local_rank) != ncclSuccess)
    TX_MISUSE(program->host.context, "NCCL does not take the communicator: %s", nccl->ncclGetLastError(NULL));
  join(program, meeting);
}

tx_status tx_join_communicator(tx_program *program, void *communicator) {
  return tx_call(program, join_by_communicator, communicator);
}

static void join_by_launcher(tx_program *program, void *argument) {
  (void)argument;
  tx_meeting meeting;
  if (!tx_module_has_mesh(program->source.module) || !tx_find_launcher(program->host.context, &meeting))
    return;
  meeting.job = tx_format(&program->host.lasting, "%s", meeting.job);
  join(program, meeting);
}

tx_status tx_join_launcher(tx_program *program) { return tx_call(program, join_by_launcher, NULL); }

static void tell_rank(tx_program *program, void *argument) {
  int *const *answers = argument;
  tx_require_argument(&program->host, answers[0], "the rank's address");
  tx_require_argument(&program->host, answers[1], "the count's address");
  *answers[0] = program->bindings.rank;
  *answers[1] = TX_MAX(program->bindings.ranks, 1);
}

tx_status tx_rank(tx_program *program, int *rank, int *count) {
  return tx_call(program, tell_rank, (int *[]){rank, count});
}
