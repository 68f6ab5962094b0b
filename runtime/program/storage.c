#include "runtime/program/storage.h"
#include "runtime/program/footprint.h"
#include "runtime/program/upload.h"
#include <string.h>
#include <unistd.h>

// ---- What each tensor needs

// The CPU copies weights, so that a change to them shows on no device until they are bound again.
static bool used_in_place(const tx_binding *binding, const tx_executable *executable) {
  if (executable)
    return binding->origin == TX_FROM_DEVICE &&
           !tx_is_realigned(executable->set->specialisation->table, binding);
  return binding->origin == TX_FROM_HOST &&
         (binding->role == TX_ROLE_INPUT || binding->role == TX_ROLE_OUTPUT);
}

static bool filled_once(const tx_binding *binding) {
  bool is_in_memory = binding->origin == TX_FROM_HOST || binding->origin == TX_FROM_DEVICE;
  return binding->role != TX_ROLE_OUTPUT &&
         !(binding->role == TX_ROLE_INPUT && is_in_memory && !tx_takes_block(binding));
}

static bool is_loaded(const tx_binding *input) {
  return input->loaded && input->loaded_type == input->stage->type;
}

// It does as long as the executable is not known to need it.
static bool stays_released(const tx_executable *executable, const tx_binding *input) {
  return input->released && !tx_prepacking_is_due(executable) &&
         !(executable->loaded && executable->readers[input->position].run);
}

// A state that is still zeros and that no kernel touches, as under a choice that is not taken, has no
// address.
static bool stays_blank(const tx_executable *executable, const tx_binding *binding) {
  return binding->role == TX_ROLE_STATE && binding->origin == TX_FROM_NOWHERE && !is_loaded(binding) &&
         executable->loaded && !executable->readers[binding->position].run;
}

static bool needs_no_store(const tx_executable *executable, const tx_binding *binding) {
  return used_in_place(binding, executable) ||
         (executable && (stays_released(executable, binding) || stays_blank(executable, binding)));
}

// On the GPU a store that runs fill has room for the whole bucket, so that no size within it allocates.
static size_t room_for(const tx_specialisation *specialisation, const tx_executable *executable,
                       const tx_binding *binding) {
  if (needs_no_store(executable, binding))
    return 0;
  if (!executable || filled_once(binding))
    return tx_stage_bytes(binding->stage, specialisation->sizes);
  const tx_stage *stage = tx_stage_of(executable->plan->graph, binding);
  return (size_t)tx_stage_elements(stage) * (size_t)tx_type_bytes(stage->type);
}

static size_t shortfall(const tx_store *store, size_t bytes) { return bytes > store->capacity ? bytes : 0; }

size_t tx_missing_bytes(const tx_executable *executable) {
  const tx_specialisation *specialisation = executable->set->specialisation;
  size_t total = shortfall(&executable->set->scratch, tx_scratch_bytes(executable)) +
                 (executable->prepacked->address ? 0 : executable->plan->prepacked_bytes);
  TX_EACH (tensor, specialisation->tensors)
    if (__builtin_add_overflow(
            total, shortfall(&(*tensor)->store, room_for(specialisation, executable, *tensor)), &total))
      return SIZE_MAX;
  return total;
}

void tx_set_allowance(const tx_queue *queue) {
  const tx_host *host = queue->device->host;
  size_t limit = host->options.memory_limit, borrowed = 0;
  if (limit && host->misaligns) // plans do not know of the skew
    limit += sizeof(double) * (size_t)queue->specialisation->tensors.count;
  TX_EACH (tensor, queue->specialisation->tensors)
    if ((*tensor)->origin == TX_FROM_DEVICE)
      borrowed += tx_stage_bytes((*tensor)->stage, queue->specialisation->sizes);
  queue->device->gpu.allowance = limit > borrowed ? limit - borrowed : limit > 0;
}

// Tuning may take as much as the plan itself.
void tx_make_way(tx_queue *queue, const tx_executable *executable) {
  const tx_gpu *gpu = &queue->device->gpu;
  double wanted =
      executable->loaded ? (double)tx_missing_bytes(executable) : tx_footprint_of(executable->plan).total;
  if (!gpu->allowance || (double)gpu->held + wanted <= (double)gpu->allowance)
    return;
  tx_close_inbox(queue);
  if ((double)gpu->held + wanted <= (double)gpu->allowance || queue->was_captured)
    return;
  tx_require_idle(queue);
  tx_release_store(&executable->set->scratch);
  TX_EACH (tensor, queue->specialisation->table->all)
    if (!(*tensor)->stage || !filled_once(*tensor) || !is_loaded(*tensor)) {
      (*tensor)->loaded = false;
      (*tensor)->written &= (*tensor)->origin == TX_FROM_DEVICE;
      tx_release_store(&(*tensor)->store);
    }
}

