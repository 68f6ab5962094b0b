// What the caller has said: the values of `-D`, the sizes that the shapes of its tensors imply, and the
// gradients that it wants.
#pragma once

#include "frontend/semantics/value.h"

// The value that the caller gives a size.
typedef struct {
  int64_t value;
  const char *source; // in words
  tx_span span;       // of the dimension that implies it, if one does
} tx_size_override;

// These check the bindings, and fill `l->overrides` and `l->known_tensors`. The second needs the graph's
// mesh.
void tx_apply_definitions(tx_lowering *l);
void tx_apply_shapes(tx_lowering *l);
// How many dimensions the `...` of a declared shape stands for. `given` may be NULL.
int tx_leading_dimensions(const tx_statement *declaration, const tx_known_tensor *given);
const tx_expr *tx_known_shape(const tx_lowering *l, const tx_known_tensor *tensor);
const char *tx_known_shape_text(const tx_lowering *l, const tx_known_tensor *tensor);
// With every bounded size as the bindings or its default make it.
int64_t tx_initial_value(const tx_lowering *l, tx_expr extent);
tx_dtype tx_type_of(const tx_lowering *l, const tx_statement *declaration);
