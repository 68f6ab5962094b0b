// Calls. A name is looked for in its own file, then in that file's imports, then in the standard library,
// then among the built-ins. A function of the language is inlined: its body is lowered in a frame of its own.
#pragma once

#include "frontend/semantics/value.h"

tx_values tx_lower_call(tx_lowering *l, const tx_syntax *call);
bool tx_calls_builtin(const tx_lowering *l, const tx_syntax *call, const char *name);

tx_value tx_lower_builtin(tx_lowering *l, const tx_syntax *call);
tx_value tx_lower_conversion(tx_lowering *l, const tx_syntax *call, tx_dtype type);
tx_values tx_lower_each(tx_lowering *l, const tx_syntax *each);
void tx_check_arguments(const tx_lowering *l, const tx_syntax *call, int least, int most);

// The built-ins that make a new shape.
tx_value tx_lower_reshape(tx_lowering *l, const tx_syntax *call);
tx_value tx_lower_zeros(tx_lowering *l, const tx_syntax *call);
tx_value tx_lower_concat(tx_lowering *l, const tx_syntax *call);
tx_value tx_join_values(tx_lowering *l, tx_span span, const tx_value parts[2], int axis);
tx_value tx_lower_stack(tx_lowering *l, const tx_syntax *call);

// The built-ins that ask about a checkpoint.
tx_value tx_lower_has(tx_lowering *l, const tx_syntax *call);
tx_value tx_lower_unused(tx_lowering *l, const tx_syntax *call);
tx_value tx_lower_setting(tx_lowering *l, const tx_syntax *call);
