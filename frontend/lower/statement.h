// Runs statements in a frame. Each definition or update gives a name a new value.
#pragma once

#include "frontend/semantics/value.h"

void tx_lower_statements(tx_lowering *l, tx_statements statements); // but a `return`, which is the call's
// The body of a loop or a branch.
void tx_lower_block(tx_lowering *l, const tx_statement *statement);
// Makes the frame of a file's top level and runs its statements, unless that was done.
tx_frame *tx_top_level(tx_lowering *l, const tx_source_file *file);

void tx_lower_declaration(tx_lowering *l, const tx_statement *declaration);
// The value of an indexed definition, with these indices on its left.
tx_value tx_lower_definition(tx_lowering *l, const tx_statement *statement, tx_syntaxes left);
// A scalar bool, as of an `if` or a `while`.
tx_value tx_lower_condition(tx_lowering *l, const tx_syntax *node);
void tx_lower_if(tx_lowering *l, const tx_statement *statement);
void tx_lower_require(tx_lowering *l, const tx_syntax *call);
tx_value tx_lower_update(tx_lowering *l, const tx_statement *update);
// The condition after an update's `if`; true if it has none.
tx_value tx_lower_guard(tx_lowering *l, const tx_statement *update);
