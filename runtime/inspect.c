// Looking into a program: its graph, plan and code, and how long they take.
#include "runtime/program.h"
#include "runtime/stopwatch.h"
#include <math.h>
#include <string.h>

enum { USUAL_ARCH = 90, BENCH_MILLISECONDS = 1000 };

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
  tx_settle(program);
}

tx_graph *tx_inspect_graph(tx_context *context, tx_program *program, const int64_t **sizes) {
  inspect(context, program, settle, NULL);
  if (sizes)
    *sizes = program->lowered->sizes;
  return program->lowered->graph;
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
  tx_settle(program);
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
  tx_drafts *drafts;
  const char *path;
  tx_saving saving;
} drafting;

static void draft_saved(tx_program *program, void *argument) {
  drafting *drafting = argument;
  drafting->saving = tx_draft_saved(program, drafting->drafts, drafting->path);
}

tx_saving tx_inspect_save(tx_drafts *drafts, tx_program *program, const char *path) {
  drafting drafting = {.drafts = drafts, .path = path};
  inspect(drafts->context, program, draft_saved, &drafting);
  return drafting.saving;
}

// ---- Once prepared

static void prepare(tx_program *program, void *argument) {
  tx_prepare_fully(program);
  const tx_kernels *kernels = program->lowered->current;
  if (kernels)
    *(tx_prepared *)argument = (tx_prepared){&program->gpu.facts, kernels->plan, kernels->choices.schedules};
}

tx_prepared tx_inspect_prepared(tx_context *context, tx_program *program) {
  tx_prepared prepared = {0};
  inspect(context, program, prepare, &prepared);
  return prepared;
}

typedef struct {
  tx_program *program;
  double run_us, *kernel_us;
} timing;

// The program's tensors, with copies in place of all that a run writes.
static tx_lowered stand_ins(tx_context *context, const tx_program *program) {
  tx_lowered tensors = *program->lowered;
  const tx_graph *graph = tensors.graph;
  tensors.parameters =
      tx_duplicate(context, tensors.parameters, (size_t)graph->parameters.count, sizeof(tx_binding *));
  tensors.results =
      tx_duplicate(context, tensors.results, (size_t)graph->results.count, sizeof(tx_binding *));
  for (int r = 0; r < graph->results.count; r++) {
    const tx_binding *original = tensors.results[r];
    tx_binding *copy = tensors.results[r] = TX_NEW(context, tx_binding);
    copy->address = tx_on_gpu(program) ? tx_gpu_allocate(context, &program->gpu, original->bytes)
                                       : (uintptr_t)tx_allocate(context, original->bytes, 1);
    // Kernels update a state in place, while the evaluator can go on reading the original.
    if (graph->results.items[r].state >= 0 && tx_on_gpu(program)) {
      tensors.parameters[graph->results.items[r].state] = copy;
      tx_gpu_copy(context, &program->gpu, copy->address, original->address, original->bytes);
    }
  }
  return tensors;
}

static void time_on_cpu(tx_context *context, void *argument) {
  timing *timing = argument;
  tx_lowered tensors = stand_ins(context, timing->program);
  tx_subject run = {0};
  double deadline = tx_now() + BENCH_MILLISECONDS;
  do {
    double start = tx_now();
    tx_scoped(context, tx_evaluate_lowered, &tensors);
    tx_add_sample(&run, (float)(1000 * (tx_now() - start)));
  } while (run.sample_count < TX_MOST_SAMPLES && tx_now() < deadline);
  timing->run_us = tx_typical_time(&run);
}

static void time_subjects(tx_stopwatch *watch, tx_subject *subjects, int count) {
  for (int k = 0; k < count; k++)
    tx_stopwatch_prepare(watch, subjects[k].bytes);
  double deadline = tx_now() + BENCH_MILLISECONDS;
  for (int round = 0; round < TX_MOST_SAMPLES && (round < 2 || tx_now() < deadline); round++)
    tx_time_round(watch, subjects, count);
}

static void time_on_gpu(tx_context *context, void *argument) {
  timing *timing = argument;
  tx_program *program = timing->program;
  tx_lowered tensors = stand_ins(context, program);
  const tx_kernels *kernels = tensors.current;
  int count = kernels->plan->launches;
  tx_launcher *launchers = TX_NEW_ARRAY(context, tx_launcher, count);
  tx_subject run = {.launchers = launchers, .launcher_count = count};
  tx_subject *each = TX_NEW_ARRAY(context, tx_subject, count);
  for (int k = 0; k < count; k++) {
    launchers[k] = tx_launcher_new(context, kernels->launchers[k].function, kernels->launchers[k].code);
    each[k] = (tx_subject){
        .launchers = &launchers[k], .launcher_count = 1, .bytes = kernels->plan->kernels.items[k]->bytes};
    run.bytes += each[k].bytes;
  }
  tx_pack_launchers(context, &program->gpu, &tensors,
                    tx_gpu_allocate(context, &program->gpu, sizeof(tx_fault)), launchers, count);
  if (kernels->replay)
    run.replay = tx_replay_new(context, &program->gpu, launchers, count);
  tx_stopwatch watch = {.context = context, .gpu = &program->gpu, .compiler = &program->compiler};
  time_subjects(&watch, &run, 1);
  timing->run_us = tx_typical_time(&run);
  if (count > 1)
    time_subjects(&watch, each, count);
  for (int k = 0; k < count; k++)
    timing->kernel_us[k] = count > 1 ? tx_typical_time(&each[k]) : timing->run_us;
}

static void time_program(tx_program *program, void *argument) {
  timing *timing = argument;
  tx_prepare_fully(program);
  tx_require_idle(program);
  if (tx_on_gpu(program)) {
    timing->kernel_us = TX_NEW_ARRAY(program->context, double, program->lowered->current->plan->launches);
    tx_upload_inputs(program, program->gpu.stream);
  }
  tx_scoped(program->context, tx_on_gpu(program) ? time_on_gpu : time_on_cpu, timing);
}

tx_timings tx_inspect_timings(tx_context *context, tx_program *program) {
  timing timing = {.program = program};
  inspect(context, program, time_program, &timing);
  return (tx_timings){timing.run_us, timing.kernel_us};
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
