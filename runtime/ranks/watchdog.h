// A collective has no time-out, and a GPU that waits in one blocks whoever waits for the GPU. So a thread
// watches a rank's communicators, and aborts them all once one has an error, or a wait has lasted too long.
#pragma once

#include "runtime/cuda/nccl.h"
#include <pthread.h>

enum { TX_MOST_COMMUNICATORS = 16 };

// Start one with its first two fields.
typedef struct {
  const tx_nccl *nccl;
  double timeout; // in seconds
  bool is_running, is_stopping;
  pthread_t thread;
  pthread_cond_t wake;
  pthread_mutex_t lock; // for all that follows, and for every call of NCCL's on a communicator
  ncclComm_t communicators[TX_MOST_COMMUNICATORS];
  int count;
  double waiting_since; // or 0
  char failure[512];    // why they were aborted, or ""
  pthread_t closers[TX_MOST_COMMUNICATORS];
  int closing;
} tx_watchdog;

void tx_start_watchdog(tx_context *context, tx_watchdog *watchdog);
// Ends the communicators too. The CUDA graphs that use them must be gone.
void tx_stop_watchdog(tx_watchdog *watchdog);

// Makes calls of NCCL's, which must not fail through a context, and waits until the communicator has taken
// them in. Fails if they do, or if the communicators have been aborted.
typedef int tx_nccl_calls(const tx_nccl *nccl, ncclComm_t *communicator, const void *argument);
void tx_call_nccl(tx_context *context, tx_watchdog *watchdog, int communicator, tx_nccl_calls *calls,
                  const void *argument);

// Around whatever may wait for the other ranks. Both do nothing unless it runs, and ending twice is harmless.
void tx_begin_waiting(tx_watchdog *watchdog);
void tx_end_waiting(tx_watchdog *watchdog);
// Ends that, and fails if the communicators have been aborted, after which results mean nothing.
void tx_require_ranks(tx_context *context, tx_watchdog *watchdog);
