#include "runtime/ranks/world.h"
#include <stdlib.h>
#include <string.h>

enum { EVERYONE = 0, USUAL_TIMEOUT = 600, PIECE_BYTES = 1 << 20 /* of each rank, in an exchange */ };

const tx_nccl *tx_use_nccl(tx_world *world) {
  if (!world->nccl.ncclGetLastError)
    tx_load_nccl(world->host->context, &world->nccl);
  return &world->nccl;
}

static void require_success(const tx_world *world, int result, const char *doing) {
  if (result != ncclSuccess && result != ncclInProgress)
    TX_REFUSE(world->host->context, TX_ERROR_DEVICE, "NCCL failed %s: %s\nnote: %s", doing,
              world->nccl.ncclGetErrorString(result), world->nccl.ncclGetLastError(NULL));
}

static ncclUniqueId unique_id(tx_world *world) {
  ncclUniqueId id;
  require_success(world, tx_use_nccl(world)->ncclGetUniqueId(&id), "to make an id");
  return id;
}

tx_meeting_id tx_new_meeting_id(tx_world *world, bool is_across_hosts) {
  tx_confine_nccl(0, is_across_hosts);
  return (tx_meeting_id){unique_id(world), TX_ID_MARK, is_across_hosts};
}

// ---- Connecting

typedef struct {
  ncclUniqueId id;
  int rank, count;
} membership;

// It does not block, since nothing could end a call that waits for a rank which never comes.
static int initialise(const tx_nccl *nccl, ncclComm_t *communicator, const void *argument) {
  const membership *member = argument;
  ncclConfig_t configuration = {.size = sizeof configuration,
                                .magic = NCCL_CONFIG_MAGIC,
                                .version = TX_OLDEST_NCCL,
                                .cgaClusterSize = NCCL_CONFIG_UNDEF_INT,
                                .minCTAs = NCCL_CONFIG_UNDEF_INT,
                                .maxCTAs = NCCL_CONFIG_UNDEF_INT,
                                .splitShare = NCCL_CONFIG_UNDEF_INT};
  return nccl->ncclCommInitRankConfig(communicator, member->count, member->id, member->rank, &configuration);
}

static int add_group(tx_world *world, int stride, membership member) {
  tx_context *context = world->host->context;
  int number = world->group_count;
  if (number == TX_MOST_COMMUNICATORS)
    TX_MISUSE(context, "the mesh has changed its shape too often\nhint: compile the program anew");
  tx_call_nccl(context, &world->watchdog, number, initialise, &member);
  tx_require_ranks(context, &world->watchdog);
  world->groups[number].stride = stride;
  world->groups[number].size = member.count;
  return world->group_count++;
}

static double timeout_of(const tx_host *host) {
  const char *text = secure_getenv("TX_TIMEOUT");
  if (host->options.timeout > 0 || !text || !*text)
    return host->options.timeout > 0 ? host->options.timeout : USUAL_TIMEOUT;
  char *end;
  double seconds = strtod(text, &end);
  if (*end || !(seconds > 0))
    TX_MISUSE(host->context, "TX_TIMEOUT must be a number of seconds, not `%s`",
              tx_printable(host->context, text));
  return seconds;
}

// The caller's communicator is the caller's to abort, so this one wait has no time-out.
static void pass_id_on(tx_world *world) {
  tx_context *context = world->host->context;
  tx_gpu *gpu = world->gpu;
  tx_meeting *meeting = &world->meeting;
  ncclUniqueId own = meeting->rank == 0 ? unique_id(world) : (ncclUniqueId){{0}};
  CUdeviceptr all = world->staging + PIECE_BYTES;
  tx_gpu_upload(context, gpu, world->staging, &own, sizeof own, gpu->stream);
  int state = world->nccl.ncclAllGather((void *)world->staging, (void *)all, sizeof own, ncclUint8,
                                        meeting->communicator, gpu->stream);
  while (state == ncclInProgress)
    require_success(world, world->nccl.ncclCommGetAsyncError(meeting->communicator, &state),
                    "on the communicator");
  require_success(world, state, "on the communicator");
  tx_gpu_download(context, gpu, &meeting->id.nccl, all, sizeof own);
}

