#include "runtime/cache/keys.h"

tx_key tx_code_key(const tx_code *code) {
  tx_key key = {0};
  tx_key_add_text(&key, code->head);
  tx_key_add_text(&key, code->tail);
  return key;
}

const int *tx_first_equals(tx_context *context, const tx_key *keys, int count) {
  int *firsts = TX_NEW_ARRAY(context, int, count);
  tx_map seen = {0};
  for (int k = 0; k < count; k++) {
    const tx_key *first = tx_map_get_hashed(&seen, &keys[k], keys[k].low, tx_keys_equal);
    if (!first)
      tx_map_put_hashed(context, &seen, &keys[k], keys[k].low, tx_keys_equal, &keys[k]);
    firsts[k] = first ? (int)(first - keys) : k;
  }
  return firsts;
}

void tx_key_add_kernel(tx_key *key, const tx_plan *plan, const tx_kernel *kernel, int schedules) {
  tx_key text = tx_code_key(tx_emit_kernel(plan, kernel, kernel->schedules.items));
  tx_key_add(key, &text, sizeof text);
  for (int k = 0; k < schedules; k++) {
    tx_key_add_text(key, kernel->schedules.items[k].kernel->template->name);
    tx_key_add_text(key, kernel->schedules.items[k].text);
  }
}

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

// One-time kernels use no bounded size, and have one schedule each.
static tx_key prepacking_key(tx_context *context, const tx_plan *plan) {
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

bool tx_prepacks_alike(tx_context *context, const tx_plan *plan, const tx_plan *other) {
  if (plan->prepacked_bytes != other->prepacked_bytes)
    return false;
  tx_key own = prepacking_key(context, plan), theirs = prepacking_key(context, other);
  return tx_keys_equal(&own, &theirs);
}
