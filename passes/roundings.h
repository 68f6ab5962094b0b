// The reference rounds only conversions and results. This gives it the other roundings that a program allows
// (ir/analysis/rounding.h), to see what they would do.
#pragma once

#include "ir/graph.h"

// A stage's elements, or a factor of its term.
typedef struct {
  const char *name; // or NULL
  tx_span span;
  bool is_factor;
  tx_dtype type;
  bool keeps_range; // it keeps the range of f32, as TF32 does
} tx_rounding;

// Returns what stands for the value.
typedef tx_expr tx_rounder(void *state, tx_graph *graph, const tx_rounding *rounding, tx_expr value);

// Calls `round` for each, in the order of the program.
void tx_apply_roundings(tx_graph *graph, tx_rounder *round, void *state);