static void meet(tx_context *context, void *argument) {
  tx_world *world = argument;
  tx_meeting *meeting = &world->meeting;
  if (meeting->communicator) {
    pass_id_on(world);
  } else if (meeting->job && meeting->rank == 0) {
    meeting->id = tx_new_meeting_id(world, meeting->id.is_across_hosts);
    tx_post_id(context, meeting);
  } else if (meeting->job) {
    tx_await_id(context, meeting, world->watchdog.timeout);
  }
  add_group(world, 0, (membership){meeting->id.nccl, meeting->rank, meeting->count});
}

// The staging is no part of the program's memory, and so of its limit.
static void connect_ranks(tx_world *world) {
  tx_context *context = world->host->context;
  const tx_meeting *meeting = &world->meeting;
  if (world->is_connected)
    return;
  if (!meeting->communicator && !meeting->job && meeting->id.mark != TX_ID_MARK)
    TX_MISUSE(context, "the program has joined %d ranks with no id, so it cannot run", meeting->count);
  if (!meeting->communicator)
    tx_confine_nccl(meeting->rank, meeting->id.is_across_hosts);
  if (!world->watchdog.is_running) {
    world->watchdog = (tx_watchdog){tx_use_nccl(world), .timeout = timeout_of(world->host)};
    tx_start_watchdog(context, &world->watchdog);
  }
  if (!world->stream)
    TX_CUDA(context, world->gpu, cuStreamCreate, &world->stream, CU_STREAM_NON_BLOCKING);
  if (!world->staging)
    TX_CUDA(context, world->gpu, cuMemAlloc, &world->staging, (size_t)(1 + meeting->count) * PIECE_BYTES);
  tx_scoped(context, meet, world);
  world->is_connected = true;
}

int tx_find_group(tx_world *world, int stride, int size) {
  for (int k = 0; k < world->group_count; k++)
    if (world->groups[k].stride == stride && world->groups[k].size == size)
      return k;
  connect_ranks(world);
  int rank = world->meeting.rank, place = rank / stride % size;
  ncclUniqueId own = place == 0 ? unique_id(world) : (ncclUniqueId){{0}},
               *all = TX_NEW_ARRAY(world->host->context, ncclUniqueId, world->meeting.count);
  tx_exchange(world, &own, sizeof own, all);
  return add_group(world, stride, (membership){all[rank - place * stride], place, size});
}

void tx_leave_world(tx_world *world) {
  tx_stop_watchdog(&world->watchdog);
  if (world->staging)
    world->gpu->driver.cuMemFree(world->staging);
  if (world->stream)
    world->gpu->driver.cuStreamDestroy(world->stream);
}

// ---- What the hosts tell each other

typedef struct {
  const tx_world *world;
  size_t bytes;
} piece;

static int gather_piece(const tx_nccl *nccl, ncclComm_t *communicator, const void *argument) {
  const piece *own = argument;
  CUdeviceptr staging = own->world->staging;
  return nccl->ncclAllGather((void *)staging, (void *)(staging + PIECE_BYTES), own->bytes, ncclUint8,
                             *communicator, own->world->gpu->stream);
}

void tx_exchange(tx_world *world, const void *own, size_t bytes, void *all) {
  tx_context *context = world->host->context;
  tx_gpu *gpu = world->gpu;
  connect_ranks(world);
  for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
    size_t length = TX_MIN(bytes - done, (size_t)PIECE_BYTES);
    tx_gpu_upload(context, gpu, world->staging, (const char *)own + done, length, gpu->stream);
    tx_call_nccl(context, &world->watchdog, EVERYONE, gather_piece, &(piece){world, length});
    tx_gpu_finish(context, gpu);
    tx_require_ranks(context, &world->watchdog);
    for (size_t rank = 0; all && rank < (size_t)world->meeting.count; rank++)
      tx_gpu_download(context, gpu, (char *)all + rank * bytes + done,
                      world->staging + PIECE_BYTES + rank * length, length);
  }
}

void tx_broadcast(tx_world *world, void *data, size_t bytes) {
  char *all = tx_allocate(world->host->context, (size_t)world->meeting.count, bytes);
  tx_exchange(world, data, bytes, all);
  memcpy(data, all, bytes);
}
