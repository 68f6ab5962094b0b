// Choosing the device, checking the bindings against the graph, and the steps from there to a packed launch.
#include "runtime/program.h"
#include <string.h>

static void find_compiler(void *argument) {
  tx_program *program = argument;
  const tx_gpu *gpu = &program->gpu;
  program->compiler =
      tx_compiler_for(program->context, gpu->driver_version / 1000, program->options.cache_directory,
                      gpu->facts.target.arch, TX_IMAGE_LOADABLE);
  program->compiler.nvrtc_path = tx_format(&program->lasting, "%s", program->compiler.nvrtc_path);
}

// A program that was saved for this architecture may never need NVRTC.
static void choose_compiler(tx_program *program) {
  tx_context *context = program->context;
  int arch = program->gpu.facts.target.arch;
  const tx_seal *seal = program->seal && program->seal->arch == arch ? program->seal : NULL;
  tx_status status = tx_protect(context, find_compiler, program);
  if (status == TX_ERROR_DEVICE && seal)
    program->compiler =
        (tx_compiler){.arch = arch, .no_nvrtc = tx_format(&program->lasting, "%s", tx_reason(context))};
  else if (status == TX_ERROR_DEVICE && program->seal)
    TX_REFUSE(context, status, "the saved kernels are for sm_%d, not sm_%d, and %s", program->seal->arch,
              arch, tx_reason(context));
  else if (status != TX_OK)
    tx_fail_again(context);
  program->compiler.seal = seal;
}

static void open_gpu(void *argument) {
  tx_program *program = argument;
  tx_context *context = program->context;
  tx_gpu *gpu = &program->gpu;
  int count = tx_gpu_start_driver(context, gpu);
  if (program->ordinal >= count)
    TX_REFUSE(context, TX_ERROR_DEVICE, "there is no cuda:%d; the last GPU is cuda:%d", program->ordinal,
              count - 1);
  tx_gpu_select(context, gpu, program->ordinal);
  tx_charge(program, &program->costs.compile_ms);
  choose_compiler(program);
  const char *name = tx_format(&program->lasting, "cuda:%d", program->ordinal);
  tx_charge(program, &program->costs.startup_ms);
  tx_gpu_open(context, gpu);
  program->device = name;
}

static void choose_device(tx_program *program) {
  tx_context *context = program->context;
  if (program->placement != TX_ON_CPU) {
    double *account = tx_charge(program, &program->costs.startup_ms);
    tx_status status = tx_protect(context, open_gpu, program);
    tx_charge(program, account);
    if (status == TX_OK)
      return;
    tx_gpu_close(&program->gpu);
    if (program->placement == TX_ON_GPU || status != TX_ERROR_DEVICE)
      tx_fail_again(context);
    tx_note(program, tx_format(context, "note: running on the CPU, since %s", tx_reason(context)));
  }
  program->device = "cpu";
}

void tx_use_device(tx_program *program) {
  if (!program->device)
    choose_device(program);
  if (tx_on_gpu(program))
    tx_gpu_enter(program->context, &program->gpu);
}

// ---- What only the graph can tell about a binding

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
  const tx_lowered *lowered = program->lowered;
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

