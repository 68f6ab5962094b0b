// In a collective, each rank sends every rank its part, and sums what it gets in the order of the ranks. The
// operations of a group run together, so none sees what another writes.
#include "tests/sim/control.h"
#include "tests/sim/memory.h"
#include "tests/sim/nccl.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SHORTEST_NAP = 20, LONGEST_NAP = 2000 }; // in microseconds

static const char *const verbs[] = {"ncclAllReduce", "ncclReduceScatter", "ncclAllGather", "ncclSend",
                                    "ncclRecv"};

// Integers are summed as unsigned ones, which wrap.
#define TYPES(X)          \
  X(ncclInt8, uint8_t)    \
  X(ncclUint8, uint8_t)   \
  X(ncclInt32, uint32_t)  \
  X(ncclUint32, uint32_t) \
  X(ncclInt64, uint64_t)  \
  X(ncclUint64, uint64_t) \
  X(ncclFloat32, float)   \
  X(ncclFloat64, double)

#define AS_TYPE(name, type) [name] = {#name, sizeof(type)},
static const struct {
  const char *name;
  size_t bytes;
} types[] = {TYPES(AS_TYPE)};

typedef struct {
  char text[96];
} description;

static description describe(const tx_sim_signature *call) {
  description made;
  snprintf(made.text, sizeof made.text, "%s of %zu %s", verbs[call->verb], call->count,
           types[call->type].name);
  return made;
}

// ---- Operations

static bool is_collective(const tx_sim_operation *operation) {
  return operation->signature.verb < TX_SIM_SEND;
}

static size_t part_bytes(const tx_sim_operation *operation) {
  return operation->signature.count * types[operation->signature.type].bytes;
}

static size_t bytes_read(const tx_sim_operation *operation) {
  const tx_sim_verb verb = operation->signature.verb;
  return part_bytes(operation) *
         (verb == TX_SIM_REDUCE_SCATTER ? operation->communicator->count : verb != TX_SIM_RECEIVE);
}

static size_t bytes_written(const tx_sim_operation *operation) {
  const tx_sim_verb verb = operation->signature.verb;
  return part_bytes(operation) *
         (verb == TX_SIM_ALL_GATHER ? operation->communicator->count : verb != TX_SIM_SEND);
}

static bool is_in_place(const tx_sim_operation *operation) {
  const size_t own = operation->communicator->rank * part_bytes(operation);
  const tx_sim_verb verb = operation->signature.verb;
  return operation->from + (verb == TX_SIM_REDUCE_SCATTER ? own : 0) ==
         operation->to + (verb == TX_SIM_ALL_GATHER ? own : 0);
}

static bool overlaps_itself(const tx_sim_operation *operation) {
  return is_collective(operation) && part_bytes(operation) &&
         operation->from < operation->to + bytes_written(operation) &&
         operation->to < operation->from + bytes_read(operation) && !is_in_place(operation);
}

static int check_buffer(const tx_sim_operation *operation, const char *start, size_t bytes) {
  if (!bytes ||
      (tx_sim_region_holding(start, bytes) && (uintptr_t)start % types[operation->signature.type].bytes == 0))
    return ncclSuccess;
  return tx_sim_complain(ncclInvalidArgument, "%s: it needs %zu aligned bytes at %s",
                         describe(&operation->signature).text, bytes, tx_sim_describe_address(start));
}

int tx_sim_check_operation(const tx_sim_operation *operation) {
  const tx_sim_signature *call = &operation->signature;
  if (call->type < 0 || call->type >= TX_COUNT(types) || !types[call->type].bytes)
    return tx_sim_complain(ncclInvalidArgument, "%s: type %d is not simulated", verbs[call->verb],
                           call->type);
  if (operation->peer < 0 || operation->peer >= operation->communicator->count)
    return tx_sim_complain(ncclInvalidArgument, "%s: there is no rank %d", verbs[call->verb],
                           operation->peer);
  if (check_buffer(operation, operation->from, bytes_read(operation)) ||
      check_buffer(operation, operation->to, bytes_written(operation)))
    return ncclInvalidArgument;
  if (overlaps_itself(operation))
    return tx_sim_complain(ncclInvalidArgument, "%s: its buffers overlap, but it is not in place",
                           verbs[call->verb]);
  return ncclSuccess;
}

static void count_holds(const tx_sim_group *group, int change) {
  tx_sim_lock_communicators();
  for (const tx_sim_operation *each = group->operations; each < group->operations + group->count; each++)
    *(group->is_captured ? &each->communicator->captured : &each->communicator->queued) += change;
  tx_sim_unlock_communicators();
}

tx_sim_group *tx_sim_copy_group(const tx_sim_group *group, bool is_captured) {
  const size_t bytes = sizeof *group + group->count * sizeof *group->operations;
  tx_sim_group *copy = memcpy(tx_sim_zeros(bytes), group, bytes);
  copy->is_captured = is_captured;
  count_holds(copy, +1);
  return copy;
}

void tx_sim_free_group(tx_sim_group *group) {
  count_holds(group, -1);
  free(group);
}

// ---- Exchanging

typedef struct {
  tx_sim_message *messages;
  int count;
} exchange;

