// Functions that NumPy, PyTorch and C have, and that the language lacks or spells otherwise. Such a name is
// no slip of the hand, so the one that is spelled most like it would be a wrong suggestion.
#pragma once

#include "base/diagnostic.h"

// For an unknown function or reduction: what to write for a familiar one, and else as tx_spelling_hint.
const char *tx_function_hint(tx_context *context, const tx_speller *speller, const char *otherwise);
