// Hints for errors whose cause is not where they show.
#pragma once

#include "frontend/semantics/value.h"

// For an unknown function or reduction. A name from NumPy, PyTorch or C is no typo, so it gets the language's
// own spelling and no look-alike. Otherwise as tx_spelling_hint.
const char *tx_function_hint(tx_context *context, const tx_speller *speller, const char *otherwise);

// For an error about the shapes of these values: `hint`, which may be NULL, and the checkpoint's tensors that
// they come from. A group declares no shapes, so a misshapen tensor shows only where two values disagree.
const char *tx_shape_hint(const tx_lowering *l, const char *hint, const tx_value *values, int count);
