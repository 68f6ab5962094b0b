// Which schedule each kernel of a plan gets: the one that is forced, that a saved program recorded, or that
// the tuner finds. The plan's context must be protected.
#pragma once

#include "runtime/cuda/modules.h"
#include "runtime/program/device.h"
#include "runtime/program/specialisation.h"
#include "runtime/tune/integers.h"

// Each kernel's first, if `forced` is -1.
int *tx_forced_schedules(tx_context *context, const tx_plan *plan, int forced);
// What is bound to the integer parameters, as far as it may be read during the present call.
tx_integer_source tx_bound_integers(const tx_specialisation *specialisation);
// Tunes if the options ask for that.
tx_choices tx_choose_schedules(tx_context *context, tx_compute_device *device, const tx_plan *plan,
                               tx_integer_source integers);

void tx_embed_choices(tx_context *context, tx_embedded_cache *cache, const tx_plan *plan, tx_choices choices);
// Gives whether the saved program has them.
bool tx_recall_choices(tx_context *context, const tx_compute_device *device, const tx_plan *plan,
                       tx_choices *choices);
