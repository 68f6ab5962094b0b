#include "runtime/program/executable.h"
#include "runtime/cache/keys.h"
#include <math.h>
#include <string.h>

static tx_host *host_of(const tx_executable *executable) { return executable->set->device->host; }
static tx_gpu *gpu_of(const tx_executable *executable) { return &executable->set->device->gpu; }

// ---- Planning

static void share_prepacked(tx_context *context, void *argument) {
  tx_executable *executable = argument;
  const tx_plan *plan = executable->plan;
  for (const tx_executable *other = executable->next; other && plan->prepacked_bytes > 0; other = other->next)
    if (other->prepacked->plan == other->plan && tx_prepacks_alike(context, plan, other->plan)) {
      executable->prepacked = other->prepacked;
      return;
    }
}

typedef struct {
  tx_executables *set;
  size_t room; // or 0 for all that the program may have
} plan_request;

static void plan_executable(tx_context *context, void *argument) {
  const plan_request *request = argument;
  tx_executables *set = request->set;
  tx_variant variant = tx_present_variant(context, set->specialisation, &set->device->gpu.facts);
  variant.memory_limit = request->room ? request->room : variant.memory_limit;
  tx_executable *executable = TX_NEW(context, tx_executable);
  *executable = (tx_executable){.next = set->newest,
                                .set = set,
                                .context = context,
                                .plan = tx_plan_variant(context, set->specialisation, variant),
                                .forced_schedule = set->device->host->forced_schedule,
                                .prepacked = TX_NEW(context, tx_prepacked)};
  executable->prepacked->plan = executable->plan;
  tx_scoped(context, share_prepacked, executable);
  set->newest = executable;
}

static tx_executable *add_executable(tx_executables *set, size_t room) {
  tx_host *host = set->device->host;
  double *account = tx_charge(host, &host->costs.compile_ms);
  tx_pass_remarks(host, tx_build(host->context, plan_executable, &(plan_request){set, room}));
  tx_charge(host, account);
  return set->newest;
}

tx_executable *tx_find_executable(tx_executables *set) {
  tx_host *host = set->device->host;
  for (tx_executable *known = set->newest; known; known = known->next)
    if (known->forced_schedule == host->forced_schedule &&
        tx_variant_suits(&known->plan->variant, set->specialisation))
      return known;
  return add_executable(set, 0);
}

tx_executable *tx_plan_smaller(tx_executables *set, size_t room) {
  tx_executable *smaller = add_executable(set, room);
  smaller->is_makeshift = true;
  if (tx_footprint_of(smaller->plan).total <= (double)room)
    return smaller;
  set->newest = smaller->next;
  tx_discard(smaller->context);
  return NULL;
}

const tx_executable *tx_find_loaded(const tx_executables *set, const tx_variant *variant) {
  for (const tx_executable *known = set->newest; known; known = known->next) {
    const tx_variant *own = &known->plan->variant;
    bool same =
        known->forced_schedule == set->device->host->forced_schedule && own->unaligned == variant->unaligned;
    for (int k = 0; k < set->specialisation->graph->sizes.count; k++)
      same &= own->sizes[k].low == variant->sizes[k].low && own->sizes[k].high == variant->sizes[k].high;
    if (same && known->loaded && !known->is_makeshift)
      return known;
  }
  return NULL;
}

void tx_discard_executables(tx_executables *set) {
  for (tx_executable *executable = set->newest, *next; executable; executable = next) {
    next = executable->next;
    tx_discard(executable->context);
  }
  tx_release_store(&set->scratch);
  *set = (tx_executables){.device = set->device, .specialisation = set->specialisation};
}

// ---- Loading

static void load_modules(tx_context *context, void *argument) {
  tx_executable *executable = argument;
  tx_host *host = host_of(executable);
  tx_gpu *gpu = gpu_of(executable);
  tx_modules modules = tx_emit_modules(context, executable->plan, executable->choices);
  tx_range_open(&host->profiler, "compiling");
  tx_compile_units(context, &executable->set->device->compiler, modules.units, modules.count, INFINITY, host);
  tx_range_close(&host->profiler);
  CUmodule *loaded = TX_NEW_ARRAY(context, CUmodule, modules.count);
  for (int m = 0; m < modules.count; m++)
    loaded[m] = tx_gpu_load_module(executable->context, gpu, tx_unit_image(context, &modules.units[m]));
  for (int k = 0; k < executable->plan->kernels.count; k++) {
    const tx_module_entry *entry = &modules.entries[k];
    executable->launchers[k] =
        tx_launcher_load(executable->context, gpu, loaded[entry->module], entry->name, entry->code);
  }
}

