// Tensors that are written out, such as `[[1, 0], [0, 1]]`.
#pragma once

#include "frontend/semantics/value.h"

tx_value tx_lower_list(tx_lowering *l, const tx_syntax *list);