bool tx_is_crowded_out(const tx_queue *queue, const tx_executable *executable) {
  const tx_gpu *gpu = &queue->device->gpu;
  bool has_company = false;
  for (const tx_executable *other = executable->set->newest; other; other = other->next)
    has_company |= other != executable && other->loaded;
  if (!gpu->allowance || !has_company || queue->was_captured)
    return false;
  size_t own =
      executable->loaded ? 0 : executable->plan->constant_bytes + tx_workspace_bytes(executable->plan);
  return (double)(gpu->held + own) + (double)tx_missing_bytes(executable) > (double)gpu->allowance;
}

// ---- Placing

typedef struct {
  tx_queue *queue;
  tx_host *host;
  tx_gpu *gpu; // NULL on the CPU
  // What is being placed:
  tx_binding *binding; // NULL for the scratch
  tx_store *store;
  size_t bytes;
  // How far the tensors from files have come on their way to the GPU:
  CUdeviceptr next;
  size_t streamed_bytes, bytes_to_stream;
} tensor_placer;

// What a store had before stays allocated, since a captured graph of a smaller variant may still use it.
static void grow(tx_context *owner, void *argument) {
  const tensor_placer *placer = argument;
  const tx_binding *binding = placer->binding;
  size_t skew = placer->host->misaligns && binding ? (size_t)tx_type_bytes(binding->stage->type) : 0;
  placer->store->address = placer->gpu ? tx_gpu_allocate(owner, placer->gpu, skew + placer->bytes) + skew
                                       : (uintptr_t)tx_allocate(owner, placer->bytes, 1);
  placer->store->capacity = placer->bytes;
}

static void make_room(tensor_placer *placer) {
  tx_context *context = placer->host->context;
  const tx_binding *binding = placer->binding;
  if (!shortfall(placer->store, placer->bytes))
    return;
  if (!placer->gpu && placer->bytes / (size_t)sysconf(_SC_PAGESIZE) > (size_t)sysconf(_SC_PHYS_PAGES))
    TX_REFUSE(context, TX_ERROR_PROGRAM,
              "`%s` takes %s, which is too large for the CPU; set smaller sizes with -D", binding->name,
              tx_bytes_text(context, placer->bytes));
  tx_require_idle(placer->queue);
  // The CPU has no graphs, and binding a weight or a state anew has ended those of the GPU.
  if (!placer->gpu || (binding && binding->role != TX_ROLE_INPUT && filled_once(binding)))
    tx_release_store(placer->store);
  tx_delegate(context, &placer->store->owner, grow, placer);
}

static const void *contents(tx_context *context, const tensor_placer *placer) {
  const void *data = tx_host_value(context, placer->queue->specialisation, placer->binding);
  tx_pass_remarks(placer->host, context);
  return data;
}

static void fill(tx_context *context, void *argument) {
  const tensor_placer *placer = argument;
  uint64_t address = placer->store->address;
  const void *data = contents(context, placer);
  if (placer->gpu && data)
    tx_gpu_upload(context, placer->gpu, address, data, placer->bytes, placer->gpu->stream);
  else if (placer->gpu)
    tx_gpu_fill(context, placer->gpu, address, 0, placer->bytes);
  else if (placer->bytes && data)
    memcpy((void *)address, data, placer->bytes);
  else if (placer->bytes)
    memset((void *)address, 0, placer->bytes);
}

static void send_piece(void *state, const void *bytes, size_t length) {
  tensor_placer *placer = state;
  tx_gpu_upload(placer->host->context, placer->gpu, placer->next, bytes, length, placer->gpu->stream);
  placer->next += length;
  placer->streamed_bytes += length;
  tx_report_progress(placer->host, "loading", (int64_t)placer->streamed_bytes,
                     (int64_t)placer->bytes_to_stream);
}

static void stream_file(tx_context *context, void *argument) {
  tensor_placer *placer = argument;
  const tx_binding *input = placer->binding;
  placer->next = placer->store->address;
  const tx_specialisation *specialisation = placer->queue->specialisation;
  tx_block_place block =
      tx_block_of_rank(specialisation, input, specialisation->table->rank, specialisation->sizes);
  tx_range_open(&placer->host->profiler, input->name);
  tx_file_stream(context, input->in_file, tx_is_cut(input) ? &block : NULL, input->stage->type, input->name,
                 input->group != NULL, send_piece, placer);
  tx_range_close(&placer->host->profiler);
  tx_pass_remarks(placer->host, context);
}

