// Groups as values. An operation acts on the members that are floats in the checkpoint, whatever they have
// become since, so that `total(isnan(g))` counts. The other members pass through.
#pragma once

#include "frontend/semantics/group.h"

// An operation on tensors, as it is written at `node`. It may overwrite its operands.
typedef tx_value tx_operation(tx_lowering *l, const tx_syntax *node, tx_value *operands);
typedef tx_values tx_member_call(tx_lowering *l, const tx_syntax *node, tx_value *operands);

// Applies the operation to its operands or, if some are groups, to each member of those.
tx_value tx_map_members(tx_lowering *l, const tx_syntax *node, tx_operation *operation, tx_value *operands,
                        int count);
// The same, but against the order in which the program named the members, as a backward pass meets them.
tx_value tx_map_members_backwards(tx_lowering *l, const tx_syntax *node, tx_operation *operation,
                                  tx_value *operands, int count);
// The same for a call with any number of results. Some operand must be a group.
tx_values tx_call_on_members(tx_lowering *l, const tx_syntax *node, tx_member_call *call,
                             const tx_value *operands, int count);

// Fails unless the groups among the values, at least one, have the same members. Gives a copy of the one that
// a result is to take after, whose members may be replaced.
tx_value tx_join_groups(tx_lowering *l, tx_span span, const tx_value *values, int count);
// tx_materialize_as, for each member.
tx_value tx_materialize_members(tx_lowering *l, const char *name, tx_span span, tx_value group);
// The sum of the elements of a tensor, or of a group's members.
tx_value tx_total(tx_lowering *l, tx_span span, tx_value value);
