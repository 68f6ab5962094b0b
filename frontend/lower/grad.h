// `grad` and `stop_grad`. A value is known to ir/autodiff/autodiff.h by the stage that holds it.
#pragma once

#include "frontend/semantics/value.h"

tx_value tx_lower_grad(tx_lowering *l, const tx_syntax *call);
tx_value tx_lower_stop_grad(tx_lowering *l, const tx_syntax *call);
