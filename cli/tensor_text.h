// Tensors as people write and read them.
#pragma once

#include "runtime/inspect.h"

// Whether the text is meant as a literal and not as a path.
bool tx_looks_literal(const char *text);
tx_tensor tx_parse_literal(tx_context *context, const char *name, tx_dtype type, const char *text);

// In the fewest digits that tell it from its neighbours.
const char *tx_scalar_text(tx_context *context, tx_dtype type, tx_scalar value);
// As NumPy's str() would, with a final newline. A large tensor shows only its edges.
void tx_print_tensor(tx_writer *out, const tx_tensor *tensor);
