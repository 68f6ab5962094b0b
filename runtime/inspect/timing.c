// Timing a prepared program, each of its kernels and each of their schedules.
#include "runtime/inspect.h"
#include "runtime/program/choices.h"
#include "runtime/program/program.h"
#include "runtime/program/upload.h"
#include "runtime/tune/stopwatch.h"

enum { BENCH_MILLISECONDS = 1000, ROUNDS_OF_RANKS = 8 };

// The program's tensors, with copies in place of all that a run writes.
static tx_specialisation stand_ins(tx_context *context, tx_program *program) {
  tx_gpu *gpu = tx_on_gpu(&program->device) ? &program->device.gpu : NULL;
  tx_specialisation run = program->specialisation;
  const tx_graph *graph = run.graph;
  TX_UNSHARE(context, run.tensors);
  run.results = TX_NEW_ARRAY(context, tx_binding *, graph->results.count);
  for (int r = 0; r < graph->results.count; r++) {
    const tx_binding *original = program->specialisation.results[r];
    tx_binding *copy = run.results[r] = TX_NEW(context, tx_binding);
    copy->address = gpu ? tx_gpu_allocate(context, gpu, original->bytes)
                        : (uintptr_t)tx_allocate(context, original->bytes, 1);
    // Kernels update a state in place, while the evaluator can go on reading the original.
    if (original->role == TX_ROLE_STATE && gpu && original->address) {
      run.tensors.items[original->position] = copy;
      tx_gpu_copy(context, gpu, copy->address, original->address, original->bytes);
    }
  }
  return run;
}

static void time_on_cpu(tx_context *context, void *argument) {
  tx_profile *profile = argument;
  tx_specialisation tensors = stand_ins(context, profile->program);
  tx_subject run = {0};
  double deadline = tx_now() + BENCH_MILLISECONDS;
  do {
    double start = tx_now();
    tx_scoped(context, tx_evaluate_specialisation, &tensors);
    tx_add_sample(&run, (float)(1000 * (tx_now() - start)));
  } while (run.sample_count < TX_MOST_SAMPLES && tx_now() < deadline);
  profile->run_us = tx_typical_time(&run);
}

// Ranks must launch alike, whatever their clocks say, and a subject with no bytes is launched once a round.
static void time_subjects(tx_stopwatch *watch, tx_world *world, tx_subject *subjects, int count) {
  bool has_peers = tx_has_peers(world);
  for (int k = 0; k < count; k++) {
    subjects[k].bytes = has_peers ? 0 : subjects[k].bytes;
    tx_stopwatch_prepare(watch, subjects[k].bytes);
  }
  double deadline = has_peers ? 0 : tx_now() + BENCH_MILLISECONDS;
  int fewest = has_peers ? ROUNDS_OF_RANKS : 2;
  for (int round = 0; round < TX_MOST_SAMPLES && (round < fewest || tx_now() < deadline); round++) {
    tx_begin_waiting(&world->watchdog);
    tx_time_round(watch, subjects, count);
    tx_require_ranks(watch->context, &world->watchdog);
  }
}

typedef struct {
  tx_context *context;
  const tx_sequence *sequence;
  const tx_kernel *kernel;
} timed_kernel;

// After a run its loops have ended, and their kernels would end at once. Bytes of 1 are true, and a large
// count.
static void reopen_loops(void *argument) {
  const timed_kernel *timed = argument;
  const tx_sequence *sequence = timed->sequence;
  if (timed->kernel->loop && !tx_is_counted(timed->kernel->loop)) // on what is left there it might never end
    return;
  for (const tx_loop *loop = tx_loop_around(timed->kernel); loop; loop = loop->parent) {
    const tx_stage *guard = loop->condition ? loop->condition : loop->counter->base;
    const tx_buffer *buffer = guard ? sequence->plan->buffers[guard->id] : NULL;
    if (buffer)
      tx_gpu_fill(timed->context, sequence->gpu, sequence->scratch + buffer->offset, 1, buffer->bytes);
  }
}

