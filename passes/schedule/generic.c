#include "passes/schedule/generic.h"

double tx_estimate_generic(const tx_access_analysis *analysis) {
  if (analysis->kernel->reductions.count == 0)
    return INFINITY;
  return tx_estimate(analysis, analysis->kernel->row, (double)analysis->rows,
                     analysis->kernel->passes.online);
}

void tx_list_generic(const tx_access_analysis *analysis, tx_candidates *candidates) {
  for (int threads = 64; threads <= 256; threads *= 2)
    for (int unroll = 1; unroll <= 16; unroll *= 4)
      TX_ADD_CANDIDATE(candidates, ((tx_thread_params){threads, .vector = 1, .unroll = unroll}),
                       0.5 * tx_distance(threads, 128) +
                           tx_distance(unroll, TX_MIN((double)analysis->columns, 4)));
}
