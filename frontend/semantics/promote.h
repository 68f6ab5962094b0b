// The type of a result, from those of its operands.
//
// A weak float is computed in f64 if an integer too large for f32 may enter it. So it is if it reaches an
// f64, which may happen long after it was lowered. Hence each operation that makes one is recorded as an
// origin, with those of its operands. If any turns out to be wide, the program is lowered again, and the same
// operations, met in the same order, know their widths.
#pragma once

#include "frontend/semantics/bigint.h"

typedef enum {
  TX_RULE_SELECT,     // the result is one of the operands
  TX_RULE_KEEP,       // integers keep their type
  TX_RULE_ARITHMETIC, // narrow integers widen to i32
  TX_RULE_SUM,        // integers widen to 64 bits
  TX_RULE_FLOAT,      // integers become floats
} tx_promotion;

// Converts the operands' expressions to the type that they are computed in, and returns the result but for
// its expression and shape. `selector`, if given, is what else the result depends on, such as a condition.
tx_value tx_promote(tx_lowering *l, tx_span span, tx_promotion rule, tx_value *operands, int count,
                    const tx_value *selector);
// The language's conversion.
tx_value tx_convert_value(tx_lowering *l, tx_value value, tx_dtype type);
bool tx_fits(tx_value integer, tx_dtype type);
// Fails if a weak integer that is known now cannot become that type.
void tx_require_fit(tx_lowering *l, tx_span span, tx_value operand, tx_dtype type);
// Whether it is a weak integer that i64 cannot hold.
bool tx_exceeds_i64(tx_value value);
// Marks all that a weak float which reached an f64 was computed from. False if none did.
bool tx_propagate_f64(tx_lowering *l);
