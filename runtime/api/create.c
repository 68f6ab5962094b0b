// A program's birth and death, and the frame around every call on it.
#include "runtime/api/saved_file.h"
#include "runtime/program/program.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LARGEST_SOURCE = 1 << 28 };

const char *tx_version(void) { return TX_VERSION; }

const char *tx_dtype_name(tx_dtype dtype) {
  return (unsigned)dtype < TX_TYPE_COUNT ? tx_type_name(dtype) : NULL;
}

const char *tx_message(const tx_program *program) { return program ? program->message : "out of memory"; }

const char *tx_device(const tx_program *program) { return program ? program->device : NULL; }

typedef struct {
  tx_program *program;
  tx_action *action;
  void *argument;
} request;

static void act(tx_context *lasting, void *argument) {
  (void)lasting;
  const request *request = argument;
  request->action(request->program, request->argument);
}

tx_status tx_perform(tx_context *context, tx_program *program, tx_action *action, void *argument) {
  program->context = context;
  tx_host_enter(&program->host);
  tx_status status = tx_attempt(context, &program->lasting, act, &(request){program, action, argument});
  tx_charge(program, NULL);
  tx_range_close_all(&program->profiler);
  tx_gpu_leave(&program->gpu);
  tx_host_leave(&program->host);
  program->capturing = false;
  program->context = NULL;
  return status;
}

tx_status tx_call(tx_program *program, tx_action *action, void *argument) {
  if (!program)
    return TX_ERROR_USAGE;
  if (program->unusable || program->context)
    return program->unusable ? program->unusable : TX_ERROR_USAGE;
  // What the call before it gave may be among this one's arguments.
  tx_context before = program->recent;
  program->recent = (tx_context){0};
  tx_status status = tx_perform(&program->recent, program, action, argument);
  program->message = status == TX_OK ? "" : program->recent.message;
  tx_context_release(&before);
  return status;
}

double *tx_charge(tx_program *program, double *account) {
  double *before = program->account;
  if (before == account)
    return before;
  double now = tx_now();
  if (before)
    *before += now - program->since;
  program->account = account;
  program->since = now;
  return before;
}

typedef struct {
  tx_program *program;
  const char *text;
} note;

static void remember_note(void *argument) {
  const note *note = argument;
  const char *copy = tx_format(&note->program->lasting, "%s", note->text);
  tx_map_put_text(&note->program->lasting, &note->program->notes, copy, copy);
}

void tx_note(tx_program *program, const char *text) {
  if (!program->options.note || tx_map_get_text(&program->notes, text))
    return;
  // With no memory to remember it, the worst is that it is said twice.
  tx_protect(&program->lasting, remember_note, &(note){program, text});
  program->options.note(program->options.user, text);
}

void tx_pass_remarks(tx_program *program, const tx_context *context) {
  for (const tx_remark *remark = context->first_remark; remark; remark = remark->next)
    tx_note(program, remark->text);
}

const char *tx_suggestion(tx_context *context, const tx_speller *speller) {
  return speller->best ? tx_format(context, "; did you mean `%s`?", speller->best) : "";
}

static void take_device(tx_program *program, const char *device) {
  int64_t ordinal = 0;
  if (!device || strcmp(device, "auto") == 0)
    program->placement = TX_ON_EITHER;
  else if (strcmp(device, "cpu") == 0)
    program->placement = TX_ON_CPU;
  else if (strcmp(device, "cuda") == 0 ||
           (strncmp(device, "cuda:", 5) == 0 && tx_plain_number(device + 5, &ordinal) && ordinal <= INT_MAX))
    program->placement = TX_ON_GPU;
  else
    TX_REFUSE(program->context, TX_ERROR_USAGE, "`%s` is no device; there are auto, cuda, cuda:N and cpu",
              device);
  program->ordinal = (int)ordinal;
}

// An older caller's struct is shorter, and the rest is defaults. A newer one's may ask for nothing unknown.
static void take_options(tx_program *program, const tx_options *given) {
  tx_context *context = program->context;
  tx_options *options = &program->options;
  if (given) {
    if (given->size < sizeof given->size || given->size % sizeof(int) != 0)
      TX_REFUSE(context, TX_ERROR_USAGE, "tx_options.size must be sizeof(tx_options), not %zu", given->size);
    for (size_t at = sizeof *given; at < given->size; at++)
      if (((const char *)given)[at])
        TX_REFUSE(context, TX_ERROR_USAGE, "tx_options has fields that libtx " TX_VERSION " does not know");
    memcpy(options, given, TX_MIN(given->size, sizeof *options));
  }
  tx_host_relay(&program->host, options);
  if ((unsigned)options->tune > TX_TUNE_FULL)
    TX_REFUSE(context, TX_ERROR_USAGE, "%d is no level of tuning", (int)options->tune);
  take_device(program, options->device);
  options->cache_directory = tx_cache_directory(&program->lasting, options->cache_directory);
}

static void close_file(void *file) {
  if (*(int *)file >= 0)
    close(*(int *)file);
}

