// Runs a routine at one strip after another, on one thread. An instruction is repeated only if an index that
// it depends on has moved. Running neither fails nor allocates.
#pragma once

#include "ir/evaluate/routine.h"

// A check that did not hold. Of several, the one that counts is the first in row-major order of the domain,
// and then in order of the instructions, so it does not depend on strips or threads.
typedef struct {
  tx_expr check; // NULL if all held
  int64_t position, subscript, extent;
} tx_check_failure;

typedef struct {
  char padding[64]; // keeps two threads off one cache line
  const tx_routine *routine;
  tx_scalar *memory;               // `width` lanes for each instruction
  const tx_scalar **values;        // for each instruction, its lanes there or in a stage's storage
  int64_t position[TX_MAX_DOMAIN]; // of the first lane
  int length;                      // 0 before the first strip
  tx_check_failure failure;
} tx_strip;

tx_strip *tx_strip_new(tx_context *context, const tx_routine *routine);

// Moves the strip, and returns the lanes of the stage's body.
const tx_scalar *tx_strip_run(tx_strip *strip, const int64_t *position);

// Each lane's offset in `storage`, or -1 if it is outside, given the instructions that are its subscripts.
void tx_strip_locate(const tx_strip *strip, const tx_host_tensor *storage, const int *subscripts,
                     tx_scalar *offsets);

void tx_keep_first_failure(tx_check_failure *kept, tx_check_failure other);