static tx_subject subject_for(tx_context *context, const tx_sequence *run, int kernel) {
  timed_kernel timed = {context, run, run->plan->kernels.items[kernel]};
  if (!tx_is_collective(timed.kernel))
    return (tx_subject){&run->launchers[kernel], .bytes = timed.kernel->bytes, .rewind = reopen_loops,
                        .argument = tx_duplicate(context, &timed, 1, sizeof timed)};
  tx_sequence *own = tx_duplicate(context, run, 1, sizeof *run);
  own->steps = (tx_steps){0};
  TX_PUSH(context, own->steps, (tx_step){TX_STEP_KERNEL, .kernel = kernel});
  TX_PUSH(context, own->steps, (tx_step){TX_STEP_AWAIT, .kernel = kernel});
  return (tx_subject){.sequence = own};
}

static void time_on_gpu(tx_context *context, void *argument) {
  tx_profile *profile = argument;
  tx_program *program = profile->program;
  tx_gpu *gpu = &program->device.gpu;
  tx_upload_inputs(&program->queue, gpu->stream, false);
  tx_specialisation tensors = stand_ins(context, program);
  const tx_executable *executable = program->executables.current;
  int count = executable->plan->launches;
  tx_launcher *launchers = TX_NEW_ARRAY(context, tx_launcher, count);
  tx_sequence *sequence = tx_duplicate(context, &executable->run, 1, sizeof *sequence);
  sequence->launchers = launchers;
  tx_subject run = {.sequence = sequence};
  tx_subject *each = TX_NEW_ARRAY(context, tx_subject, count);
  for (int k = 0; k < count; k++) {
    launchers[k] = tx_launcher_new(context, executable->launchers[k].function, executable->launchers[k].code);
    const tx_kernel *kernel = executable->plan->kernels.items[k];
    each[k] = subject_for(context, sequence, k);
    run.bytes += kernel->bytes * tx_repetitions(kernel->loop ? kernel->loop->parent : tx_loop_around(kernel));
  }
  tx_pack_launchers(executable, &tensors, tx_gpu_allocate(context, gpu, sizeof(tx_fault)), launchers, count);
  if (executable->cuda_graph)
    run.cuda_graph = tx_cuda_graph_new(context, sequence);
  tx_stopwatch watch = {.context = context, .gpu = gpu, .compiler = &program->device.compiler};
  time_subjects(&watch, &program->device.world, &run, 1);
  profile->run_us = tx_typical_time(&run);
  bool is_several = count > 1 || executable->plan->graph->loops.count > 0;
  if (is_several)
    time_subjects(&watch, &program->device.world, each, count);
  for (int k = 0; k < profile->kernels.count; k++)
    profile->kernels.items[k].work.microseconds = tx_typical_time(is_several ? &each[k] : &run);
}

static void time_program(tx_program *program, void *profile) {
  tx_prepare_fully(program);
  tx_require_idle(&program->queue);
  program->device.gpu.allowance = 0; // the stand-ins are no part of the program
  tx_scoped(program->host.context, tx_on_gpu(&program->device) ? time_on_gpu : time_on_cpu, profile);
}

void tx_inspect_timings(tx_context *context, tx_profile *profile) {
  tx_perform_or_fail(context, profile->program, time_program, profile);
  profile->timed = true;
}

static void try_schedules(tx_context *plans, void *argument) {
  (void)plans;
  tx_profile *profile = argument;
  tx_compute_device *device = &profile->program->device;
  tx_tuner tuner = {device->host,
                    &device->gpu,
                    &device->compiler,
                    profile->program->executables.current->plan,
                    NULL,
                    tx_bound_integers(&profile->program->specialisation)};
  const tx_trial **trials = tx_try_all_schedules(device->host->context, &tuner);
  for (int k = 0; k < profile->kernels.count; k++)
    profile->kernels.items[k].trials = trials[k];
}

static void time_schedules(tx_program *program, void *profile) {
  tx_make_ready(program);
  tx_require_idle(&program->queue);
  const tx_executable *executable = program->executables.current;
  program->device.gpu.allowance = 0; // the program's own memory is in the way
  if (executable)
    tx_delegate(program->host.context, executable->context, try_schedules, profile);
}

void tx_inspect_trials(tx_context *context, tx_profile *profile) {
  tx_perform_or_fail(context, profile->program, time_schedules, profile);
}
