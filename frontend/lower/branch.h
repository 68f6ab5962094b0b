// The statements with a condition. One that is known now picks the branch of an `if`, and the others are
// never looked at. Otherwise `if` becomes selects: every branch is lowered under its path condition, and the
// names that they define are merged.
#pragma once

#include "frontend/semantics/lowering.h"

void tx_lower_if(tx_lowering *l, const tx_statement *statement);
void tx_lower_require(tx_lowering *l, const tx_syntax *call);
