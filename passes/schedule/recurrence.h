// A loop of chains whose step is affine in their few states, as a scan along the rounds. A row is a chain,
// and a column a round. Each vector of rounds is summed up as an affine map, those are scanned as the `scan`
// template does, and each vector then runs from its true first states. So memory is read once.
#pragma once

#include "passes/schedule/schedule.h"

enum { TX_MOST_STATES = 4 };

// A carried value that the rounds read.
typedef struct {
  tx_expr variable;    // for what a round is given
  tx_expr first, next; // the second is among the kernel's `inner_values` too
} tx_chain_state;

// The kernel's `lowered`.
typedef struct {
  int count;
  tx_chain_state states[TX_MOST_STATES];
} tx_recurrence;

static inline int tx_affine_bytes(const tx_recurrence *recurrence) {
  return recurrence->count * (recurrence->count + 1) * (int)sizeof(double);
}
// The maps of a tile's vectors, with a gap after each thread's that keeps them in different banks.
static inline int tx_span_bytes(const tx_recurrence *recurrence, const tx_thread_params *params) {
  return params->threads * (params->unroll | 1) * tx_affine_bytes(recurrence);
}

double tx_estimate_recurrence(const tx_access_analysis *analysis);
void tx_lower_recurrence(const tx_access_analysis *analysis, tx_kernel *kernel);
void tx_list_recurrence(const tx_access_analysis *analysis, tx_candidates *candidates);
