#include "runtime/program/program.h"
#include "ir/evaluate/evaluate.h"
#include "runtime/program/footprint.h"
#include "runtime/program/ranks.h"
#include <math.h>
#include <string.h>

// ---- The frame around every call

typedef struct {
  tx_program *program;
  tx_action *action;
  void *argument;
} program_call;

static void act(tx_context *lasting, void *argument) {
  (void)lasting;
  const program_call *call = argument;
  call->action(call->program, call->argument);
}

static tx_status perform(tx_context *context, tx_program *program, tx_action *action, void *argument) {
  tx_host_enter(&program->host, context);
  tx_status status =
      tx_attempt(context, &program->host.lasting, act, &(program_call){program, action, argument});
  program->queue.capturing = program->host.is_launching = false;
  tx_end_waiting(&program->device.world.watchdog);
  tx_gpu_leave(&program->device.gpu);
  tx_host_leave(&program->host);
  return status;
}

void tx_perform_or_fail(tx_context *context, tx_program *program, tx_action *action, void *argument) {
  if (perform(context, program, action, argument) != TX_OK)
    tx_fail_again(context);
}

tx_status tx_call(tx_program *program, tx_action *action, void *argument) {
  if (!program)
    return TX_ERROR_USAGE;
  if (program->unusable || program->host.context)
    return program->unusable ? program->unusable : TX_ERROR_USAGE;
  // What the call before it gave may be among this one's arguments.
  tx_context before = program->recent;
  program->recent = (tx_context){0};
  tx_status status = perform(&program->recent, program, action, argument);
  program->message = status == TX_OK ? "" : program->recent.message;
  tx_context_release(&before);
  return status;
}

// ---- Resolving shapes

bool tx_try_resolve_shapes(tx_program *program) {
  tx_staleness stale = program->bindings.stale;
  if (stale == TX_STALE_GRAPH || (stale == TX_STALE_SIZES && !tx_fit_sizes(&program->specialisation))) {
    tx_specialisation *made = tx_specialise(&program->bindings);
    if (!made)
      return false;
    tx_require_idle(&program->queue);
    tx_discard_executables(&program->executables);
    program->queue.was_captured = false;
    tx_adopt_specialisation(&program->specialisation, made);
  }
  program->bindings.stale = TX_MIN(stale, TX_STALE_ADDRESSES);
  return true;
}

// A tensor that a file lacks may be why a size has no value, or the wrong one.
static _Noreturn void fail_to_resolve(const tx_program *program) {
  tx_context *context = program->host.context;
  const char *hint = "";
  TX_EACH (input, program->bindings.declared)
    if (!*hint && context->status == TX_ERROR_PROGRAM &&
        tx_sets_a_size(program->source.module, (*input)->name))
      hint = tx_absence_hint(context, *input);
  tx_fail(context, context->status, "%s%s", context->message, hint);
}

void tx_resolve_shapes(tx_program *program) {
  if (!tx_try_resolve_shapes(program))
    fail_to_resolve(program);
  if (!program->specialisation.announced)
    tx_pass_remarks(&program->host, program->specialisation.context);
  program->specialisation.announced = true;
}

// ---- Preparing

static void refuse_device_memory(const tx_program *program) {
  TX_EACH (tensor, program->specialisation.tensors)
    if ((*tensor)->origin == TX_FROM_DEVICE)
      TX_MISUSE(program->host.context, "`%s` is in device memory, but the program runs on the CPU",
                (*tensor)->name);
}

static void require_room(void *argument) {
  const tx_executable *executable = argument;
  tx_compute_device *device = executable->set->device;
  tx_gpu_require(device->host->context, &device->gpu, tx_missing_bytes(executable));
}

// For when the GPU has just had no room. What is free differs from run to run, so plans heed it only now.
static tx_executable *make_do(tx_program *program, const tx_executable *refused, double room) {
  tx_footprint footprint = tx_footprint_of(refused->plan);
  bool may_help = room >= footprint.tensors && room < footprint.total;
  return may_help ? tx_plan_smaller(&program->executables, (size_t)room) : NULL;
}

// The executable, or a smaller one. Ranks have one plan, so all make do with the room of the one that has
// least; and they can settle that only for a plan that is new.
static tx_executable *fit_free_memory(tx_program *program, tx_executable *executable) {
  tx_context *context = program->host.context;
  size_t missing = tx_missing_bytes(executable);
  tx_status status = missing > 0 ? tx_protect(context, require_room, executable) : TX_OK;
  const char *refusal =
      status == TX_OK ? "error: another rank's GPU has too little memory" : context->message;
  size_t available = status == TX_OK ? 0 : tx_gpu_free_bytes(context, &program->device.gpu);
  double room = status == TX_OK ? INFINITY : 0;
  if (status == TX_ERROR_DEVICE && !(executable->loaded && tx_has_peers(&program->device.world)))
    room = tx_footprint_of(executable->plan).total - (double)missing + (double)tx_usable_bytes(available);
  room = executable->loaded ? room : tx_least_of_ranks(&program->device, room);
  if (isinf(room))
    return executable;
  tx_executable *smaller = make_do(program, executable, room);
  if (!smaller)
    tx_fail(context, status == TX_OK ? TX_ERROR_DEVICE : status, "%s\nhint: the program takes %s", refusal,
            tx_footprint_text(context, executable->plan, 0));
  if (status == TX_OK)
    tx_note(&program->host,
            "note: another rank's GPU has little free, so the plan gives up speed to save memory");
  else
    tx_note(&program->host, "note: the GPU has only %s free, so the plan gives up speed to save memory",
            tx_bytes_text(context, available));
  return smaller;
}

