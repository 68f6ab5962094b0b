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
// The same for one of its subscripts, and for a number that must be within an extent, at a site of its own.
tx_expr tx_check_subscript(tx_lowering *l, const tx_indexing *access, int dimension, tx_expr value);
tx_expr tx_check_at(tx_lowering *l, tx_span span, int site, tx_expr value, tx_expr number, tx_expr extent);
// Likewise, where `condition` is false.
tx_expr tx_check_holds(tx_lowering *l, tx_span span, tx_expr value, tx_expr condition, const char *message);
// A `require` that only a run can decide.
void tx_add_requirement(tx_lowering *l, tx_span span, tx_value holds, const char *text);
// Has every run make the checks in an expression whose value is true, for all values of its indices.
void tx_require_checks(tx_lowering *l, tx_span span, tx_expr checks);
// Once the whole program is known: fails for a read that is out of range, unless its site is masked.
void tx_raise_unmasked(const tx_lowering *l, const bool *is_masked);
