#include "runtime/program/ranks.h"
#include "runtime/cache/keys.h"
#include "runtime/check/tensor.h"
#include <stdio.h>
#include <string.h>

// ---- One plan

static void agree(tx_world *world, tx_key own, const char *difference) {
  tx_context *context = world->host->context;
  tx_key *all = TX_NEW_ARRAY(context, tx_key, world->meeting.count);
  tx_exchange(world, &own, sizeof own, all);
  for (int rank = 1; rank < world->meeting.count; rank++)
    if (!tx_keys_equal(&all[0], &all[rank]))
      TX_MISUSE(context, "the ranks must agree, but ranks 0 and %d have %s", rank, difference);
}

static void add_tensor(tx_key *key, const char *name, const tx_stage *stage, const int64_t *sizes) {
  tx_key_add_text(key, name);
  tx_key_add_text(key, tx_type_name(stage->type));
  for (int k = 0; k < stage->rank; k++)
    tx_key_add(key, &(int64_t){tx_evaluate_size(stage->shape[k], sizes)}, sizeof(int64_t));
}

void tx_agree_on_shapes(tx_queue *queue) {
  const tx_specialisation *own = queue->specialisation;
  size_t bytes = (size_t)own->whole->sizes.count * sizeof *own->sizes;
  if (!tx_has_peers(&queue->device->world) ||
      (own->is_prepared && memcmp(own->sizes, own->run_sizes, bytes) == 0))
    return;
  tx_key key = {0};
  tx_key_add(&key, own->sizes, bytes);
  for (int axis = 0; axis < own->whole->mesh.count; axis++)
    tx_key_add(&key, &own->whole->mesh.axes[axis].size, sizeof(int));
  TX_EACH (parameter, own->whole->parameters)
    add_tensor(&key, parameter->name, parameter->stage, own->sizes);
  tx_require_idle(queue);
  agree(&queue->device->world, key, "different inputs, shapes or meshes");
}

static void add_steps(tx_key *key, tx_steps steps) {
  TX_EACH (step, steps) {
    const int64_t numbers[] = {step->kind, step->kernel, step->loop ? step->loop->bound->range.high : 0};
    tx_key_add(key, numbers, sizeof numbers);
    add_steps(key, step->body);
  }
}

void tx_agree_on_plan(tx_compute_device *device, const tx_plan *plan) {
  if (!tx_has_peers(&device->world))
    return;
  tx_key key = {0};
  TX_EACH (kernel, plan->kernels)
    tx_key_add_kernel(&key, plan, *kernel, (*kernel)->schedules.count);
  tx_key_add(&key, plan->constants, plan->constant_bytes);
  add_steps(&key, plan->run);
  agree(&device->world, key, "different programs, options, alignments or kinds of GPU");
}

double tx_least_of_ranks(tx_compute_device *device, double own) {
  if (!tx_has_peers(&device->world))
    return own;
  double *all = TX_NEW_ARRAY(device->host->context, double, device->world.meeting.count);
  tx_exchange(&device->world, &own, sizeof own, all);
  for (int rank = 0; rank < device->world.meeting.count; rank++)
    own = TX_MIN(own, all[rank]);
  return own;
}

bool tx_share_choices(tx_context *context, tx_compute_device *device, const tx_plan *plan,
                      tx_choices *choices) {
  if (!tx_has_peers(&device->world))
    return false;
  tx_choices own = *choices;
  size_t count = (size_t)plan->kernels.count;
  choices->schedules = own.schedules ? tx_duplicate(context, own.schedules, count, sizeof(int))
                                     : TX_NEW_ARRAY(context, int, count);
  tx_broadcast(&device->world, &choices->most_modules, sizeof choices->most_modules);
  tx_broadcast(&device->world, choices->schedules, count * sizeof(int));
  return !own.schedules || memcmp(own.schedules, choices->schedules, count * sizeof(int)) != 0;
}

// ---- Whole results

typedef struct {
  tx_queue *queue;
  const tx_binding *result;
  void *whole; // NULL on any rank but 0
} gathering;

static void gather(tx_context *context, void *argument) {
  const gathering *job = argument;
  const tx_specialisation *specialisation = job->queue->specialisation;
  tx_compute_device *device = job->queue->device;
  size_t bytes = tx_stage_bytes(job->result->stage, specialisation->run_sizes),
         count = (size_t)device->world.meeting.count;
  char *own = tx_allocate(context, bytes, 1), *all = job->whole ? tx_allocate(context, count, bytes) : NULL;
  tx_copy_to_host(device, own, job->result, bytes);
  tx_exchange(&device->world, own, bytes, all);
  for (size_t rank = count; all && rank-- > 0;) {
    tx_block_place block =
        tx_block_of_rank(specialisation, job->result, (int)rank, specialisation->run_sizes);
    tx_put_block(&block, (size_t)tx_type_bytes(job->result->stage->type), job->whole, all + rank * bytes);
  }
}

tx_tensor tx_fetch_whole(tx_context *context, tx_queue *queue, const tx_binding *result, const char *name) {
  const tx_specialisation *specialisation = queue->specialisation;
  tx_tensor tensor = {.name = name};
  if (queue->device->world.meeting.rank == 0)
    tensor =
        tx_tensor_for(context, name, tx_stage_of(specialisation->whole, result), specialisation->run_sizes);
  tx_require_idle(queue);
  if (tx_is_cut(result))
    tx_scoped(context, gather, &(gathering){queue, result, (void *)tensor.data});
  else if (tensor.data)
    tx_copy_to_host(queue->device, (void *)tensor.data, result, tx_tensor_bytes(&tensor));
  return tensor;
}

void tx_await_ranks(tx_queue *queue) {
  if (!tx_has_peers(&queue->device->world))
    return;
  tx_use_device(queue->device);
  tx_require_idle(queue);
  tx_exchange(&queue->device->world, "", 1, NULL);
}

void tx_on_first_rank(tx_context *context, tx_queue *queue, void (*work)(void *), void *argument) {
  tx_compute_device *device = queue->device;
  tx_await_ranks(queue);
  struct {
    tx_status status;
    char message[1020];
  } outcome = {device->world.meeting.rank == 0 ? tx_protect(context, work, argument) : TX_OK, ""};
  const char *message = outcome.status == TX_OK ? "" : context->message;
  snprintf(outcome.message, sizeof outcome.message, "%s", message);
  if (tx_has_peers(&device->world))
    tx_broadcast(&device->world, &outcome, sizeof outcome);
  if (outcome.status != TX_OK)
    tx_fail(context, outcome.status, "%s", *message ? message : outcome.message);
}
