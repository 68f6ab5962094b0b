// Keys for generated code, which tell when work that was done for one kernel serves another.
#pragma once

#include "codegen/codegen.h"
#include "runtime/cache/cache.h"

// Equal for kernels with equal text.
tx_key tx_code_key(const tx_code *code);
// Adds a kernel with its first so many schedules. Only the first is emitted, and stands for the kernel.
void tx_key_add_kernel(tx_key *key, const tx_plan *plan, const tx_kernel *kernel, int schedules);
// For each key, the position of the first that equals it.
const int *tx_first_equals(tx_context *context, const tx_key *keys, int count);

// Whether the one-time kernels of two plans of one graph leave the same bytes.
bool tx_prepacks_alike(tx_context *context, const tx_plan *plan, const tx_plan *other);