static void check_bindings(tx_program *program) {
  const tx_lowered *lowered = program->lowered;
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

static void check_overlaps(tx_program *program) {
  const tx_lowered *lowered = program->lowered;
  const tx_graph *graph = lowered->graph;
  for (int r = 0; r < graph->results.count; r++) {
    const tx_binding *result = lowered->results[r];
    if (result->origin != TX_FROM_DEVICE && (result->origin != TX_FROM_HOST || result->role == TX_ROLE_STATE))
      continue;
    refuse_overlap(program, result, lowered->parameters, graph->parameters.count);
    refuse_overlap(program, result, lowered->results, r);
  }
}

// ---- On the GPU

static CUdeviceptr locate(const void *tensors, const tx_buffer *buffer) {
  const tx_lowered *lowered = tensors;
  switch (buffer->home) {
  case TX_HOME_PARAMETER: return lowered->parameters[buffer->number]->address;
  case TX_HOME_OUTPUT: return lowered->results[buffer->number]->address;
  case TX_HOME_SCRATCH: return lowered->scratch.address + buffer->offset;
  case TX_HOME_HOISTED: return lowered->current->kept->address + buffer->offset;
  case TX_HOME_CONSTANTS: return lowered->current->constants + buffer->offset;
  }
  return 0;
}

void tx_pack_launchers(tx_context *context, const tx_gpu *gpu, const tx_lowered *tensors, CUdeviceptr fault,
                       tx_launcher *launchers, int count) {
  const tx_kernels *kernels = tensors->current;
  tx_places places = {.locate = locate,
                      .buffers = tensors,
                      .sizes = tensors->run_sizes,
                      .workspace = tensors->scratch.address + tx_workspace_offset(kernels),
                      .counters = kernels->counters,
                      .fault = fault};
  for (int k = 0; k < count; k++)
    tx_launcher_pack(context, gpu, &launchers[k], &places);
}

// The host reads it after a wait, so a run that passes its checks pays nothing for them.
static void map_fault(tx_program *program) {
  double *account = tx_charge(program, &program->costs.allocate_ms);
  tx_fault *fault =
      tx_gpu_allocate_mapped(&program->lasting, &program->gpu, sizeof *fault, &program->fault_address);
  *fault = (tx_fault){0};
  program->fault = fault;
  tx_charge(program, account);
}

static tx_kernels *loaded_kernels(tx_program *program) {
  tx_kernels *kernels = tx_find_kernels(program);
  size_t missing = tx_missing_bytes(program, kernels);
  if (missing > 0 || !kernels->loaded)
    tx_require_idle(program);
  // Before compiling and tuning, and with the whole amount.
  if (missing > 0)
    tx_gpu_require(program->context, &program->gpu, missing);
  if (!program->fault)
    map_fault(program);
  if (!kernels->loaded)
    tx_load_kernels(program, kernels);
  return kernels;
}

static void build_replay(tx_context *context, void *argument) {
  tx_program *program = argument;
  tx_kernels *kernels = program->lowered->current;
  kernels->replay = tx_replay_new(context, &program->gpu, kernels->launchers, kernels->plan->launches);
}

// A graph only saves time, so a run can do without.
static void try_to_build_replay(tx_program *program) {
  tx_context *context = program->context;
  tx_require_idle(program);
  double *account = tx_charge(program, &program->costs.allocate_ms);
  tx_status status = tx_attempt(context, program->lowered->current->context, build_replay, program);
  tx_charge(program, account);
  if (status == TX_ERROR_DEVICE)
    tx_note(program,
            tx_format(context, "note: kernels are launched one by one, since %s", tx_reason(context)));
  else if (status != TX_OK)
    tx_fail_again(context);
}

static void pack(tx_program *program) {
  tx_kernels *kernels = program->lowered->current;
  // Unless the one-time kernels are due, their weights may have no address.
  int count = tx_hoisted_are_due(program, kernels) ? kernels->plan->kernels.count : kernels->plan->launches;
  tx_pack_launchers(program->context, &program->gpu, program->lowered, program->fault_address,
                    kernels->launchers, count);
  if (!kernels->packed && !kernels->labels)
    try_to_build_replay(program);
  kernels->packed = true;
}

void tx_make_ready(tx_program *program) {
  if (program->ready) {
    tx_use_device(program);
    return;
  }
  // A mistake in the program is reported before the GPU is started.
  tx_settle(program);
  check_bindings(program);
  tx_check_extents(program->context, program->lowered->graph, program->lowered->sizes);
  tx_use_device(program);
  tx_lowered *lowered = program->lowered;
  const tx_graph *graph = lowered->graph;
  if (!tx_on_gpu(program)) {
    refuse_device_memory(program, lowered->parameters, graph->parameters.count);
    refuse_device_memory(program, lowered->results, graph->results.count);
  }
  lowered->current = tx_on_gpu(program) ? loaded_kernels(program) : NULL;
  tx_place_tensors(program, lowered->current);
  check_overlaps(program);
  memcpy(lowered->run_sizes, lowered->sizes, (size_t)graph->sizes.count * sizeof *lowered->sizes);
  if (lowered->current)
    pack(program);
  program->ready = true;
}

static void prepare(tx_program *program, void *argument) {
  (void)argument;
  tx_prepare_fully(program);
}

tx_status tx_prepare(tx_program *program) { return tx_call(program, prepare, NULL); }
