// The built-in functions: special forms, which lower their own arguments, conversions, and operators by name.
#pragma once

#include "frontend/semantics/value.h"

tx_value tx_lower_builtin(tx_lowering *l, const tx_syntax *call);
tx_value tx_lower_conversion(tx_lowering *l, const tx_syntax *call, tx_dtype type);
void tx_check_arguments(const tx_lowering *l, const tx_syntax *call, int least, int most);
