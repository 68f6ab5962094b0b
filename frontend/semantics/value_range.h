// How large an integer can be. To its own node, a read may be anything that its type holds; this looks into
// the stage that is read, so that a name or a sum does not lose the bounds of a pixel or of a count.
#pragma once

#include "frontend/semantics/value.h"

tx_interval tx_integer_range(tx_lowering *l, tx_expr integer);
// Whether f32 or f64 holds every integer up to the largest magnitude that this one may have.
bool tx_float_holds(tx_lowering *l, tx_dtype type, tx_value integer);
