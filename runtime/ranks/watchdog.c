#include "runtime/ranks/watchdog.h"
#include "base/work.h"
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WATCH_MILLISECONDS = 100, POLL_MICROSECONDS = 20, CLOSING_SECONDS = 10 };

static struct timespec after(long milliseconds) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  long nanoseconds = time.tv_nsec + milliseconds % 1000 * 1000000;
  return (struct timespec){time.tv_sec + milliseconds / 1000 + nanoseconds / 1000000000,
                           nanoseconds % 1000000000};
}

// Signals are for the caller's threads.
static int start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
  sigset_t all, old;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &old);
  int error = pthread_create(thread, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &old, NULL);
  return error;
}

// ---- Closing. NCCL may wait there for other ranks, or for a graph of the caller's to be destroyed. So each
// communicator has a thread for it, which may outlive the program.

typedef struct {
  tx_nccl nccl;
  ncclComm_t communicator;
  bool aborts;
} closer;

// Finalising lets what this rank has yet to send arrive.
static void *close_communicator(void *argument) {
  closer own = *(closer *)argument;
  free(argument);
  int state = own.aborts ? ncclRemoteError : own.nccl.ncclCommFinalize(own.communicator);
  while (state == ncclInProgress && own.nccl.ncclCommGetAsyncError(own.communicator, &state) == ncclSuccess)
    usleep(1000);
  (state == ncclSuccess ? own.nccl.ncclCommDestroy : own.nccl.ncclCommAbort)(own.communicator);
  return NULL;
}

static void close_all(tx_watchdog *watchdog) {
  for (int k = 0; k < watchdog->count; k++) {
    closer *own = watchdog->communicators[k] ? malloc(sizeof *own) : NULL;
    if (own)
      *own = (closer){*watchdog->nccl, watchdog->communicators[k], watchdog->failure[0] != '\0'};
    if (own && start_thread(&watchdog->closers[watchdog->closing], close_communicator, own) == 0)
      watchdog->closing++;
    else
      free(own);
  }
  watchdog->count = 0;
}

// ---- Watching. These need the lock.

static void give_up(tx_watchdog *watchdog, int error) {
  const char *detail = watchdog->nccl->ncclGetLastError(NULL);
  snprintf(watchdog->failure, sizeof watchdog->failure, "%s: %s%s%s",
           error == ncclRemoteError ? "another rank has ended, or cannot be reached" : "NCCL failed",
           watchdog->nccl->ncclGetErrorString(error), detail && *detail ? "\nnote: " : "",
           detail ? detail : "");
  close_all(watchdog);
}

static int state_of(const tx_watchdog *watchdog, ncclComm_t communicator) {
  int state = ncclSuccess, result = watchdog->nccl->ncclCommGetAsyncError(communicator, &state);
  return result == ncclSuccess ? state : result;
}

static void look(tx_watchdog *watchdog) {
  for (int k = 0; k < watchdog->count; k++) {
    int state = state_of(watchdog, watchdog->communicators[k]);
    if (state != ncclSuccess && state != ncclInProgress)
      give_up(watchdog, state);
  }
  if (watchdog->failure[0] || !watchdog->waiting_since ||
      tx_now() - watchdog->waiting_since < 1000 * watchdog->timeout)
    return;
  snprintf(
      watchdog->failure, sizeof watchdog->failure,
      "the other ranks did not answer within %g s: one may have failed, or may not be making the same calls\n"
      "hint: if they are only slow, raise the time-out with TX_TIMEOUT",
      watchdog->timeout);
  close_all(watchdog);
}

static void *watch(void *argument) {
  tx_watchdog *watchdog = argument;
  pthread_mutex_lock(&watchdog->lock);
  while (!watchdog->is_stopping) {
    look(watchdog);
    struct timespec next = after(WATCH_MILLISECONDS);
    pthread_cond_timedwait(&watchdog->wake, &watchdog->lock, &next);
  }
  pthread_mutex_unlock(&watchdog->lock);
  return NULL;
}

// ---- For the program's thread

void tx_start_watchdog(tx_context *context, tx_watchdog *watchdog) {
  watchdog->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  watchdog->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  int error = start_thread(&watchdog->thread, watch, watchdog);
  if (error)
    TX_REFUSE(context, TX_ERROR_MEMORY, "cannot start a thread to watch the other ranks: %s",
              strerror(error));
  watchdog->is_running = true;
}

void tx_stop_watchdog(tx_watchdog *watchdog) {
  if (!watchdog->is_running)
    return;
  pthread_mutex_lock(&watchdog->lock);
  watchdog->is_stopping = true;
  pthread_cond_signal(&watchdog->wake);
  pthread_mutex_unlock(&watchdog->lock);
  pthread_join(watchdog->thread, NULL);
  watchdog->is_running = false;
  close_all(watchdog);
  struct timespec deadline = after(1000L * CLOSING_SECONDS);
  for (int k = 0; k < watchdog->closing; k++)
    if (pthread_timedjoin_np(watchdog->closers[k], NULL, &deadline) != 0)
      pthread_detach(watchdog->closers[k]);
}

// Gives whether the communicator is still at work.
static bool take_turn(tx_watchdog *watchdog, int number, tx_nccl_calls *calls, const void *argument) {
  pthread_mutex_lock(&watchdog->lock);
  ncclComm_t *communicator = &watchdog->communicators[number];
  int state = watchdog->failure[0] ? ncclSuccess
              : calls              ? calls(watchdog->nccl, communicator, argument)
                                   : state_of(watchdog, *communicator);
  if (!watchdog->failure[0] && *communicator)
    watchdog->count = TX_MAX(watchdog->count, number + 1);
  if (state != ncclSuccess && state != ncclInProgress)
    give_up(watchdog, state);
  bool is_at_work = !watchdog->failure[0] && (calls || state == ncclInProgress);
  pthread_mutex_unlock(&watchdog->lock);
  return is_at_work;
}

static void fail_if_aborted(tx_context *context, tx_watchdog *watchdog) {
  pthread_mutex_lock(&watchdog->lock);
  bool has_failed = watchdog->failure[0] != '\0';
  pthread_mutex_unlock(&watchdog->lock);
  if (has_failed) // and then the text stays as it is
    TX_REFUSE(context, TX_ERROR_DEVICE, "%s", watchdog->failure);
}

void tx_call_nccl(tx_context *context, tx_watchdog *watchdog, int communicator, tx_nccl_calls *calls,
                  const void *argument) {
  tx_begin_waiting(watchdog);
  if (take_turn(watchdog, communicator, calls, argument))
    while (take_turn(watchdog, communicator, NULL, NULL))
      usleep(POLL_MICROSECONDS);
  fail_if_aborted(context, watchdog);
}

static void set_waiting(tx_watchdog *watchdog, double since) {
  if (!watchdog->is_running)
    return;
  pthread_mutex_lock(&watchdog->lock);
  watchdog->waiting_since = since;
  pthread_mutex_unlock(&watchdog->lock);
}

void tx_begin_waiting(tx_watchdog *watchdog) { set_waiting(watchdog, watchdog->is_running ? tx_now() : 0); }
void tx_end_waiting(tx_watchdog *watchdog) { set_waiting(watchdog, 0); }

void tx_require_ranks(tx_context *context, tx_watchdog *watchdog) {
  tx_end_waiting(watchdog);
  if (watchdog->is_running)
    fail_if_aborted(context, watchdog);
}
