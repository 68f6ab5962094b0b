// The stand-in for NCCL. nccl.c checks the calls and queues them in groups, nccl_group.c runs a group when
// its stream reaches it, and nccl_link.c moves bytes between the processes. Results are NCCL's, unless said
// otherwise.
#pragma once

#include "runtime/cuda/nccl.h"

enum { TX_SIM_MOST_RANKS = 16 };

// A communicator is never freed, so that a late use of it can be reported.
struct ncclComm {
  ncclComm_t next;
  int rank, count, device;
  bool blocks, connected, finalized;
  struct tx_sim_link *link; // NULL once it is destroyed or aborted
  int failure;              // which lasts
  char reason[512];
  int polls_left;       // until the last call is no longer in progress
  CUstream busy_stream; // of that call
  int queued, captured; // its operations in streams, and in graphs
};

// Guards the communicators. It is taken after the driver's lock and is never held for long, so that a
// watchdog gets in while another thread waits in the driver.
void tx_sim_lock_communicators(void);
void tx_sim_unlock_communicators(void);
// The first of those that the process has made.
ncclComm_t tx_sim_communicators(void);

// Keeps the first failure of a communicator, and returns it. All but a remote error are complaints.
int tx_sim_fail_communicator(ncclComm_t communicator, int result, const char *format, ...) TX_PRINTF(3);

// The driver's code: it refuses a stream into which a call that is still in progress has yet to launch.
int tx_sim_check_settled(CUstream stream, const char *function);

// ---- Groups

typedef enum {
  TX_SIM_ALL_REDUCE,
  TX_SIM_REDUCE_SCATTER,
  TX_SIM_ALL_GATHER,
  TX_SIM_SEND,
  TX_SIM_RECEIVE
} tx_sim_verb;

// What the ranks must agree on.
typedef struct {
  tx_sim_verb verb;
  int type;
  size_t count;
} tx_sim_signature;

typedef struct {
  tx_sim_signature signature;
  ncclComm_t communicator;
  const char *from;
  char *to;
  int peer;
} tx_sim_operation;

typedef struct tx_sim_group {
  bool is_captured;
  int count;
  tx_sim_operation operations[];
} tx_sim_group;

// Complains of a bad type, peer or buffer.
int tx_sim_check_operation(const tx_sim_operation *operation);

// A copy holds its communicators until it is freed.
tx_sim_group *tx_sim_copy_group(const tx_sim_group *group, bool is_captured);
void tx_sim_free_group(tx_sim_group *group);

// Returns, with the driver's code, once the peers have done their part or a communicator is aborted.
int tx_sim_run_group(const tx_sim_group *group);

// ---- Links. All of these need the lock.

void tx_sim_make_id(ncclUniqueId *id);
// These two leave any failure in the communicator. The second sets `connected` once all ranks have come.
void tx_sim_open_link(ncclComm_t communicator, const ncclUniqueId *id);
void tx_sim_poll_link(ncclComm_t communicator);
void tx_sim_close_link(ncclComm_t communicator);

// Between two ranks, collectives and sends each have a channel in each direction, which keeps their order.
typedef struct {
  ncclComm_t communicator;
  int peer;
  bool is_outgoing, is_collective;
  tx_sim_signature signature; // of a message that comes in, once it has come
  const tx_sim_signature *call;
  char *data;
  size_t bytes, moved; // the second counts the signature too
  uint64_t end;        // its place in the channel, once it is written
  bool is_done;        // one that goes out is done when it has been read
} tx_sim_message;

// Moves what can be moved without waiting, and gives whether there was any.
bool tx_sim_move_messages(tx_sim_message *messages, int count);
bool tx_sim_has_signature(const tx_sim_message *message);
bool tx_sim_has_left(ncclComm_t communicator, int peer);

// Tells the peers that this process could move none of its messages while it was in `call`. If they are all
// stuck likewise, it gives a list of their calls, and otherwise NULL.
const char *tx_sim_report_stall(const tx_sim_message *messages, int count, const char *call);
void tx_sim_report_progress(void);
