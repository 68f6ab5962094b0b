// Indices, and reads: elements, slices off the front, parts of groups, and `??`.
#pragma once

#include "frontend/semantics/bounds.h"
#include "frontend/semantics/scope.h"

// Binds an index for each of `nodes`, with ranges inferred from the reads in the `users`, which
// may be NULL, and goes among elements. Returns the indices in order. The caller restores `frame->at`.
tx_exprs tx_bind_indices(tx_lowering *l, tx_syntaxes nodes, const tx_syntax *const *users, int count);

tx_value tx_lower_base(tx_lowering *l, const tx_syntax *node);
// How many dimensions `...` covers in this read, after checking the number of subscripts.
int tx_covered_dimensions(const tx_lowering *l, const tx_syntax *read, tx_value tensor);
void tx_lower_access(tx_lowering *l, const tx_syntax *node, tx_value tensor, tx_indexing *access);
tx_value tx_lower_subscript(tx_lowering *l, const tx_syntax *node);
tx_value tx_lower_fallback(tx_lowering *l, const tx_syntax *node);