// A driver may be too old for the images of a saved program, and then NVRTC makes others.
static bool load_embedded(tx_context *context, tx_executable *executable) {
  tx_compute_device *device = executable->set->device;
  if (!tx_recall_choices(context, device, executable->plan, &executable->choices))
    return false;
  if (tx_try_scoped(context, load_modules, executable))
    return true;
  if (context->status != TX_ERROR_DEVICE || !device->compiler.nvrtc_path)
    tx_fail_again(context);
  tx_note(device->host, "note: the saved kernels are compiled again, since %s", tx_reason(context));
  device->compiler.embedded = NULL;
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
static bool shrink_clusters(tx_context *context, tx_executable *executable) {
  const tx_plan *plan = executable->plan;
  int *schedules = executable->choices.schedules;
  bool changed = false;
  for (int k = 0; k < plan->kernels.count; k++)
    if (!tx_cluster_fits(context, gpu_of(executable), &executable->launchers[k])) {
      schedules[k] = smaller_schedule(context, plan->kernels.items[k], schedules[k]);
      changed = true;
    }
  return changed;
}

static const tx_readers *find_readers(tx_context *context, const tx_plan *plan,
                                      const tx_launcher *launchers) {
  tx_readers *readers = TX_NEW_ARRAY(context, tx_readers, plan->graph->parameters.count);
  for (int k = 0; k < plan->kernels.count; k++)
    TX_EACH (argument, launchers[k].code->arguments)
      if (argument->buffer && argument->buffer->home == TX_HOME_PARAMETER) {
        readers[argument->buffer->number].run |= k < plan->launches;
        readers[argument->buffer->number].one_time |= k >= plan->launches;
      }
  return readers;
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

// Kernels run one after another, so they share one workspace and one set of counters.
static void allocate_own_memory(tx_context *context, tx_executable *executable) {
  const tx_plan *plan = executable->plan;
  tx_gpu *gpu = gpu_of(executable);
  size_t counter_bytes = 0;
  for (int k = 0; k < plan->kernels.count; k++) {
    const tx_code *code = executable->launchers[k].code;
    executable->workspace_bytes = TX_MAX(executable->workspace_bytes, code->workspace_bytes);
    counter_bytes = TX_MAX(counter_bytes, code->counter_bytes);
  }
  executable->counters = tx_gpu_allocate(context, gpu, counter_bytes);
  tx_gpu_fill(context, gpu, executable->counters, 0, counter_bytes);
  if (!executable->prepacked->address)
    executable->prepacked->address = tx_gpu_allocate(context, gpu, plan->prepacked_bytes);
  executable->constants = tx_gpu_allocate(context, gpu, plan->constant_bytes);
  tx_gpu_upload(context, gpu, executable->constants, plan->constants, plan->constant_bytes, gpu->stream);
  tx_gpu_finish(context, gpu);
}

static void load(tx_context *context, void *argument) {
  tx_executable *executable = argument;
  const tx_plan *plan = executable->plan;
  tx_host *host = host_of(executable);
  double *account = tx_charge(host, &host->costs.compile_ms);
  executable->launchers = TX_NEW_ARRAY(context, tx_launcher, plan->kernels.count);
  if (!load_embedded(context, executable)) {
    executable->choices = tx_choose_schedules(context, executable->set->device, plan,
                                              tx_bound_integers(executable->set->specialisation));
    tx_scoped(context, load_modules, executable);
  }
  while (shrink_clusters(context, executable))
    tx_scoped(context, load_modules, executable);
  executable->readers = find_readers(context, plan, executable->launchers);
  if (host->profiler.attached)
    executable->labels = label_kernels(context, plan);
  tx_charge(host, account);
  allocate_own_memory(context, executable);
}

void tx_load_executable(tx_executable *executable) {
  tx_host *host = host_of(executable);
  tx_delegate(host->context, executable->context, load, executable);
  executable->loaded = true;
  host->costs.variants++;
  // A cache that is read-only is of use as long as it has all that is asked of it.
  const tx_compiler *compiler = &executable->set->device->compiler;
  if (compiler->cache && compiler->compilations > 0 && !tx_cache_create(host->context, compiler->cache))
    tx_note(host, "note: kernels are not kept, since the cache %s cannot be written: %m", compiler->cache);
}

// ---- Packing

size_t tx_scratch_bytes(const tx_executable *executable) {
  size_t own = executable->plan->scratch_bytes;
  return executable->workspace_bytes ? tx_aligned_bytes(own) + executable->workspace_bytes : own;
}

typedef struct {
  const tx_executable *executable;
  const tx_specialisation *tensors;
} buffer_homes;

static CUdeviceptr locate(const void *argument, const tx_buffer *buffer) {
  const buffer_homes *homes = argument;
  switch (buffer->home) {
  case TX_HOME_PARAMETER: return homes->tensors->tensors.items[buffer->number]->address;
  case TX_HOME_OUTPUT: return homes->tensors->results[buffer->number]->address;
  case TX_HOME_SCRATCH: return homes->executable->set->scratch.address + buffer->offset;
  case TX_HOME_PREPACKED: return homes->executable->prepacked->address + buffer->offset;
  case TX_HOME_CONSTANTS: return homes->executable->constants + buffer->offset;
  case TX_HOME_SHARED: break;
  }
  return 0;
}

void tx_pack_launchers(const tx_executable *executable, const tx_specialisation *tensors, CUdeviceptr fault,
                       tx_launcher *launchers, int count) {
  tx_places places = {.locate = locate,
                      .buffers = &(buffer_homes){executable, tensors},
                      .sizes = tensors->run_sizes,
                      .workspace = executable->set->scratch.address +
                                   tx_aligned_bytes(executable->plan->scratch_bytes),
                      .counters = executable->counters,
                      .fault = fault};
  for (int k = 0; k < count; k++)
    tx_launcher_pack(host_of(executable)->context, gpu_of(executable), &launchers[k], &places);
}

void tx_pack_executable(tx_executable *executable, CUdeviceptr fault) {
  const tx_plan *plan = executable->plan;
  const tx_executables *set = executable->set;
  // Unless the one-time kernels are due, their weights may have no address.
  int count = tx_prepacking_is_due(executable) ? plan->kernels.count : plan->launches;
  tx_pack_launchers(executable, set->specialisation, fault, executable->launchers, count);
  executable->run = (tx_sequence){gpu_of(executable),
                                  plan,
                                  plan->run,
                                  executable->launchers,
                                  set->specialisation->run_sizes,
                                  set->scratch.address,
                                  executable->run.next_stride};
}

static const tx_launcher *load_next_stride(tx_context *context, const tx_executable *executable) {
  tx_gpu *gpu = gpu_of(executable);
  const char *entry;
  const tx_code *code = tx_emit_stride_kernel(context, &gpu->facts.target);
  tx_unit unit = {.source = tx_emit_module(context, &code, 1, &entry)};
  tx_compile_units(context, &executable->set->device->compiler, &unit, 1, INFINITY, NULL);
  CUmodule module = tx_gpu_load_module(context, gpu, tx_unit_image(context, &unit));
  tx_launcher launcher = tx_launcher_load(context, gpu, module, entry, code);
  launcher.blocks = 1;
  return tx_duplicate(context, &launcher, 1, sizeof launcher);
}

static void build_cuda_graph(tx_context *context, void *argument) {
  tx_executable *executable = argument;
  if (executable->plan->has_strides && gpu_of(executable)->driver_version >= TX_GRAPH_LOOP_ABI)
    executable->run.next_stride = load_next_stride(context, executable);
  executable->cuda_graph = tx_cuda_graph_new(context, &executable->run);
}

void tx_build_cuda_graph(tx_executable *executable) {
  tx_host *host = host_of(executable);
  tx_status status = tx_attempt(host->context, executable->context, build_cuda_graph, executable);
  if (status == TX_ERROR_DEVICE)
    tx_note(host, "note: kernels are launched one by one, since %s", tx_reason(host->context));
  else if (status != TX_OK)
    tx_fail_again(host->context);
}

// ---- Launching

static uint64_t weights_version(const tx_executable *executable) {
  return executable->set->specialisation->table->weights_version;
}

bool tx_prepacking_is_due(const tx_executable *executable) {
  return executable && executable->plan->prepack.count > 0 &&
         executable->prepacked->weights_version != weights_version(executable);
}

typedef struct {
  const tx_executable *executable;
  CUstream stream;
  bool serial; // no kernel starts early
  bool begun;
} launch_order;

static void launch_kernel(void *state, const tx_launcher *launcher) {
  launch_order *order = state;
  const tx_executable *executable = order->executable;
  tx_host *host = host_of(executable);
  tx_range_open(&host->profiler,
                executable->labels ? executable->labels[launcher - executable->launchers] : NULL);
  order->begun = tx_launch_kernel(host->context, gpu_of(executable), launcher, order->stream,
                                  order->begun && !order->serial);
  tx_range_close(&host->profiler);
}

static void launch_steps(launch_order order, tx_steps steps, bool capturing) {
  const tx_executable *executable = order.executable;
  tx_sequence sequence = executable->run;
  sequence.steps = steps;
  tx_follow_sequence(host_of(executable)->context, &sequence, order.stream, capturing, launch_kernel, &order);
}

// A graph that is being captured may never be replayed, so the work stays due.
void tx_launch_prepacking(tx_executable *executable, CUstream stream, bool capturing) {
  launch_steps((launch_order){executable, stream, .serial = true}, executable->plan->prepack, capturing);
  if (capturing)
    executable->set->captured_version = weights_version(executable);
  else
    executable->prepacked->weights_version = weights_version(executable);
}

void tx_launch_run(const tx_executable *executable, CUstream stream, bool capturing) {
  tx_context *context = host_of(executable)->context;
  tx_cuda_graph *cuda_graph = executable->cuda_graph;
  bool serial = executable->labels; // each kernel then has a profiler's range to itself
  if (!(capturing ? tx_cuda_graph_record(context, cuda_graph, stream)
                  : tx_cuda_graph_launch(context, cuda_graph, stream)))
    launch_steps((launch_order){executable, stream, .serial = serial}, executable->plan->run, capturing);
}
