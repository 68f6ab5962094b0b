// One rank's connections to the others. A communicator of all ranks carries what the hosts tell each other,
// and each axis of the mesh has another for the runs. So a rank that is out of step waits, and never takes
// the wrong data.
#pragma once

#include "runtime/cuda/gpu.h"
#include "runtime/host.h"
#include "runtime/ranks/meeting.h"
#include "runtime/ranks/watchdog.h"

// Start one with its first two fields. Its meeting has a count of 0 until the program joins.
typedef struct {
  tx_host *host;
  tx_gpu *gpu;
  tx_meeting meeting;
  tx_nccl nccl;
  tx_watchdog watchdog;
  bool is_connected;
  struct {
    int stride, size;
  } groups[TX_MOST_COMMUNICATORS]; // of the ranks in each communicator
  int group_count;
  CUstream stream; // for the collectives of runs
  CUdeviceptr staging;
} tx_world;

static inline bool tx_has_peers(const tx_world *world) { return world->meeting.count > 1; }

// Opens NCCL, unless that has been done.
const tx_nccl *tx_use_nccl(tx_world *world);
tx_meeting_id tx_new_meeting_id(tx_world *world, bool is_across_hosts);

// All ranks make these calls together, with the GPU entered. They connect if need be.

// Gives every rank the bytes of all, in the order of the ranks. `all` may be NULL.
void tx_exchange(tx_world *world, const void *own, size_t bytes, void *all);
// Gives every rank those of rank 0.
void tx_broadcast(tx_world *world, void *data, size_t bytes);
// The number of the communicator of so many ranks that are `stride` apart, this one among them.
int tx_find_group(tx_world *world, int stride, int size);

// The GPU must be entered, and still open.
void tx_leave_world(tx_world *world);
