#include "runtime/program/ranks.h"
#include "runtime/cache/keys.h"
#include "runtime/check/tensor.h"
#include <stdio.h>

// ---- One plan

// From the coarsest on, so that the first which differs says the most.
typedef struct {
  tx_key mesh, shapes, kernels;
} fingerprint;

static void add_tensor(tx_key *key, const char *name, const tx_stage *stage, const int64_t *sizes) {
  tx_key_add_text(key, name);
  tx_key_add_text(key, tx_type_name(stage->type));
  for (int k = 0; k < stage->rank; k++)
    tx_key_add(key, &(int64_t){tx_evaluate_size(stage->shape[k], sizes)}, sizeof(int64_t));
}

static fingerprint fingerprint_of(const tx_plan *plan, const int64_t *sizes) {
  const tx_graph *graph = plan->graph;
  fingerprint own = {0};
  for (int axis = 0; axis < graph->mesh.count; axis++)
    tx_key_add(&own.mesh, &graph->mesh.axes[axis].size, sizeof(int));
  TX_EACH (parameter, graph->parameters)
    add_tensor(&own.shapes, parameter->name, parameter->stage, sizes);
  for (int k = 0; k < graph->sizes.count; k++)
    if (!graph->sizes.items[k].is_coordinate)
      tx_key_add(&own.shapes, &sizes[k], sizeof *sizes);
  TX_EACH (kernel, plan->kernels)
    tx_key_add_kernel(&own.kernels, plan, *kernel, (*kernel)->schedules.count);
  tx_key_add(&own.kernels, plan->constants, plan->constant_bytes);
  return own;
}

static const char *difference(const fingerprint *a, const fingerprint *b) {
  return !tx_keys_equal(&a->mesh, &b->mesh)       ? "a different mesh"
         : !tx_keys_equal(&a->shapes, &b->shapes) ? "different inputs, or different shapes"
         : !tx_keys_equal(&a->kernels, &b->kernels)
             ? "a different program, or different options or another kind of GPU"
             : NULL;
}

void tx_agree_on_plan(tx_compute_device *device, const tx_plan *plan, const int64_t *sizes) {
  tx_world *world = &device->world;
  if (!tx_has_peers(world))
    return;
  tx_context *context = device->host->context;
  fingerprint own = fingerprint_of(plan, sizes),
              *all = TX_NEW_ARRAY(context, fingerprint, world->meeting.count);
  tx_exchange(world, &own, sizeof own, all);
  for (int rank = 1; rank < world->meeting.count; rank++)
    if (difference(&all[0], &all[rank]))
      TX_MISUSE(context, "the ranks must agree, but rank %d has %s from rank 0", rank,
                difference(&all[0], &all[rank]));
}

void tx_share_choices(tx_context *context, tx_compute_device *device, const tx_plan *plan,
                      tx_choices *choices) {
  if (!tx_has_peers(&device->world))
    return;
  if (device->world.meeting.rank > 0)
    choices->schedules = TX_NEW_ARRAY(context, int, plan->kernels.count);
  tx_broadcast(&device->world, &choices->most_modules, sizeof choices->most_modules);
  tx_broadcast(&device->world, choices->schedules, (size_t)plan->kernels.count * sizeof(int));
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
  if (result->is_cut)
    tx_scoped(context, gather, &(gathering){queue, result, (void *)tensor.data});
  else if (tensor.data)
    tx_copy_to_host(queue->device, (void *)tensor.data, result, tx_tensor_bytes(&tensor));
  return tensor;
}

void tx_on_first_rank(tx_context *context, tx_compute_device *device, void (*work)(void *), void *argument) {
  struct {
    tx_status status;
    char message[1020];
  } outcome = {device->world.meeting.rank == 0 ? tx_protect(context, work, argument) : TX_OK, ""};
  const char *message = outcome.status == TX_OK ? "" : context->message;
  snprintf(outcome.message, sizeof outcome.message, "%s", message);
  if (tx_has_peers(&device->world)) {
    tx_use_device(device);
    tx_broadcast(&device->world, &outcome, sizeof outcome);
  }
  if (outcome.status != TX_OK)
    tx_fail(context, outcome.status, "%s", *message ? message : outcome.message);
}
