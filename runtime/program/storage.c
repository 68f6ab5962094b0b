// Gives every tensor an address on the device that runs the program. Memory that the caller has there is used
// as it is. The rest gets a store of the program's own, which is filled once (weights, states, files and
// defaults), or by each run (inputs in host memory, on the GPU), or by the kernels (outputs).
#include "runtime/program/program.h"
#include <string.h>
#include <unistd.h>

void tx_release_storage(tx_store *store) {
  tx_context_release(&store->owner);
  store->address = store->capacity = 0;
}

typedef struct {
  tx_program *program;
  tx_binding *binding; // NULL for the scratch
  tx_store *store;
  const tx_stage *stage;
  size_t bytes;
  bool spared; // a weight that stays off the GPU
  struct streaming *streaming;
} need;

// The CPU copies weights, so that a change to them shows on no device until they are bound again.
static bool used_in_place(const tx_program *program, const tx_binding *binding) {
  bool each_run = binding->role == TX_ROLE_INPUT || binding->role == TX_ROLE_OUTPUT;
  return binding->origin == TX_FROM_DEVICE ||
         (binding->origin == TX_FROM_HOST && each_run && !tx_on_gpu(program));
}

static bool filled_once(const tx_binding *binding) {
  return binding->role != TX_ROLE_OUTPUT &&
         !(binding->role == TX_ROLE_INPUT && binding->origin == TX_FROM_HOST);
}

// On the GPU a store that runs fill has room for the whole bucket, so that no size within it allocates.
static size_t room_for(const tx_program *program, const tx_executable *kernels, const tx_binding *binding,
                       const tx_stage *stage, int position) {
  if (!kernels || filled_once(binding))
    return tx_stage_bytes(stage, program->lowered->sizes);
  const tx_graph *narrowed = kernels->plan->graph;
  stage = binding->role == TX_ROLE_OUTPUT ? narrowed->results.items[position].stage
                                          : narrowed->parameters.items[position].stage;
  return (size_t)tx_stage_elements(stage) * (size_t)tx_type_bytes(stage->type);
}

// The parameters, then the outputs. Gives false after the last.
static bool next_need(tx_program *program, const tx_executable *kernels, int *cursor, need *need) {
  const tx_specialisation *lowered = program->lowered;
  const tx_graph *graph = lowered->graph;
  int position = (*cursor)++;
  need->spared =
      kernels && position < graph->parameters.count && tx_stays_released(program, kernels, position);
  if (position < graph->parameters.count) {
    need->binding = lowered->parameters[position];
    need->stage = graph->parameters.items[position].stage;
  } else {
    position -= graph->parameters.count;
    if (position == graph->results.count || graph->results.items[position].state >= 0)
      return false;
    need->binding = lowered->results[position];
    need->stage = graph->results.items[position].stage;
  }
  need->program = program;
  need->store = &need->binding->storage;
  need->bytes = need->spared || used_in_place(program, need->binding)
                    ? 0
                    : room_for(program, kernels, need->binding, need->stage, position);
  return true;
}

size_t tx_workspace_offset(const tx_executable *kernels) {
  return (kernels->plan->scratch_bytes + 255) / 256 * 256;
}

static need scratch_need(tx_program *program, const tx_executable *kernels) {
  return (need){.program = program,
                .store = &program->lowered->scratch,
                .bytes = tx_workspace_offset(kernels) + kernels->workspace_bytes};
}

static size_t shortfall(const need *need) { return need->bytes > need->store->capacity ? need->bytes : 0; }

size_t tx_missing_bytes(tx_program *program, const tx_executable *kernels) {
  need need = scratch_need(program, kernels);
  size_t total = shortfall(&need) + (kernels->kept->address ? 0 : kernels->plan->prepacked_bytes);
  for (int cursor = 0; next_need(program, kernels, &cursor, &need);)
    if (__builtin_add_overflow(total, shortfall(&need), &total))
      return SIZE_MAX;
  return total;
}

// What a store had before stays allocated, since a captured graph of a smaller variant may still use it.
static void grow(tx_context *owner, void *argument) {
  const need *need = argument;
  size_t skew = need->program->misaligns && need->binding ? (size_t)tx_type_bytes(need->stage->type) : 0;
  need->store->address = tx_on_gpu(need->program)
                             ? tx_gpu_allocate(owner, &need->program->gpu, skew + need->bytes) + skew
                             : (uintptr_t)tx_allocate(owner, need->bytes, 1);
  need->store->capacity = need->bytes;
}

static void make_room(need *need) {
  tx_program *program = need->program;
  tx_context *context = program->context;
  if (!shortfall(need))
    return;
  if (!tx_on_gpu(program) && need->binding &&
      need->bytes / (size_t)sysconf(_SC_PAGESIZE) > (size_t)sysconf(_SC_PHYS_PAGES))
    TX_REFUSE(context, TX_ERROR_PROGRAM,
              "`%s` takes %s, which is too large for the CPU; set smaller sizes with -D", need->binding->name,
              tx_bytes_text(context, need->bytes));
  tx_require_idle(program);
  tx_charge(program, &program->costs.allocate_ms);
  // The CPU has no graphs, and binding a weight or a state anew has ended those of the GPU.
  if (!tx_on_gpu(program) ||
      (need->binding && need->binding->role != TX_ROLE_INPUT && filled_once(need->binding)))
    tx_release_storage(need->store);
  tx_delegate(context, &need->store->owner, grow, need);
}

