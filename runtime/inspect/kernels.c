// A program's plan and code, and what each kernel does.
#include "ir/print.h"
#include "passes/plan/traffic.h"
#include "runtime/inspect.h"
#include "runtime/program/footprint.h"
#include "runtime/program/program.h"
#include <math.h>

tx_costs tx_inspect_costs(const tx_program *program) {
  tx_costs costs = program->host.costs;
  costs.compilations = program->device.compiler.compilations;
  return costs;
}

void tx_inspect_force_schedule(tx_program *program, int number) {
  program->host.forced_schedule = number;
  tx_invalidate(&program->bindings, TX_STALE_ADDRESSES);
}

// ---- Emitting

static const tx_plan *plan_for(tx_program *program, int arch, tx_gpu_facts *gpu) {
  tx_context *context = program->host.context;
  tx_resolve_shapes(program);
  *gpu = arch ? (tx_gpu_facts){.target = tx_target_for(arch)} : tx_probe_device(&program->device);
  tx_variant variant = tx_present_variant(context, &program->specialisation, gpu);
  const tx_plan *plan = tx_plan_variant(context, &program->specialisation, variant);
  tx_pass_remarks(&program->host, context);
  return plan;
}

// To a user, scratch is all device memory beyond inputs, outputs and states. That includes what the kernels'
// code asks for under their first schedules, which the plan itself cannot know.
static size_t all_scratch_bytes(const tx_plan *plan) {
  return plan->scratch_bytes + plan->constant_bytes + plan->prepacked_bytes + tx_workspace_bytes(plan);
}

static void write_code(tx_writer *out, const tx_host *host, const tx_plan *plan, tx_emit what) {
  tx_context *context = out->context;
  tx_choices choices = {tx_forced_schedules(context, plan, host->forced_schedule), 1};
  tx_modules modules = tx_emit_modules(context, plan, choices);
  tx_unit unit = {.source = modules.count ? modules.units->source : ""};
  if (what == TX_EMIT_CUDA) {
    tx_write(out, "%s", unit.source);
    return;
  }
  tx_compiler compiler =
      tx_compiler_for(context, TX_NEWEST_NVRTC, host->options.cache_directory, plan->variant.target.arch,
                      what == TX_EMIT_PTX ? TX_IMAGE_PTX : TX_IMAGE_CUBIN);
  tx_compile_units(context, &compiler, &unit, 1, INFINITY, NULL);
  tx_write_bytes(out, tx_unit_image(context, &unit), unit.bytes);
}

typedef struct {
  tx_writer *out;
  tx_emit what;
  int arch;
} emit_request;

static void emit(tx_program *program, void *argument) {
  const emit_request *request = argument;
  if (request->what == TX_EMIT_IR) {
    tx_resolve_shapes(program);
    tx_print_graph(request->out, tx_graph_layer(program->host.context, program->specialisation.graph));
    return;
  }
  tx_plan plan = *plan_for(program, request->arch, &(tx_gpu_facts){0});
  if (request->what == TX_EMIT_PLAN) {
    plan.scratch_bytes = all_scratch_bytes(&plan);
    tx_print_plan(request->out, &plan);
  } else if (request->what == TX_EMIT_DOT) {
    tx_print_plan_dot(request->out, &plan);
  } else {
    write_code(request->out, &program->host, &plan, request->what);
  }
}

void tx_inspect_emit(tx_writer *out, tx_program *program, tx_emit what, int arch) {
  tx_perform_or_fail(out->context, program, emit, &(emit_request){out, what, arch});
}

// ---- Profiles

// The rest of a product's kernel runs beside the tensor cores.
static double arithmetic_seconds(const tx_gpu_facts *gpu, const tx_kernel *kernel) {
  return kernel->tensor_flops > 0 ? kernel->tensor_flops / gpu->peak_tensor_flops
                                  : kernel->flops / gpu->peak_flops;
}

static void describe_kernels(tx_context *context, const tx_plan *plan, tx_profile *profile) {
  profile->arch = plan->variant.target.arch;
  for (int k = 0; k < plan->kernels.count; k++) {
    const tx_kernel *kernel = plan->kernels.items[k];
    double arithmetic = arithmetic_seconds(&profile->gpu, kernel->schedules.items->kernel);
    tx_kernel_profile described = {.name = kernel->name,
                                   .kind = kernel->template->name,
                                   .reason = kernel->reason ? kernel->reason : "",
                                   .span = kernel->span,
                                   .work = {kernel->bytes, kernel->flops, arithmetic, 0}};
    TX_EACH (schedule, kernel->schedules)
      TX_PUSH(context, described.schedules, schedule->text);
    tx_kernel_profiles *list = k < plan->launches ? &profile->kernels : &profile->one_time_kernels;
    TX_PUSH(context, *list, described);
  }
}

static void describe_plan(tx_program *program, void *argument) {
  tx_profile *profile = argument;
  const tx_plan *plan = plan_for(program, profile->arch, &profile->gpu);
  describe_kernels(program->host.context, plan, profile);
  profile->scratch_bytes = all_scratch_bytes(plan);
  profile->prepacked_bytes = plan->prepacked_bytes;
  profile->tensor_bytes = tx_footprint_of(plan).tensors;
}

tx_profile tx_inspect_plan(tx_context *context, tx_program *program, int arch) {
  tx_profile profile = {program, .arch = arch};
  tx_perform_or_fail(context, program, describe_plan, &profile);
  return profile;
}

// The share of a kernel's points that these sizes leave, of those that it was planned for.
static double share_in_use(const tx_kernel *kernel, const int64_t *sizes) {
  double used = 0, planned = 0;
  TX_EACH (stage, kernel->stages) {
    double points = 1;
    for (int k = 0; k < (*stage)->depth; k++)
      points *= fmax((double)tx_evaluate_size(tx_extent((*stage)->domain[k]), sizes), 0);
    used += points;
    planned += tx_most_points(*stage, ~0U);
  }
  return used / fmax(planned, 1);
}

static void describe_prepared(tx_program *program, void *argument) {
  tx_profile *profile = argument;
  tx_prepare_fully(program);
  const tx_executable *executable = program->executables.current;
  if (!executable)
    return;
  const tx_plan *plan = executable->plan;
  const int64_t *sizes = program->specialisation.run_sizes;
  profile->gpu = program->device.gpu.facts;
  describe_kernels(program->host.context, plan, profile);
  for (int k = 0; k < plan->launches; k++) {
    tx_kernel_profile *kernel = &profile->kernels.items[k];
    const tx_kernel *planned = plan->kernels.items[k];
    if (tx_is_collective(planned))
      continue;
    double share = share_in_use(planned, sizes);
    kernel->chosen = executable->choices.schedules[k];
    const tx_kernel *chosen = planned->schedules.items[kernel->chosen].kernel;
    kernel->kind = chosen->template->name;
    kernel->work.bytes = tx_count_traffic(program->host.context, plan->graph, planned, sizes);
    kernel->work.flops = round(share * planned->flops);
    kernel->work.arithmetic_seconds = share * arithmetic_seconds(&profile->gpu, chosen);
  }
}

tx_profile tx_inspect_prepared(tx_context *context, tx_program *program) {
  tx_profile profile = {.program = program};
  tx_perform_or_fail(context, program, describe_prepared, &profile);
  return profile;
}
