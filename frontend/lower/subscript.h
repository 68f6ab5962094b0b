// Indices, and reads: elements, slices off the front, parts of groups, and `??`.
#pragma once

#include "frontend/semantics/bounds.h"
#include "frontend/semantics/scope.h"

// Where indices are used. A definition has only a value, and its indices have extents but no other bounds.
typedef struct {
  const tx_syntax *value;
  const tx_syntax *target, *guard; // of an update, or NULL
  bool is_definition;
} tx_index_users;

// Binds an index for each of `nodes`, with ranges inferred from the users' reads, and goes among elements.
// Returns the indices in order. The caller restores `frame->at`.
tx_exprs tx_bind_indices(tx_lowering *l, tx_syntaxes nodes, tx_index_users users);

tx_value tx_lower_base(tx_lowering *l, const tx_syntax *node);
// How many dimensions `...` covers in this read, after checking the number of subscripts.
int tx_covered_dimensions(const tx_lowering *l, const tx_syntax *read, tx_value tensor);
void tx_lower_access(tx_lowering *l, const tx_syntax *node, tx_value tensor, tx_indexing *access);
tx_value tx_lower_subscript(tx_lowering *l, const tx_syntax *node);
tx_value tx_lower_fallback(tx_lowering *l, const tx_syntax *node);
