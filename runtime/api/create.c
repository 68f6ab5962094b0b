// A program's birth and death.
#include "runtime/program/program.h"
#include <stdlib.h>
#include <string.h>

const char *tx_version(void) { return TX_VERSION; }

const char *tx_dtype_name(tx_dtype dtype) {
  return (unsigned)dtype < TX_TYPE_COUNT ? tx_type_name(dtype) : NULL;
}

const char *tx_message(const tx_program *program) { return program ? program->message : "out of memory"; }

const char *tx_device(const tx_program *program) { return program ? program->device.name : NULL; }

// An older caller's struct is shorter, and the rest is defaults. A newer one's may ask for nothing unknown.
static void take_options(tx_program *program, const tx_options *given) {
  tx_context *context = program->host.context;
  tx_options *options = &program->host.options;
  if (given) {
    if (given->size < sizeof given->size || given->size % sizeof(int) != 0)
      TX_MISUSE(context, "tx_options.size must be sizeof(tx_options), not %zu", given->size);
    for (size_t at = sizeof *given; at < given->size; at++)
      if (((const char *)given)[at])
        TX_MISUSE(context, "tx_options has fields that libtx " TX_VERSION " does not know");
    memcpy(options, given, TX_MIN(given->size, sizeof *options));
  }
  if ((unsigned)options->tune > TX_TUNE_FULL)
    TX_MISUSE(context, "%d is no level of tuning", (int)options->tune);
  if (!(options->timeout >= 0))
    TX_MISUSE(context, "the time-out must be a number of seconds, not %g", options->timeout);
  tx_request_device(&program->device, options->device);
  options->cache_directory = tx_cache_directory(&program->host.lasting, options->cache_directory);
}

typedef struct {
  const tx_options *options;
  enum { PARSED, COPIED, BACKWARD } kind;
  const tx_program *original;
  const char *const *outputs, *const *inputs;
  tx_source text;
} creation;

static void create(tx_program *program, void *argument) {
  const creation *creation = argument;
  tx_charge(&program->host, &program->host.costs.compile_ms);
  take_options(program, creation->options);
  if (creation->kind == PARSED)
    program->device.embedded = tx_open_source(&program->source, creation->text);
  else if (creation->original && !creation->original->unusable)
    tx_copy_source(&program->source, &creation->original->source);
  else
    TX_MISUSE(program->host.context, "the original program is NULL, or was not compiled");
  if (creation->kind == BACKWARD)
    tx_choose_gradients(&program->source, creation->outputs, creation->inputs);
  tx_declare_inputs(&program->bindings, &program->source);
  tx_pass_remarks(&program->host, &program->host.lasting);
}

static tx_status compile(creation creation, tx_program **result) {
  if (!result)
    return TX_ERROR_USAGE;
  *result = NULL;
  tx_program *program = calloc(1, sizeof *program);
  if (!program || !tx_host_open(&program->host)) {
    free(program);
    return TX_ERROR_MEMORY;
  }
  *result = program;
  program->source.host = program->device.host = &program->host;
  program->device.world = (tx_world){&program->host, .gpu = &program->device.gpu};
  program->queue.device = program->executables.device = &program->device;
  program->queue.specialisation = program->executables.specialisation = &program->specialisation;
  program->specialisation.table = &program->bindings;
  return program->unusable = tx_call(program, create, &creation);
}

tx_status tx_compile(const char *source, size_t length, const tx_options *options, tx_program **program) {
  return compile((creation){options, PARSED, .text = {NULL, source, length}}, program);
}

tx_status tx_compile_file(const char *path, const tx_options *options, tx_program **program) {
  return compile((creation){options, PARSED, .text = {path, NULL, 0}}, program);
}

tx_status tx_copy(const tx_program *original, const tx_options *options, tx_program **copy) {
  return compile((creation){options, COPIED, .original = original}, copy);
}

tx_status tx_differentiate(const tx_program *forward, const char *const *outputs, const char *const *inputs,
                           const tx_options *options, tx_program **backward) {
  return compile((creation){options, BACKWARD, forward, outputs, inputs, {0}}, backward);
}

// To wait for the context would ruin any capture that is under way, and the stream of the run may be gone.
// But the driver also waits for all streams before it frees memory.
static void enter_and_wait(void *argument) {
  tx_program *program = argument;
  tx_gpu *gpu = &program->device.gpu;
  tx_gpu_enter(&program->recent, gpu);
  tx_begin_waiting(&program->device.world.watchdog);
  CUdeviceptr byte;
  if (program->queue.pending && gpu->driver.cuMemAlloc(&byte, 1) == CUDA_SUCCESS)
    gpu->driver.cuMemFree(byte);
}

// A garbage collector may call this while a stream is being captured, when only a thread in the relaxed mode
// may free memory. If the driver has gone, as it may have at exit, all its calls fail harmlessly.
void tx_free(tx_program *program) {
  if (!program)
    return;
  CUresult (*exchange_mode)(unsigned *) = program->device.gpu.driver.cuThreadExchangeStreamCaptureMode;
  unsigned mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool relaxed = tx_on_gpu(&program->device) && exchange_mode(&mode) == CUDA_SUCCESS;
  if (tx_on_gpu(&program->device))
    tx_protect(&program->recent, enter_and_wait, program);
  tx_discard_executables(&program->executables);
  tx_leave_world(&program->device.world);
  tx_discard(program->specialisation.context);
  TX_EACH (binding, program->bindings.all) {
    tx_release_store(&(*binding)->store);
    tx_unbind(*binding);
  }
  tx_release_store(&program->queue.inbox);
  tx_context_release(&program->recent);
  tx_host_close(&program->host);
  tx_gpu_close(&program->device.gpu);
  if (relaxed)
    exchange_mode(&mode);
  free(program);
}
