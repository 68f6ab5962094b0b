// What only the graph can tell about a binding.
#include "runtime/program/program.h"

static void check_parameter(tx_program *program, const tx_binding *binding, const tx_parameter *parameter) {
  tx_context *context = program->context;
  tx_dtype type = parameter->stage->type;
  if (binding->origin == TX_FROM_NOWHERE && !parameter->has_default && binding->role != TX_ROLE_STATE)
    TX_REFUSE(context, TX_ERROR_USAGE, "`%s` is not bound%s", binding->name,
              tx_absence_hint(context, binding));
  bool converted = binding->origin == TX_FROM_FILE || (binding->origin == TX_FROM_HOST && binding->group);
  if (binding->origin != TX_FROM_NOWHERE && binding->type != type && !converted)
    TX_REFUSE(context, TX_ERROR_PROGRAM, "`%s` is declared as %s, but is bound to %s", binding->name,
              tx_type_name(type), tx_type_name(binding->type));
}

static void check_output(tx_program *program, tx_binding *binding) {
  tx_context *context = program->context;
  const tx_specialisation *lowered = program->lowered;
  const tx_stage *stage = NULL;
  for (int r = 0; r < lowered->graph->results.count; r++)
    if (lowered->results[r] == binding)
      stage = lowered->graph->results.items[r].stage;
  if (!stage) {
    tx_unbind(binding);
    tx_fail_unknown_output(program, binding->name);
  }
  size_t bytes = tx_stage_bytes(stage, lowered->sizes);
  if (bytes > binding->capacity)
    TX_REFUSE(context, TX_ERROR_USAGE, "`%s` takes %zu bytes, but is bound to %zu", binding->name, bytes,
              binding->capacity);
  if (bytes > 0 && (uintptr_t)binding->data % (size_t)tx_type_bytes(stage->type) != 0)
    TX_REFUSE(context, TX_ERROR_USAGE, "the memory of `%s` is not aligned to its %s elements", binding->name,
              tx_type_name(stage->type));
}

void tx_check_bindings(tx_program *program) {
  const tx_specialisation *lowered = program->lowered;
  for (int p = 0; p < lowered->graph->parameters.count; p++)
    check_parameter(program, lowered->parameters[p], &lowered->graph->parameters.items[p]);
  TX_EACH (output, program->outputs)
    if ((*output)->origin != TX_FROM_NOWHERE)
      check_output(program, *output);
}

static void refuse_device_memory(tx_program *program, tx_binding *const *bindings, int count) {
  for (int k = 0; k < count; k++)
    if (bindings[k]->origin == TX_FROM_DEVICE)
      TX_REFUSE(program->context, TX_ERROR_USAGE, "`%s` is in device memory, but the program runs on the CPU",
                bindings[k]->name);
}

void tx_refuse_device_memory(tx_program *program) {
  const tx_specialisation *lowered = program->lowered;
  refuse_device_memory(program, lowered->parameters, lowered->graph->parameters.count);
  refuse_device_memory(program, lowered->results, lowered->graph->results.count);
}

static void refuse_overlap(tx_program *program, const tx_binding *written, tx_binding *const *others,
                           int count) {
  uintptr_t begin = (uintptr_t)written->data, end = begin + written->bytes;
  for (int k = 0; k < count; k++) {
    uintptr_t other = (uintptr_t)others[k]->data;
    if (others[k] != written && others[k]->origin == written->origin &&
        TX_MAX(begin, other) < TX_MIN(end, other + others[k]->bytes) &&
        (others[k]->origin == TX_FROM_DEVICE || !others[k]->loaded))
      TX_REFUSE(program->context, TX_ERROR_USAGE, "`%s` is written by a run, so it may not overlap `%s`",
                written->name, others[k]->name);
  }
}

void tx_check_overlaps(tx_program *program) {
  const tx_specialisation *lowered = program->lowered;
  const tx_graph *graph = lowered->graph;
  for (int r = 0; r < graph->results.count; r++) {
    const tx_binding *result = lowered->results[r];
    if (result->origin != TX_FROM_DEVICE && (result->origin != TX_FROM_HOST || result->role == TX_ROLE_STATE))
      continue;
    refuse_overlap(program, result, lowered->parameters, graph->parameters.count);
    refuse_overlap(program, result, lowered->results, r);
  }
}