// The CPU uses a file's tensor where it was read to.
static void refer(tx_context *owner, void *argument) {
  const tensor_placer *placer = argument;
  placer->store->address = (uintptr_t)contents(owner, placer);
}

static void load(tensor_placer *placer) {
  tx_context *context = placer->host->context;
  tx_binding *input = placer->binding;
  tx_require_idle(placer->queue);
  input->loaded = input->released = false;
  if (!placer->gpu && input->origin == TX_FROM_FILE && input->role != TX_ROLE_STATE) {
    tx_release_store(placer->store);
    tx_delegate(context, &placer->store->owner, refer, placer);
  } else {
    make_room(placer);
    tx_scoped(context, placer->gpu && input->origin == TX_FROM_FILE ? stream_file : fill, placer);
  }
  input->loaded = true;
  input->loaded_type = input->stage->type;
  placer->queue->filling = placer->gpu != NULL;
}

static void place(tensor_placer *placer, const tx_executable *executable, tx_binding *binding) {
  const tx_specialisation *specialisation = placer->queue->specialisation;
  bool in_place = used_in_place(binding, executable);
  placer->binding = binding;
  placer->store = &binding->store;
  placer->bytes = room_for(specialisation, executable, binding);
  if (!filled_once(binding))
    make_room(placer);
  else if (!is_loaded(binding) && !needs_no_store(executable, binding))
    load(placer);
  if (executable && stays_blank(executable, binding))
    tx_release_store(placer->store);
  uint64_t address = in_place ? (uintptr_t)binding->data : binding->store.address;
  size_t bytes = tx_stage_bytes(binding->stage, specialisation->sizes);
  binding->written &= address == binding->address && bytes == binding->bytes;
  binding->address = address;
  binding->bytes = bytes;
}

bool tx_place_tensors(tx_queue *queue, const tx_executable *executable) {
  tensor_placer placer = {.queue = queue, .host = queue->device->host};
  if (executable) {
    placer.gpu = &queue->device->gpu;
    placer.store = &executable->set->scratch;
    placer.bytes = tx_scratch_bytes(executable);
    make_room(&placer);
    TX_EACH (tensor, queue->specialisation->tensors)
      if ((*tensor)->origin == TX_FROM_FILE && !is_loaded(*tensor))
        placer.bytes_to_stream += room_for(queue->specialisation, executable, *tensor);
  }
  TX_EACH (tensor, queue->specialisation->tensors)
    place(&placer, executable, *tensor);
  if (executable)
    tx_open_inbox(queue);
  // The caller's stream is not ordered after ours.
  if (queue->filling)
    tx_gpu_finish(placer.host->context, placer.gpu);
  queue->filling = false;
  return placer.bytes_to_stream > 0;
}

// ---- The sources of prepacked weights

// The one-time kernels may come in a launch that must not wait for a file: in a graph of the caller's, for a
// variant where they are due, or after a weight in device memory has been bound again.
static bool may_prepack_in_a_launch(const tx_executables *executables) {
  bool may = executables->captured_version == executables->specialisation->table->weights_version;
  for (const tx_executable *executable = executables->newest; executable; executable = executable->next)
    may |= executable->loaded && tx_prepacking_is_due(executable);
  TX_EACH (tensor, executables->specialisation->tensors)
    may |= (*tensor)->role == TX_ROLE_WEIGHTS && (*tensor)->origin == TX_FROM_DEVICE;
  return may;
}

static bool is_only_a_source(const tx_executables *executables, int parameter) {
  for (const tx_executable *executable = executables->newest; executable; executable = executable->next)
    if (executable->loaded && executable->readers[parameter].run)
      return false;
  return executables->current->readers[parameter].one_time;
}

void tx_release_sources(tx_queue *queue, const tx_executables *executables) {
  if (!executables->current || may_prepack_in_a_launch(executables))
    return;
  TX_EACH (tensor, executables->specialisation->tensors) {
    tx_binding *input = *tensor;
    if (input->origin != TX_FROM_FILE || !input->loaded || !is_only_a_source(executables, input->position))
      continue;
    tx_require_idle(queue);
    tx_release_store(&input->store);
    input->loaded = false;
    input->released = true;
  }
}
