// Saving a program with all its variants. A variant is tuned and compiled here but never loaded, so saving
// needs neither the inputs nor room for the weights.
#include "frontend/text.h"
#include "runtime/inspect.h"
#include "runtime/program/program.h"
#include "runtime/program/ranks.h"
#include "runtime/tune/stopwatch.h"
#include <math.h>
#include <sys/stat.h>

typedef struct {
  tx_program *program;
  tx_embedded_cache *cache;
  tx_variant variant;
} embedding;

static void embed_units(tx_context *context, const embedding *into, tx_unit *units, int count) {
  tx_compile_units(context, &into->program->device.compiler, units, count, INFINITY, &into->program->host);
  for (tx_unit *unit = units; unit < units + count; unit++)
    tx_embedded_put(into->cache, tx_embedded_key(unit->source), tx_unit_image(context, unit), unit->bytes);
}

// An old NVRTC cannot compile it, and loops then run without it.
static void embed_stride_kernel(tx_context *context, void *argument) {
  const embedding *into = argument;
  const char *entry;
  const tx_code *code = tx_emit_stride_kernel(context, &into->variant.target);
  embed_units(context, into, &(tx_unit){.source = tx_emit_module(context, &code, 1, &entry)}, 1);
}

static void embed_variant(tx_context *context, void *argument) {
  const embedding *into = argument;
  tx_program *program = into->program;
  // One that is loaded keeps its schedules, so that the saved program gives the same bits as this one.
  const tx_executable *loaded = tx_find_loaded(&program->executables, &into->variant);
  const tx_plan *plan =
      loaded ? loaded->plan : tx_plan_variant(context, &program->specialisation, into->variant);
  tx_choices choices;
  if (loaded)
    choices = loaded->choices;
  else if (!tx_recall_choices(context, &program->device, plan, &choices))
    choices =
        tx_choose_schedules(context, &program->device, plan, tx_bound_integers(&program->specialisation));
  tx_modules modules = tx_emit_modules(context, plan, choices);
  embed_units(context, into, modules.units, modules.count);
  if (plan->has_strides)
    tx_succeeds(context, embed_stride_kernel, argument);
  tx_embed_choices(context, into->cache, plan, choices);
  tx_pass_remarks(&program->host, context);
}

static const tx_embedded_cache *embed_variants(tx_context *context, tx_program *program, tx_saving *saving) {
  tx_target target = program->device.gpu.facts.target;
  tx_variants all = tx_all_variants(context, &program->specialisation, &program->device.gpu.facts);
  embedding into = {program, .cache = tx_embedded_new(context, target.arch)};
  tx_require_idle(&program->queue);
  tx_set_allowance(&program->queue);
  for (int k = 0; k < all.count; k++) {
    tx_report_progress(&program->host, "saving", k, all.count);
    into.variant = all.items[k];
    tx_scoped(context, embed_variant, &into);
  }
  embed_units(context, &into, &(tx_unit){.source = tx_stopwatch_source}, 1); // for timing without NVRTC
  tx_report_progress(&program->host, "saving", all.count, all.count);
  saving->arch = target.arch;
  saving->variants = all.count;
  return into.cache;
}

// A slip of the hand must not cost anyone a source or a checkpoint.
static void refuse_to_replace_other_files(tx_context *context, const char *path) {
  struct stat facts;
  if (stat(path, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_size == 0)
    return;
  tx_source old = {.path = path};
  if (tx_read_plain_file(context, &old) || !tx_is_saved(old.text, old.length))
    TX_MISUSE(context, "%s is not a saved program, so it is not replaced", path);
}

static void write_saved(tx_program *program, void *argument) {
  tx_saving *saving = argument;
  tx_context *context = saving->writes->context;
  tx_saved saved = tx_source_to_save(context, &program->source);
  refuse_to_replace_other_files(context, saving->path);
  struct tx_atomic_file *output = tx_atomic_open(saving->writes, saving->path);
  tx_resolve_shapes(program);
  tx_use_device(&program->device);
  if (tx_on_gpu(&program->device))
    saved.embedded = embed_variants(context, program, saving);
  else
    tx_note(&program->host, "warning: the program runs on the CPU, so its source is saved with no kernels");
  tx_writer file = tx_saved_write(context, &saved);
  if (file.length > TX_LARGEST_SAVED)
    TX_REFUSE(context, TX_ERROR_PROGRAM, "the saved program would take %s, and none may take more than %s",
              tx_bytes_text(context, file.length), tx_bytes_text(context, TX_LARGEST_SAVED));
  tx_atomic_write(output, file.bytes, file.length);
  saving->bytes = file.length;
}

void tx_inspect_save(tx_saving *saving) {
  tx_perform_or_fail(saving->writes->context, saving->program, write_saved, saving);
}

static void write_and_commit(tx_context *context, void *argument) {
  tx_saving saving = *(const tx_saving *)argument;
  saving.writes = &(tx_atomic_writes){.context = context};
  write_saved(saving.program, &saving);
  tx_atomic_commit(saving.writes);
}

// In a context of its own, so that the temporary file is gone when a failed call returns.
static void save_here(void *argument) {
  const tx_saving *saving = argument;
  tx_scoped(saving->program->host.context, write_and_commit, argument);
}

static void save(tx_program *program, void *path) {
  tx_require_argument(&program->host, path, "the path");
  tx_saving saving = {program, .path = path};
  if (program->device.world.is_connected)
    tx_on_first_rank(program->host.context, &program->queue, save_here, &saving);
  else
    save_here(&saving);
}

tx_status tx_save(tx_program *program, const char *path) { return tx_call(program, save, (void *)path); }

typedef struct {
  const char **bytes;
  size_t *length;
} serialized;

static void serialize(tx_program *program, void *argument) {
  const serialized *to = argument;
  tx_context *context = program->host.context;
  if (!to->bytes || !to->length)
    TX_MISUSE(context, "the address of the bytes or of their length is NULL");
  tx_saved saved = tx_source_to_save(context, &program->source);
  tx_writer file = tx_saved_write(context, &saved);
  *to->bytes = file.bytes;
  *to->length = file.length;
}

tx_status tx_serialize(tx_program *program, const char **bytes, size_t *length) {
  return tx_call(program, serialize, &(serialized){bytes, length});
}
