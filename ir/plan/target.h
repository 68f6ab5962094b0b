// The GPU that a plan is for, and all else that the plan assumes.
#pragma once

#include "ir/expression.h"

// The compiler asks for these, and never for the number of an architecture.
typedef enum {
  TX_CAN_CP_ASYNC = 1 << 0,
  TX_CAN_MMA_SYNC = 1 << 1, // of the shape m16n8k16, and with bf16
  TX_CAN_TMA = 1 << 2,
  TX_CAN_CLUSTERS = 1 << 3,
  TX_CAN_DEPENDENT_LAUNCH = 1 << 4, // programmatic dependent launch
  TX_CAN_WGMMA = 1 << 5,
  TX_CAN_DMMA = 1 << 6, // mma.sync in f64, at the full rate of a card that is made for it
} tx_capability;

// The same on every target.
enum {
  TX_VECTOR_BYTES = 16,
  TX_REGISTERS_PER_SM = 1 << 16,
  TX_PLAIN_SHARED_BYTES = 48 << 10, // what a block may have without asking for more
  TX_PORTABLE_CLUSTER = 8,          // blocks
};

typedef struct {
  int arch; // 90 for sm_90
  int multiprocessors;
  int threads_per_multiprocessor;
  int shared_bytes;      // the most that one block may ask for
  int fmas, tensor_fmas; // of one multiprocessor in a cycle: in f32, and in 16 bits on the tensor cores
  unsigned capabilities;
} tx_target;

// A typical GPU of an architecture from sm_75 on. Where one is present, its own figures should replace these.
tx_target tx_target_for(int arch);

static inline bool tx_target_can(const tx_target *target, unsigned capabilities) {
  return (target->capabilities & capabilities) == capabilities;
}

// All that a plan assumes beyond the program.
typedef struct {
  tx_target target;
  const tx_interval *sizes; // what each bounded size may be; NULL for all up to its bound
  bool unaligned;           // some parameter or output is not on a 16-byte boundary
  bool tf32;
  size_t memory_limit;   // on the plan's footprint, which it keeps to if it can; 0 for none
  int threshold_divisor; // for tests: above 1, small programs are planned as large ones are
} tx_variant;
