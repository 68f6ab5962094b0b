// A whole loop in one kernel. Each element is a chain that needs no other, so a thread holds its carried
// values in registers through all rounds. The chains of a short row may be reduced in each round, within a
// warp.
#pragma once

#include "passes/schedule/schedule.h"

enum { TX_WIDEST_CHAIN = 256 }; // the longest such row

typedef struct {
  int threads;
  int vector; // neighbouring chains that a thread has, or neighbouring rounds that it takes as one vector
  int unroll; // vectors of rounds whose loads are issued together, before the first is needed
  int threads_per_row; // 0 if nothing is reduced
  bool along_rounds;   // it is the rounds that are contiguous in memory
  bool loads_ahead;    // the next loads are in flight while these rounds run
  bool deals_rounds;   // the threads of a row merge several rounds at once, and each finishes some
} tx_chain_params;

// Whether the next round's element is its neighbour in memory.
bool tx_runs_along_rounds(const tx_access_analysis *analysis, const tx_access *access);
// Whether each round stores to places of its own, but for what is carried. Their order is then free.
bool tx_only_stacks_rounds(const tx_kernel *kernel);
// The bytes that all rounds move, where neighbouring threads take neighbouring rounds, or else chains.
double tx_loop_traffic(const tx_access_analysis *analysis, bool along_rounds);

double tx_estimate_chain(const tx_access_analysis *analysis);
void tx_list_chain(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_chain(tx_writer *text, const tx_kernel *kernel, const void *params);
