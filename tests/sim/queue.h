// The work of all streams, in one queue. Nothing in it happens until the host waits, so a host that reads a
// result or reuses a staging buffer too early gets the wrong bytes. Collectives have a lane of their own,
// which lags or leads as far as streams and events allow.
#pragma once

#include "tests/sim/stream.h"

// Times are made up from the amount of work, and say nothing of speed.
struct CUevent_st {
  bool timed, recorded;
  int pending;
  double milliseconds;
  tx_sim_place place; // of its last record
};

typedef struct tx_sim_work {
  struct tx_sim_work *next;
  enum { TX_SIM_COPY, TX_SIM_FILL, TX_SIM_LAUNCH, TX_SIM_RECORD, TX_SIM_GRAPH, TX_SIM_COLLECTIVE } kind;
  uint64_t after[TX_SIM_LANES];
  void *to;
  const void *from;
  size_t bytes;
  unsigned char value;
  tx_sim_launch launch;
  bool overlaps;
  CUevent event;
  CUgraphExec graph; // a copy, which is freed once it has run
  struct tx_sim_group *group;
  bool has_collectives; // of a graph
} tx_sim_work;

void **tx_sim_copy_arguments(const tx_sim_launch *launch);
void tx_sim_free_arguments(void **arguments);
// The host's memory is within a simulated kernel's reach, so a pointer to it must be caught before the
// launch.
int tx_sim_check_pointers(const tx_sim_launch *launch);

// Copies `work`, with the arguments of a launch or the group of a collective.
void tx_sim_enqueue(CUstream handle, tx_sim_work work);

// At once, unless a kernel has failed.
void tx_sim_perform_launch(const tx_sim_launch *launch);
void tx_sim_perform_group(const struct tx_sim_group *group);
void tx_sim_count_overlaps(int count);

// Does the work in order, up to the last record of `event` or else all of it, and returns tx_sim_fault().
int tx_sim_wait(CUevent event);
// Likewise all of it, but for the collectives that nothing waits for.
int tx_sim_wait_for_stream(CUstream stream);

// Otherwise late.
bool tx_sim_runs_collectives_early(void);

// The code of the first kernel that failed, or zero. As on a GPU, there is no recovering from it.
int tx_sim_fault(void);
