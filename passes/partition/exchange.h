// The stages by which the ranks along an axis get what their own blocks lack. All of these append to the
// graph.
#pragma once

#include "passes/partition/cuts.h"

// The whole tensor from its blocks, and the rank's own block of a whole one.
tx_stage *tx_gather_blocks(const tx_axis_cuts *axis, tx_stage *block, int dimension);
tx_stage *tx_own_block(const tx_axis_cuts *axis, tx_stage *whole, int dimension);

// The last `width` slices of the block before the rank's own, or the first of the one after it.
tx_stage *tx_fetch_edge(const tx_axis_cuts *axis, tx_stage *block, int dimension, int64_t width,
                        tx_collective_kind from);
// A block between such edges, either of which may be NULL. Beyond the whole tensor it is zero, unless it
// `wraps`.
tx_stage *tx_add_halo(const tx_axis_cuts *axis, tx_stage *before, tx_stage *block, tx_stage *after,
                      int dimension, bool wraps);

// The total of all ranks' partial sums, cut along `dimension` unless that is TX_WHOLE.
tx_stage *tx_add_partials(const tx_axis_cuts *axis, tx_stage *partial, int dimension);
// The same for any other reduction, of which the ranks have cut `index`. It is whole.
tx_stage *tx_combine_partials(const tx_axis_cuts *axis, tx_stage *partial, int index);
