// The bit cast.
#pragma once

#include "frontend/semantics/value.h"

// The value of `type` that has the same bits. It rejects types of different widths.
tx_value tx_cast_bits(tx_lowering *l, tx_span span, tx_value value, tx_dtype type);
