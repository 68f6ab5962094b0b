// Declarations: sizes become numbers, and inputs, weights and states become parameters of the graph.
#pragma once

#include "frontend/semantics/lowering.h"

void tx_lower_declaration(tx_lowering *l, const tx_statement *declaration);
