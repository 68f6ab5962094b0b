// Binds indices. Their ranges must be known before the expression that uses them is lowered, so a first walk
// over it looks at the tensors in which they stand alone.
#pragma once

#include "frontend/semantics/scope.h"

// Binds an index for each of `nodes`, with ranges inferred from the reads in `value` and in `target`, which
// may be NULL, and goes among elements. Returns the indices in order. The caller restores `frame->at`.
tx_exprs tx_bind_indices(tx_lowering *l, tx_syntaxes nodes, const tx_syntax *target, const tx_syntax *value);
