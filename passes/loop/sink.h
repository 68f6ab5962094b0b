#pragma once

#include "ir/loop/loop.h"

// Whether a reader takes each element of a tensor once, and reduces it along an axis, if not only that.
bool tx_reduces_rounds(const tx_stage *reader, tx_expr read, int axis);
// Whether a tensor's lines along an axis are many and short enough for a thread to reduce one, term after
// term.
bool tx_may_reduce_in_loop(const tx_graph *graph, const tx_stage *stage, int axis);
