// A reduction becomes a stage of its own, over just the outer indices that it uses, and its value is a read
// of that stage. A matrix product is one.
#pragma once

#include "frontend/semantics/value.h"

// Combines `term`, which has the result's type already, over the indices.
tx_value tx_reduce(tx_lowering *l, tx_span span, tx_combine combine, tx_value term, tx_exprs indices);
tx_value tx_matmul(tx_lowering *l, tx_span span, tx_value a, tx_value b);
