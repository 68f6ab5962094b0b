// --gpus: this process forks one for each GPU, once the program and its inputs are loaded and before CUDA is
// started. It then only watches them, and ends all as soon as one fails.
#include "cli/command.h"
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { GRACE_SECONDS = 5 };

// ---- A rank

// Rank 0 sends one copy for each of the others. A pipe never divides so short a write.
static tx_id share_id(const tx_command *command, const int *pipe_ends) {
  tx_id id;
  bool is_shared = true;
  if (command->rank == 0)
    tx_command_require(command, tx_make_id(command->program, 0, &id));
  for (int other = 1; command->rank == 0 && other < command->ranks; other++)
    is_shared &= write(pipe_ends[1], &id, sizeof id) == sizeof id;
  close(pipe_ends[1]);
  if (command->rank > 0)
    is_shared = TEMP_FAILURE_RETRY(read(pipe_ends[0], &id, sizeof id)) == sizeof id;
  close(pipe_ends[0]);
  if (!is_shared)
    TX_REFUSE(command->context, TX_ERROR_DEVICE, "the ranks could not pass their id on");
  return id;
}

static void become_rank(tx_command *command, int rank, pid_t parent, const int *pipe_ends) {
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != parent)
    raise(SIGTERM);
  command->rank = rank;
  command->is_forked = true;
  if (rank > 0) {
    tx_keep_quiet();
    command->writes.first = NULL; // only rank 0 writes the files
  }
  tx_inspect_require_gpus(command->context, command->ranks);
  tx_id id = share_id(command, pipe_ends);
  tx_command_require(command, tx_join(command->program, rank, command->ranks, &id));
}

// ---- Their parent

typedef struct {
  tx_command *command;
  pid_t *ranks; // 0 once it has ended
  int running;
  bool is_ending;
  int killed, by_signal; // the rank that was first, or -1
} rank_processes;

static void signal_ranks(rank_processes *all, int number) {
  all->is_ending = true;
  for (int rank = 0; rank < all->command->ranks; rank++)
    if (all->ranks[rank] > 0)
      kill(all->ranks[rank], number);
}

static void collect(rank_processes *all) {
  bool has_failed = false;
  for (int rank = 0, status; rank < all->command->ranks; rank++) {
    if (all->ranks[rank] <= 0 || waitpid(all->ranks[rank], &status, WNOHANG) <= 0)
      continue;
    all->ranks[rank] = 0;
    all->running--;
    has_failed |= status != 0;
    if (WIFEXITED(status))
      atomic_compare_exchange_strong(all->command->first_failure, &(int){0}, WEXITSTATUS(status));
    else if (all->killed < 0 &&
             (!all->is_ending || (WTERMSIG(status) != SIGTERM && WTERMSIG(status) != SIGKILL)))
      all->killed = rank, all->by_signal = WTERMSIG(status);
  }
  if (has_failed && !all->is_ending)
    signal_ranks(all, SIGTERM);
}

// Gives the signal by which this process was asked to end meanwhile, or 0.
static int supervise(rank_processes *all, const sigset_t *awaited) {
  int ending = 0;
  while (all->running > 0) {
    int number = all->is_ending ? sigtimedwait(awaited, NULL, &(struct timespec){.tv_sec = GRACE_SECONDS})
                                : sigwaitinfo(awaited, NULL);
    if (number < 0 && all->is_ending)
      signal_ranks(all, SIGKILL);
    if (number > 0 && number != SIGCHLD)
      signal_ranks(all, SIGTERM), ending = number;
    collect(all);
  }
  return ending;
}

static sigset_t awaited_signals(void) {
  static const int numbers[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT};
  sigset_t awaited;
  sigemptyset(&awaited);
  signal(SIGCHLD, SIG_DFL); // or the ranks' statuses would be lost
  for (int k = 0; k < TX_COUNT(numbers); k++) {
    struct sigaction action;
    if (sigaction(numbers[k], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
      sigaddset(&awaited, numbers[k]);
  }
  return awaited;
}

static void share_memory(tx_command *command, int *pipe_ends) {
  void *memory = mmap(NULL, sizeof(atomic_int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED || pipe(pipe_ends) != 0)
    TX_REFUSE(command->context, TX_ERROR_DEVICE, "cannot start the ranks: %m");
  command->first_failure = memory;
}

bool tx_command_fork_ranks(tx_command *command) {
  rank_processes all = {command, TX_NEW_ARRAY(command->context, pid_t, command->ranks), .killed = -1};
  int pipe_ends[2];
  share_memory(command, pipe_ends);
  sigset_t awaited = awaited_signals(), old;
  sigprocmask(SIG_BLOCK, &awaited, &old);
  for (pid_t parent = getpid(), child; all.running < command->ranks && (child = fork()) >= 0;) {
    if (child == 0) {
      sigprocmask(SIG_SETMASK, &old, NULL);
      become_rank(command, all.running, parent, pipe_ends);
      return true;
    }
    all.ranks[all.running++] = child;
  }
  int started = all.running;
  close(pipe_ends[0]);
  close(pipe_ends[1]);
  if (started < command->ranks)
    signal_ranks(&all, SIGTERM);
  int ending = supervise(&all, &awaited);
  tx_atomic_abandon(&command->writes); // what rank 0 has left, if it was killed
  command->writes.first = NULL;
  sigprocmask(SIG_SETMASK, &old, NULL);
  if (ending || all.by_signal == SIGPIPE || all.by_signal == SIGINT)
    raise(ending ? ending : all.by_signal);
  if (started < command->ranks)
    TX_REFUSE(command->context, TX_ERROR_DEVICE, "only %d of the %d ranks could be started", started,
              command->ranks);
  if (all.killed >= 0)
    TX_REFUSE(command->context, TX_ERROR_DEVICE,
              "rank %d was ended by signal %d (%s), and so the others were too", all.killed, all.by_signal,
              strsignal(all.by_signal));
  return false;
}

// ---- Either way of starting

void tx_command_join(tx_command *command) {
  const tx_arguments *arguments = &command->arguments;
  tx_inspect_bind_whole(command->program);
  if (arguments->gpus)
    tx_command_require(command, tx_join(command->program, 0, arguments->gpus, NULL));
  else if (arguments->action == TX_ACTION_RUN)
    tx_command_require(command, tx_join_launcher(command->program));
  tx_command_require(command, tx_rank(command->program, &command->rank, &command->ranks));
  if (command->rank > 0)
    tx_keep_quiet();
}
