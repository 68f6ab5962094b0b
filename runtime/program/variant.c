// Variants: the kernels of a graph for one bucket of each bounded size, and for aligned pointers or any.
#include "passes/passes.h"
#include "runtime/program/program.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { VECTOR_BYTES = 16 };

tx_interval tx_bucket_of(int64_t size, tx_interval range) {
  uint64_t high = 1;
  while (high < (uint64_t)size)
    high *= 2;
  // Kernels for a single row are far better for knowing that there is one.
  high = size > 0 ? high : 0;
  int64_t low = size > 0 ? (int64_t)(high / 2 + 1) : 0;
  return (tx_interval){TX_MAX(low, range.low), (int64_t)TX_MIN(high, (uint64_t)range.high)};
}

static bool any_unaligned(tx_binding *const *bindings, int count) {
  for (int k = 0; k < count; k++)
    if (bindings[k]->origin == TX_FROM_DEVICE && (uintptr_t)bindings[k]->data % VECTOR_BYTES != 0)
      return true;
  return false;
}

tx_variant tx_wanted_variant(const tx_program *program, tx_target target) {
  const tx_specialisation *lowered = program->lowered;
  const tx_graph *graph = lowered->graph;
  for (int k = 0; k < graph->sizes.count; k++)
    lowered->buckets[k] = tx_bucket_of(lowered->sizes[k], graph->sizes.items[k].value->range);
  return (tx_variant){.target = target,
                      .sizes = lowered->buckets,
                      .unaligned = program->misaligns ||
                                   any_unaligned(lowered->parameters, graph->parameters.count) ||
                                   any_unaligned(lowered->results, graph->results.count),
                      .tf32 = program->options.tf32 != 0};
}

// A kernel that computes only a part of a statement would otherwise be one more `sum` in a profile.
static void name_after_statement(const tx_module *module, tx_kernel *kernel) {
  TX_EACH (stage, kernel->stages)
    if ((*stage)->name)
      return;
  const char *name = tx_module_name_at(module, kernel->span);
  kernel->name = name ? name : kernel->name;
}

tx_plan *tx_plan_variant(tx_context *context, const tx_program *program, tx_variant variant) {
  const tx_graph *graph = program->lowered->graph;
  const char *tensor_cores = secure_getenv("TX_TENSOR_CORES");
  if (tensor_cores && strcmp(tensor_cores, "mma") == 0)
    variant.target.capabilities &= ~TX_CAN_WGMMA;
  const char *divisor = secure_getenv("TX_THRESHOLD_DIVISOR");
  variant.threshold_divisor = divisor ? (int)strtol(divisor, NULL, 10) : 1;
  variant.sizes = tx_duplicate(context, variant.sizes, (size_t)graph->sizes.count, sizeof *variant.sizes);
  tx_plan *plan = tx_plan_graph(context, graph, &variant, tx_templates);
  TX_EACH (kernel, plan->kernels)
    name_after_statement(program->module, *kernel);
  return plan;
}

tx_plan *tx_plan_for(tx_context *context, const tx_program *program, tx_target target) {
  return tx_plan_variant(context, program, tx_wanted_variant(program, target));
}

static void plan_kernels(tx_context *context, void *argument) {
  tx_program *program = argument;
  tx_specialisation *lowered = program->lowered;
  tx_executable *kernels = TX_NEW(context, tx_executable);
  *kernels = (tx_executable){.next = lowered->variants,
                             .context = context,
                             .plan = tx_plan_for(context, program, program->gpu.facts.target),
                             .forced = program->forced};
  tx_find_kept(kernels);
  lowered->variants = kernels;
}

tx_executable *tx_find_kernels(tx_program *program) {
  const tx_specialisation *lowered = program->lowered;
  tx_variant wanted = tx_wanted_variant(program, program->gpu.facts.target);
  size_t bytes = (size_t)lowered->graph->sizes.count * sizeof *wanted.sizes;
  for (tx_executable *kernels = lowered->variants; kernels; kernels = kernels->next) {
    const tx_variant *variant = &kernels->plan->variant;
    if (variant->unaligned == wanted.unaligned && kernels->forced == program->forced &&
        (bytes == 0 || memcmp(variant->sizes, wanted.sizes, bytes) == 0))
      return kernels;
  }
  double *account = tx_charge(program, &program->costs.compile_ms);
  tx_pass_remarks(program, tx_build(program->context, plan_kernels, program));
  tx_charge(program, account);
  return lowered->variants;
}

