// The built-ins that ask about a group's checkpoint, and about the config.json beside it.
#pragma once

#include "frontend/semantics/value.h"

tx_value tx_lower_has(tx_lowering *l, const tx_syntax *call);
tx_value tx_lower_unused(tx_lowering *l, const tx_syntax *call);
tx_value tx_lower_setting(tx_lowering *l, const tx_syntax *call);
