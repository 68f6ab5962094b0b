// Weak compile-time integers do not wrap. They are exact up to 127 bits. Beyond that only the nearest f64 is
// known, which can still be scaled and negated. One that needs more than 64 bits stands as that f64, marked
// so that it meets nothing but floats.
#pragma once

#include "frontend/semantics/value.h"

tx_value tx_integer_literal(tx_lowering *l, const tx_syntax *node);
// An operation on integers. False unless they are weak numbers for which 64 bits might not do.
bool tx_fold_bigint(tx_lowering *l, tx_span span, tx_op op, tx_value a, tx_value b, tx_value *result);
// For a value that is about to meet a float. Weak integers of indices and tables, as in `1 / 2 ** i`, then do
// not wrap either.
tx_value tx_without_overflow(tx_lowering *l, tx_value value);
// Fails for an integer beyond 64 bits: at its `use`, or with NULL where it was made.
void tx_require_64_bits(const tx_lowering *l, const tx_span *use, tx_value value);
// -1, 0 or 1, as a constant integer is below, at or above the float that it rounds to.
int tx_compare_with_nearest(tx_value integer, double nearest);
