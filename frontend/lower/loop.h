// `for` and `scan`, and what they share.
#pragma once

#include "frontend/semantics/scope.h"
#include "ir/loop/loop.h"

void tx_lower_for(tx_lowering *l, const tx_statement *statement);
void tx_lower_scan_block(tx_lowering *l, const tx_statement *statement);

// Begins a loop in the IR, at the statement's place.
tx_loop *tx_begin_loop_at(tx_lowering *l, const tx_statement *statement, tx_expr bound, tx_stage *count);
// Makes the statement's counter this integer, and returns what its name was before.
tx_symbol tx_set_counter(tx_lowering *l, const tx_statement *statement, tx_expr round);
// Makes the checks since the loop began count only if `runs`, and a `require` among them hold for every
// round.
void tx_close_checks(tx_lowering *l, tx_loop *loop, tx_expr runs, tx_stage *earlier_requirement);

// In a function called on elements, the indices by which its values may differ from element to element.
tx_exprs tx_element_indices(tx_lowering *l, tx_span span);
// A value with the type and shape of `model`, in a stage over those indices and its dimensions.
tx_value tx_value_in(tx_lowering *l, tx_stage *stage, tx_value model, tx_exprs outer);
