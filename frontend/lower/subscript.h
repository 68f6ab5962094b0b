// Reads: elements, slices off the front, parts of groups, and `??`.
#pragma once

#include "frontend/semantics/bounds.h"

tx_value tx_lower_base(tx_lowering *l, const tx_syntax *node);
// How many dimensions `...` covers in this read, after checking the number of subscripts.
int tx_covered_dimensions(const tx_lowering *l, const tx_syntax *read, tx_value tensor);
void tx_lower_access(tx_lowering *l, const tx_syntax *node, tx_value tensor, tx_indexing *access);
tx_value tx_lower_subscript(tx_lowering *l, const tx_syntax *node);
tx_value tx_lower_fallback(tx_lowering *l, const tx_syntax *node);
