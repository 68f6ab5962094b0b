// How a rank finds the others: it needs its place among them, and the id that rank 0 makes.
#pragma once

#include "runtime/cuda/nccl.h"

// What a tx_id holds.
typedef struct {
  ncclUniqueId nccl;
  uint32_t mark; // TX_ID_MARK
  uint32_t is_across_hosts;
} tx_meeting_id;

enum { TX_ID_MARK = 0x64697874 };

// The id comes in one of three ways, or not at all for a program that is only planned.
typedef struct {
  int rank, count;
  int local_rank; // on its host
  tx_meeting_id id;
  ncclComm_t communicator; // the caller's
  const char *job;         // tells a launcher's job from all others
} tx_meeting;

// Gives false if no launcher has started this process.
bool tx_find_launcher(tx_context *context, tx_meeting *meeting);

// For tests on one card: all ranks use the first GPU.
bool tx_shares_one_gpu(void);
// Tells NCCL, through the environment, where this rank may listen. It must come before NCCL's first use.
void tx_confine_nccl(int rank, bool is_across_hosts);

// For a launcher's job, through a file. Rank 0's lasts as long as the context.
void tx_post_id(tx_context *context, const tx_meeting *meeting);
void tx_await_id(tx_context *context, tx_meeting *meeting, double timeout);
