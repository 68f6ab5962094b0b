// A whole loop in one kernel. Each element is a chain that needs no other, so a thread holds its carried
// values in registers through all rounds. The chains of a short row may be reduced in each round, within a
// warp.
#pragma once

#include "passes/schedule/schedule.h"

enum { TX_WIDEST_CHAIN = 256 }; // the longest such row

typedef struct {
  int threads;
  int vector; // neighbouring chains that a thread has, or neighbouring rounds that it takes as one vector
  int unroll; // vectors of rounds whose loads are issued together, ahead of the chain
  int threads_per_row; // 0 if nothing is reduced
  bool along_rounds;   // it is the rounds that are contiguous in memory
} tx_chain_params;

double tx_estimate_chain(const tx_access_analysis *analysis);
void tx_list_chain(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_chain(tx_writer *text, const tx_kernel *kernel, const void *params);
