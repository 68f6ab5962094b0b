// Timing a prepared program and each of its kernels, without changing its outputs or states.
#include "runtime/program/program.h"
#include "runtime/tune/stopwatch.h"

enum { BENCH_MILLISECONDS = 1000 };

typedef struct {
  tx_program *program;
  double run_us, *kernel_us;
} timing;

// The program's tensors, with copies in place of all that a run writes.
static tx_specialisation stand_ins(tx_context *context, const tx_program *program) {
  tx_specialisation tensors = *program->lowered;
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
  tx_specialisation tensors = stand_ins(context, timing->program);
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
  tx_specialisation tensors = stand_ins(context, program);
  const tx_executable *kernels = tensors.current;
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
  if (kernels->cuda_graph)
    run.cuda_graph = tx_cuda_graph_new(context, &program->gpu, launchers, count);
  tx_stopwatch watch = {.context = context, .gpu = &program->gpu, .compiler = &program->compiler};
  time_subjects(&watch, &run, 1);
  timing->run_us = tx_typical_time(&run);
  if (count > 1)
    time_subjects(&watch, each, count);
  for (int k = 0; k < count; k++)
    timing->kernel_us[k] = count > 1 ? tx_typical_time(&each[k]) : timing->run_us;
}

tx_timings tx_time_program(tx_program *program) {
  timing timing = {.program = program};
  tx_prepare_fully(program);
  tx_require_idle(program);
  if (tx_on_gpu(program)) {
    timing.kernel_us = TX_NEW_ARRAY(program->context, double, program->lowered->current->plan->launches);
    tx_upload_inputs(program, program->gpu.stream);
  }
  tx_scoped(program->context, tx_on_gpu(program) ? time_on_gpu : time_on_cpu, &timing);
  return (tx_timings){timing.run_us, timing.kernel_us};
}
