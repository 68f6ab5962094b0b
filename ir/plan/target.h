// The GPU that a plan is for, and all else that the plan assumes.
#pragma once

#include "ir/expression.h"

typedef struct {
  int arch; // 90 for sm_90
  int multiprocessors;
  int threads_per_multiprocessor;
  int shared_bytes; // the most that one block may ask for
} tx_target;

// A typical GPU of an architecture from sm_75 on. Where one is present, its own figures should replace these.
tx_target tx_target_for(int arch);

// All that a plan assumes beyond the program.
typedef struct {
  tx_target target;
  const tx_interval *sizes; // what each bounded size may be; NULL for all up to its bound
  bool unaligned;           // some parameter or output is not on a 16-byte boundary
  bool tf32;
  bool forces_mma;       // products take the path of other GPUs on sm_90 too
  int threshold_divisor; // for tests: above 1, small programs are planned as large ones are
} tx_variant;

// The tensor cores are driven by wgmma on sm_90, and by mma.sync on all others from sm_80 on.
static inline bool tx_uses_wgmma(const tx_variant *variant) {
  return variant->target.arch == 90 && !variant->forces_mma;
}
