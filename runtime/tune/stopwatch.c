// Before each timed launch comes one that is not timed. It puts L2 in a known state, and keeps the GPU busy
// while the host queues the rest, so that the events see no launch latency.
//
// For a small subject that launch reads twice L2's worth of other memory. Writing it would leave dirty lines
// to be written back on the subject's time. A subject several times larger than L2 evicts its own data, so it
// follows itself: then it also pays for as many dirty lines as it leaves.
#include "runtime/tune/stopwatch.h"
#include <math.h>

enum {
  SECTOR_BYTES = 32,
  FLUSH_THREADS = 256,
  LARGE_IN_L2S = 3,
  SLOW_MICROSECONDS = 5000, // beside which neither L2 nor latency matters
};

// One word of each sector. The memory is zeros, but the compiler cannot know that.
const char tx_stopwatch_source[] = "extern \"C\" __global__ void flush_l2(unsigned *words) {\n"
                                   "  if (words[8 * (blockIdx.x * blockDim.x + threadIdx.x)])\n"
                                   "    words[0] = 0;\n"
                                   "}\n";

static bool is_large(const tx_stopwatch *watch, double bytes) {
  return bytes >= LARGE_IN_L2S * (double)watch->gpu->facts.l2_bytes;
}

void tx_stopwatch_prepare(tx_stopwatch *watch, double bytes) {
  if (watch->flush.function || is_large(watch, bytes))
    return;
  tx_context *context = watch->context;
  tx_unit unit = {.source = tx_stopwatch_source};
  tx_compile_units(context, watch->compiler, &unit, 1, INFINITY, NULL);
  tx_code *code = TX_NEW(context, tx_code);
  *code = (tx_code){.name = "flush_l2", .threads = FLUSH_THREADS, .cluster = 1};
  TX_PUSH(context, code->arguments, (tx_argument){.kind = TX_ARGUMENT_WORKSPACE});
  CUmodule module = tx_gpu_load_module(context, watch->gpu, tx_unit_image(context, &unit));
  tx_launcher flush = tx_launcher_load(context, watch->gpu, module, code->name, code);
  size_t block_bytes = (size_t)FLUSH_THREADS * SECTOR_BYTES;
  flush.blocks = (unsigned)(2 * watch->gpu->facts.l2_bytes / block_bytes + 1);
  flush.values[0] = tx_gpu_allocate(context, watch->gpu, flush.blocks * block_bytes);
  tx_gpu_fill(context, watch->gpu, flush.values[0], 0, flush.blocks * block_bytes);
  watch->flush = flush;
}

static bool launch_kernel(void *state, const tx_launcher *launcher, bool begun) {
  const tx_stopwatch *watch = state;
  return tx_launch_kernel(watch->context, watch->gpu, launcher, watch->gpu->stream, begun);
}

static void launch(tx_stopwatch *watch, const tx_subject *subject) {
  const tx_gpu *gpu = watch->gpu;
  if (subject->launcher)
    launch_kernel(watch, subject->launcher, false);
  else if (!tx_cuda_graph_launch(watch->context, subject->cuda_graph, gpu->stream))
    tx_follow_sequence(watch->context, subject->sequence, gpu->stream, false, launch_kernel, watch);
}

static void rewind_subject(const tx_subject *subject) {
  if (subject->rewind)
    subject->rewind(subject->argument);
}

static void queue(tx_stopwatch *watch, tx_subject *subject) {
  tx_context *context = watch->context;
  const tx_gpu *gpu = watch->gpu;
  if (!subject->end) {
    subject->start = tx_gpu_event(context, gpu, CU_EVENT_DEFAULT);
    subject->end = tx_gpu_event(context, gpu, CU_EVENT_DEFAULT);
  }
  rewind_subject(subject);
  if (!is_large(watch, subject->bytes)) {
    tx_launch_kernel(context, gpu, &watch->flush, gpu->stream, false);
  } else if (subject->sample_count > 0 && subject->samples[0] < SLOW_MICROSECONDS) {
    launch(watch, subject);
    rewind_subject(subject);
  }
  TX_CUDA(context, gpu, cuEventRecord, subject->start, gpu->stream);
  launch(watch, subject);
  TX_CUDA(context, gpu, cuEventRecord, subject->end, gpu->stream);
}

void tx_add_sample(tx_subject *subject, float microseconds) {
  int at = subject->sample_count++;
  for (; at > 0 && subject->samples[at - 1] > microseconds; at--)
    subject->samples[at] = subject->samples[at - 1];
  subject->samples[at] = microseconds;
}

static void collect(const tx_stopwatch *watch, tx_subject *subject) {
  float milliseconds = 0;
  TX_CUDA(watch->context, watch->gpu, cuEventElapsedTime, &milliseconds, subject->start, subject->end);
  tx_add_sample(subject, 1000 * milliseconds);
}

void tx_time_round(tx_stopwatch *watch, tx_subject *subjects, int count) {
  for (int k = 0; k < count; k++)
    if (!subjects[k].retired)
      queue(watch, &subjects[k]);
  tx_gpu_finish(watch->context, watch->gpu);
  for (int k = 0; k < count; k++)
    if (!subjects[k].retired)
      collect(watch, &subjects[k]);
}

// Noise only ever slows a launch, the first above all, so of very few samples the slowest is dropped too.
double tx_typical_time(const tx_subject *subject) {
  int count = subject->sample_count, first = count / 4, end = TX_MAX(1, count - (count + 3) / 4);
  double sum = 0;
  for (int k = first; k < end; k++)
    sum += subject->samples[k];
  return sum / (end - first);
}