// `inbox` has room for a part from each rank.
static void add_messages(exchange *all, const tx_sim_operation *operation, char *inbox) {
  const tx_sim_verb verb = operation->signature.verb;
  const size_t bytes = part_bytes(operation);
  for (int peer = 0; peer < operation->communicator->count; peer++) {
    if (!is_collective(operation) && peer != operation->peer)
      continue;
    tx_sim_message message = {operation->communicator,
                              peer,
                              .is_collective = is_collective(operation),
                              .call = &operation->signature,
                              .data = inbox + peer * bytes,
                              .bytes = bytes};
    if (verb != TX_SIM_SEND)
      all->messages[all->count++] = message;
    message.is_outgoing = true;
    message.signature = operation->signature;
    message.data = (char *)operation->from;
    if (verb == TX_SIM_REDUCE_SCATTER && bytes)
      message.data += peer * bytes;
    if (verb != TX_SIM_RECEIVE)
      all->messages[all->count++] = message;
  }
}

static bool has_mismatch(const exchange *all) {
  for (const tx_sim_message *each = all->messages; each < all->messages + all->count; each++) {
    const tx_sim_signature *own = each->call, *other = &each->signature;
    if (each->is_outgoing || !tx_sim_has_signature(each) ||
        (own->count == other->count && own->type == other->type &&
         (own->verb == other->verb || !each->is_collective)))
      continue;
    tx_sim_fail_communicator(each->communicator, ncclInvalidUsage,
                             "mismatched calls: %s here, but %s on rank %d", describe(own).text,
                             describe(other).text, each->peer);
    return true;
  }
  return false;
}

static const tx_sim_message *first_undone(const exchange *all, bool whose_peer_has_left) {
  for (const tx_sim_message *each = all->messages; each < all->messages + all->count; each++)
    if (!each->is_done && (!whose_peer_has_left || tx_sim_has_left(each->communicator, each->peer)))
      return each;
  return NULL;
}

static void report_stall(const exchange *all, const tx_sim_message *orphan) {
  const tx_sim_message *stuck = first_undone(all, false);
  const char *calls =
      orphan ? NULL : tx_sim_report_stall(all->messages, all->count, describe(stuck->call).text);
  if (orphan)
    tx_sim_fail_communicator(orphan->communicator, ncclRemoteError, "rank %d has gone", orphan->peer);
  else if (calls)
    tx_sim_fail_communicator(stuck->communicator, ncclInvalidUsage, "deadlock: %s", calls);
}

typedef enum { MOVED, STALLED, DONE, ABORTED } outcome;

// After a failure it stays stalled, as NCCL's kernels do, until a communicator is aborted.
static outcome poll_exchange(exchange *all) {
  bool has_failed = false;
  for (const tx_sim_message *each = all->messages; each < all->messages + all->count; each++) {
    if (!each->communicator->link)
      return ABORTED;
    has_failed |= each->communicator->failure != ncclSuccess;
  }
  if (has_failed)
    return STALLED;
  const tx_sim_message *orphan = first_undone(all, true); // first, since a peer may do its part and then go
  if (!tx_sim_move_messages(all->messages, all->count)) {
    report_stall(all, orphan);
    return STALLED;
  }
  tx_sim_report_progress();
  return has_mismatch(all) ? STALLED : first_undone(all, false) ? MOVED : DONE;
}

static bool finish_exchange(exchange *all) {
  for (unsigned nap = SHORTEST_NAP;;) {
    tx_sim_lock_communicators();
    const outcome last = poll_exchange(all);
    tx_sim_unlock_communicators();
    if (last >= DONE)
      return last == DONE;
    if (last == STALLED)
      usleep(nap);
    nap = last == STALLED ? TX_MIN(2 * nap, LONGEST_NAP) : SHORTEST_NAP;
  }
}

static void add(const tx_sim_signature *call, void *sums, const void *terms) {
#define AS_CASE(name, type)                          \
  case name:                                         \
    for (size_t k = 0; k < call->count; k++)         \
      ((type *)sums)[k] += ((const type *)terms)[k]; \
    break;
  switch (call->type) { TYPES(AS_CASE) } // NOLINT(bugprone-branch-clone)
}

static void deliver(const tx_sim_operation *operation, char *inbox) {
  const size_t bytes = part_bytes(operation);
  if (operation->signature.verb <= TX_SIM_REDUCE_SCATTER)
    for (int peer = 1; peer < operation->communicator->count; peer++)
      add(&operation->signature, inbox, inbox + peer * bytes);
  if (bytes_written(operation))
    memcpy(operation->to, inbox + operation->peer * bytes, bytes_written(operation));
}

// Memory may have been freed since a graph took the group.
int tx_sim_run_group(const tx_sim_group *group) {
  for (int k = 0; k < group->count; k++)
    if (tx_sim_check_operation(&group->operations[k]))
      return TX_SIM_ILLEGAL_ADDRESS;
  exchange all = {tx_sim_zeros(group->count * sizeof(tx_sim_message[2 * TX_SIM_MOST_RANKS])), 0};
  char **inboxes = tx_sim_zeros(group->count * sizeof *inboxes);
  for (int k = 0; k < group->count; k++) {
    const tx_sim_operation *operation = &group->operations[k];
    inboxes[k] = tx_sim_zeros(operation->communicator->count * part_bytes(operation) + 1);
    add_messages(&all, operation, inboxes[k]);
  }
  const bool is_done = finish_exchange(&all);
  for (int k = 0; k < group->count; k++) {
    if (is_done)
      deliver(&group->operations[k], inboxes[k]);
    free(inboxes[k]);
  }
  free(inboxes);
  free(all.messages);
  return CUDA_SUCCESS;
}
