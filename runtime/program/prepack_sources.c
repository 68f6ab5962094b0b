// A weight that only the one-time kernels read is the original of something that is kept. If it came from a
// file, it leaves the GPU once they are done, and is loaded again when something needs it.
#include "runtime/program/program.h"

void tx_find_readers(tx_context *context, tx_executable *kernels) {
  const tx_plan *plan = kernels->plan;
  kernels->readers = TX_NEW_ARRAY(context, tx_readers, plan->graph->parameters.count);
  for (int k = 0; k < plan->kernels.count; k++)
    TX_EACH (argument, kernels->launchers[k].code->arguments) {
      if (!argument->buffer || argument->buffer->home != TX_HOME_PARAMETER)
        continue;
      tx_readers *readers = &kernels->readers[argument->buffer->number];
      readers->run |= k < plan->launches;
      readers->one_time |= k >= plan->launches;
    }
}

bool tx_stays_released(const tx_program *program, const tx_executable *kernels, int parameter) {
  return program->lowered->parameters[parameter]->released && !tx_prepacked_are_due(program, kernels) &&
         !(kernels->loaded && kernels->readers[parameter].run);
}

// The one-time kernels may come in a launch that must not wait for a file: in a graph of the caller's, for a
// variant where they are due, or after a weight in device memory has been bound again.
static bool may_be_launched(const tx_program *program) {
  const tx_specialisation *lowered = program->lowered;
  bool may = lowered->captured_for == program->weight_bindings;
  for (const tx_executable *kernels = lowered->variants; kernels; kernels = kernels->next)
    may |= kernels->loaded && tx_prepacked_are_due(program, kernels);
  for (int p = 0; p < lowered->graph->parameters.count; p++)
    may |=
        lowered->parameters[p]->role == TX_ROLE_WEIGHTS && lowered->parameters[p]->origin == TX_FROM_DEVICE;
  return may;
}

static bool is_only_an_original(const tx_specialisation *lowered, int parameter) {
  for (const tx_executable *kernels = lowered->variants; kernels; kernels = kernels->next)
    if (kernels->loaded && kernels->readers[parameter].run)
      return false;
  return lowered->current->readers[parameter].one_time;
}

void tx_release_originals(tx_program *program) {
  const tx_specialisation *lowered = program->lowered;
  if (!lowered->current || may_be_launched(program))
    return;
  for (int p = 0; p < lowered->graph->parameters.count; p++) {
    tx_binding *binding = lowered->parameters[p];
    if (binding->origin != TX_FROM_FILE || !binding->loaded || !is_only_an_original(lowered, p))
      continue;
    tx_require_idle(program);
    tx_release_storage(&binding->storage);
    binding->loaded = false;
    binding->released = true;
  }
}
