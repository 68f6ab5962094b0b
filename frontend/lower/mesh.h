// Marks that say where data lives: `mesh`, `in` and `shard`. They only label stages, which
// passes/partition/ then acts on. With one rank they are checked, and leave no trace.
#pragma once

#include "frontend/semantics/value.h"

// Gives the graph its mesh, before any shape is looked at.
void tx_lower_mesh(tx_lowering *l);
// Applies the marks of a tensor's declaration to its parameter.
void tx_mark_parameter(tx_lowering *l, const tx_statement *declaration, tx_stage *parameter);
tx_value tx_lower_shard(tx_lowering *l, const tx_syntax *call);
