// A costly condition of an attention's pairs, such as dropout's choice, needs no scores. So a thread computes
// it while the tensor cores work on those, and keeps a bit for each of its accumulators. Each function does
// nothing if the condition has no value.
#pragma once

#include "codegen/tensor_core/subtile.h"
#include "passes/schedule/tensor_core.h"

void tx_declare_condition_bits(tx_emitter *emitter, tx_pair_variable condition);
// Sets the bits of a warp's subtile of so many columns.
void tx_emit_condition_bits(tx_subtile subtile, int columns, tx_pair_variable condition);
// A value that has been placed on the accumulators, with each one's bit for the condition's variable.
tx_expr tx_with_condition_bit(tx_emitter *emitter, const tx_fragment *fragment, tx_pair_variable condition,
                              tx_expr value);
