// A transposed convolution, such as the gradient of a strided one, is spelled with zeros between the elements
// of its input. Outputs with the same remainder by the stride, their phase, all meet those zeros at the same
// taps. So the phase becomes an index, and only the other taps are summed:
//
//   y[h] = sum[r < 4](where((h - r) % 2 == 0, x[(h - r) // 2], 0) * k[r])
//   =>  y[2 * h + p] = sum[r < 2](x[h - r] * k[2 * r + p])
//
// Where some phases have fewer taps than others, the sum is guarded (see tx_guard_of).
#pragma once

#include "ir/graph.h"

bool tx_has_phases(tx_graph *graph, const tx_stage *sum);

// Does so for one dimension. Appends a sum that equals `sum` at `subscripts`; or gives NULL.
tx_stage *tx_split_phases(tx_graph *graph, const tx_stage *sum, tx_expr *subscripts);

// Likewise where the windows do not overlap, so that each phase has one tap. The outputs may be cropped:
//
//   y[h] = x[(h + 1) // 3] * k[(h + 1) % 3]  =>  y[3 * h + p - 1] = x[h] * k[p]
tx_stage *tx_split_lone_taps(tx_graph *graph, const tx_stage *sum, tx_expr *subscripts);

// The gradient of a pooling has no filter, so its outputs gain nothing from an order by phases. Each just
// visits its own taps, which leaves few enough to unroll. The same goes for whether any term holds.
void tx_thin_windows(tx_graph *graph, tx_stage *reduction);
