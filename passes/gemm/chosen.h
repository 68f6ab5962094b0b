// Operands that data chooses, as `w[which[b], n, k]` and `x[order[m], k]` are. A view may have such a
// coordinate (ir/plan/product.h), but no range check: a tile is loaded whole, and by whichever thread.
#pragma once

#include "passes/edit.h"

// Inlines the maps that only move an operand.
tx_expr tx_behind_copies(tx_graph *graph, tx_expr value);
// Does so for every read in an expression that then has a subscript from data.
tx_expr tx_show_choices(tx_graph *graph, tx_expr expr);
// Whether a stage only moves what data chooses, and only products read it.
bool tx_gathers_for_products(tx_graph *graph, const tx_stage *stage, const tx_usage *usage);

// Moves the checks that need only these indices out of a stage's expressions, and into a stage of their own,
// which is appended. Gives an i64 zero that reads that stage; the checks are made as long as it is used.
tx_expr tx_take_checks(tx_graph *graph, const tx_stage *stage, unsigned indices, tx_expr *roots, int count);

// If an operand of `sum` is a read with a subscript from data, perhaps behind such maps, gives that read with
// the zero of all its checks added to the subscript; otherwise NULL.
tx_expr tx_as_chosen_read(tx_graph *graph, const tx_stage *sum, tx_expr value);
