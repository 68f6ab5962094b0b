// What the next work of each stream must wait for: in the queue, or in a graph while it is being captured.
#pragma once

#include "tests/sim/graph.h"

// The queue has two lanes, and each keeps its order.
typedef enum { TX_SIM_MAIN_LANE, TX_SIM_COLLECTIVE_LANE, TX_SIM_LANES } tx_sim_lane;

typedef struct {
  CUstream origin;
  CUgraph graph; // has its kernels and collectives
  int count;
  bool spoiled, is_relaxed, only_counts;
} tx_sim_capture;

// A place in the order of work. An event takes one from a stream, and gives it to those that wait.
typedef struct {
  uint64_t after[TX_SIM_LANES]; // so much of each lane's work
  uint32_t captured_graph;      // by its number, or 0
  tx_sim_nodes nodes;           // of that
} tx_sim_place;

typedef struct tx_sim_stream {
  struct tx_sim_stream *next;
  CUstream handle;
  tx_sim_lane lane; // of its last work
  tx_sim_place place;
  tx_sim_capture *capture;
} tx_sim_stream;

// Any handle will do, since tests make some up.
tx_sim_stream *tx_sim_find_stream(CUstream handle);
void tx_sim_forget_stream(CUstream handle);

// If `place` is in a capture that is going on, the stream joins that.
int tx_sim_await_place(CUstream handle, const tx_sim_place *place);

bool tx_sim_is_capturing(CUstream handle);
void tx_sim_start_capture(CUstream handle, bool is_relaxed);
// It is spoiled, too, if the stream has not waited for all the work of those that joined it.
tx_sim_capture tx_sim_finish_capture(CUstream handle);

// During a capture: spoils it, complains, and returns the driver's code. Otherwise zero. A relaxed capture
// minds only what is `never_allowed`.
int tx_sim_refuse_in_capture(const char *function, bool never_allowed);
