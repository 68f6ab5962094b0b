// Reductions and scans, such as `sum[i](x[i])` and `cumsum[i](x[i])`.
#pragma once

#include "frontend/semantics/value.h"

tx_value tx_lower_reduction(tx_lowering *l, const tx_syntax *node);
bool tx_is_reduction(const char *name);
bool tx_is_scan(const char *name);