// To its end, since it may be a pipe.
static void read_source(tx_context *context, tx_source *source) {
  int *file = TX_NEW(context, int);
  *file = open(source->path, O_RDONLY | O_CLOEXEC);
  tx_defer(context, close_file, file);
  if (*file < 0)
    TX_REFUSE(context, TX_ERROR_USAGE, "cannot open %s: %m", source->path);
  tx_writer writer = {.context = context};
  char piece[1 << 14];
  for (ssize_t length; (length = TEMP_FAILURE_RETRY(read(*file, piece, sizeof piece))) != 0;) {
    if (length < 0)
      TX_REFUSE(context, TX_ERROR_USAGE, "cannot read %s: %m", source->path);
    if (writer.length > (tx_is_saved(writer.bytes, writer.length) ? TX_LARGEST_PROGRAM : LARGEST_SOURCE))
      TX_REFUSE(context, TX_ERROR_PROGRAM, "%s is too large to be a program", source->path);
    tx_write_bytes(&writer, piece, (size_t)length);
  }
  close_file(file);
  *file = -1;
  source->text = tx_written(&writer);
  source->length = writer.length;
}

typedef struct {
  tx_source source; // with no text if it is to be read, and then with a path
  const tx_options *options;
  enum { PARSED, COPIED, BACKWARD } kind;
  const tx_program *original;
  const char *const *outputs, *const *inputs;
} creation;

static void parse(tx_program *program, tx_source source) {
  if (!source.text && !source.path)
    TX_REFUSE(program->context, TX_ERROR_USAGE, "the program's source or path is NULL");
  if (!source.text)
    read_source(program->context, &source);
  const char *path = source.path ? source.path : program->options.path ? program->options.path : "<source>";
  if (tx_is_saved(source.text, source.length))
    tx_open_saved(program, path, source.text, source.length);
  else
    program->module =
        tx_parse(&program->lasting, tx_format(&program->lasting, "%s", path), source.text, source.length);
}

static void create(tx_program *program, void *argument) {
  const creation *creation = argument;
  tx_charge(program, &program->costs.compile_ms);
  take_options(program, creation->options);
  if (creation->kind == PARSED)
    parse(program, creation->source);
  else
    tx_copy_source(program, creation->original);
  if (creation->kind == BACKWARD)
    tx_choose_gradients(program, creation->outputs, creation->inputs);
  tx_declare_inputs(program);
  tx_pass_remarks(program, &program->lasting);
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
  program->forced = -1;
  program->misaligns = secure_getenv("TX_MISALIGN") != NULL;
  program->profiler = tx_profiler_attach();
  return program->unusable = tx_call(program, create, &creation);
}

tx_status tx_compile(const char *source, size_t length, const tx_options *options, tx_program **program) {
  return compile((creation){.source = {NULL, source, length}, .options = options}, program);
}

tx_status tx_compile_file(const char *path, const tx_options *options, tx_program **program) {
  return compile((creation){.source = {path, NULL, 0}, .options = options}, program);
}

tx_status tx_copy(const tx_program *original, const tx_options *options, tx_program **copy) {
  return compile((creation){.options = options, .kind = COPIED, .original = original}, copy);
}

tx_status tx_differentiate(const tx_program *forward, const char *const *outputs, const char *const *inputs,
                           const tx_options *options, tx_program **backward) {
  return compile(
      (creation){
          .options = options, .kind = BACKWARD, .original = forward, .outputs = outputs, .inputs = inputs},
      backward);
}

static void release_bindings(const tx_binding_list *bindings) {
  TX_EACH (binding, *bindings) {
    tx_release_storage(&(*binding)->storage);
    tx_unbind(*binding);
  }
}

// To wait for the context would ruin any capture that is under way, and the stream of the run may be gone.
// But the driver also waits for all streams before it frees memory.
static void enter_and_wait(void *argument) {
  tx_program *program = argument;
  tx_gpu_enter(&program->recent, &program->gpu);
  CUdeviceptr byte;
  if (program->pending && program->gpu.driver.cuMemAlloc(&byte, 1) == CUDA_SUCCESS)
    program->gpu.driver.cuMemFree(byte);
}

// A garbage collector may call this while a stream is being captured, when only a thread in the relaxed mode
// may free memory. If the driver has gone, as it may have at exit, all its calls fail harmlessly.
void tx_free(tx_program *program) {
  if (!program)
    return;
  CUresult (*exchange_mode)(unsigned *) = program->gpu.driver.cuThreadExchangeStreamCaptureMode;
  unsigned mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool relaxed = tx_on_gpu(program) && exchange_mode(&mode) == CUDA_SUCCESS;
  if (tx_on_gpu(program))
    tx_protect(&program->recent, enter_and_wait, program);
  tx_discard_lowered(program);
  release_bindings(&program->inputs);
  release_bindings(&program->outputs);
  tx_context_release(&program->recent);
  tx_context_release(&program->lasting);
  tx_gpu_close(&program->gpu);
  if (relaxed)
    exchange_mode(&mode);
  tx_host_close(&program->host);
  free(program);
}