int *tx_forced_schedules(tx_context *context, const tx_plan *plan, int forced) {
  int *schedules = TX_NEW_ARRAY(context, int, plan->kernels.count);
  for (int k = 0; forced > 0 && k < plan->kernels.count; k++)
    schedules[k] = forced % plan->kernels.items[k]->schedules.count;
  return schedules;
}

tx_tuner tx_tuner_for(tx_program *program, const tx_plan *plan) {
  return (tx_tuner){&program->gpu, &program->compiler, plan, &program->options};
}

typedef struct {
  tx_program *program;
  const tx_plan *plan;
  int *schedules;
} tuning;

static void tune(tx_context *context, void *argument) {
  const tuning *tuning = argument;
  tx_program *program = tuning->program;
  tx_tuner tuner = tx_tuner_for(program, tuning->plan);
  if (tx_recall_schedules(context, &tuner, tuning->schedules))
    return;
  double *account = tx_charge(program, &program->costs.tune_ms);
  tx_range_open(&program->profiler, "tuning");
  tx_tune_schedules(context, &tuner, tuning->schedules);
  tx_range_close(&program->profiler);
  tx_pass_remarks(program, context);
  tx_charge(program, account);
}

tx_choices tx_choose_schedules(tx_context *context, tx_program *program, const tx_plan *plan) {
  int *schedules = tx_forced_schedules(context, plan, program->forced);
  if (program->forced < 0 && program->options.tune != TX_TUNE_OFF)
    tx_scoped(context, tune, &(tuning){program, plan, schedules});
  return (tx_choices){schedules, tx_compiler_threads()};
}

typedef struct {
  tx_program *program;
  tx_executable *kernels;
} loading;

static void load_modules(tx_context *context, void *argument) {
  const loading *loading = argument;
  tx_program *program = loading->program;
  tx_executable *kernels = loading->kernels;
  tx_modules modules = tx_deal_modules(context, kernels->plan, kernels->choices);
  tx_range_open(&program->profiler, "compiling");
  tx_compile_units(context, &program->compiler, modules.units, modules.count, INFINITY, &program->options);
  tx_range_close(&program->profiler);
  CUmodule *loaded = TX_NEW_ARRAY(context, CUmodule, modules.count);
  for (int m = 0; m < modules.count; m++)
    loaded[m] =
        tx_gpu_load_module(kernels->context, &program->gpu, tx_unit_image(context, &modules.units[m]));
  for (int k = 0; k < kernels->plan->kernels.count; k++) {
    const tx_dealt_kernel *kernel = &modules.kernels[k];
    kernels->launchers[k] = tx_launcher_load(kernels->context, &program->gpu, loaded[kernel->module],
                                             kernel->entry, kernel->code);
  }
}

static void allocate_own_memory(tx_context *context, tx_gpu *gpu, tx_executable *kernels) {
  const tx_plan *plan = kernels->plan;
  size_t counter_bytes = 0;
  for (int k = 0; k < plan->kernels.count; k++) {
    kernels->workspace_bytes = TX_MAX(kernels->workspace_bytes, kernels->launchers[k].code->workspace_bytes);
    counter_bytes = TX_MAX(counter_bytes, kernels->launchers[k].code->counter_bytes);
  }
  kernels->counters = tx_gpu_allocate(context, gpu, counter_bytes);
  tx_gpu_fill(context, gpu, kernels->counters, 0, counter_bytes);
  if (!kernels->kept->address)
    kernels->kept->address = tx_gpu_allocate(context, gpu, plan->prepacked_bytes);
  kernels->constants = tx_gpu_allocate(context, gpu, plan->constant_bytes);
  tx_gpu_upload(context, gpu, kernels->constants, plan->constants, plan->constant_bytes, gpu->stream);
  tx_gpu_finish(context, gpu);
}

