// Preparing, launching, waiting and fetching. A launch of a ready program is a few tests and then the
// driver's own calls.
#include "runtime/program/program.h"
#include "runtime/program/upload.h"

static void prepare(tx_program *program, void *argument) {
  (void)argument;
  tx_prepare_fully(program);
}

// Asking the driver takes time, which a launch that is the same either way is spared.
static bool capture_matters(const tx_program *program) {
  const tx_executable *current = program->executables.current;
  bool matters = program->bindings.stale || tx_prepacking_is_due(current) ||
                 (current && (current->cuda_graph || current->plan->has_strides));
  matters |= program->host.options.memory_limit > 0;
  TX_EACH (input, program->bindings.declared)
    matters |= tx_is_uploaded(*input);
  TX_EACH (output, program->bindings.outputs)
    matters |= (*output)->origin == TX_FROM_HOST;
  return matters;
}

static void launch_on_gpu(tx_queue *queue, tx_executable *executable, CUstream stream) {
  tx_require_ranks(queue->device->host->context, &queue->device->world.watchdog);
  tx_begin_waiting(&queue->device->world.watchdog); // a launch waits once the driver's queue is full
  bool follows_a_run = queue->pending;
  queue->pending = true;
  queue->stream = stream;
  tx_upload_inputs(queue, stream, follows_a_run);
  if (tx_prepacking_is_due(executable))
    tx_launch_prepacking(executable, stream, queue->capturing);
  tx_launch_run(executable, stream, queue->capturing);
}

static void launch(tx_program *program, void *stream) {
  program->host.is_launching = true;
  // The default stream cannot be captured.
  if (stream && capture_matters(program))
    tx_notice_capture(&program->queue, stream);
  tx_make_ready(program);
  // A launch that has waited for files may as well wait until it can free them.
  if (program->streamed && !program->queue.capturing)
    tx_prepare_fully(program);
  tx_range_open(&program->host.profiler, tx_module_path(program->source.module));
  if (program->executables.current)
    launch_on_gpu(&program->queue, program->executables.current, stream);
  else
    tx_scoped(program->host.context, tx_evaluate_specialisation, &program->specialisation);
  tx_expect_outputs(&program->queue);
  tx_range_close(&program->host.profiler);
}

static void wait_for(tx_program *program, void *stream) { tx_wait_for_stream(&program->queue, stream); }

static void run(tx_program *program, void *stream) {
  launch(program, stream);
  wait_for(program, stream);
}

static void look_for_fault(tx_program *program, void *argument) {
  (void)argument;
  tx_require_ranks(program->host.context, &program->device.world.watchdog);
  if (program->queue.fault && program->queue.fault->site != 0)
    tx_require_idle(&program->queue);
}

tx_status tx_prepare(tx_program *program) { return tx_call(program, prepare, NULL); }

static void measure_scratch(tx_program *program, void *bytes) {
  tx_require_argument(&program->host, bytes, "the place for the size");
  tx_prepare_fully(program);
  *(size_t *)bytes = program->executables.current ? tx_scratch_bytes(program->executables.current) : 0;
}

tx_status tx_scratch_size(tx_program *program, size_t *bytes) {
  return tx_call(program, measure_scratch, bytes);
}

tx_status tx_launch(tx_program *program, void *stream) { return tx_call(program, launch, stream); }

tx_status tx_wait(tx_program *program, void *stream) { return tx_call(program, wait_for, stream); }

tx_status tx_poll(tx_program *program) { return tx_call(program, look_for_fault, NULL); }

tx_status tx_run(tx_program *program) { return tx_call(program, run, NULL); }

typedef struct {
  const char *name;
  void *data;
  size_t capacity;
} fetch_request;

static void fetch(tx_program *program, void *argument) {
  const fetch_request *request = argument;
  tx_context *context = program->host.context;
  if (!request->name || (request->capacity > 0 && !request->data))
    TX_MISUSE(context, "the name or the data is NULL");
  const tx_binding *binding = tx_fetchable(program, request->name);
  if (binding->bytes > request->capacity)
    TX_MISUSE(context, "`%s` takes %zu bytes, but there is room for %zu", binding->name, binding->bytes,
              request->capacity);
  tx_require_idle(&program->queue);
  tx_copy_to_host(&program->device, request->data, binding, binding->bytes);
}

tx_status tx_fetch(tx_program *program, const char *name, void *data, size_t capacity) {
  return tx_call(program, fetch, &(fetch_request){name, data, capacity});
}
