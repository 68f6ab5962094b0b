// What the one-time kernels leave may be as large as the weights, so variants whose one-time kernels are the
// same share it.
#include "runtime/program/program.h"

static void add_number(tx_key *key, int64_t number) { tx_key_add(key, &number, sizeof number); }

static void add_argument(tx_key *key, const tx_plan *plan, const tx_argument *argument) {
  const tx_buffer *buffer = argument->buffer;
  add_number(key, argument->number);
  if (!buffer)
    return;
  add_number(key, buffer->home);
  add_number(key, buffer->number);
  if (buffer->home == TX_HOME_CONSTANTS)
    tx_key_add(key, (const char *)plan->constants + buffer->offset, buffer->bytes);
  else
    add_number(key, (int64_t)buffer->offset);
  for (int k = 0; argument->map && k < TX_TMA_RANK; k++) {
    add_number(key, argument->map->extents[k]->range.high);
    add_number(key, argument->map->strides[k]);
  }
}

// They use no bounded size, and have one schedule each.
static tx_key key_of(tx_context *context, const tx_plan *plan) {
  tx_plan borrowed = *plan;
  borrowed.graph = tx_graph_layer(context, plan->graph);
  tx_key key = {0};
  for (int k = plan->launches; k < plan->kernels.count; k++) {
    const tx_code *code =
        tx_emit_kernel(&borrowed, plan->kernels.items[k], plan->kernels.items[k]->schedules.items);
    tx_key_add_text(&key, code->tail);
    add_number(&key, code->blocks->range.high);
    TX_EACH (argument, code->arguments)
      add_argument(&key, plan, argument);
  }
  return key;
}

static void look_for_equal(tx_context *context, void *argument) {
  tx_executable *kernels = argument;
  const tx_plan *plan = kernels->plan;
  for (const tx_executable *other = kernels->next; other && plan->prepacked_bytes > 0; other = other->next) {
    if (other->kept != &other->own_kept || other->plan->prepacked_bytes != plan->prepacked_bytes)
      continue;
    tx_key own = key_of(context, plan), theirs = key_of(context, other->plan);
    if (tx_keys_equal(&own, &theirs)) {
      kernels->kept = other->kept;
      return;
    }
  }
}

void tx_find_kept(tx_executable *kernels) {
  kernels->kept = &kernels->own_kept;
  tx_scoped(kernels->context, look_for_equal, kernels);
}

bool tx_prepacked_are_due(const tx_program *program, const tx_executable *kernels) {
  return kernels && kernels->plan->launches < kernels->plan->kernels.count &&
         kernels->kept->made_for != program->weight_bindings;
}