static const char **label_kernels(tx_context *context, const tx_plan *plan) {
  const char **labels = TX_NEW_ARRAY(context, const char *, plan->kernels.count);
  for (int k = 0; k < plan->kernels.count; k++) {
    const tx_kernel *kernel = plan->kernels.items[k];
    tx_span span = kernel->span;
    labels[k] = span.source ? tx_format(context, "%s (%s:%d)", kernel->name, basename(span.source->path),
                                        tx_span_line(span))
                            : kernel->name;
  }
  return labels;
}

// A driver may be too old for the images of a saved program, and then NVRTC makes others.
static bool load_embedded(tx_context *context, loading *loading) {
  tx_program *program = loading->program;
  if (!tx_recall_embedded(program, loading->kernels->plan, &loading->kernels->choices))
    return false;
  if (tx_try_scoped(context, load_modules, loading))
    return true;
  if (context->status != TX_ERROR_DEVICE || !program->compiler.nvrtc_path)
    tx_fail_again(context);
  tx_note(program,
          tx_format(context, "note: the saved kernels are compiled again, since %s", tx_reason(context)));
  program->compiler.embedded = NULL;
  return false;
}

// The best schedule with smaller clusters than one that the GPU has no room for.
static int smaller_schedule(tx_context *context, const tx_kernel *kernel, int refused) {
  const tx_schedule *schedules = kernel->schedules.items;
  for (int k = 0; k < kernel->schedules.count; k++)
    if (schedules[k].cluster < schedules[refused].cluster)
      return k;
  TX_BUG(context, "every schedule of %s needs a cluster", kernel->name);
}

// Gives whether any schedule was changed. Only a loaded kernel can be asked about.
static bool shrink_clusters(tx_context *context, const tx_gpu *gpu, tx_executable *kernels) {
  const tx_plan *plan = kernels->plan;
  int *schedules =
      tx_duplicate(context, kernels->choices.schedules, (size_t)plan->kernels.count, sizeof(int));
  bool changed = false;
  for (int k = 0; k < plan->kernels.count; k++)
    if (!tx_cluster_fits(context, gpu, &kernels->launchers[k])) {
      schedules[k] = smaller_schedule(context, plan->kernels.items[k], schedules[k]);
      changed = true;
    }
  kernels->choices.schedules = schedules;
  return changed;
}

static void load(tx_context *context, void *argument) {
  const loading *loading = argument;
  tx_program *program = loading->program;
  tx_executable *kernels = loading->kernels;
  kernels->launchers = TX_NEW_ARRAY(context, tx_launcher, kernels->plan->kernels.count);
  if (!load_embedded(context, argument)) {
    kernels->choices = tx_choose_schedules(context, program, kernels->plan);
    tx_scoped(context, load_modules, argument);
  }
  while (shrink_clusters(context, &program->gpu, kernels))
    tx_scoped(context, load_modules, argument);
  tx_find_readers(context, kernels);
  if (program->profiler.attached)
    kernels->labels = label_kernels(context, kernels->plan);
  tx_charge(program, &program->costs.allocate_ms);
  allocate_own_memory(context, &program->gpu, kernels);
}

// One that is read-only is of use as long as it has all that is asked of it.
static void note_unwritable_cache(tx_program *program) {
  const char *cache = program->compiler.cache;
  if (cache && program->compiler.compilations > 0 && !tx_cache_create(program->context, cache))
    tx_note(program,
            tx_format(program->context,
                      "note: kernels are not kept, since the cache %s cannot be written: %m", cache));
}

void tx_load_kernels(tx_program *program, tx_executable *kernels) {
  double *account = tx_charge(program, &program->costs.compile_ms);
  tx_delegate(program->context, kernels->context, load, &(loading){program, kernels});
  kernels->loaded = true;
  program->costs.variants++;
  note_unwritable_cache(program);
  tx_charge(program, account);
}
