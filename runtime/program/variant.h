// A specialisation has a variant for each bucket of each bounded size, and for aligned pointers or any. Each
// has a plan of its own.
#pragma once

#include "ir/plan/plan.h"
#include "runtime/cuda/gpu.h"
#include "runtime/program/specialisation.h"

typedef TX_VECTOR(tx_variant) tx_variants;

// [0, 0], [1, 1], [2, 2], [3, 4], [5, 8] and so on, within what the size may be.
tx_interval tx_bucket_of(int64_t size, tx_interval range);

// These two are about the present sizes and addresses.
tx_variant tx_present_variant(tx_context *context, const tx_specialisation *specialisation,
                              const tx_gpu_facts *gpu);
bool tx_variant_suits(const tx_variant *variant, const tx_specialisation *specialisation);

// All that can run. Those for unaligned pointers would double the work, so they come only if some are bound.
tx_variants tx_all_variants(tx_context *context, const tx_specialisation *specialisation,
                            const tx_gpu_facts *gpu);

// The variant's sizes must last as long as the plan. Fails if that cannot keep to the caller's limit.
tx_plan *tx_plan_variant(tx_context *context, const tx_specialisation *specialisation, tx_variant variant);
