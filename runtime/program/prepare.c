// The steps from bindings to a packed launch.
#include "runtime/program/program.h"
#include <string.h>

static CUdeviceptr locate(const void *tensors, const tx_buffer *buffer) {
  const tx_specialisation *lowered = tensors;
  switch (buffer->home) {
  case TX_HOME_PARAMETER: return lowered->parameters[buffer->number]->address;
  case TX_HOME_OUTPUT: return lowered->results[buffer->number]->address;
  case TX_HOME_SCRATCH: return lowered->scratch.address + buffer->offset;
  case TX_HOME_PREPACKED: return lowered->current->kept->address + buffer->offset;
  case TX_HOME_CONSTANTS: return lowered->current->constants + buffer->offset;
  }
  return 0;
}

void tx_pack_launchers(tx_context *context, const tx_gpu *gpu, const tx_specialisation *tensors,
                       CUdeviceptr fault, tx_launcher *launchers, int count) {
  const tx_executable *kernels = tensors->current;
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

static tx_executable *loaded_kernels(tx_program *program) {
  tx_executable *kernels = tx_find_kernels(program);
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
  tx_executable *kernels = program->lowered->current;
  kernels->cuda_graph =
      tx_cuda_graph_new(context, &program->gpu, kernels->launchers, kernels->plan->launches);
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
  tx_executable *kernels = program->lowered->current;
  // Unless the one-time kernels are due, their weights may have no address.
  int count = tx_prepacked_are_due(program, kernels) ? kernels->plan->kernels.count : kernels->plan->launches;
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
  tx_resolve_shapes(program);
  tx_check_bindings(program);
  tx_check_extents(program->context, program->lowered->graph, program->lowered->sizes);
  tx_use_device(program);
  tx_specialisation *lowered = program->lowered;
  const tx_graph *graph = lowered->graph;
  if (!tx_on_gpu(program))
    tx_refuse_device_memory(program);
  lowered->current = tx_on_gpu(program) ? loaded_kernels(program) : NULL;
  tx_place_tensors(program, lowered->current);
  tx_check_overlaps(program);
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
