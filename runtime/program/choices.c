#include "runtime/program/choices.h"
#include "runtime/cache/keys.h"
#include "runtime/program/footprint.h"
#include "runtime/tune/tuner.h"
#include <string.h>

int *tx_forced_schedules(tx_context *context, const tx_plan *plan, int forced) {
  int *schedules = TX_NEW_ARRAY(context, int, plan->kernels.count);
  for (int k = 0; forced > 0 && k < plan->kernels.count; k++)
    schedules[k] = forced % plan->kernels.items[k]->schedules.count;
  return schedules;
}

// A kernel that is launched again must give the same bits, so it takes the same schedule.
static void repeat_choices(tx_context *context, const tx_plan *plan, int *schedules) {
  tx_map firsts = {0}; // by list of schedules
  for (int k = 0; k < plan->kernels.count; k++) {
    const tx_schedule *list = plan->kernels.items[k]->schedules.items;
    const int *first = tx_map_get(&firsts, list);
    if (first)
      schedules[k] = *first;
    else
      tx_map_put(context, &firsts, list, &schedules[k]);
  }
}

// A checkpoint's integers are quantised weights, which steer nothing. An input in host memory need not be
// there except when it is launched.
static tx_elements_at find_bound(tx_context *context, const void *bindings, int parameter) {
  const tx_specialisation *specialisation = bindings;
  const tx_binding *input = specialisation->tensors.items[parameter];
  size_t bytes = tx_stage_bytes(input->stage, specialisation->sizes);
  bool is_uploaded = input->role == TX_ROLE_INPUT && input->origin == TX_FROM_HOST;
  if (input->group || (is_uploaded && !specialisation->table->host->is_launching))
    return (tx_elements_at){0};
  if (input->origin == TX_FROM_DEVICE)
    return (tx_elements_at){.device = (uintptr_t)input->data, .bytes = bytes};
  if (!is_uploaded && input->loaded && input->loaded_type == input->stage->type)
    return (tx_elements_at){.device = input->store.address, .bytes = TX_MIN(bytes, input->store.capacity)};
  const void *values = input->released ? NULL : tx_host_value(context, specialisation, input);
  return (tx_elements_at){.host = values, .bytes = values ? bytes : 0};
}

tx_integer_source tx_bound_integers(const tx_specialisation *specialisation) {
  return (tx_integer_source){specialisation->graph, find_bound, .bindings = specialisation};
}

tx_choices tx_choose_schedules(tx_context *context, tx_compute_device *device, const tx_plan *plan,
                               tx_integer_source integers) {
  tx_host *host = device->host;
  int *schedules = tx_forced_schedules(context, plan, host->forced_schedule);
  bool tunes = host->forced_schedule < 0 && host->options.tune != TX_TUNE_OFF;
  if (tunes)
    tx_scoped(context, tx_tune_schedules,
              &(tx_tuner){host, &device->gpu, &device->compiler, plan, schedules, integers});
  repeat_choices(context, plan, schedules);
  if (host->options.memory_limit)
    tx_keep_schedules_within(plan, host->options.memory_limit, schedules);
  return (tx_choices){schedules, tunes ? TX_MOST_TUNED_MODULES : tx_compiler_threads()};
}

// A record has the number of modules, since that depends on the machine, and then the schedules.
static size_t record_bytes(const tx_plan *plan) { return (size_t)(1 + plan->kernels.count) * sizeof(int); }

static tx_key record_key(const tx_plan *plan) {
  tx_key key = {0};
  tx_key_add(&key, plan->variant.sizes, (size_t)plan->graph->sizes.count * sizeof *plan->variant.sizes);
  tx_key_add(&key, &plan->variant.unaligned, sizeof plan->variant.unaligned);
  TX_EACH (kernel, plan->kernels)
    tx_key_add_kernel(&key, plan, *kernel, (*kernel)->schedules.count);
  return key;
}

void tx_embed_choices(tx_context *context, tx_embedded_cache *cache, const tx_plan *plan,
                      tx_choices choices) {
  int *record = tx_allocate(context, record_bytes(plan), 1);
  record[0] = choices.most_modules;
  memcpy(record + 1, choices.schedules, record_bytes(plan) - sizeof *record);
  tx_embedded_put(cache, record_key(plan), record, record_bytes(plan));
}

bool tx_recall_choices(tx_context *context, const tx_compute_device *device, const tx_plan *plan,
                       tx_choices *choices) {
  const tx_embedded_cache *cache = device->compiler.embedded;
  if (!cache || device->host->forced_schedule >= 0)
    return false;
  size_t bytes = 0;
  int *record = tx_embedded_get(context, cache, record_key(plan), &bytes);
  if (!record || bytes != record_bytes(plan) || record[0] < 1)
    return false;
  for (int k = 0; k < plan->kernels.count; k++)
    if (record[1 + k] < 0 || record[1 + k] >= plan->kernels.items[k]->schedules.count)
      return false;
  *choices = (tx_choices){record + 1, record[0]};
  return true;
}
