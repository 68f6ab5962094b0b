// The work of all streams, in one queue. Nothing in it happens until the host waits, so a host that reads a
// result or reuses a staging buffer too early gets the wrong bytes.
#pragma once

#include "tests/sim/grid.h"
#include "tests/sim/sim.h"

// Times are made up from the amount of work, and say nothing of speed.
struct CUevent_st {
  bool timed, recorded;
  int pending;
  double milliseconds;
};

typedef struct tx_sim_work {
  struct tx_sim_work *next;
  enum { TX_SIM_COPY, TX_SIM_FILL, TX_SIM_LAUNCH, TX_SIM_RECORD, TX_SIM_GRAPH } kind;
  void *to;
  const void *from;
  size_t bytes;
  unsigned char value;
  tx_sim_launch launch;
  bool overlaps;
  CUevent event;
  CUgraphExec graph; // a copy, which is freed once it has run
} tx_sim_work;

void **tx_sim_copy_arguments(const tx_sim_launch *launch);
void tx_sim_free_arguments(void **arguments);
// The host's memory is within a simulated kernel's reach, so a pointer to it must be caught before the
// launch.
int tx_sim_check_pointers(const tx_sim_launch *launch);

// Copies `work`, with the arguments of a launch.
void tx_sim_enqueue(CUstream stream, tx_sim_work work);

// At once, unless a kernel has failed.
void tx_sim_perform_launch(const tx_sim_launch *launch);
void tx_sim_count_overlaps(int count);

// Does the work in order, up to the last record of `event` or else all of it, and returns tx_sim_fault().
int tx_sim_wait(CUevent event);

// The code of the first kernel that failed, or zero. As on a GPU, there is no recovering from it.
int tx_sim_fault(void);

typedef struct {
  CUstream stream;
  CUgraph graph;    // has only the nodes that are added to it by hand
  CUgraphNode last; // which the next waits for
  int count;
  bool spoiled;
} tx_sim_capture;

bool tx_sim_is_capturing(CUstream stream);
tx_sim_capture *tx_sim_present_capture(void);

// During a capture: spoils it, complains, and returns the driver's code. Otherwise zero.
int tx_sim_refuse_in_capture(const char *function);
