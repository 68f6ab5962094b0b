// Looking into a program: its graph, plan and code, and how long they take.
#include "passes/plan/traffic.h"
#include "runtime/program/program.h"
#include <math.h>
#include <string.h>

enum { USUAL_ARCH = 90 };

static void inspect(tx_context *context, tx_program *program, tx_action *action, void *argument) {
  tx_status status = tx_perform(context, program, action, argument);
  if (status != TX_OK)
    tx_fail_again(context);
}

const tx_module *tx_inspect_module(const tx_program *program) { return program->module; }

bool tx_inspect_tf32(const tx_program *program) { return program->options.tf32; }

bool tx_inspect_is_bound(const tx_program *program, const char *name) {
  const tx_binding *binding = tx_map_get_text(&program->input_names, name);
  if (binding && binding->role == TX_ROLE_GROUP)
    TX_EACH (member, program->inputs)
      if ((*member)->group == binding->name && (*member)->origin != TX_FROM_NOWHERE)
        return true;
  return binding && binding->origin != TX_FROM_NOWHERE;
}

const char *tx_inspect_absence(tx_context *context, const tx_program *program, const char *name) {
  return tx_absence_hint(context, tx_map_get_text(&program->input_names, name));
}

tx_costs tx_inspect_costs(const tx_program *program) {
  tx_costs costs = program->costs;
  costs.compilations += program->compiler.compilations;
  return costs;
}

void tx_inspect_force_schedule(tx_program *program, int number) {
  program->forced = number;
  program->ready = false;
}

static void settle(tx_program *program, void *argument) {
  (void)argument;
  tx_resolve_shapes(program);
}

tx_graph *tx_inspect_graph(tx_context *context, tx_program *program, const int64_t **sizes) {
  inspect(context, program, settle, NULL);
  if (sizes)
    *sizes = program->lowered->sizes;
  return tx_graph_layer(context, program->lowered->graph); // so that work on it fails through `context`
}

const void *tx_inspect_host_value(tx_context *context, tx_program *program, const tx_parameter *parameter) {
  return tx_host_value(context, program, parameter->stage);
}

// ---- Without running

typedef struct {
  tx_context *context;
  int ordinal;
  tx_gpu gpu;
} probe;

static void probe_gpu(void *argument) {
  probe *probe = argument;
  tx_gpu_start_driver(probe->context, &probe->gpu);
  tx_gpu_select(probe->context, &probe->gpu, probe->ordinal);
}

// A GPU is asked for its figures, but no context is made on it.
static tx_target present_target(tx_context *context, const tx_program *program) {
  probe probe = {.context = context, .ordinal = program->ordinal};
  if (program->placement != TX_ON_CPU && tx_protect(context, probe_gpu, &probe) == TX_OK)
    return probe.gpu.facts.target;
  return tx_target_for(USUAL_ARCH);
}

typedef struct {
  int arch;
  const tx_plan *plan;
} planning;

static void make_plan(tx_program *program, void *argument) {
  planning *planning = argument;
  tx_context *context = program->context;
  tx_resolve_shapes(program);
  tx_charge(program, &program->costs.startup_ms);
  tx_target target = planning->arch ? tx_target_for(planning->arch) : present_target(context, program);
  tx_charge(program, &program->costs.compile_ms);
  planning->plan = tx_plan_for(context, program, target);
}

const tx_plan *tx_inspect_plan(tx_context *context, tx_program *program, int arch) {
  planning planning = {arch, NULL};
  inspect(context, program, make_plan, &planning);
  return planning.plan;
}

typedef struct {
  const tx_program *program;
  const tx_plan *plan;
  const tx_code **codes;
} emitting;

static void emit(tx_context *context, void *argument) {
  emitting *emitting = argument;
  const int *schedules = tx_forced_schedules(context, emitting->plan, emitting->program->forced);
  emitting->codes = tx_emit_plan(context, emitting->plan, schedules);
}

const char *tx_inspect_code(tx_context *context, tx_program *program, const tx_plan *plan, tx_form form,
                            size_t *bytes) {
  emitting emitting = {program, plan, NULL};
  tx_delegate(context, plan->graph->context, emit, &emitting);
  int count = plan->kernels.count;
  tx_unit unit = {
      .source = tx_emit_module(context, emitting.codes, count, TX_NEW_ARRAY(context, const char *, count))};
  if (form == TX_FORM_CUDA) {
    *bytes = strlen(unit.source);
    return unit.source;
  }
  tx_compiler compiler =
      tx_compiler_for(context, TX_NEWEST_NVRTC, program->options.cache_directory, plan->variant.target.arch,
                      form == TX_FORM_PTX ? TX_IMAGE_PTX : TX_IMAGE_CUBIN);
  tx_compile_units(context, &compiler, &unit, 1, INFINITY, NULL);
  program->costs.compilations += compiler.compilations;
  *bytes = unit.bytes;
  return tx_unit_image(context, &unit);
}

typedef struct {
  tx_atomic_writes *writes;
  const char *path;
  tx_saving saving;
} save_request;

static void write_saved(tx_program *program, void *argument) {
  save_request *request = argument;
  request->saving = tx_write_saved(program, request->writes, request->path);
}

tx_saving tx_inspect_save(tx_atomic_writes *writes, tx_program *program, const char *path) {
  save_request request = {.writes = writes, .path = path};
  inspect(writes->context, program, write_saved, &request);
  return request.saving;
}

// ---- Once prepared

static void prepare(tx_program *program, void *argument) {
  tx_prepare_fully(program);
  const tx_executable *kernels = program->lowered->current;
  if (!kernels)
    return;
  const tx_plan *plan = kernels->plan;
  const int64_t *sizes = program->lowered->run_sizes;
  double *bytes = TX_NEW_ARRAY(program->context, double, plan->launches);
  for (int k = 0; k < plan->launches; k++)
    bytes[k] = tx_count_traffic(program->context, plan->graph, plan->kernels.items[k], sizes);
  *(tx_prepared *)argument =
      (tx_prepared){&program->gpu.facts, plan, kernels->choices.schedules, sizes, bytes};
}

tx_prepared tx_inspect_prepared(tx_context *context, tx_program *program) {
  tx_prepared prepared = {0};
  inspect(context, program, prepare, &prepared);
  return prepared;
}

static void time_program(tx_program *program, void *timings) {
  *(tx_timings *)timings = tx_time_program(program);
}

tx_timings tx_inspect_timings(tx_context *context, tx_program *program) {
  tx_timings timings = {0};
  inspect(context, program, time_program, &timings);
  return timings;
}

typedef struct {
  tx_program *program;
  const tx_trial *trials;
  int count;
} survey;

static void try_schedules(tx_context *plans, void *argument) {
  (void)plans;
  survey *survey = argument;
  tx_tuner tuner = tx_tuner_for(survey->program, survey->program->lowered->current->plan);
  survey->trials = tx_try_all_schedules(survey->program->context, &tuner, &survey->count);
}

static void take_survey(tx_program *program, void *argument) {
  tx_make_ready(program);
  tx_require_idle(program);
  if (tx_on_gpu(program))
    tx_delegate(program->context, program->lowered->current->context, try_schedules, argument);
}

const tx_trial *tx_inspect_trials(tx_context *context, tx_program *program, int *count) {
  survey survey = {.program = program};
  inspect(context, program, take_survey, &survey);
  *count = survey.count;
  return survey.trials;
}
