#include "runtime/ranks/meeting.h"
#include "base/work.h"
#include "frontend/text.h"
#include "runtime/cache/cache.h"
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

// ---- Launchers

// Names of variables. A launcher may run under one that is further down.
static const struct {
  const char *rank, *count, *local_rank, *local_count, *hosts, *job[4];
} launchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
     .job = {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"}},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     .job = {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_hnp_uri"}},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", .hosts = "SLURM_STEP_NUM_NODES",
     .job = {"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

// -1 if it is not set.
static int number_in(tx_context *context, const char *variable) {
  const char *text = variable ? secure_getenv(variable) : NULL;
  uint64_t number = 0;
  if (text && (!tx_read_integer(text, &number) || number > INT32_MAX))
    TX_MISUSE(context, "%s must be a whole number, not `%s`", variable, tx_printable(context, text));
  return text ? (int)number : -1;
}

static const char *job_of(tx_context *context, int launcher) {
  const char *job = launchers[launcher].rank;
  for (int k = 0; k < TX_COUNT(launchers->job) && launchers[launcher].job[k]; k++) {
    const char *value = secure_getenv(launchers[launcher].job[k]);
    job = tx_format(context, "%s %s", job, value ? value : "");
  }
  return job;
}

bool tx_find_launcher(tx_context *context, tx_meeting *meeting) {
  for (int k = 0; k < TX_COUNT(launchers); k++) {
    if (!secure_getenv(launchers[k].rank) || !secure_getenv(launchers[k].count))
      continue;
    int rank = number_in(context, launchers[k].rank), count = number_in(context, launchers[k].count),
        local_rank = number_in(context, launchers[k].local_rank),
        local_count = number_in(context, launchers[k].local_count);
    bool is_across_hosts =
        (local_count >= 0 && local_count < count) || number_in(context, launchers[k].hosts) > 1;
    *meeting = (tx_meeting){rank, count, local_rank < 0 ? rank : local_rank,
                            .id.is_across_hosts = is_across_hosts, .job = job_of(context, k)};
    return true;
  }
  return false;
}

// ---- NCCL's environment

bool tx_shares_one_gpu(void) {
  const char *value = secure_getenv("TX_SHARE_GPU");
  return value && strcmp(value, "1") == 0;
}

// NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
void tx_confine_nccl(int rank, bool is_across_hosts) {
  if (!is_across_hosts)
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  char host[32];
  snprintf(host, sizeof host, "rank%d", rank);
  if (tx_shares_one_gpu())
    setenv("NCCL_HOSTID", host, 1);
}

// ---- The id's file. Rank 0 holds a lock on it, which tells it from one that a job before has left behind.

// The programs of a process meet in the same order on all ranks.
static const char *path_of_id(tx_context *context, const tx_meeting *meeting) {
  static atomic_int meetings;
  const char *folder = secure_getenv("TX_RENDEZVOUS");
  tx_key key = {0};
  tx_key_add_text(&key, meeting->job);
  return tx_format(context, "%s/.tx-id-%016" PRIx64 "-%d", folder && *folder ? folder : ".",
                   (uint64_t)key.low, atomic_fetch_add(&meetings, 1));
}

typedef struct {
  const char *path;
  int descriptor;
} posted_id;

static void withdraw(void *argument) {
  const posted_id *posted = argument;
  unlink(posted->path);
  close(posted->descriptor);
}

void tx_post_id(tx_context *context, const tx_meeting *meeting) {
  posted_id *posted = TX_NEW(context, posted_id);
  posted->path = path_of_id(context, meeting);
  unlink(posted->path);
  posted->descriptor = open(posted->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (posted->descriptor >= 0) {
    tx_defer(context, withdraw, posted);
    flock(posted->descriptor, LOCK_EX);
  }
  if (posted->descriptor < 0 ||
      write(posted->descriptor, &meeting->id, sizeof meeting->id) != sizeof meeting->id ||
      fsync(posted->descriptor) != 0)
    TX_MISUSE(
        context,
        "cannot write %s, by which the ranks meet: %m\nhint: set TX_RENDEZVOUS to a folder that all share",
        posted->path);
}

// Another user's file could lead to that user's process. A file system without locks leaves only the
// time-out.
static bool read_id(const char *path, tx_meeting_id *id) {
  int descriptor = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0)
    return false;
  struct stat facts;
  bool is_read = fstat(descriptor, &facts) == 0 && facts.st_uid == geteuid() && facts.st_size == sizeof *id &&
                 flock(descriptor, LOCK_SH | LOCK_NB) != 0 && read(descriptor, id, sizeof *id) == sizeof *id;
  close(descriptor);
  return is_read;
}

void tx_await_id(tx_context *context, tx_meeting *meeting, double timeout) {
  enum { POLL_MICROSECONDS = 20000 };
  const char *path = path_of_id(context, meeting);
  for (double deadline = tx_now() + 1000 * timeout; !read_id(path, &meeting->id); usleep(POLL_MICROSECONDS))
    if (tx_now() > deadline)
      TX_REFUSE(context, TX_ERROR_DEVICE,
                "rank 0 did not write %s within %g s\n"
                "hint: all ranks must see that folder; TX_RENDEZVOUS names another",
                path, timeout);
}
