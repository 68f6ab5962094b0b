// A reduction inside a range is a stage, with an element for each value of the indices that it uses. With
// both a sparse row and its entries among them, that would be as large as the dense matrix. These avoid it.
#pragma once

#include "frontend/semantics/range.h"

// Writes the short reductions that such a term holds out in it.
tx_expr tx_unroll_nested(tx_lowering *l, tx_span span, const tx_range *range, tx_expr term);

// Keeps a reduction's checks from using the indices that it does not name. They ask whether the range has any
// entry, or whether any range has this one. The caller restores the guard.
void tx_guard_nested(tx_lowering *l, const tx_syntax *reduction);