// NULL if it has no room beside the others. Tuning decides its workspace, so that may show only at the end.
static tx_executable *load_beside_others(tx_program *program) {
  tx_executable *executable = tx_find_executable(&program->executables);
  tx_set_allowance(&program->queue);
  tx_make_way(&program->queue, executable);
  if (tx_is_crowded_out(&program->queue, executable))
    return NULL;
  if (tx_missing_bytes(executable) > 0 || !executable->loaded) {
    tx_require_idle(&program->queue);
    executable =
        fit_free_memory(program, executable); // before compiling and tuning, and with the whole amount
  }
  tx_map_fault(&program->queue);
  if (!executable->loaded)
    tx_load_executable(executable);
  return tx_is_crowded_out(&program->queue, executable) ? NULL : executable;
}

static tx_executable *loaded_executable(tx_program *program) {
  tx_executable *executable = load_beside_others(program);
  if (executable)
    return executable;
  tx_require_idle(&program->queue);
  tx_discard_executables(&program->executables);
  return load_beside_others(program);
}

static void pack(tx_program *program, tx_executable *executable) {
  tx_pack_executable(executable, program->queue.fault_address);
  // A profiler's ranges need launches by the host, but are not worth its waiting for a loop.
  if (!executable->packed && (!executable->labels || executable->plan->has_strides)) {
    tx_require_idle(&program->queue);
    tx_build_cuda_graph(executable);
  }
  executable->packed = true;
}

void tx_make_ready(tx_program *program) {
  if (program->bindings.stale == TX_STALE_NOTHING) {
    tx_use_device(&program->device);
    return;
  }
  // A mistake in the program is reported before the GPU is started.
  tx_specialisation *specialisation = &program->specialisation;
  tx_resolve_shapes(program);
  tx_check_bindings(specialisation);
  tx_use_device(&program->device);
  tx_agree_on_shapes(&program->queue);
  if (tx_on_gpu(&program->device))
    program->executables.current = loaded_executable(program);
  else
    refuse_device_memory(program);
  program->streamed |= tx_place_tensors(&program->queue, program->executables.current);
  tx_check_overlaps(specialisation);
  memcpy(specialisation->run_sizes, specialisation->sizes,
         (size_t)specialisation->graph->sizes.count * sizeof(int64_t));
  if (program->executables.current)
    pack(program, program->executables.current);
  specialisation->is_prepared = true;
  program->bindings.stale = TX_STALE_NOTHING;
}

void tx_prepare_fully(tx_program *program) {
  tx_make_ready(program);
  if (tx_prepacking_is_due(program->executables.current)) {
    program->queue.pending =
        true; // the caller may still be writing the weights, on a stream that we do not know
    tx_require_idle(&program->queue);
    tx_launch_prepacking(program->executables.current, program->device.gpu.stream, false);
    tx_gpu_finish(program->host.context, &program->device.gpu);
  }
  if (program->executables.current && program->executables.current->plan->has_strides)
    tx_cuda_graph_update(program->host.context, program->executables.current->cuda_graph);
  tx_release_sources(&program->queue, &program->executables);
  program->streamed = false;
}

// The bindings may have moved on to the next run, so the last one's results are looked for as they were left.
const tx_binding *tx_fetchable(tx_program *program, const char *name) {
  const tx_binding *output = tx_map_get_text(&program->bindings.output_names, name);
  if (output && output->written)
    return output;
  const tx_binding *state = tx_map_get_text(&program->bindings.input_names, name);
  if (state && state->role == TX_ROLE_STATE && state->loaded &&
      (!state->stage || state->loaded_type == state->stage->type))
    return state;
  tx_resolve_shapes(program);
  const tx_binding *result = tx_result_named(&program->specialisation, name);
  if (result->role != TX_ROLE_STATE)
    TX_MISUSE(program->host.context, "`%s` has no value yet; run the program first", name);
  tx_make_ready(program);
  return result;
}

void tx_evaluate_specialisation(tx_context *context, void *specialisation) {
  const tx_specialisation *run = specialisation;
  const tx_graph *graph = run->graph;
  const void **parameters = TX_NEW_ARRAY(context, const void *, graph->parameters.count);
  void **results = TX_NEW_ARRAY(context, void *, graph->results.count);
  for (int p = 0; p < graph->parameters.count; p++)
    parameters[p] = (const void *)run->tensors.items[p]->address;
  for (int r = 0; r < graph->results.count; r++)
    results[r] = (void *)run->results[r]->address;
  tx_evaluate(context, graph, &(tx_evaluation){run->run_sizes, parameters, results});
}
