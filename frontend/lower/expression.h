// Lowers an expression, by its kind of syntax.
#pragma once

#include "frontend/semantics/value.h"

// A tensor, an element or a part of a group.
tx_value tx_lower_any(tx_lowering *l, const tx_syntax *node);
tx_value tx_lower_operand(tx_lowering *l, const tx_syntax *node);
// The same or, except among elements, a group.
tx_value tx_lower_operand_or_group(tx_lowering *l, const tx_syntax *node);
// Likewise, for what is needed only where `condition` is true.
tx_value tx_lower_guarded(tx_lowering *l, const tx_syntax *node, tx_expr condition);
// For what is whole even among elements. `role` says why, if it uses an index.
tx_value tx_lower_whole(tx_lowering *l, const tx_syntax *node, const char *role);
void tx_require_tensor(const tx_lowering *l, const tx_syntax *node, tx_value value);
// A compile-time integer, which may depend on bounded sizes; one that is not negative; one that is known now.
tx_expr tx_lower_integer(tx_lowering *l, const tx_syntax *node, const char *role);
tx_expr tx_lower_extent(tx_lowering *l, const tx_syntax *node, const char *role);
int64_t tx_lower_constant(tx_lowering *l, const tx_syntax *node, const char *role);
// The first two, of what has been lowered already.
tx_expr tx_integer_of(tx_lowering *l, const tx_syntax *node, tx_value value, const char *role);
tx_expr tx_extent_of(tx_lowering *l, const tx_syntax *node, tx_expr extent, const char *role);
const char *tx_lower_string(tx_lowering *l, const tx_syntax *node, const char *role);
// A string, or the digits of a constant.
const char *tx_lower_key(tx_lowering *l, const tx_syntax *node, const char *role);
// The values of an expression that may be a call with several results.
tx_values tx_lower_results(tx_lowering *l, const tx_syntax *node);

tx_value tx_lower_reduction(tx_lowering *l, const tx_syntax *node); // or a scan or a sort
bool tx_is_reduction(const char *name);
bool tx_is_scan(const char *name);
