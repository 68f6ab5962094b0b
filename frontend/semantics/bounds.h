// Bounds checks and assertions. One that cannot fail is dropped, one that must fail is an error now, and the
// rest are left for the run, each with the guard under which its value is needed.
#pragma once

#include "frontend/semantics/value.h"

// A tensor with subscripts, before its range is checked.
typedef struct {
  const tx_syntax *node;
  tx_value tensor;
  int count;
  tx_expr subscripts[TX_MAX_RANK];
  const tx_syntax *written[TX_MAX_RANK];
  tx_value selector; // depends on all that the subscripts do
  bool is_target;
} tx_indexing;

// `value`, but an error wherever it is needed and a subscript of the access is out of range.
tx_expr tx_check_access(tx_lowering *l, const tx_indexing *access, tx_expr value);
// Likewise, where `condition`, which depends on sizes alone, is false.
tx_expr tx_check_sizes_hold(tx_lowering *l, tx_span span, tx_expr value, tx_expr condition,
                            const char *message);
// A `require` that only a run can decide.
void tx_add_requirement(tx_lowering *l, tx_span span, tx_value holds, const char *text);
// Once the whole program is known: fails for a read that is out of range, unless its site is masked.
void tx_raise_unmasked(const tx_lowering *l, const bool *is_masked);
