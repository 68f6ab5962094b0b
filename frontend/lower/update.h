// `y[s, ...] := e` and `y[s, ...] += e`. The indices are not listed, so they are found among the subscripts.
#pragma once

#include "frontend/semantics/value.h"

tx_value tx_lower_update(tx_lowering *l, const tx_statement *update);
