// Operands that data chooses, as `w[which[b], n, k]` and `x[order[m], k]` are. A view may have such a
// coordinate (ir/plan/product.h), but no range check: a tile is loaded whole, and by whichever thread.
#pragma once

#include "passes/edit.h"

// If an operand of `sum` is a read with a subscript from data, perhaps behind maps that only move it, gives
// that read; otherwise NULL. Its checks go to a stage of their own, which is appended. That stage is zero and
// is added to the subscript, so it lives as long as the read does.
tx_expr tx_as_chosen_read(tx_graph *graph, const tx_stage *sum, tx_expr value);

// Its first step: inlines the maps that only move an operand.
tx_expr tx_behind_copies(tx_graph *graph, tx_expr value);

// Whether a stage is such a map, and only products read it.
bool tx_gathers_for_products(tx_graph *graph, const tx_stage *stage, const tx_usage *usage);