const void *tx_host_value(tx_context *context, tx_program *program, const tx_stage *stage) {
  const tx_binding *binding = program->lowered->parameters[stage->parameter];
  const tx_parameter *parameter = &program->lowered->graph->parameters.items[stage->parameter];
  tx_dtype type = stage->type;
  if (binding->origin == TX_FROM_FILE) // a group that declares a type has asked for the conversion
    return tx_file_read(context, binding->in_file, type, binding->name, binding->group != NULL);
  bool bound = binding->origin == TX_FROM_HOST;
  if (bound && binding->type == type)
    return binding->data;
  if (!bound && (binding->origin == TX_FROM_DEVICE || !parameter->has_default))
    return NULL;
  size_t bytes = tx_stage_bytes(stage, program->lowered->sizes);
  void *data = tx_allocate(context, bytes, 1);
  for (size_t at = 0; at < bytes / (size_t)tx_type_bytes(type); at++)
    tx_store_scalar(
        type, data, at,
        bound ? tx_convert_scalar(tx_load_scalar(binding->type, binding->data, at), binding->type, type)
              : parameter->default_value);
  return data;
}

static const void *contents(tx_context *context, const need *need) {
  const void *data = tx_host_value(context, need->program, need->stage);
  tx_pass_remarks(need->program, context);
  return data;
}

static void fill(tx_context *context, void *argument) {
  const need *need = argument;
  tx_gpu *gpu = &need->program->gpu;
  uint64_t address = need->store->address;
  const void *data = contents(context, need);
  if (tx_on_gpu(need->program) && data)
    tx_gpu_upload(context, gpu, address, data, need->bytes, gpu->stream);
  else if (tx_on_gpu(need->program))
    tx_gpu_fill(context, gpu, address, 0, need->bytes);
  else if (need->bytes && data)
    memcpy((void *)address, data, need->bytes);
  else if (need->bytes)
    memset((void *)address, 0, need->bytes);
}

// How far the tensors that one call takes from files have come on their way to the GPU, in bytes.
typedef struct streaming {
  tx_program *program;
  tx_context *context;
  CUdeviceptr next;
  size_t done, total;
} streaming;

static void send_piece(void *state, const void *bytes, size_t length) {
  streaming *streaming = state;
  tx_program *program = streaming->program;
  tx_gpu_upload(streaming->context, &program->gpu, streaming->next, bytes, length, program->gpu.stream);
  streaming->next += length;
  streaming->done += length;
  tx_report_progress(&program->options, "loading", (int64_t)streaming->done, (int64_t)streaming->total);
}

static void stream_file(tx_context *context, void *argument) {
  const need *need = argument;
  const tx_binding *binding = need->binding;
  need->streaming->context = context;
  need->streaming->next = need->store->address;
  tx_range_open(&need->program->profiler, binding->name);
  tx_file_stream(context, binding->in_file, need->stage->type, binding->name, binding->group != NULL,
                 send_piece, need->streaming);
  tx_range_close(&need->program->profiler);
  tx_pass_remarks(need->program, context);
}

// The CPU uses a file's tensor where it was read to.
static void refer(tx_context *owner, void *argument) {
  const need *need = argument;
  need->store->address = (uintptr_t)contents(owner, need);
}

static void load(need *need) {
  tx_program *program = need->program;
  tx_binding *binding = need->binding;
  tx_require_idle(program);
  tx_charge(program, &program->costs.allocate_ms);
  binding->loaded = binding->released = false;
  if (!tx_on_gpu(program) && binding->origin == TX_FROM_FILE && binding->role != TX_ROLE_STATE) {
    tx_release_storage(need->store);
    tx_delegate(program->context, &need->store->owner, refer, need);
  } else {
    make_room(need);
    tx_scoped(program->context, tx_on_gpu(program) && binding->origin == TX_FROM_FILE ? stream_file : fill,
              need);
  }
  binding->loaded = true;
  binding->loaded_type = need->stage->type;
  program->filling = tx_on_gpu(program);
}

static bool is_loaded(const need *need) {
  return need->binding->loaded && need->binding->loaded_type == need->stage->type;
}

static size_t bytes_to_stream(tx_program *program, const tx_executable *kernels) {
  size_t bytes = 0;
  need need;
  for (int cursor = 0; next_need(program, kernels, &cursor, &need);)
    if (need.binding->origin == TX_FROM_FILE && !is_loaded(&need))
      bytes += need.bytes;
  return bytes;
}

static void place(need *need) {
  tx_program *program = need->program;
  tx_binding *binding = need->binding;
  bool in_place = used_in_place(program, binding);
  if (!in_place && !filled_once(binding))
    make_room(need);
  else if (!in_place && !need->spared && !is_loaded(need))
    load(need);
  uint64_t address = in_place ? (uintptr_t)binding->data : need->store->address;
  size_t bytes = tx_stage_bytes(need->stage, program->lowered->sizes);
  if (address != binding->address || bytes != binding->bytes)
    binding->written_after = program->runs;
  binding->address = address;
  binding->bytes = bytes;
}

void tx_place_tensors(tx_program *program, const tx_executable *kernels) {
  tx_specialisation *lowered = program->lowered;
  double *account = program->account;
  need need;
  if (kernels) {
    need = scratch_need(program, kernels);
    make_room(&need);
  }
  streaming streaming = {.program = program, .total = kernels ? bytes_to_stream(program, kernels) : 0};
  need.streaming = &streaming;
  lowered->upload_count = 0;
  for (int cursor = 0; next_need(program, kernels, &cursor, &need);) {
    place(&need);
    if (kernels && need.binding->role == TX_ROLE_INPUT && !filled_once(need.binding) &&
        need.binding->bytes > 0)
      lowered->uploads[lowered->upload_count++] = need.binding;
  }
  // The caller's stream is not ordered after ours.
  if (program->filling)
    tx_gpu_finish(program->context, &program->gpu);
  program->filling = false;
  program->streamed |= streaming.total > 0;
  tx_charge(program, account);
}
